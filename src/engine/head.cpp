#include "engine/head.h"

#include <algorithm>

#include "comm/group.h"

namespace yoke {
namespace {

// To a kernel, a factor of 0 means that no gradient is wanted. A pair that is long since learned gets this.
constexpr double least_factor = 1e-20;

int rank_in(const Group* group) { return group != nullptr ? group->rank() : 0; }
int ranks_in(const Group* group) { return group != nullptr ? group->size() : 1; }

}  // namespace

int64_t StepLoss::extra_totals() const {
  return task_ == Task::dpo ? sizeof(PreferenceFigures) / sizeof(double) : 0;
}

int64_t StepLoss::divisor(int64_t targets, int64_t rows) const {
  return std::max<int64_t>(task_ == Task::dpo ? rows / 2 : targets, 1);
}

HeadDuties StepLoss::duties(View loss_sum, int64_t its_divisor) {
  return {.loss_sum = loss_sum,
          .divisor = its_divisor,
          .beta = beta_,
          .reference = reference_.get(),
          .tally = &pairs_};
}

void StepLoss::write_extra_totals(Device& device, View extra) const {
  if (task_ == Task::dpo) device.upload(extra.data, &pairs_.sums, sizeof(PreferenceFigures));
}

LossFigures StepLoss::figures(double loss_sum, std::span<const double> extra, int64_t its_divisor) const {
  const auto count = static_cast<double>(its_divisor);
  if (task_ != Task::dpo) return {.loss = loss_sum / count};
  const PreferenceFigures means{extra[0] / count, extra[1] / count, extra[2] / count, extra[3] / count};
  return {means.loss, means};
}

Head::Head(Task task, const Microbatch& whole, const TokenRanks& ranks)
    : task_(task), is_first_rank_(rank_in(ranks.tensor) == 0 && rank_in(ranks.context) == 0) {
  if (task == Task::pretrain) return;
  replies_ =
      Replies(share_of(whole, rank_in(ranks.context), ranks_in(ranks.context), ranks_in(ranks.tensor)));
  if (task == Task::dpo) pairs_ = pair_keys(whole);
}

void Head::run(const Model& model, const Tensor& x, const Sequences& tokens, const HeadDuties& duties) const {
  const float scale = scale_for(duties.divisor);
  const float cap = model.shape().logit_cap;
  switch (task_) {
    case Task::pretrain:
      return cross_entropy_head(duties.loss_sum, model.final_norm(x), model.output(), tokens.targets(), scale,
                                tokens.loss_weights(), cap);
    case Task::sft:
      return reply_head(duties.loss_sum, model.final_norm(x), model.output(), replies_, scale, cap);
    case Task::dpo:
      return sequence_head(
          model.final_norm(x), model.output(), replies_, tokens.context_ranks(),
          [&](std::span<const double> log_probs, std::span<float> factors) {
            weigh_pairs(log_probs, factors, duties);
          },
          cap);
  }
}

void Head::weigh_pairs(std::span<const double> log_probs, std::span<float> factors,
                       const HeadDuties& duties) const {
  for (size_t i = 0; i < pairs_.size(); ++i) {
    const PairScore policy{log_probs[2 * i], log_probs[2 * i + 1]};
    const PreferenceFigures pair = judge_pair(
        policy, duties.reference != nullptr ? duties.reference->at(pairs_[i]) : policy, duties.beta);
    const double slope = loss_slope(pair, duties.beta) / static_cast<double>(duties.divisor);
    factors[2 * i] = static_cast<float>(std::max(slope, least_factor));
    factors[2 * i + 1] = -factors[2 * i];
    if (duties.tally == nullptr || !is_first_rank_) continue;
    duties.tally->sums.add(pair);
    duties.tally->scores.emplace(pairs_[i], policy);
  }
}

}  // namespace yoke
