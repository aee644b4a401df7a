// The general matrix product. A task owns one block of the output and works through the summed dimension in
// slices. Its rows of a are packed once for each slice. Its columns of b are packed a band at a time, which
// stays in the second-level cache while one strip of a after another, held in the first, sweeps across it.
#include "base/numbers.h"
#include "kernels/cpu/grid.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/vector/sweep.h"

namespace yoke::cpu::YOKE_ISA {
namespace {

// A transposed a is packed this many rows at a time, so as to use whole cache lines of it.
constexpr int64_t group_rows = strip_rows == 32 ? 64 : 48;
// The next band is fetched during this many of the last rows of the one before. Any earlier, and it would
// leave the cache again before it is packed.
constexpr int64_t fetching_rows = 512;
constexpr Extent largest_block{2112, 1024};
// Below this many multiply-adds, a thread is not worth waking.
constexpr int64_t least_work = int64_t{1} << 18;

// The parts of a thread's scratch.
constexpr int64_t panels_floats = 300 << 10;
constexpr int64_t strips_floats = (largest_block.rows + group_rows) * strip_stride;
constexpr int64_t sums_floats = Workers::scratch_floats - strips_floats - panels_floats;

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

// Whether tiles can read a's strips where they lie. Rows that are a multiple of 4 KiB apart would share their
// cache sets.
bool needs_no_packing(const Operand& a) {
  return reads_in_place && a.summed_along && a.view.dtype == DType::f32 && a.view.stride % 1024 != 0;
}

// Multiplies all of a's rows with one band of b's columns, and packs those rows if it is the `first_band`.
// `keep` says that later bands need them too; otherwise each group takes the place of the one before.
void multiply_band(const Operand& a, const Operand& b, const View& next_b, bool first_band, bool keep,
                   const Epilogue& e, float* scratch) {
  const int64_t depth = round_up(ceil_div(a.summed_size(), elements_per_word), depth_step);
  const int64_t cols = round_up(b.outer_size(), panel_cols);
  const Packed panels = Packed::by_panels(scratch, round_up(depth, lanes));
  pack_operand(panels, depth, cols, b.view, b.summed_along, b.summed_along, Cache::cold);

  const bool in_place = needs_no_packing(a);
  const int64_t group = first_band && !a.summed_along ? group_rows : strip_rows;
  const int64_t steps = cols / panel_cols * ceil_div(depth, fetching_depth);
  const int64_t fetch_from = std::max<int64_t>(e.to.rows - fetching_rows, 0) / group * group;
  Coming coming;
  for (int64_t first = 0; first < e.to.rows; first += group) {
    const Operand part = a.outer(first, group);
    const int64_t rows = round_up(part.outer_size(), strip_rows);
    Packed strips =
        Packed::by_rows(scratch + panels_floats + (keep ? first * strip_stride : 0), strip_stride);
    if (in_place && part.outer_size() == rows) {
      strips = Packed::by_rows(part.view.row<float>(0), part.view.stride);
    } else if (first_band) {
      const Cache cache = first == 0 || !a.summed_along ? Cache::cold : Cache::warm;
      pack_operand(strips, rows, depth, part.view, a.summed_along, !a.summed_along, cache);
    }
    const View next = first_band || in_place ? a.outer(first + group, group).view
                                             : floats(strips.at(group, 0), group, depth, strip_stride);
    coming.strips = {next, group / strip_rows * steps};
    if (first == fetch_from) coming.band = {next_b, ceil_div(e.to.rows - first, strip_rows) * steps};
    for (int64_t row = 0; row < rows; row += strip_rows) {
      sweep(Packed::by_rows(strips.at(row, 0), strips.row_stride), panels, depth, e, first + row, coming);
    }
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
  // Between slices, sums wait in scratch if the output is bf16, which is rounded once; or if other tasks
  // write beside it, since the hardware would fetch their cache lines away from them in every slice.
  const int64_t stride = round_up(block.cols, panel_cols);
  const bool waits = out.dtype != DType::f32 || (out.cols < out.stride && block.rows * stride <= sums_floats);
  const View sums =
      waits ? floats(scratch + strips_floats + panels_floats, block.rows, block.cols, stride) : out;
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
