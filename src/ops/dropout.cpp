#include "ops/common.h"
#include "ops/largest.h"
#include "ops/residual_dropout.h"

namespace yoke {

// The mask depends on positions alone, so the backward pass draws it again instead of keeping it.
Tensor masked(const Tensor& x, const Dropout& mask, bool notes) {
  Tensor y = reuse(x);
  kernels_of(x).dropout(y.view(), x.view(), {}, mask, note_largest(y, notes));
  return y;
}

Tensor dropout(const Tensor& x, const Dropout& mask) {
  if (mask.rate == 0) return x;
  Tensor y = empty_like(x);
  kernels_of(x).dropout(y.view(), x.view(), {}, mask);
  if (Tape* tape = Tape::current()) {
    tape->record(y,
                 [mask, input = x.node](const Tensor& dy, Tape&) { add_gradient(input, masked(dy, mask)); });
  }
  return y;
}

Tensor add_dropped(const Tensor& x, const Dropout& mask, const Tensor& residual) {
  YOKE_CHECK(x.rows() == residual.rows() && x.cols() == residual.cols());
  Tensor y = empty_like(x);
  kernels_of(x).dropout(y.view(), x.view(), residual.view(), mask);
  if (Tape* tape = Tape::current()) {
    tape->record(y, [mask, input = x.node, skip = residual.node](const Tensor& dy, Tape&) {
      add_gradient(skip, dy);
      add_gradient(input, masked(dy, mask));
    });
  }
  return y;
}

}  // namespace yoke
