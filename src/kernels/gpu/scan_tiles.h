// Products of tiles of 64 x 64 in shared memory, for a block of four warps. A warp holds 16 rows of the sums.
// bf16 goes to the matrix units, and fp32 is multiplied lane by lane in the same layout.
#pragma once

#include "kernels/gpu/attention/fragments.h"
#include "kernels/gpu/elements.h"
#include "kernels/scans.h"

namespace yoke::gpu::scans {

using attention::col_of;
using attention::edge;
using attention::lane_rows;
using attention::load_left_transposed;
using attention::row_of;

constexpr int tile = Scan::chunk;
constexpr int squares = tile / edge;
constexpr int threads = squares * warp_size;
// Spreads a column over the banks, and keeps rows aligned.
template <class T>
constexpr int pitch = tile + vector_size<T>;

YOKE_DEVICE int at_most_a_tile(int64_t count) { return count < tile ? static_cast<int>(count) : tile; }

template <class T>
YOKE_DEVICE T rounded(float x) {
  return pack<T>(Floats<1>{{x}}).words[0];
}

// Part of a matrix in device memory. A tile takes its first 64 rows and columns.
template <class T>
struct Span {
  T* data;
  int64_t stride;
  int rows;
  int cols;
  bool in_vectors;

  YOKE_DEVICE Span from(int row, int col) const {
    return {data + row * stride + col, stride, rows - row, cols - col, in_vectors};
  }
};

// Starts to fill a tile, with zeros beyond the span.
template <class T>
YOKE_DEVICE void stage(T* to, const Span<T>& from) {
  constexpr int n = vector_size<T>;
  if (from.in_vectors) {
    const int col = thread_index() % (tile / n) * n;
    for (int row = thread_index() / (tile / n); row < tile; row += threads / (tile / n)) {
      const bool valid = row < from.rows && col < from.cols;
      copy_to_shared(to + row * pitch<T> + col, valid ? from.data + row * from.stride + col : from.data,
                     valid);
    }
    return;
  }
  const int col = thread_index() % tile;
  for (int row = thread_index() / tile; row < tile; row += threads / tile)
    to[row * pitch<T> + col] =
        row < from.rows && col < from.cols ? load(from.data + row * from.stride + col) : T{};
}

YOKE_DEVICE void await_tiles() {
  commit_copies();
  wait_copies<0>();
  barrier();
}

// A warp's rows of a tile of sums.
struct Strip {
  attention::Sums parts[squares] = {};

  static YOKE_DEVICE int row(int r) { return warp_index() * edge + row_of(r); }

  // Calls body(r, col, value) for this lane's elements, which lie in row(r).
  template <class Body>
  YOKE_DEVICE void each(Body body) {
    YOKE_UNROLL
    for (int r = 0; r < lane_rows; ++r) {
      YOKE_UNROLL
      for (int j = 0; j < squares; ++j) {
        YOKE_UNROLL
        for (int c = 0; c < 4; ++c) body(r, j * edge + col_of(c), parts[j].at(r, c));
      }
    }
  }

  // The same, with the element of another strip.
  template <class Body>
  YOKE_DEVICE void each(Strip& other, Body body) {
    YOKE_UNROLL
    for (int r = 0; r < lane_rows; ++r) {
      YOKE_UNROLL
      for (int j = 0; j < squares; ++j) {
        YOKE_UNROLL
        for (int c = 0; c < 4; ++c) body(r, j * edge + col_of(c), parts[j].at(r, c), other.parts[j].at(r, c));
      }
    }
  }

  template <class T>
  YOKE_DEVICE void put(T* to) {
    each([&](int r, int col, float& value) { to[row(r) * pitch<T> + col] = rounded<T>(value); });
  }

  // dots[row] += this row · that of x. A row's sum always falls to the same lane.
  template <class T>
  YOKE_DEVICE void add_row_dots(float* dots, const T* x) {
    Floats<lane_rows> sums{};
    each([&](int r, int col, float& value) { sums[r] += value * to_float(x[row(r) * pitch<T> + col]); });
    YOKE_UNROLL
    for (int r = 0; r < lane_rows; ++r) {
      const float sum = attention::sum_over_row(sums[r]);
      if (col_of(0) == 0) dots[row(r)] += sum;
    }
  }

  // Goes through a tile that the block has finished with, so that whole rows leave together.
  template <class T>
  YOKE_DEVICE void write(const Span<T>& to, T* through) {
    barrier();
    put(through);
    barrier();
    const int rows = at_most_a_tile(to.rows);
    constexpr int n = vector_size<T>;
    if (to.in_vectors) {
      const int col = thread_index() % (tile / n) * n;
      for (int r = thread_index() / (tile / n); r < rows && col < to.cols; r += threads / (tile / n)) {
        store_packed(to.data + r * to.stride + col,
                     *reinterpret_cast<const Packed<T, n>*>(through + r * pitch<T> + col));
      }
      return;
    }
    const int col = thread_index() % tile;
    for (int r = thread_index() / tile; r < rows && col < to.cols; r += threads / tile)
      store(to.data + r * to.stride + col, through[r * pitch<T> + col]);
  }
};

// Beyond these, the tiles hold zeros or nobody reads the sums.
struct Extent {
  int rows;
  int cols;
  int depth;
};

// sums += op(a) · op(b).
template <bool transpose_a, bool transpose_b>
YOKE_DEVICE void multiply(Strip& sums, const BFloat16* a, const BFloat16* b, const Extent& extent) {
  constexpr int stride = pitch<BFloat16>;
  const int row = warp_index() * edge;
  if (row >= extent.rows) return;
  YOKE_UNROLL
  for (int k = 0; k < tile; k += edge) {
    if (k >= extent.depth) continue;
    const attention::Operand left = transpose_a ? load_left_transposed(a + k * stride + row, stride)
                                                : attention::load_left(a + row * stride + k, stride);
    YOKE_UNROLL
    for (int j = 0; j < squares; ++j) {
      if (j * edge >= extent.cols) continue;
      attention::multiply(sums.parts[j], left,
                          transpose_b ? attention::load_right_transposed(b + j * edge * stride + k, stride)
                                      : attention::load_right(b + k * stride + j * edge, stride));
    }
  }
}

template <bool transpose_a, bool transpose_b>
YOKE_DEVICE void multiply(Strip& sums, const float* a, const float* b, const Extent& extent) {
  constexpr int stride = pitch<float>;
  if (warp_index() * edge >= extent.rows) return;
  const int depth = at_most_a_tile(extent.depth);
  for (int k = 0; k < depth; ++k) {
    sums.each([&](int r, int col, float& value) {
      value += a[transpose_a ? k * stride + Strip::row(r) : Strip::row(r) * stride + k] *
               b[transpose_b ? col * stride + k : k * stride + col];
    });
  }
}

}  // namespace yoke::gpu::scans
