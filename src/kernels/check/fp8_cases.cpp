#include "kernels/check/fp8_cases.h"

#include "kernels/check/cases.h"

namespace yoke {
namespace {

Fp8Cast random_cast(Probe& p, int64_t rows, int64_t cols, DType type) {
  const Fp8Cast cast{.codes = p.zeros(rows, cols, type),
                     .transposed = p.zeros(cols, rows, type),
                     .scale = p.zeros(1, 1, DType::f32),
                     .x = p.random(rows, cols, DType::bf16),
                     .largest = p.zeros(1, 1, DType::f32)};
  p.kernels().find_largest(cast.largest, cast.x);
  return cast;
}

View widened(Probe& p, const View& codes, const View& scale) {
  const View out = p.zeros(codes.rows, codes.cols, DType::bf16);
  p.kernels().from_fp8(out, codes, scale);
  return out;
}

ProbeCase product_case(Device& card, DType a_type, DType out_type, bool biased, bool adds) {
  return [=, &card](Probe& p) {
    constexpr int64_t m = 48;
    constexpr int64_t n = 80;
    constexpr int64_t k = 64;
    if (p.type() != DType::bf16) return;
    const Fp8Cast a = random_cast(p, m, k, card.kernels().fp8_type(a_type));
    const Fp8Cast b = random_cast(p, n, k, card.kernels().fp8_type(DType::e4m3));
    Matmul product{.out = p.random(m, n, out_type),
                   .a = a.codes,
                   .b = b.codes,
                   .transpose_b = true,
                   .a_scale = a.scale,
                   .b_scale = b.scale};
    if (biased) product.bias = p.random(1, n);
    if (adds) product.addend = biased ? p.random(m, n) : product.out;
    const bool on_card = &p.device() == &card;
    if (on_card && !card.kernels().multiplies_fp8(product)) return;
    p.kernels().to_fp8(a);
    p.kernels().to_fp8(b);
    if (!on_card) {
      product.a = widened(p, a.codes, a.scale);
      product.b = widened(p, b.codes, b.scale);
    }
    multiply_as_usual(p, product);
    p.expect(product.out);
  };
}

}  // namespace

void fp8_rounding_case(Probe& p) {
  for (const auto& [rows, type] : {std::pair{72, DType::e4m3}, {37, DType::e5m2_fnuz}}) {
    const Fp8Cast cast = random_cast(p, rows, 80, type);
    p.kernels().to_fp8(cast);
    p.expect(widened(p, cast.codes, cast.scale));
    p.expect(widened(p, cast.transposed, cast.scale));
  }
}

std::vector<ProbeCase> fp8_matmul_cases(Device& card) {
  std::vector<ProbeCase> cases;
  for (const bool adds : {false, true}) {
    cases.push_back(product_case(card, DType::e4m3, DType::bf16, adds, adds));
    cases.push_back(product_case(card, DType::e5m2, DType::bf16, false, adds));
    cases.push_back(product_case(card, DType::e5m2, DType::f32, false, adds));
  }
  return cases;
}

}  // namespace yoke
