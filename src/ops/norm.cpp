#include "ops/common.h"
#include "ops/largest.h"
#include "ops/ops.h"

namespace yoke {
namespace {

// One norm over some columns of x, with all that its backward pass needs.
struct NormPass {
  Tensor x;
  int64_t first_col;
  int64_t cols;
  Gain gain;
  Param* bias;  // Only a centred norm has one.
  float eps;
  Tensor stats;
  bool notes = NotingLargest::is_on();

  NormPass(const Tensor& input, int64_t first, int64_t count, Gain gain_param, Param* bias_param,
           float epsilon)
      : x(input), first_col(first), cols(count), gain(gain_param), bias(bias_param), eps(epsilon) {
    const Tensor& g = gain.weight->value;
    YOKE_CHECK(cols % g.cols() == 0 && g.dtype() == x.dtype());
    stats = Tensor::empty(x.device(), x.rows(), 2 * (cols / g.cols()), DType::f32);
    if (Tape* tape = Tape::current()) tape->holds(x);
  }

  Norm arguments(View residual = {}, View largest = {}) const {
    return {.x = x.view().slice_cols(first_col, cols),
            .gain = gain.weight->value.view(),
            .bias = bias != nullptr ? bias->value.view() : View{},
            .centred = bias != nullptr,
            .eps = eps,
            .stats = stats.view(),
            .gain_offset = gain.offset,
            .residual = residual,
            .largest = largest};
  }

  void forward(View y, View residual = {}, View largest = {}) const {
    kernels_of(x).norm(y, arguments(residual, largest));
  }

  void backward(View dx, View dy, View addend, View largest) const {
    const Workspace workspace(x.device(), kernels_of(x).norm_backward_workspace(arguments()));
    const View dbias = bias != nullptr ? bias->grad_to_add_to() : View{};
    kernels_of(x).norm_backward({.dx = dx,
                                 .dgain = gain.weight->grad_to_add_to(),
                                 .dbias = dbias,
                                 .dy = dy,
                                 .addend = addend,
                                 .largest = largest},
                                arguments(), workspace.data());
  }

  // x may also feed a residual, whose gradient is there already: the kernel adds it on the way out.
  void backward_of_rows(const Tensor& dy) const {
    Tensor dx = reuse(dy);
    backward(dx.view(), dy.view(), x.node ? x.node->grad.view() : View{}, note_largest(dx, notes));
    if (x.node) x.node->grad = std::move(dx);
  }
};

Tensor whole_row_norm(const Tensor& x, Gain gain, Param* bias, float eps) {
  YOKE_CHECK(x.cols() == gain.weight->value.cols());
  const NormPass pass(x, 0, x.cols(), gain, bias, eps);
  const auto compute = [pass](bool noting = false) {
    Tensor y = empty_like(pass.x);
    pass.forward(y.view(), {}, note_largest(y, noting));
    return y;
  };
  Tensor y = compute(pass.notes);
  if (!x.node && !gain.weight->is_trained && (bias == nullptr || !bias->is_trained)) return y;

  const auto backward = [pass](const Tensor& dy, Tape&) { pass.backward_of_rows(dy); };
  // Never kept: making y again costs about what fetching it from far memory would.
  if (Tape* tape = Tape::current()) tape->record(y, backward, compute);
  return y;
}

// Here y is the residual stream, which is kept: its recipe would hold every earlier state of that stream.
Tensor rms_norm_onto(const Tensor& residual, const Tensor& x, Gain gain, float eps) {
  YOKE_CHECK(x.cols() == gain.weight->value.cols() && residual.rows() == x.rows() &&
             residual.cols() == x.cols());
  const NormPass pass(x, 0, x.cols(), gain, nullptr, eps);
  Tensor y = empty_like(x);
  pass.forward(y.view(), residual.view());

  if (Tape::current() == nullptr) return y;
  Tape::current()->record(y, [pass, skip = residual.node](const Tensor& dy, Tape&) {
    add_gradient(skip, dy);
    pass.backward_of_rows(dy);
  });
  return y;
}

}  // namespace

Tensor rms_norm(const Tensor& x, Gain gain, float eps, const Tensor& residual) {
  return residual ? rms_norm_onto(residual, x, gain, eps) : whole_row_norm(x, gain, nullptr, eps);
}

Tensor layer_norm(const Tensor& x, Param& gain, Param& bias, float eps) {
  return whole_row_norm(x, gain, &bias, eps);
}

Tensor qk_norm(const Tensor& qkv, Gain q_gain, Gain k_gain, const Heads& heads, float eps, Param* q_bias,
               Param* k_bias) {
  YOKE_CHECK(qkv.cols() == heads.joined_cols());
  const NormPass q(qkv, 0, heads.q_cols(), q_gain, q_bias, eps);
  const NormPass k(qkv, heads.q_cols(), heads.kv_cols(), k_gain, k_bias, eps);
  Tensor y = empty_like(qkv);
  q.forward(heads.q(y.view()));
  k.forward(heads.k(y.view()));
  kernels_of(y).copy(heads.v(y.view()), heads.v(qkv.view()));

  if (Tape::current() == nullptr) return y;
  Tape::current()->record(y, [q, k, heads](const Tensor& dy, Tape&) {
    const bool in_place = dy.is_exclusive();
    Tensor dx = in_place ? dy : empty_like(dy);
    const View largest = note_largest_again(dx);
    q.backward(heads.q(dx.view()), heads.q(dy.view()), {}, largest);
    k.backward(heads.k(dx.view()), heads.k(dy.view()), {}, largest);
    if (!in_place) kernels_of(dx).copy(heads.v(dx.view()), heads.v(dy.view()));
    add_gradient(q.x.node, std::move(dx));
  });
  return y;
}

}  // namespace yoke
