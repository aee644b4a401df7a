// What the tensor-core kernels are made of.
//
// Each of a block's four warps owns a strip of rows: queries, or keys for dk and dv. The block walks over the
// other side in steps, and each step brings two tiles to shared memory: of k and v, or of q and dout.
#pragma once

#include "kernels/gpu/attention/fragments.h"
#include "kernels/gpu/attention/job.h"

namespace yoke::gpu::attention {

constexpr int warps = 4;
constexpr int block_threads = warps * warp_size;
// AMD's cards have twice the registers for a fragment, 64 KiB of shared memory, and no background copies.
constexpr bool wide_warps = warp_size == 64;
constexpr int stages = wide_warps ? 1 : 2;

// Sixteen spare bytes after each row in shared memory put eight rows in different banks.
template <int width>
constexpr int pitch = width + 8;

// How a kernel cuts up its work. The heads of q and k are padded with zeros to `head_width`, and those of v
// and dout to `value_head_width`.
template <int head_width, int value_head_width, int strip_rows, int step_rows, int own_inputs,
          bool fits_in_registers>
struct Plan {
  static constexpr int width = head_width;
  static constexpr int value_width = value_head_width;
  static constexpr int strip = strip_rows;
  static constexpr int rows = warps * strip;
  static constexpr int step = step_rows;
  static constexpr bool in_registers = wide_warps || fits_in_registers;
  static constexpr int blocks_at_once = width == 256 ? 1 : 2;

  // In shared memory: each stage's two tiles, then the block's own inputs. The narrower comes second in both.
  static constexpr int second_tile = step * pitch<width>;
  static constexpr int stage_size = second_tile + step * pitch<value_width>;
  static constexpr int second_input = rows * pitch<width>;
  static constexpr int own_size = second_input + (own_inputs - 1) * rows * pitch<value_width>;
  static constexpr int shared_bytes =
      (stages * stage_size + (in_registers ? 0 : own_size)) * int{sizeof(BFloat16)};
};

YOKE_DEVICE BFloat16* shared_elements() { return reinterpret_cast<BFloat16*>(shared_memory()); }

// One head of the rows from `first` on.
struct HeadRows {
  const View& view;
  int first;
  int head;
  int dim;

  YOKE_DEVICE bool has(int row, int col) const {
    return row < static_cast<int>(view.rows) - first && col < dim;
  }
  YOKE_DEVICE BFloat16* at(int row, int col) const {
    return static_cast<BFloat16*>(view.data) + (first + row) * view.stride + (head * dim + col);
  }
};

// Takes rows to shared memory while the block does other work. Zeros stand for what lies outside the head or
// the view. Without background copies, the rows wait in registers until `land`.
template <int width, int rows>
class RowCopy {
 public:
  YOKE_DEVICE void start(BFloat16* to, const HeadRows& from) {
    const BFloat16* next = from.at(row(0), col(0));
    YOKE_UNROLL
    for (int i = 0; i < passes; ++i, next += rows_at_once * from.view.stride) {
      YOKE_UNROLL
      for (int j = 0; j < slabs; ++j) {
        const bool inside = from.has(row(i), col(j));
        if constexpr (wide_warps) {
          held_[i][j] = inside ? load_packed<8>(next + j * slab) : Piece{};
        } else {
          copy_to_shared(to + row(i) * pitch<width> + col(j), inside ? next + j * slab : from.view.data,
                         inside);
        }
      }
    }
  }

  YOKE_DEVICE void land(BFloat16* to) const {
    YOKE_UNROLL
    for (int i = 0; i < passes; ++i) {
      YOKE_UNROLL
      for (int j = 0; j < slabs; ++j)
        *reinterpret_cast<Piece*>(to + row(i) * pitch<width> + col(j)) = held_[i][j];
    }
  }

 private:
  using Piece = Packed<BFloat16, 8>;
  // The columns that the block takes at once: the largest power of two that divides the width.
  static constexpr int slab = width & -width;
  static constexpr int slabs = width / slab;
  static constexpr int threads_in_row = slab / 8;
  static constexpr int rows_at_once = block_threads / threads_in_row;
  static constexpr int passes = rows / rows_at_once;
  static_assert(rows % rows_at_once == 0);

  static YOKE_DEVICE int row(int pass) { return thread_index() / threads_in_row + pass * rows_at_once; }
  static YOKE_DEVICE int col(int j) { return thread_index() % threads_in_row * 8 + j * slab; }

  Piece held_[passes][slabs] = {};
};

// A warp's strip of one of the block's own inputs, as left operands. It can be used inside `walk`.
// Input 0 is q or k, and input 1 is dout or v.
template <class P, int input>
class OwnStrip {
 public:
  static constexpr int width = input == 0 ? P::width : P::value_width;

  YOKE_DEVICE explicit OwnStrip(const HeadRows& block) {
    if constexpr (P::in_registers) {
      YOKE_UNROLL
      for (int m = 0; m < P::strip / edge; ++m) {
        YOKE_UNROLL
        for (int k = 0; k < width / edge; ++k)
          held_[m][k] = read(block, warp_index() * P::strip + m * edge, k * edge);
      }
    } else {
      BFloat16* rows = shared_elements() + stages * P::stage_size + input * P::second_input;
      RowCopy<width, P::rows>().start(rows, block);
      shared_ = rows + warp_index() * P::strip * pitch<width>;
    }
  }

  YOKE_DEVICE Operand at(int m, int k) const {
    if constexpr (P::in_registers) return held_[m][k];
    return load_left(shared_ + (m * pitch<width> + k) * edge, pitch<width>);
  }

 private:
  static YOKE_DEVICE Operand read(const HeadRows& block, int top, int left) {
    Operand x;
    YOKE_UNROLL
    for (int i = 0; i < 2 * lane_rows; ++i) {
      const int row = top + row_of(i % lane_rows);
      const int col = left + col_of(i / lane_rows * 2);
      x.words[i] = block.has(row, col) ? load(reinterpret_cast<const uint32_t*>(block.at(row, 0) + col)) : 0;
    }
    return x;
  }

  Operand held_[P::strip / edge][P::in_registers ? width / edge : 1];
  const BFloat16* shared_ = nullptr;
};

// A warp's strip of a result, in fp32. A lane sees it as a small matrix of its own, indexed by (r, c).
template <int rows, int cols>
struct Strip {
  static constexpr int own_rows = rows / edge * lane_rows;
  static constexpr int own_cols = cols / edge * 4;

  Sums sums[rows / edge][cols / edge] = {};

  YOKE_DEVICE float& at(int r, int c) { return sums[r / lane_rows][c / 4].at(r % lane_rows, c % 4); }
};

// Where in a strip a lane's row and column stand.
YOKE_DEVICE int strip_row(int r) { return r / lane_rows * edge + row_of(r % lane_rows); }
YOKE_DEVICE int strip_col(int c) { return c / 4 * edge + col_of(c % 4); }

template <class P>
using Scores = Strip<P::strip, P::step>;

// scores += own · tileᵀ.
template <class P, int input>
YOKE_DEVICE void add_dots(Scores<P>& scores, const OwnStrip<P, input>& own, const BFloat16* tile) {
  constexpr int width = OwnStrip<P, input>::width;
  YOKE_UNROLL
  for (int k = 0; k < width / edge; ++k) {
    Operand left[P::strip / edge];
    YOKE_UNROLL
    for (int m = 0; m < P::strip / edge; ++m) left[m] = own.at(m, k);
    YOKE_UNROLL
    for (int n = 0; n < P::step / edge; ++n) {
      const Operand right = load_right_transposed(tile + (n * pitch<width> + k) * edge, pitch<width>);
      YOKE_UNROLL
      for (int m = 0; m < P::strip / edge; ++m) multiply(scores.sums[m][n], left[m], right);
    }
  }
}

// result += weights · tile, with the weights rounded to bf16. The result may take only some of the tile's
// `width` columns.
template <class P, int width, int cols>
YOKE_DEVICE void add_weighted(Strip<P::strip, cols>& result, const Scores<P>& weights, const BFloat16* tile) {
  YOKE_UNROLL
  for (int k = 0; k < P::step / edge; ++k) {
    Operand left[P::strip / edge];
    YOKE_UNROLL
    for (int m = 0; m < P::strip / edge; ++m) left[m] = round_to_left(weights.sums[m][k]);
    YOKE_UNROLL
    for (int n = 0; n < cols / edge; ++n) {
      const Operand right = load_right(tile + (k * pitch<width> + n) * edge, pitch<width>);
      YOKE_UNROLL
      for (int m = 0; m < P::strip / edge; ++m) multiply(result.sums[m][n], left[m], right);
    }
  }
}

// Writes a lane's row r, times `factor`, into the head's columns from `left` on.
template <int rows, int cols>
YOKE_DEVICE void write_row(const HeadRows& to, int left, Strip<rows, cols>& strip, int r, float factor,
                           Largest& largest) {
  BFloat16* row = to.at(strip_row(r), left);
  YOKE_UNROLL
  for (int c = 0; c < strip.own_cols; c += 2) {
    if (!to.has(strip_row(r), left + strip_col(c))) continue;
    const Floats<2> pair{{strip.at(r, c) * factor, strip.at(r, c + 1) * factor}};
    largest = store_and_note(row + strip_col(c), pair, largest);
  }
}

}  // namespace yoke::gpu::attention
