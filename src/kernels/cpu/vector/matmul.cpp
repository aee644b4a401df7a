// Chooses how to multiply, and holds the products that need no packing.
#include "kernels/cpu/vector/matmul.h"

#include <algorithm>

#include "base/numbers.h"
#include "kernels/cpu/vector/simd.h"
#include "kernels/cpu/vector/vector_kernels.h"

namespace yoke::cpu::YOKE_ISA {
namespace {

// With so few rows, as in generation, reading b is all the cost, and packing it would double that.
constexpr int64_t few_rows = 4;
constexpr int dots_at_once = 8;

YOKE_INLINE void finish(const Matmul& p, int64_t row, int64_t col, Vec sums, int64_t n) {
  if (p.bias) sums += Row(p.bias, 0).load(col, n);
  if (p.addend) sums += Row(p.addend, row).load(col, n);
  Row(p.out, row).store(col, sums, n);
}

// out[j] = a's row · b's row `first + j`, for j below dots_at_once. Past b's end, its last row repeats.
template <DType type>
void dot_rows(float* out, const View& a, int64_t row, const View& b, int64_t first) {
  const Row x({a.data, type, 0, 0, a.stride}, row);
  const View typed{b.data, type, 0, 0, b.stride};
  const int64_t last = b.rows - 1;
  Vec sums[dots_at_once] = {};
  for_vectors(a.cols, [&](int64_t k, int64_t n) {
    const Vec factor = x.load(k, n);
    YOKE_UNROLL
    for (int j = 0; j < dots_at_once; ++j) {
      const Row weights(typed, std::min(first + j, last));
      __builtin_prefetch(weights.address(k + dots_at_once * typed.stride));
      sums[j] = mul_add(factor, weights.load(k, n), sums[j]);
    }
  });
  YOKE_UNROLL
  for (int j = 0; j < dots_at_once; ++j) out[j] = sum_lanes(sums[j]);
}

void thin_matmul(const Matmul& p, Workers& workers) {
  constexpr int64_t width = std::max<int64_t>(lanes, dots_at_once);
  const auto dots = p.b.dtype == DType::f32 ? dot_rows<DType::f32> : dot_rows<DType::bf16>;
  workers.for_rows(ceil_div(p.out.cols, width), width * p.a.cols, [&](int64_t group) {
    const int64_t col = group * width;
    for (int64_t row = 0; row < p.out.rows; ++row) {
      float sums[width];
      for (int64_t j = 0; j < width; j += dots_at_once) dots(sums + j, p.a, row, p.b, col + j);
      for_vectors(std::min(width, p.out.cols - col),
                  [&](int64_t j, int64_t n) { finish(p, row, col + j, load(sums + j), n); });
    }
  });
}

void empty_matmul(const Matmul& p, Workers& workers) {
  workers.for_rows(p.out.rows, p.out.cols, [&](int64_t row) {
    for_vectors(p.out.cols, [&](int64_t col, int64_t n) { finish(p, row, col, Vec{}, n); });
  });
}

Kernels* new_kernels(Workers& workers, MatmulFunction* bf16_matmul) {
  return new VectorKernels(workers, bf16_matmul);
}

}  // namespace

PeakFunction multiply_adds;
extern const VectorCode code{new_kernels, multiply_adds};

MatmulFunction* choose_matmul(const Matmul& product, MatmulFunction* bf16_matmul) {
  if (product.a.size() == 0) return empty_matmul;
  if (product.out.rows <= few_rows && !product.transpose_a && product.transpose_b) return thin_matmul;
  return product.a.dtype == DType::bf16 && bf16_matmul != nullptr ? bf16_matmul : packed_matmul;
}

void VectorKernels::matmul(const Matmul& product, void* /*workspace*/) {
  if (product.out.size() > 0) choose_matmul(product, bf16_matmul_)(product, workers_);
}

}  // namespace yoke::cpu::YOKE_ISA
