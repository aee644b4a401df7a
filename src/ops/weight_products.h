// The three products of a linear layer's matrix, in its precision and with its collectives.
#pragma once

#include "ops/param.h"
#include "tensor/tape.h"

namespace yoke {

class WeightProducts {
 public:
  // `x` is the layer's input, as this rank has it.
  WeightProducts(Param& weight, const Tensor& x);

  // x · weightᵀ + bias + addend. The last two are optional, and a matrix that is split `in` takes no addend.
  Tensor forward(const Tensor& x, View bias, View addend) const;
  // Adds to the gradient of a weight that is trained, now or by a task; only that reads `x`. Unless `input`
  // is null, it gives x's gradient, with or without what it takes from that node.
  Tensor backward(Tensor dy, const Kept& x, const NodeRef& input, Tape& tape) const;

 private:
  Param* weight_;
  Group* widening_;
  Group* narrowing_;
  Tensor largest_x_;  // In fp8: over all the tokens.
};

}  // namespace yoke
