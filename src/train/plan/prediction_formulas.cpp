// A step's memory and time in closed form, for sifting layouts.
#include <algorithm>

#include "engine/action_facts.h"
#include "engine/pipeline_order.h"
#include "train/plan/prediction_step.h"

namespace yoke {
namespace {

// The most forward passes through a run that a stage is ahead of its backward passes.
int64_t runs_in_flight(const StepShape& shape, int stage) {
  const Layout& layout = shape.layout;
  const int64_t later = layout.pipeline - 1 - stage;
  const int64_t ahead = layout.chunks == 1
                            ? later
                            : (layout.chunks - 1) * largest_round(layout, shape.microbatches) + 2 * later;
  return std::min(ahead + 1, shape.microbatches * layout.chunks);
}

// While a unit's backward pass runs, the weights of the one before are on their way in, and the gradients of
// the one after on their way out. A zero-bubble pipeline has all of a stage's gradients open at once.
int64_t buffers_around(const PricedStep& step, std::span<const int64_t> units, size_t i,
                       const BucketCost& all) {
  const StepShape& shape = step.shape;
  const auto cost = [&](size_t at) -> const BucketCost& { return step.unit(units[at]).bucket; };
  const bool is_end = !is_block(shape, units[i]);
  const int64_t weights =
      cost(i).gathered + (i > 0 ? cost(i - 1).gathered : 0) + (is_end ? step.tied.gathered : 0);
  if (defers_weights(shape.layout)) return weights + all.open_gradients;
  return weights + cost(i).open_gradients + (i + 1 < units.size() ? cost(i + 1).open_gradients : 0) +
         (is_end || shape.layout.pipeline == 1 ? step.tied.open_gradients : 0);
}

// One stage's seconds.
struct StageTime {
  TimePrediction microbatch;
  double weights = 0;   // The part of that which a zero-bubble pipeline defers.
  TimePrediction once;  // In a step.
};

StageTime stage_time(const PricedStep& step, int stage) {
  const Layout& layout = step.shape.layout;
  const std::vector<int64_t> units = step.units_of(stage);
  StageTime time;
  double forward = 0;
  double backward = 0;
  double copies = 0;
  const auto add = [&](double& total, const TimePrediction& pass) {
    total += pass.step();
    time.microbatch.compute += pass.compute;
    time.microbatch.communication += pass.communication;
  };
  for (const int64_t number : units) {
    const PricedUnit& unit = step.unit(number);
    add(forward, unit.profile.forward);
    if (unit.recomputes) add(backward, unit.profile.forward);
    add(backward, unit.profile.backward);
    add(time.weights, unit.profile.weights);
    copies += unit.host_copy;
  }
  backward += time.weights;

  const auto exposed = [&](double traffic, double cover) {
    return step.overlaps ? std::max(traffic - cover, 0.0) : traffic;
  };
  const BucketCost all = step.all_buckets_of(stage);
  const bool regathers = is_sharded(layout, Shard::parameters);
  const double gathers = regathers ? all.gather : 0;
  const int backward_passes = !step.trains ? 0 : defers_weights(layout) ? 2 : 1;
  const double going_back =
      gathers * backward_passes + (is_sharded(layout, Shard::gradients) ? all.reduce : 0);
  time.microbatch.compute += all.settle;
  time.microbatch.communication += exposed(gathers, forward) + exposed(going_back, backward) +
                                   exposed(copies, forward) + exposed(copies, backward);

  // Nothing hides the first unit's gather, nor its sums.
  BucketCost first = step.overlaps ? step.unit(units.front()).bucket : BucketCost{};
  if (step.overlaps && stage == 0) first += step.tied;
  const double last_sums = all.sum_replicas + (is_sharded(layout, Shard::gradients) ? 0 : all.reduce);
  time.once = {.compute = all.update,
               .communication = std::max(first.gather, exposed(all.gather - gathers, forward)) +
                                std::max(first.reduce + first.sum_replicas,
                                         exposed(last_sums, std::max(backward - going_back, 0.0))) +
                                all.update_copies + step.closing};
  return time;
}

}  // namespace

MemoryPrediction estimate_memory(const PricedStep& step, int stage) {
  const StepShape& shape = step.shape;
  const Layout& layout = shape.layout;
  const std::vector<int64_t> units = step.units_of(stage);
  const auto stays = [&](int64_t number) {
    return step.unit(number).offloads ? 0 : step.unit(number).profile.kept;
  };
  int64_t kept = 0;
  int64_t offloaded = 0;
  int64_t kept_for_weights = 0;
  for (const int64_t number : units) {
    const UnitProfile& profile = step.unit(number).profile;
    // The head's backward pass follows its forward pass at once.
    if (number + 1 < shape.stages.units()) kept += stays(number);
    offloaded += profile.kept - stays(number);
    kept_for_weights += profile.kept_for_weights;
  }
  const int64_t in_flight = runs_in_flight(shape, stage);
  const int64_t deferred = defers_weights(layout) ? std::min<int64_t>(stage, shape.microbatches - 1) : 0;
  const int64_t others = std::min(in_flight, shape.microbatches * layout.chunks - deferred) - 1;
  const int64_t messages = layout.pipeline > 1 ? 3 * step.unit(0).profile.boundary : 0;
  const int64_t waiting = std::max(others * kept / layout.chunks + deferred * kept_for_weights,
                                   (in_flight - 1) * kept / layout.chunks) +
                          messages;

  const BucketCost all = step.all_buckets_of(stage);
  MemoryPrediction memory{.weights = all.weights,
                          .gradients = all.gradients,
                          .optimizer = all.optimizer,
                          .host = all.offloaded + in_flight * offloaded / layout.chunks};
  // The last microbatch in flight, at each unit of its way back.
  int64_t before = 0;
  int64_t after = kept_for_weights;
  // Where all forward passes come first, the earlier units' gradients have no memory yet.
  const bool allots_late = in_flight == shape.microbatches * layout.chunks;
  int64_t unallotted = 0;
  for (size_t i = 0; i < units.size(); ++i) {
    if (std::ranges::binary_search(shape.stages.bounds, units[i])) before = 0;
    const PricedUnit& unit = step.unit(units[i]);
    after -= unit.profile.kept_for_weights;
    const int64_t fetched =
        i > 0 && step.unit(units[i - 1]).offloads ? step.unit(units[i - 1]).profile.kept : 0;
    // A stage that allots late has by now ended its later runs, for all microbatches.
    const int64_t ended =
        allots_late ? layout.chunks - 1 - shape.stages.run_of(units[i]) / layout.pipeline : 0;
    int64_t activations = waiting - ended * shape.microbatches * kept / layout.chunks + before + fetched +
                          unit.profile.peak + after;
    int64_t buffers = buffers_around(step, units, i, all);
    // These two count only what the peak has beyond all the gradients, and give up the rest in proportion.
    const int64_t beyond = std::max<int64_t>(activations + buffers - unallotted, 0);
    if (buffers > 0)
      buffers =
          static_cast<int64_t>(static_cast<double>(beyond) / static_cast<double>(activations + buffers) *
                               static_cast<double>(buffers));
    activations = beyond - buffers;
    if (activations + buffers > memory.activations + memory.buffers)
      std::tie(memory.activations, memory.buffers) = std::pair(activations, buffers);
    if (unit.update_peak > memory.activations + memory.buffers)
      std::tie(memory.activations, memory.buffers) = std::pair(0, unit.update_peak);
    before += stays(units[i]);
    if (!allots_late) continue;
    unallotted += unit.bucket.gradients + (units[i] == 0 && layout.pipeline > 1 ? step.tied.gradients : 0);
  }
  memory.worst_peak = memory.peak =
      memory.weights + memory.gradients + memory.optimizer + memory.activations + memory.buffers;
  return memory;
}

TimePrediction estimate_time(const PricedStep& step) {
  const Layout& layout = step.shape.layout;
  const auto microbatches = static_cast<double>(step.shape.microbatches);
  const auto total = [&](const StageTime& time) {
    return microbatches * time.microbatch.step() + time.once.step();
  };
  StageTime busiest;
  double way = 0;  // Of one microbatch through all the stages.
  double deferred = 0;
  for (int stage = 0; stage < layout.pipeline; ++stage) {
    const StageTime time = stage_time(step, stage);
    way += time.microbatch.step();
    deferred += time.weights;
    if (total(time) > total(busiest)) busiest = time;
  }
  const double own = busiest.microbatch.step();
  // Deferred gradients leave the way, and fill as much of the wait again.
  const double filling = std::max(way - own - 2 * (deferred - busiest.weights), 0.0) / layout.chunks;
  // With few microbatches, the first one's way sets the pace.
  const double starved = way - deferred + (microbatches - 1) * own / layout.chunks - microbatches * own;
  // With one run a stage, each stage waits for its messages. Otherwise only the first and last ones show.
  const double messages =
      2 * (layout.pipeline - 1) * (layout.chunks == 1 ? std::max(microbatches / layout.pipeline, 1.0) : 1);
  return {.compute = microbatches * busiest.microbatch.compute + busiest.once.compute,
          .communication = microbatches * busiest.microbatch.communication + busiest.once.communication +
                           messages * step.message,
          .bubble = layout.pipeline > 1 ? std::max(filling, starved) : 0};
}

}  // namespace yoke
