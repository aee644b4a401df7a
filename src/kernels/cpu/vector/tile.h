// The innermost loop of every product.
#pragma once

#include "kernels/cpu/vector/pack.h"

namespace yoke::cpu::YOKE_ISA {

// `rows` x panel_cols sums that stay in registers.
template <int rows>
struct Tile {
  Vec sums[rows][2] = {};

  // sums += a · b, where a's word (i, k) is a[i * a_row + k * a_step] and b's row k starts at b[k * b_step].
  // With a `lead`, b is fetched that many rows ahead.
  template <Vec (*multiply_add)(Vec, Vec, Vec) = mul_add, int64_t lead = 0>
  YOKE_INLINE void add_product(const float* a, int64_t a_row, int64_t a_step, const float* b, int64_t b_step,
                               int64_t depth) {
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k, a += a_step, b += b_step) {
      if (lead > 0) __builtin_prefetch(b + lead * b_step);
      if (lead > 0 && panel_cols * sizeof(float) > cache_line) __builtin_prefetch(b + lead * b_step + lanes);
      const Vec left = load(b);
      const Vec right = load(b + lanes);
      YOKE_UNROLL
      for (int i = 0; i < rows; ++i) {
        const Vec factor = splat(a[i * a_row]);
        sums[i][0] = multiply_add(factor, left, sums[i][0]);
        sums[i][1] = multiply_add(factor, right, sums[i][1]);
      }
    }
  }

  // sums += x, whose rows are `stride` apart.
  YOKE_INLINE void add(const float* x, int64_t stride) {
    YOKE_UNROLL
    for (int i = 0; i < rows; ++i, x += stride) {
      sums[i][0] += load(x);
      sums[i][1] += load(x + lanes);
    }
  }

  YOKE_INLINE void write(float* out, int64_t stride) const {
    YOKE_UNROLL
    for (int i = 0; i < rows; ++i, out += stride) {
      store(out, sums[i][0]);
      store(out + lanes, sums[i][1]);
    }
  }
};

}  // namespace yoke::cpu::YOKE_ISA
