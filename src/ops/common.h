// What the operations' own files share.
#pragma once

#include <utility>

#include "base/error.h"
#include "kernels/kernels.h"
#include "ops/param.h"
#include "tensor/tape.h"

namespace yoke {

inline Kernels& kernels_of(const Tensor& x) { return x.device().kernels(); }

// `x` itself when nothing else can see it, so that a kernel works in place; otherwise new memory.
Tensor reuse(const Tensor& x);

Tensor zeros(Device& device, int64_t rows, int64_t cols, DType dtype);

// Runs a product with the workspace that it asks for.
void run_matmul(Device& device, const Matmul& product);

// weight.grad += dyᵀ · x.
void add_weight_gradient(Param& weight, View dy, View x);

// mask * x, in place where it can be. With `notes`, the result has its largest magnitude.
Tensor masked(const Tensor& x, const Dropout& mask, bool notes = false);

// Adds `grad` to what the node has. The first contribution is taken over, not copied.
void add_gradient(const NodeRef& node, Tensor grad);

}  // namespace yoke
