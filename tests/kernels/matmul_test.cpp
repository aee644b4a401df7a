#include <cmath>

#include "kernels/harness.h"

namespace yoke {
namespace {

struct Size {
  int64_t m;
  int64_t n;
  int64_t k;
};

// op(a) · op(b).
Values product_of(const Values& a, const Values& b, Size size, bool transpose_a, bool transpose_b) {
  const int64_t a_step = transpose_a ? size.m : 1;
  const int64_t b_step = transpose_b ? 1 : size.n;
  return tabulate(size.m, size.n, [&](int64_t i, int64_t j) {
    const double* x = a.data.data();
    const double* y = b.data.data();
    double sum = 0;
    for (int64_t k = 0, p = transpose_a ? i : i * size.k, q = transpose_b ? j * size.k : j; k < size.k; ++k) {
      sum += x[p + k * a_step] * y[q + k * b_step];
    }
    return sum;
  });
}

// Empty; thin; on and around the tiles' edges; several slices of k; several blocks and bands; slices of
// blocks that lie side by side.
constexpr Size sizes[] = {{0, 5, 3},      {5, 0, 3},     {7, 19, 0},   {1, 1, 1},      {1, 77, 531},
                          {4, 33, 64},    {5, 3, 2},     {12, 32, 32}, {33, 47, 17},   {97, 65, 35},
                          {13, 35, 1601}, {7, 1100, 40}, {2200, 3, 5}, {50, 700, 370}, {10, 1050, 400}};

TEST_P(Kernel, MatmulMatchesInEveryLayout) {
  for (const auto [m, n, k] : sizes) {
    for (int layout = 0; layout < 4; ++layout) {
      SCOPED_TRACE(testing::Message() << m << " x " << n << " x " << k << ", layout " << layout);
      const bool transpose_a = layout % 2 == 1;
      const bool transpose_b = layout >= 2;
      const Matrix a = transpose_a ? random(k, m) : random(m, k);
      const Matrix b = transpose_b ? random(n, k) : random(k, n);
      const Matrix out = blank(m, n);
      const Matmul product{out, a, b, transpose_a, transpose_b};
      kernels().matmul(product, workspace(kernels().matmul_workspace(product)));
      EXPECT_TRUE(
          matches(out, product_of(a.initial(), b.initial(), {m, n, k}, transpose_a, transpose_b), 2e-6));
    }
  }
}

TEST_P(Kernel, MatmulAddsBiasAndAddendAndRoundsOnce) {
  for (const auto [m, n, k] : {Size{2, 21, 50}, {7, 19, 0}, {37, 70, 24}, {13, 35, 900}}) {
    const Matrix a = random(m, k);
    const Matrix b = random(n, k);
    const Matrix bias = random(1, n);
    const Values sums = product_of(a.initial(), b.initial(), {m, n, k}, false, true);
    for (const DType out_type : {type(), DType::f32}) {
      for (int options = 1; options < 6; ++options) {
        SCOPED_TRACE(testing::Message() << m << " x " << n << " x " << k << ", options " << options);
        const bool biased = options % 2 == 1;
        const bool added = options >= 2;
        const Matrix addend = random(m, n, out_type);
        const Matrix out = options >= 4 ? addend : blank(m, n, out_type);
        const Matmul product{
            out, a, b, false, true, biased ? bias.view() : View{}, added ? addend.view() : View{}};
        kernels().matmul(product, workspace(kernels().matmul_workspace(product)));
        const auto expected = [&](int64_t i, int64_t j) {
          return sums(i, j) + (biased ? bias(0, j) : 0) + (added ? addend(i, j) : 0);
        };
        EXPECT_TRUE(matches(out, expected, 2e-6));
      }
    }
  }
}

TEST_P(Kernel, MatmulKeepsANanToItsRow) {
  Values values = random(9, 21).initial();
  values(4, 20) = NAN;
  const Matrix out = blank(9, 18);
  const Matmul product{out, matrix(values), random(21, 18)};
  kernels().matmul(product, workspace(kernels().matmul_workspace(product)));
  const Values found = out.read();
  for (int64_t i = 0; i < 9; ++i) {
    for (int64_t j = 0; j < 18; ++j) EXPECT_EQ(std::isnan(found(i, j)), i == 4);
  }
}

}  // namespace
}  // namespace yoke
