#include "ops/common.h"
#include "ops/largest.h"
#include "ops/low_rank.h"
#include "ops/ops.h"

namespace yoke {
namespace {

Tensor activation(const Tensor& x, int64_t out_cols, Activation f) {
  const bool notes = NotingLargest::is_on();
  const auto compute = [x, out_cols, f](bool noting = false) {
    Tensor y = Tensor::empty(x.device(), x.rows(), out_cols, x.dtype());
    kernels_of(x).activate(y.view(), x.view(), f, note_largest(y, noting));
    return y;
  };
  Tensor y = compute(notes);

  if (Tape::current() == nullptr) return y;
  const auto backward = [x, f, notes](const Tensor& dy, Tape&) {
    // This is x's last use, so its gradient usually takes its place.
    Tensor dx = reuse(x).part(0, x.rows(), x.cols());
    kernels_of(x).activate_backward(dx.view(), dy.view(), x.view(), f, note_largest(dx, notes));
    add_gradient(x.node, std::move(dx));
  };
  Tape& tape = *Tape::current();
  tape.holds(x);
  // A frozen matrix keeps no input, and its adapter's thin product is not worth keeping this one for.
  const bool rebuilds = tape.is_frugal() || AdaptedTokens::current() != nullptr;
  tape.record(y, backward, rebuilds ? compute : std::function<Tensor()>());
  return y;
}

}  // namespace

Tensor activate(const Tensor& x, Activation f) { return activation(x, x.cols(), f); }

Tensor gated(const Tensor& gate_up, Activation f) {
  YOKE_CHECK(gate_up.cols() % 2 == 0);
  return activation(gate_up, gate_up.cols() / 2, f);
}

}  // namespace yoke
