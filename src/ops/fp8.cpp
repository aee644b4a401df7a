#include "ops/fp8.h"

#include "ops/common.h"

namespace yoke {
namespace {

Tensor widened(Device& device, View codes, View scale) {
  Tensor wide = Tensor::empty(device, codes.rows, codes.cols, DType::bf16);
  device.kernels().from_fp8(wide.view(), codes, scale);
  return wide;
}

}  // namespace

Fp8Forms::Fp8Forms(DType type, int64_t rows, int64_t cols, Tensor largest, Wanted wanted)
    : largest_(std::move(largest)), scale_(Tensor::empty(largest_.device(), 1, 1, DType::f32)) {
  YOKE_CHECK(wanted.plain || wanted.transposed);
  Device& device = scale_.device();
  const DType own_type = device.kernels().fp8_type(type);
  if (wanted.plain) plain_ = Tensor::empty(device, rows, cols, own_type);
  if (wanted.transposed) transposed_ = Tensor::empty(device, cols, rows, own_type);
}

void Fp8Forms::round(View rows, int64_t first) const {
  YOKE_CHECK(rows.dtype == DType::bf16);
  kernels_of(scale_).to_fp8(
      {.codes = plain_ ? plain_.view().slice_rows(first, rows.rows) : View{},
       .transposed = transposed_ ? transposed_.view().slice_cols(first, rows.rows) : View{},
       .scale = scale_.view(),
       .x = rows,
       .largest = largest_.view()});
}

Operand in_fp8(const Tensor& x, const Tensor& largest, bool transposed) {
  const Fp8Forms forms(DType::e4m3, x.rows(), x.cols(), largest,
                       {.plain = !transposed, .transposed = transposed});
  forms.round(x.view());
  return transposed ? forms.transposed() : forms.plain();
}

void run_fp8_matmul(Device& device, Matmul product) {
  if (device.kernels().multiplies_fp8(product)) return run_matmul(device, product);

  // Scales are powers of two, so these are the very same numbers.
  const Tensor wide_a = widened(device, product.a, std::exchange(product.a_scale, {}));
  const Tensor wide_b = widened(device, product.b, std::exchange(product.b_scale, {}));
  product.a = wide_a.view();
  product.b = wide_b.view();
  run_matmul(device, product);
}

}  // namespace yoke
