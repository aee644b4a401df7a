// Matrices of 16 x 16, spread over a warp's registers.
//
// A lane holds four columns of each of `lane_rows` rows, and four lanes share a row. Sums and left operands
// are spread alike, so one product's result enters the next without leaving its registers.
#pragma once

#include "kernels/gpu/attention/instructions.h"
#include "kernels/gpu/elements.h"

namespace yoke::gpu::attention {

constexpr int edge = 16;
constexpr int lane_rows = 64 / warp_size;

// In bf16. A lane's word [pair * lane_rows + r] of a left operand has its row r, columns 2 pair and the next.
struct alignas(8) Operand {
  uint32_t words[2 * lane_rows];
};

struct Sums {
  float values[4 * lane_rows];

  YOKE_DEVICE float& at(int r, int c) { return values[2 * (c / 2 * lane_rows + r) + c % 2]; }
};

YOKE_DEVICE Operand round_to_left(const Sums& sums) {
  Operand left;
  YOKE_UNROLL
  for (int i = 0; i < 2 * lane_rows; ++i)
    left.words[i] = bf16_pair(sums.values[2 * i], sums.values[2 * i + 1]);
  return left;
}

// Each branch below gives:
//
//   row_of(r), col_of(c)      where in the matrix a lane's elements stand
//   row_mate                  lanes that differ by this and by twice this share their rows
//   load_left(corner, pitch), load_right(...), load_right_transposed(...)      from shared memory
//   multiply(sums, a, b)      sums += a · b
#if defined(__HIP__) || YOKE_EMULATED_WARP == 64

constexpr int row_mate = 16;
YOKE_DEVICE int row_of(int /*r*/) { return lane_index() % 16; }
YOKE_DEVICE int col_of(int c) { return lane_index() / 16 * 4 + c; }

YOKE_DEVICE Operand load_left(const BFloat16* corner, int pitch) {
  return *reinterpret_cast<const Operand*>(corner + row_of(0) * pitch + col_of(0));
}

YOKE_DEVICE Operand load_right(const BFloat16* corner, int pitch) {
  const BFloat16* x = corner + col_of(0) * pitch + row_of(0);
  return {{x[0].bits | uint32_t{x[pitch].bits} << 16, x[2 * pitch].bits | uint32_t{x[3 * pitch].bits} << 16}};
}

YOKE_DEVICE Operand load_right_transposed(const BFloat16* corner, int pitch) {
  return load_left(corner, pitch);
}

// The instruction leaves a lane with four rows of one column, so we ask it for the transposed product.
YOKE_DEVICE void multiply(Sums& sums, const Operand& a, const Operand& b) {
  mfma_16x16x16(sums.values, b.words, a.words);
}

#else

constexpr int row_mate = 1;
YOKE_DEVICE int row_of(int r) { return lane_index() / 4 + 8 * r; }
YOKE_DEVICE int col_of(int c) { return lane_index() % 4 * 2 + c / 2 * 8 + c % 2; }

YOKE_DEVICE Operand load_left(const BFloat16* corner, int pitch) {
  Operand x;
  ldmatrix_x4<false>(x.words, corner + lane_index() % 16 * pitch + lane_index() / 16 * 8);
  return x;
}

YOKE_DEVICE Operand load_right(const BFloat16* corner, int pitch) {
  Operand x;
  ldmatrix_x4<true>(x.words, corner + lane_index() % 16 * pitch + lane_index() / 16 * 8);
  return x;
}

YOKE_DEVICE Operand load_right_transposed(const BFloat16* corner, int pitch) {
  const int lane = lane_index();
  Operand x;
  ldmatrix_x4<false>(x.words, corner + (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 8);
  return x;
}

YOKE_DEVICE void multiply(Sums& sums, const Operand& a, const Operand& b) {
  mma_m16n8k16(sums.values, a.words, b.words);
  mma_m16n8k16(sums.values + 4, a.words, b.words + 2);
}

#endif

// A right operand's words run down the summed dimension first, and a left one's across it.
YOKE_DEVICE Operand load_left_transposed(const BFloat16* corner, int pitch) {
  const Operand right = load_right(corner, pitch);
  Operand left;
  YOKE_UNROLL
  for (int i = 0; i < 2 * lane_rows; ++i) left.words[i % 2 * lane_rows + i / 2] = right.words[i];
  return left;
}

YOKE_DEVICE float max_over_row(float x) {
  x = fmaxf(x, shuffle_xor(x, row_mate));
  return fmaxf(x, shuffle_xor(x, 2 * row_mate));
}

YOKE_DEVICE float sum_over_row(float x) {
  x += shuffle_xor(x, row_mate);
  return x + shuffle_xor(x, 2 * row_mate);
}

}  // namespace yoke::gpu::attention
