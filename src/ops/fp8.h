// Products of bf16 tensors that are rounded to fp8, each with a scale of its own.
#pragma once

#include "kernels/kernels.h"
#include "tensor/tensor.h"

namespace yoke {

// One side of a product: fp8 codes with the scale that multiplies them, or else the values themselves.
struct Operand {
  Tensor values;
  Tensor scale;
};

// fp8 units want both operands' rows to run along the sum, so the backward pass needs transposes.
// Activations and weights are rounded to E4M3, and gradients to E5M2.
class Fp8Forms {
 public:
  struct Wanted {
    bool plain = false;
    bool transposed = false;
  };

  // A default one is false.
  Fp8Forms() = default;
  // Room for a matrix whose largest magnitude is known, though its rows may be yet to come.
  Fp8Forms(DType type, int64_t rows, int64_t cols, Tensor largest, Wanted wanted);
  explicit operator bool() const { return static_cast<bool>(scale_); }

  // Takes the matrix's rows from `first` on.
  void round(View rows, int64_t first = 0) const;
  Operand plain() const { return {plain_, scale_}; }
  Operand transposed() const { return {transposed_, scale_}; }

 private:
  Tensor largest_;
  Tensor scale_;
  Tensor plain_;
  Tensor transposed_;
};

// All of x or of its transpose, in E4M3.
Operand in_fp8(const Tensor& x, const Tensor& largest, bool transposed);

// As run_matmul, where a and b are codes with their scales.
void run_fp8_matmul(Device& device, Matmul product);

}  // namespace yoke
