#pragma once

#include "tensor/tensor.h"

namespace yoke {

class Group;
struct LowRank;

// The axis along which tensor ranks divide a matrix. Splitting `out`, then `in`, costs one reduction a pair.
// A stack of experts is divided between whole experts, and by the ranks of Axis::experts.
enum class Split : uint8_t { none, out, in, vocabulary, experts };

// Between blocks, each tensor rank has an equal run of the tokens. A matrix that is split `out` takes all the
// tokens to some of its outputs, and one that is split `in` takes them back.
struct Division {
  Group* ranks = nullptr;  // Null for one.
  Split split = Split::none;
  int64_t first_row = 0;  // Of a vocabulary: the first that this rank has.

  Group* ranks_if(Split wanted) const { return split == wanted ? ranks : nullptr; }
};

// This rank's part of a weight, as operations see it. The parameter store binds the tensors, and may bind
// others between the forward and the backward pass: a closure keeps the Param, never its tensors.
struct Param {
  Tensor value;  // In the activations' type. A matrix is [out, in]; a vector is one row.
  Tensor grad;   // f32, of the same shape. Empty for a weight that is not trained.
  // Of a matrix that is held in four bits: its records (kernels/nf4.h). `value` then has only a shape and a
  // type.
  Tensor packed;
  bool is_trained = false;
  // Set at the start of a step: `grad` holds rubbish that stands for zero. The first matrix product then
  // overwrites it, which spares a pass to clear it and another to read it.
  bool grad_is_blank = false;
  bool in_fp8 = false;  // Whether `linear` rounds the operands of its three products to fp8.
  // Then this keeps the matrix's largest magnitude, from its first product until the weights may have
  // changed.
  Tensor largest;
  bool largest_is_known = false;
  Division division;
  const LowRank* adapter = nullptr;

  // The matrix for a product. Where it is held in four bits this makes it, so no closure keeps the result.
  Tensor dense() const;
  // For a kernel that computes out = something + addend: the addend, if there is one yet.
  View grad_so_far();
  // For a kernel that can only add. A default View if the weight is not trained.
  View grad_to_add_to();
};

}  // namespace yoke
