#include "engine/rank_program.h"

#include <array>
#include <map>
#include <tuple>

#include "engine/action_facts.h"

namespace yoke {
namespace {

double time_of(Act act, const UnitCost& cost) {
  if (act == Act::forward || act == Act::recompute) return cost.forward;
  return (act == Act::backward_weights ? 0 : cost.backward_inputs) +
         (act == Act::backward_inputs ? 0 : cost.backward_weights);
}

// Waits where the executor waits, and only there.
class Translator {
 public:
  Translator(const StepShape& shape, std::span<const UnitCost> costs) : shape_(shape), costs_(costs) {}

  RankProgram translate(std::span<const Action> actions) && {
    for (const Action& action : actions) {
      action_ = &action;
      add(action);
    }
    return std::move(program_);
  }

 private:
  void add(const Action& action) {
    switch (action.act) {
      case Act::forward:
      case Act::recompute:
      case Act::backward:
      case Act::backward_inputs:
      case Act::backward_weights:
        return compute(action);
      case Act::receive:
        return start(Axis::from_previous);
      case Act::send:
        return start(Axis::to_next);
      case Act::receive_gradient:
        return start(Axis::from_next);
      case Act::send_gradient:
        return start(Axis::to_previous);
      case Act::await_send:
        return wait(Act::send, action.unit, action.microbatch);
      case Act::await_send_gradient:
        return wait(Act::send_gradient, action.unit, action.microbatch);
      case Act::gather:
      case Act::reduce:
        return start_for_bucket(Axis::shards, Axis::expert_shards);
      case Act::settle:
        return wait(Act::reduce, action.unit);
      case Act::sum_replicas:
        return start_for_bucket(Axis::replicas, Axis::expert_replicas);
      case Act::sum_copies:
        return sum_copies();
      case Act::sum_loss:
      case Act::update:
        return meet(Axis::world);
      case Act::load:
      case Act::unload:
      case Act::offload:
      case Act::evict:
      case Act::fetch:
      case Act::release:
      case Act::allot:
        return;
    }
  }

  void compute(const Action& action) {
    for (const int64_t bucket : buckets_of(shape_, action.unit)) {
      if (needs_weights(action)) wait(Act::gather, bucket);
    }
    if (action.act == Act::forward) wait(Act::receive, action.unit, action.microbatch);
    if (action.act == Act::backward || action.act == Act::backward_inputs) {
      wait(Act::receive_gradient, action.unit, action.microbatch);
    }
    if (shape_.layout.tensor > 1) meet(Axis::tensor);
    if (shape_.layout.context > 1) meet(Axis::context);
    if (has_experts(action.unit)) meet(Axis::experts);
    if (costs_.empty()) return;
    program_.push_back({.kind = Instruction::Kind::compute,
                        .time = time_of(action.act, costs_[action.unit]),
                        .action = action_});
  }

  void sum_copies() {
    for (int64_t bucket = 0; bucket <= shape_.tied_bucket(); ++bucket) wait(Act::sum_replicas, bucket);
    meet(Axis::tensor);
    meet(Axis::key_value);
    if (shape_.tied) meet(Axis::ends);
  }

  Instruction add_call(Axis axis) {
    return program_.emplace_back(
        Instruction{Instruction::Kind::start, axis, calls_[static_cast<size_t>(axis)]++, 0, action_});
  }
  void add_wait(const Instruction& call) {
    program_.push_back({Instruction::Kind::wait, call.axis, call.call, 0, action_});
  }

  void meet(Axis axis) { add_wait(add_call(axis)); }
  bool has_experts(int64_t unit) const { return shape_.layout.has_experts() && is_block(shape_, unit); }

  void start(Axis axis) {
    open_[{action_->act, action_->unit, action_->microbatch}].push_back(add_call(axis));
  }

  void start_for_bucket(Axis dense, Axis experts) {
    start(dense);
    if (has_experts(action_->unit)) start(experts);
  }
  // For the calls that this action started, if those are still open.
  void wait(Act act, int64_t unit, int64_t microbatch = 0) {
    const auto calls = open_.extract({act, unit, microbatch});
    if (!calls) return;
    for (const Instruction& call : calls.mapped()) add_wait(call);
  }

  const StepShape& shape_;
  std::span<const UnitCost> costs_;
  const Action* action_ = nullptr;
  RankProgram program_;
  std::array<int32_t, axis_count> calls_{};
  std::map<std::tuple<Act, int64_t, int64_t>, std::vector<Instruction>> open_;
};

// For a receive, the send that it expects.
Action as_sent(const Action& action) {
  if (action.act == Act::receive) return {Act::send, action.unit - 1, action.microbatch};
  if (action.act == Act::receive_gradient) return {Act::send_gradient, action.unit + 1, action.microbatch};
  return action;
}

}  // namespace

RankProgram rank_program(const StepShape& shape, std::span<const Action> actions,
                         std::span<const UnitCost> costs) {
  return Translator(shape, costs).translate(actions);
}

bool calls_match(const Action& a, const Action& b) { return as_sent(a) == as_sent(b); }

}  // namespace yoke
