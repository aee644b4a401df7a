#include "engine/actions.h"

#include <span>

#include "base/error.h"
#include "engine/action_draft.h"
#include "engine/action_facts.h"
#include "engine/pipeline_order.h"

namespace yoke {
namespace {

// The work of the passes, unit by unit. `blocks` and `ends` say what their forward passes keep.
Draft draft_of(std::span<const RunPass> order, const StepShape& shape, Keep blocks, Keep ends) {
  YOKE_CHECK(shape.stages.runs() == int64_t{shape.layout.pipeline} * shape.layout.chunks);
  Draft draft;
  for (const auto& [act, run, microbatch] : order) {
    const int64_t first = shape.stages.bounds[run];
    const int64_t last = shape.stages.bounds[run + 1] - 1;
    for (int64_t i = 0; i <= last - first; ++i) {
      const int64_t unit = act == Act::forward ? first + i : last - i;
      const Keep keep = is_block(shape, unit) ? blocks : ends;
      if (keep == Keep::input && (act == Act::backward || act == Act::backward_inputs)) {
        draft.push_back({.work = {Act::recompute, unit, microbatch}});
      }
      draft.push_back({.work = {act, unit, microbatch, act == Act::forward ? keep : Keep::nothing}});
    }
  }
  return draft;
}

std::vector<Action> flattened(const Draft& draft) {
  std::vector<Action> actions;
  for (const DraftEntry& entry : draft) {
    actions.insert(actions.end(), entry.before.begin(), entry.before.end());
    actions.push_back(entry.work);
    actions.insert(actions.end(), entry.after.begin(), entry.after.end());
  }
  return actions;
}

// Each microbatch is on the device from the first action that names it to the last.
std::vector<Action> with_loads(std::span<const Action> actions, int64_t microbatches) {
  std::vector<const Action*> first(microbatches);
  std::vector<const Action*> last(microbatches);
  for (const Action& action : actions) {
    if (!names_microbatch(action.act)) continue;
    if (first[action.microbatch] == nullptr) first[action.microbatch] = &action;
    last[action.microbatch] = &action;
  }
  std::vector<Action> all;
  for (const Action& action : actions) {
    if (&action == first[action.microbatch]) all.push_back({Act::load, 0, action.microbatch});
    all.push_back(action);
    if (&action == last[action.microbatch]) all.push_back({Act::unload, 0, action.microbatch});
  }
  return all;
}

}  // namespace

std::vector<Action> training_actions(const StepShape& shape, int stage) {
  YOKE_CHECK(shape.microbatches > 0);
  const Keep blocks = shape.recompute == Recompute::full ? Keep::input : Keep::tape;
  Draft draft = draft_of(training_order(shape.layout, shape.microbatches, stage), shape, blocks, Keep::tape);
  add_messages(draft, shape);
  add_gathers(draft, shape);
  if (shape.offload_activations) add_offloading(draft, shape);
  add_reductions(draft, shape);
  add_allotments(draft, shape);
  std::vector<Action> actions = with_loads(flattened(draft), shape.microbatches);
  actions.insert(actions.end(), {{Act::sum_copies}, {Act::sum_loss}, {Act::update}});
  return actions;
}

std::vector<Action> evaluation_actions(const StepShape& shape, int stage) {
  Draft draft = draft_of(evaluation_order(shape.layout, shape.microbatches, stage), shape, Keep::nothing,
                         Keep::nothing);
  add_messages(draft, shape);
  add_gathers(draft, shape);
  std::vector<Action> actions = with_loads(flattened(draft), shape.microbatches);
  actions.push_back({Act::sum_loss});
  return actions;
}

}  // namespace yoke
