#include "ops/router.h"

#include <algorithm>

#include "base/error.h"
#include "ops/common.h"
#include "ops/token_collectives.h"

namespace yoke {

Picks::Picks(const Tensor& x, const Sequences& tokens, const Router& router)
    : router_(router),
      duties_(tokens.router_duties.value_or(RouterDuties{})),
      tokens_rows_(own_tokens(tokens.rows(), tokens.tensor_ranks())) {
  const Tensor& weight = router.weight->value;
  const int64_t picks = router.rule.picks;
  YOKE_CHECK(x.cols() == weight.cols() && x.rows() == tokens_rows_.cols && x.rows() * picks <= INT32_MAX);
  Device& device = x.device();
  logits_ = Tensor::empty(device, x.rows(), weight.rows(), DType::f32);
  picks_ = Tensor::empty(device, x.rows(), picks, DType::i32);
  weights_ = Tensor::empty(device, x.rows(), picks, DType::f32);
  slots_of_picks_ = empty_like(picks_);
  slot_tokens_ = Tensor::empty(device, 1, picks_.size(), DType::i32);
  slot_weights_ = Tensor::empty(device, picks_.size(), 1, DType::f32);
  counts_ = Tensor::empty(device, 1, weight.rows(), DType::i32);

  ExpertKernels& kernels = device.kernels().experts();
  run_matmul(device, {.out = logits_.view(), .a = x.view(), .b = weight.view(), .transpose_b = true});
  kernels.route(routing());
  kernels.sort_picks(slots(), routing(), Workspace(device, kernels.sort_picks_workspace(routing())).data());
  if (duties_.tallies || duties_.aux_weight != 0 || duties_.z_weight != 0) count(tokens);
}

// Once the ranks that divide a row agree on its counts, its losses are sums over its tokens.
void Picks::count(const Sequences& tokens) {
  Device& device = logits_.device();
  ExpertKernels& kernels = device.kernels().experts();
  const int64_t experts = logits_.cols();
  const View tally = duties_.tallies ? duties_.tallies.slice_rows(router_.number, 1) : View{};
  row_counts_ = Tensor::empty(device, std::max<int64_t>(tokens.row_count(), 1), experts, DType::f32);
  kernels.count_picks(tally ? tally.slice_cols(0, experts) : View{}, balance(), routing());
  for (Group* ranks : {tokens.tensor_ranks(), tokens.context_ranks()}) {
    if (ranks != nullptr) ranks->wait(ranks->all_reduce(row_counts_.view()));
  }
  if (!tally) return;
  const Tensor terms = Tensor::empty(device, 2, logits_.rows(), DType::f32);
  kernels.balance_losses(terms.view(), balance(), routing());
  for (const int64_t loss : {0, 1})
    device.kernels().sum(tally.slice_cols(experts + loss, 1), terms.view().slice_rows(loss, 1));
}

Routing Picks::routing() const {
  return {.rule = router_.rule,
          .logits = logits_.view(),
          .bias = router_.bias != nullptr ? router_.bias->value.view() : View{},
          .picks = picks_.view(),
          .weights = weights_.view()};
}

Slots Picks::slots() const {
  return {slots_of_picks_.view(), slot_tokens_.view(), slot_weights_.view(), counts_.view()};
}

Tensor Picks::spread(const Tensor& x) const {
  Tensor parts = Tensor::empty(x.device(), slot_tokens_.size(), x.cols(), x.dtype());
  kernels_of(x).embed(parts.view(), x.view(), slot_tokens_.view(), {}, 0);
  return parts;
}

void Picks::combine(View y, const Tensor& parts, View addend) const {
  kernels_of(parts).experts().combine(y, parts.view(), slots_of_picks_.view(), addend);
}

void Picks::backward(const Tensor& dx, const Tensor& dweights, const Kept& x, Tape& tape) const {
  Device& device = logits_.device();
  Param& weight = *router_.weight;
  const Tensor dlogits = Tensor::empty(device, logits_.rows(), logits_.cols(), weight.value.dtype());
  device.kernels().experts().route_backward(dlogits.view(), dweights.view(), slots(), routing(), balance(),
                                            duties_.aux_weight, duties_.z_weight);
  if (dx)
    run_matmul(device,
               {.out = dx.view(), .a = dlogits.view(), .b = weight.value.view(), .addend = dx.view()});
  if (!weight.is_trained) return;
  tape.add_weight_task(
      [&weight, dlogits, x] { add_weight_gradient(weight, dlogits.view(), x.get().view()); });
}

}  // namespace yoke
