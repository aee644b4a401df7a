#include "ops/common.h"

namespace yoke {

Tensor reuse(const Tensor& x) {
  Tensor y = x.is_exclusive() ? x : empty_like(x);
  y.largest = nullptr;
  return y;
}

Tensor zeros(Device& device, int64_t rows, int64_t cols, DType dtype) {
  Tensor tensor = Tensor::empty(device, rows, cols, dtype);
  device.kernels().zero(tensor.view());
  return tensor;
}

void run_matmul(Device& device, const Matmul& product) {
  const Workspace workspace(device, device.kernels().matmul_workspace(product));
  device.kernels().matmul(product, workspace.data());
}

void add_weight_gradient(Param& weight, View dy, View x) {
  run_matmul(
      weight.grad.device(),
      {.out = weight.grad.view(), .a = dy, .b = x, .transpose_a = true, .addend = weight.grad_so_far()});
}

void add_gradient(const NodeRef& node, Tensor grad) {
  if (!node) return;
  if (node->grad) {
    Tensor sum = reuse(node->grad);
    kernels_of(sum).add(sum.view(), node->grad.view(), grad.view());
    grad = std::move(sum);
  }
  node->grad = std::move(grad);
}

}  // namespace yoke
