// A tensor's largest magnitude, from which fp8 takes its scale. The kernel that writes a tensor notes it on
// the way, and the tensor's handle carries it to the product. Work in place must drop it, as `reuse` does.
#pragma once

#include "ops/param.h"

namespace yoke {

// While one lives that is on, operations on this thread note the largest magnitudes that a product may want,
// and so will their backward passes.
class NotingLargest {
 public:
  explicit NotingLargest(bool on);
  ~NotingLargest();
  NotingLargest(const NotingLargest&) = delete;
  NotingLargest& operator=(const NotingLargest&) = delete;

  static bool is_on();
};

// The `largest` of the kernel that is about to write all of y. A default View unless it is `wanted`.
View note_largest(Tensor& y, bool wanted);
// The same for attention's joined gradient, whose values have an element of their own.
View note_largest_of_heads(Tensor& dqkv, bool wanted);
// For kernels that then rewrite its queries and keys in place. A default View if attention noted nothing.
View note_largest_again(Tensor& dqkv);

// Over all of x's parts on these ranks, or on this one for null. What was not noted takes a pass.
Tensor largest_of(const Tensor& x, Group* ranks);
// `matrix` is weight.dense().
Tensor largest_of(Param& weight, const Tensor& matrix);

}  // namespace yoke
