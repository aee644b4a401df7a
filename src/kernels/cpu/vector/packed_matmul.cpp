// The general matrix product. A task owns one block of the output and works through the summed dimension in
// slices. Its rows of a are packed once for each slice. Its columns of b are packed a band at a time, which
// stays in the second-level cache while one strip of a after another, held in the first, sweeps across it.
#include "base/numbers.h"
#include "kernels/cpu/grid.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/vector/multiplier.h"
#include "kernels/cpu/vector/prefetcher.h"

namespace yoke::cpu::YOKE_ISA {
namespace {

// A transposed a is packed this many rows at a time, so as to use whole cache lines of it.
constexpr int64_t group_rows = strip_rows == 32 ? 64 : 48;
// The next band is fetched during this many of the last rows of the one before. Any earlier, and it would
// leave the cache again before it is packed.
constexpr int64_t fetching_rows = 512;
// It is asked for a little after each run of this many words: a burst of requests would stall the arithmetic.
constexpr int64_t fetching_depth = 32;
// A tile asks for its panel this many rows ahead, which hides the lines that the band has lost from the
// cache.
constexpr int64_t panel_lead = 24;
constexpr Extent largest_block{2112, 1024};
// Below this many multiply-adds, a thread is not worth waking.
constexpr int64_t least_work = int64_t{1} << 18;

// The parts of a thread's scratch.
constexpr int64_t panels_floats = 300 << 10;
constexpr int64_t strips_floats = (largest_block.rows + group_rows) * strip_stride;
constexpr int64_t sums_floats = Workers::scratch_floats - strips_floats - panels_floats;

// to = product + bias + addend, for one block and one slice.
struct Epilogue {
  View to;
  View bias;
  View addend;
};

template <int rows>
YOKE_INLINE void prefetch_tile(const View& view, int64_t row, int64_t col) {
  const int64_t size = view.dtype == DType::bf16 ? 2 : 4;
  const char* first = Row(view, row, col).address(0);
  YOKE_UNROLL
  for (int i = 0; i < rows; ++i, first += view.stride * size) {
    // A row that starts inside a cache line shares that line with the tile before it.
    if (panel_cols * sizeof(float) > cache_line) __builtin_prefetch(first);
    __builtin_prefetch(first + (panel_cols - 1) * size);
  }
}

// The epilogue for any type and for tiles at the edge.  sums: [strip_rows, panel_cols].
[[gnu::noinline]] void finish_tile(const float* sums, const Epilogue& e, int64_t row, int64_t col) {
  const int64_t rows = std::min<int64_t>(strip_rows, e.to.rows - row);
  const int64_t cols = std::min(panel_cols, e.to.cols - col);
  const Row bias(e.bias, 0, col);
  for (int64_t i = 0; i < rows; ++i) {
    const Row to(e.to, row + i, col);
    const Row addend(e.addend, row + i, col);
    for_vectors(cols, [&](int64_t j, int64_t n) {
      Vec sum = load(sums + i * panel_cols + j);
      if (bias) sum += bias.load(j, n);
      if (addend) sum += addend.load(j, n);
      to.store(j, sum, n);
    });
  }
}

// What the task will pack or read next.
struct Coming {
  Prefetcher strips;
  Prefetcher band;

  YOKE_INLINE void step() {
    strips.step();
    band.step();
  }
};

#if defined(YOKE_BF16_TILES)

// One strip across a whole band.
void sweep(const float* strip, const Packed& panels, int64_t depth, const Epilogue& e, int64_t row,
           Coming& coming) {
  alignas(cache_line) float sums[strip_rows * panel_cols];
  for (int64_t col = 0; col < e.to.cols; col += panel_cols) {
    prefetch_tile<strip_rows>(e.to, row, col);
    if (e.addend && e.addend.data != e.to.data) prefetch_tile<strip_rows>(e.addend, row, col);
    for (int64_t k = 0; k < depth; k += fetching_depth) coming.step();
    multiply_strip(sums, strip, panels.at(0, col), depth);
    finish_tile(sums, e, row, col);
  }
}

#else

template <int rows>
[[gnu::noinline]] void sweep_rows(const float* strip, const Packed& panels, int64_t depth, const Epilogue& e,
                                  int64_t row, Coming& coming) {
  // Absent views are f32 too.
  const bool all_f32 = e.to.dtype == DType::f32 && e.bias.dtype == DType::f32 && e.addend.dtype == DType::f32;
  const int64_t plain_cols = all_f32 && row + rows <= e.to.rows ? e.to.cols : 0;
  for (int64_t col = 0; col < e.to.cols; col += panel_cols) {
    const float* panel = panels.at(0, col);
    prefetch_tile<rows>(e.to, row, col);
    Tile<rows> tile;
    for (int64_t k = 0; k < depth; k += fetching_depth) {
      if (k == fetching_depth && e.addend && e.addend.data != e.to.data)
        prefetch_tile<rows>(e.addend, row, col);
      coming.step();
      tile.template add_product<strip_stride, 1, multiply_words, panel_lead>(
          strip + k, panel + k * panel_cols, panel_cols, std::min(fetching_depth, depth - k));
    }
    if (col + panel_cols <= plain_cols) {
      if (e.bias) tile.add(e.bias.row<float>(0) + col, 0);
      if (e.addend) tile.add(e.addend.row<float>(row) + col, e.addend.stride);
      tile.write(e.to.row<float>(row) + col, e.to.stride);
    } else {
      alignas(cache_line) float sums[rows * panel_cols];
      tile.write(sums, panel_cols);
      finish_tile(sums, e, row, col);
    }
  }
}

// One strip across a whole band. The last strip may take a shorter tile.
void sweep(const float* strip, const Packed& panels, int64_t depth, const Epilogue& e, int64_t row,
           Coming& coming) {
  constexpr int few = strip_rows / 3 * 2;
  (e.to.rows - row <= few ? sweep_rows<few> : sweep_rows<strip_rows>)(strip, panels, depth, e, row, coming);
}

#endif

// One operand, addressed by the dimension that it shares with the output and the one that is summed.
struct Operand {
  View view;
  bool summed_along;  // Whether the summed dimension runs along its stored rows.

  int64_t outer_size() const { return summed_along ? view.rows : view.cols; }
  int64_t summed_size() const { return summed_along ? view.cols : view.rows; }
  Operand outer(int64_t first, int64_t most) const { return slice(summed_along, first, most); }
  Operand summed(int64_t first, int64_t most) const { return slice(!summed_along, first, most); }

  Operand slice(bool rows, int64_t first, int64_t most) const {
    const int64_t count = std::clamp<int64_t>((rows ? view.rows : view.cols) - first, 0, most);
    return {rows ? part_of(view, first, count, 0, view.cols) : part_of(view, 0, view.rows, first, count),
            summed_along};
  }
};

// Multiplies all of a's rows with one band of b's columns, and packs those rows if `packs` says so.
// `keep` says that later bands need them too; otherwise each group takes the place of the one before.
void multiply_band(const Operand& a, const Operand& b, const View& next_b, bool packs, bool keep,
                   const Epilogue& e, float* scratch) {
  const int64_t depth = round_up(ceil_div(a.summed_size(), elements_per_word), depth_step);
  const int64_t cols = round_up(b.outer_size(), panel_cols);
  const Packed panels = Packed::by_panels(scratch, round_up(depth, lanes));
  pack_operand(panels, depth, cols, b.view, b.summed_along, b.summed_along, Cache::cold);

  const int64_t group = packs && !a.summed_along ? group_rows : strip_rows;
  const int64_t steps = cols / panel_cols * ceil_div(depth, fetching_depth);
  Coming coming;
  const int64_t fetch_from = std::max<int64_t>(e.to.rows - fetching_rows, 0) / group * group;
  for (int64_t first = 0; first < e.to.rows; first += group) {
    if (first == fetch_from) coming.band = {next_b, ceil_div(e.to.rows - first, strip_rows) * steps};
    const Packed strips =
        Packed::by_rows(scratch + panels_floats + (keep ? first * strip_stride : 0), strip_stride);
    const Operand part = a.outer(first, group);
    const int64_t rows = round_up(part.outer_size(), strip_rows);
    if (packs) {
      const Cache cache = first == 0 || !a.summed_along ? Cache::cold : Cache::warm;
      pack_operand(strips, rows, depth, part.view, a.summed_along, !a.summed_along, cache);
    }
    coming.strips = {
        packs ? a.outer(first + group, group).view : floats(strips.at(group, 0), group, depth, strip_stride),
        group / strip_rows * steps};
    for (int64_t row = 0; row < rows; row += strip_rows)
      sweep(strips.at(row, 0), panels, depth, e, first + row, coming);
  }
}

void multiply_slice(const Operand& a, const Operand& b, const Operand& next_b, const Epilogue& e,
                    float* scratch) {
  const int64_t depth = round_up(ceil_div(a.summed_size(), elements_per_word), 16);
  const int64_t panels = ceil_div(e.to.cols, panel_cols);
  const int64_t bands = ceil_div(panels, cached_floats() / depth / panel_cols);
  const int64_t width = ceil_div(panels, bands) * panel_cols;
  for (int64_t col = 0; col < e.to.cols; col += width) {
    const Operand next = col + width < e.to.cols ? b.outer(col + width, width) : next_b.outer(0, width);
    const auto part = [&](const View& x) {
      return part_of(x, 0, x.rows, col, std::min(width, e.to.cols - col));
    };
    multiply_band(a, b.outer(col, width), next.view, col == 0, bands > 1,
                  {part(e.to), part(e.bias), part(e.addend)}, scratch);
  }
}

void multiply_block(const Matmul& p, const Block& block, int64_t slice, float* scratch) {
  const Operand a = Operand{p.a, !p.transpose_a}.outer(block.row, block.rows);
  const Operand b = Operand{p.b, p.transpose_b}.outer(block.col, block.cols);
  const View out = part_of(p.out, block.row, block.rows, block.col, block.cols);
  // A bf16 output is rounded once, so its sums wait in scratch between slices.
  const View sums = out.dtype == DType::f32 ? out
                                            : floats(scratch + strips_floats + panels_floats, block.rows,
                                                     block.cols, round_up(block.cols, panel_cols));
  Epilogue e{.bias = part_of(p.bias, 0, 1, block.col, block.cols),
             .addend = part_of(p.addend, block.row, block.rows, block.col, block.cols)};
  begin_products();
  for (int64_t k = 0; k < a.summed_size(); k += slice) {
    e.to = k + slice < a.summed_size() ? sums : out;
    multiply_slice(a.summed(k, slice), b.summed(k, slice), b.summed(k + slice, slice), e, scratch);
    e = {.addend = sums};
  }
  end_products();
}

}  // namespace

// No dimension is empty.
void packed_matmul(const Matmul& product, Workers& workers) {
  const int64_t k = product.transpose_a ? product.a.rows : product.a.cols;
  // The slices fix the order of the sums, so they depend on k alone.
  const int64_t words = ceil_div(k, elements_per_word);
  const int64_t depth = round_up(ceil_div(words, ceil_div(words, max_depth)), 16);

  Extent largest = largest_block;
  if (product.out.dtype != DType::f32) largest.rows = sums_floats / largest.cols;
  const int64_t threads = std::clamp<int64_t>(product.out.size() * k / least_work, 1, workers.size());
  const Grid grid({product.out.rows, product.out.cols}, {strip_rows, panel_cols}, largest,
                  static_cast<int>(threads));
  workers.run(grid.size(), [&](int64_t task, float* scratch) {
    multiply_block(product, grid.block(task), depth * elements_per_word, scratch);
  });
}

}  // namespace yoke::cpu::YOKE_ISA
