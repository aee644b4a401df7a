// A product's inner loops: one strip of a across one band of b, a tile at a time.
#pragma once

#include "kernels/cpu/vector/multiplier.h"
#include "kernels/cpu/vector/prefetcher.h"

namespace yoke::cpu::YOKE_ISA {

// What comes next is asked for a little after each run of this many words: a burst of requests would stall
// the arithmetic.
constexpr int64_t fetching_depth = 32;
// A tile asks for its panel this many rows ahead, which hides the lines that the band has lost from the
// cache.
constexpr int64_t panel_lead = 24;
// Whether a strip may have any stride. A taller tile has too few registers for its rows' addresses.
constexpr bool reads_in_place = strip_rows <= 6;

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
[[gnu::noinline]] inline void finish_tile(const float* sums, const Epilogue& e, int64_t row, int64_t col) {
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
inline void sweep(const Packed& strip, const Packed& panels, int64_t depth, const Epilogue& e, int64_t row,
                  Coming& coming) {
  alignas(cache_line) float sums[strip_rows * panel_cols];
  for (int64_t col = 0; col < e.to.cols; col += panel_cols) {
    prefetch_tile<strip_rows>(e.to, row, col);
    if (e.addend && e.addend.data != e.to.data) prefetch_tile<strip_rows>(e.addend, row, col);
    for (int64_t k = 0; k < depth; k += fetching_depth) coming.step();
    multiply_strip(sums, strip.data, panels.at(0, col), depth);
    finish_tile(sums, e, row, col);
  }
}

#else

template <int rows>
[[gnu::noinline]] void sweep_rows(const Packed& strip, const Packed& panels, int64_t depth, const Epilogue& e,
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
      tile.template add_product<multiply_words, panel_lead>(
          strip.data + k, reads_in_place ? strip.row_stride : strip_stride, 1, panel + k * panel_cols,
          panel_cols, std::min(fetching_depth, depth - k));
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
inline void sweep(const Packed& strip, const Packed& panels, int64_t depth, const Epilogue& e, int64_t row,
                  Coming& coming) {
  constexpr int few = strip_rows / 3 * 2;
  (e.to.rows - row <= few ? sweep_rows<few> : sweep_rows<strip_rows>)(strip, panels, depth, e, row, coming);
}

#endif

}  // namespace yoke::cpu::YOKE_ISA
