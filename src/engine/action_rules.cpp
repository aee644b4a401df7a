#include "engine/action_rules.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "engine/action_facts.h"

namespace yoke {
namespace {

// Each of these is passed through in order.
enum class Batch : uint8_t { absent, loaded, unloaded };
enum class Work : uint8_t { none, input_kept, taped, weights_left, done };
enum class Message : uint8_t { none, started, ended };
enum class Kept : uint8_t { on_device, copying, on_host, fetched };

// One unit with one microbatch.
struct UnitState {
  Work work = Work::none;
  Kept kept = Kept::on_device;
  Message input = Message::none;
  Message output = Message::none;
  Message output_gradient = Message::none;
  Message input_gradient = Message::none;
};

struct BucketState {
  bool is_own = false;
  bool held = false;
  bool allotted = false;
  bool written = false;  // Since the last reduce.
  bool reducing = false;
  bool reduced = false;
  bool summed = false;
};

class Checker {
 public:
  Checker(const StepShape& shape, int stage, bool training)
      : shape_(shape),
        stage_(stage),
        training_(training),
        batches_(shape.microbatches),
        units_(shape.microbatches * shape.stages.units()),
        buckets_(shape.tied_bucket() + 1) {
    for (int64_t unit = 0; unit < shape.stages.units(); ++unit) {
      for (const int64_t bucket : buckets_of(shape, unit)) buckets_[bucket].is_own |= is_own(unit);
    }
  }

  void check(std::span<const Action> actions) {
    const auto ending = training_ ? std::vector<Action>{{Act::sum_copies}, {Act::sum_loss}, {Act::update}}
                                  : std::vector<Action>{{Act::sum_loss}};
    const size_t body = actions.size() - std::min(actions.size(), ending.size());
    for (const Action& action : actions.first(body)) {
      action_ = &action;
      require(action.act < Act::sum_copies, "it belongs at the end");
      names_bucket(action.act) ? check_bucket(action) : check_microbatch(action);
      ++index_;
    }
    action_ = nullptr;
    require(std::ranges::equal(actions.subspan(body), ending), "the closing sums are wrong");
    require(std::ranges::count(batches_, Batch::unloaded) == shape_.microbatches,
            "a microbatch is left over");
    for (const BucketState& bucket : buckets_) {
      require(!bucket.held || !is_sharded(shape_.layout, Shard::parameters), "weights are still held");
      require(bucket.summed == (training_ && bucket.is_own), "a bucket is not summed over the replicas");
    }
  }

 private:
  void require(bool holds, const char* fault) const {
    if (holds) return;
    if (action_ == nullptr) fail("stage {}, at the end: {}.", stage_, fault);
    fail("stage {}, action {} ({}): {}.", stage_, index_, describe(*action_), fault);
  }

  template <class State>
  void advance(State& state, State from, State to, const char* fault = "it is out of turn") const {
    require(state == from, fault);
    state = to;
  }

  bool has(int64_t unit) const { return unit >= 0 && unit < shape_.stages.units(); }
  bool is_own(int64_t unit) const {
    return has(unit) && shape_.stages.run_of(unit) % shape_.layout.pipeline == stage_;
  }
  bool is_remote(int64_t unit) const { return has(unit) && !is_own(unit); }
  UnitState& state_of(int64_t unit) { return units_[action_->microbatch * shape_.stages.units() + unit]; }

  void check_microbatch(const Action& action) {
    require(action.microbatch >= 0 && action.microbatch < shape_.microbatches, "there is no such microbatch");
    Batch& batch = batches_[action.microbatch];
    if (action.act == Act::load) return advance(batch, Batch::absent, Batch::loaded);
    require(batch == Batch::loaded, "the microbatch is not loaded");
    if (action.act == Act::unload) {
      batch = Batch::unloaded;
      return check_unload();
    }
    require(is_own(action.unit), "the unit is not this stage's");
    if (computes(action.act)) return check_compute(action);
    action.act >= Act::offload ? check_offloading(action) : check_message(action);
  }

  void check_unload() {
    for (int64_t run = stage_; run < shape_.stages.runs(); run += shape_.layout.pipeline) {
      for (int64_t unit = shape_.stages.bounds[run]; unit < shape_.stages.bounds[run + 1]; ++unit) {
        const UnitState& state = state_of(unit);
        require(state.work == Work::done, "a unit has work left");
        require(!is_remote(unit + 1) || state.output == Message::ended, "an output is not sent and awaited");
        require(!training_ || !is_remote(unit - 1) || state.input_gradient == Message::ended,
                "a gradient is not sent and awaited");
      }
    }
  }

  void check_compute(const Action& action) {
    UnitState& state = state_of(action.unit);
    require(state.kept == Kept::on_device || state.kept == Kept::fetched, "what it kept is not fetched");
    const bool is_head = !has(action.unit + 1);
    for (const int64_t number : buckets_of(shape_, action.unit)) {
      BucketState& bucket = buckets_[number];
      require(bucket.held || !needs_weights(action), "its weights are not held");
      if (!training_ || !writes_gradients(shape_, action)) continue;
      require(bucket.allotted, "its gradients have no memory");
      require(!bucket.summed && (!bucket.reduced || is_sharded(shape_.layout, Shard::gradients)),
              "it writes gradients after their last reduce");
      bucket.written = true;
    }
    if (action.act == Act::forward) return check_forward(action, state);
    if (action.act == Act::recompute) return advance(state.work, Work::input_kept, Work::taped);
    if (action.act == Act::backward_weights) return advance(state.work, Work::weights_left, Work::done);
    advance(state.work, Work::taped, action.act == Act::backward ? Work::done : Work::weights_left);
    if (is_remote(action.unit + 1)) {
      advance(state.output_gradient, Message::started, Message::ended, "its gradient is not received");
    } else if (!is_head) {
      require(state_of(action.unit + 1).work >= Work::weights_left, "its gradient is not computed");
    }
  }

  void check_forward(const Action& action, UnitState& state) {
    const bool again = shape_.recompute == Recompute::full && is_block(shape_, action.unit);
    const Keep keep = again ? Keep::input : Keep::tape;
    require(action.keep == (training_ ? keep : Keep::nothing), "it keeps the wrong thing");
    const Work kept = again ? Work::input_kept : Work::taped;
    advance(state.work, Work::none, training_ ? kept : Work::done);
    if (is_remote(action.unit - 1)) {
      advance(state.input, Message::started, Message::ended, "its input is not received");
    } else if (action.unit > 0) {
      require(state_of(action.unit - 1).work != Work::none, "its input is not computed");
    }
  }

  void check_message(const Action& action) {
    UnitState& state = state_of(action.unit);
    const Act act = action.act;
    const bool at_input = act == Act::receive || act == Act::send_gradient || act == Act::await_send_gradient;
    require(is_remote(action.unit + (at_input ? -1 : 1)), "no other stage borders on the unit there");
    if (act == Act::receive) return advance(state.input, Message::none, Message::started);
    if (act == Act::await_send) return advance(state.output, Message::started, Message::ended);
    if (act == Act::send) {
      require(state.work != Work::none, "the output is not computed");
      return advance(state.output, Message::none, Message::started);
    }
    require(training_, "evaluation has no gradients");
    if (act == Act::receive_gradient) return advance(state.output_gradient, Message::none, Message::started);
    if (act == Act::await_send_gradient)
      return advance(state.input_gradient, Message::started, Message::ended);
    require(state.work >= Work::weights_left, "the gradient is not computed");
    advance(state.input_gradient, Message::none, Message::started);
  }

  void check_offloading(const Action& action) {
    UnitState& state = state_of(action.unit);
    require(shape_.offload_activations && is_block(shape_, action.unit), "the unit is not to be offloaded");
    require(state.work == Work::input_kept || state.work == Work::taped, "the unit keeps nothing");
    if (action.act == Act::offload) return advance(state.kept, Kept::on_device, Kept::copying);
    if (action.act == Act::evict) return advance(state.kept, Kept::copying, Kept::on_host);
    advance(state.kept, Kept::on_host, Kept::fetched);
  }

  void check_bucket(const Action& action) {
    require(action.unit >= 0 && action.unit < std::ssize(buckets_) && buckets_[action.unit].is_own,
            "the bucket is not this stage's");
    BucketState& bucket = buckets_[action.unit];
    if (action.act == Act::gather) return advance(bucket.held, false, true, "the weights are already held");
    if (action.act == Act::release) {
      require(is_sharded(shape_.layout, Shard::parameters), "parameters are not sharded");
      return advance(bucket.held, true, false, "the weights are not held");
    }
    if (action.act == Act::allot) {
      require(training_, "evaluation has no gradients");
      return advance(bucket.allotted, false, true, "the gradients already have memory");
    }
    if (action.act == Act::reduce) {
      advance(bucket.written, true, false, "there are no new gradients");
      bucket.reduced = true;
      return advance(bucket.reducing, false, true, "the last reduce is not settled");
    }
    if (action.act == Act::settle) return advance(bucket.reducing, true, false, "no reduce is under way");
    require(bucket.reduced && !bucket.reducing && !bucket.written,
            "the gradients are not reduced and settled");
    advance(bucket.summed, false, true);
  }

  const StepShape& shape_;
  int stage_;
  bool training_;
  const Action* action_ = nullptr;
  int64_t index_ = 0;
  std::vector<Batch> batches_;
  std::vector<UnitState> units_;  // [microbatch, unit]
  std::vector<BucketState> buckets_;
};

}  // namespace

void check_training_actions(const StepShape& shape, int stage, std::span<const Action> actions) {
  Checker(shape, stage, /*training=*/true).check(actions);
}

void check_evaluation_actions(const StepShape& shape, int stage, std::span<const Action> actions) {
  Checker(shape, stage, /*training=*/false).check(actions);
}

}  // namespace yoke
