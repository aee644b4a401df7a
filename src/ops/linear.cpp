#include "comm/group.h"
#include "ops/common.h"
#include "ops/largest.h"
#include "ops/low_rank.h"
#include "ops/ops.h"
#include "ops/weight_products.h"

namespace yoke {
namespace {

void add_bias_gradient(Param& bias, const Tensor& dy) {
  const Workspace workspace(dy.device(), kernels_of(dy).sum_rows_workspace(dy.view()));
  kernels_of(dy).sum_rows(bias.grad_to_add_to(), dy.view(), workspace.data());
}

// `narrow` is empty without an adapter.
Tensor linear_forward(const Tensor& x, const Linear& w, const WeightProducts& products,
                      const LinearOptions& options, const LowRankPass& adapter, const Tensor& narrow) {
  const View residual = options.residual.view();
  Group* const narrowing = w.weight->division.ranks_if(Split::in);
  const bool adds_bias = w.bias != nullptr && (narrowing == nullptr || narrowing->rank() == 0);
  const bool drops = options.dropout.rate > 0;

  Tensor y = products.forward(x, adds_bias ? w.bias->value.view() : View{},
                              drops || narrowing != nullptr ? View{} : residual);
  if (adapter) adapter.add_output(y.view(), narrow);
  if (drops) {
    kernels_of(y).dropout(y.view(), y.view(), residual, options.dropout);
  } else if (narrowing != nullptr && residual) {
    kernels_of(y).add(y.view(), y.view(), residual);
  }
  return y;
}

}  // namespace

Tensor linear(const Tensor& x, const Linear& w, const LinearOptions& options) {
  const Tensor& residual = options.residual;
  const Tensor& matrix = w.weight->value;
  YOKE_CHECK(x.cols() == matrix.cols() && x.dtype() == matrix.dtype());
  YOKE_CHECK(!residual || residual.cols() == matrix.rows());
  const WeightProducts products(*w.weight, x);
  const LowRankPass adapter(w.weight);
  const Tensor narrow = adapter ? adapter.narrow(x.view()) : Tensor();
  Tensor y = linear_forward(x, w, products, options, adapter, narrow);
  YOKE_CHECK(!residual || residual.rows() == y.rows());

  if (Tape::current() == nullptr) return y;
  // Only a weight's gradient needs x. The other tensor ranks' tokens are fetched again, not kept.
  const Kept kept = w.weight->is_trained || adapter.is_trained() ? Kept(x) : Kept();
  if (narrow) Tape::current()->holds(narrow);
  Tape::current()->record(y, [w, products, mask = options.dropout, kept, adapter, narrow, input = x.node,
                              skip = residual.node](Tensor dy, Tape& tape) {
    add_gradient(skip, dy);
    if (mask.rate > 0) dy = masked(dy, mask, w.weight->in_fp8);
    if (w.bias != nullptr && w.bias->is_trained)
      tape.add_weight_task([w, dy] { add_bias_gradient(*w.bias, dy); });
    const Tensor dnarrow = adapter ? adapter.narrow_gradient(dy.view()) : Tensor();
    if (adapter.is_trained()) {
      tape.add_weight_task([adapter, dy, narrow, dnarrow, kept] {
        adapter.add_b_gradient(dy.view(), narrow);
        adapter.add_a_gradient(dnarrow, kept.get().view());
      });
    }
    if (!input && !w.weight->is_trained) return;
    Tensor dx = products.backward(std::move(dy), kept, input, tape);
    if (!input) return;
    if (adapter) adapter.add_input_gradient(dx.view(), dnarrow);
    add_gradient(input, std::move(dx));
  });
  return y;
}

}  // namespace yoke
