#include "engine/action_draft.h"

#include <algorithm>
#include <span>
#include <utility>

#include "engine/action_facts.h"
#include "engine/pipeline_order.h"

namespace yoke {
namespace {

// The entries from `first` to `last`, both included.
struct Stretch {
  int64_t first = 0;
  int64_t last = 0;
};

// ---- Messages

// The entries of each RunPass.
std::vector<Stretch> passes_in(const Draft& draft, const Stages& stages) {
  std::vector<Stretch> passes;
  int64_t first = 0;
  for (int64_t i = 0; i < std::ssize(draft); ++i) {
    const Action& work = draft[i].work;
    if (work.act == Act::recompute) continue;
    const int64_t run = stages.run_of(work.unit);
    if (work.unit != (work.act == Act::forward ? stages.bounds[run + 1] - 1 : stages.bounds[run])) continue;
    passes.push_back({first, i});
    first = i + 1;
  }
  return passes;
}

// A receive is posted a pass early, so that its message travels while that pass computes.
void add_receives(Draft& draft, std::span<const Stretch> passes, const StepShape& shape) {
  for (size_t i = 0; i < passes.size(); ++i) {
    const Action& work = draft[passes[i].first].work;
    const bool forward = work.act == Act::forward;
    if (work.act == Act::backward_weights || work.unit == (forward ? 0 : shape.stages.units() - 1)) continue;
    // Nothing can come for a microbatch while this stage still works on it.
    const bool early = i > 0 && draft[passes[i - 1].first].work.microbatch != work.microbatch;
    draft[passes[early ? i - 1 : i].first].before.push_back(
        {forward ? Act::receive : Act::receive_gradient, work.unit, work.microbatch});
  }
}

// How many sends may stay open on the link that `run` sends on.
int64_t open_sends_allowed(const StepShape& shape, int64_t run, bool forward) {
  const Layout& layout = shape.layout;
  const bool joins_the_ends = run % layout.pipeline == (forward ? layout.pipeline - 1 : 0);
  // There, what a round has more than the stages can work on must queue.
  const int64_t queued = joins_the_ends ? largest_round(layout, shape.microbatches) - layout.pipeline : 0;
  return 2 + std::max<int64_t>(0, queued);
}

// The sends of one direction. One is awaited when too many are open, or once its microbatch has come back,
// which proves that it has ended.
void add_sends(Draft& draft, std::span<const Stretch> passes, const StepShape& shape, bool forward) {
  const Act send = forward ? Act::send : Act::send_gradient;
  const Act await = forward ? Act::await_send : Act::await_send_gradient;
  std::vector<Action> awaits;  // Of the open sends, oldest first.
  for (const Stretch& pass : passes) {
    const Action& work = draft[pass.last].work;
    if (work.act == Act::backward_weights) continue;
    std::vector<Action>& after = draft[pass.last].after;
    const auto come_back = std::ranges::find(awaits, work.microbatch, &Action::microbatch);
    int64_t ended = come_back == awaits.end() ? 0 : come_back - awaits.begin() + 1;

    if ((work.act == Act::forward) == forward && work.unit != (forward ? shape.stages.units() - 1 : 0)) {
      // Ahead of any wait of the other direction.
      after.insert(after.begin(), {send, work.unit, work.microbatch});
      awaits.push_back({await, work.unit, work.microbatch});
      const int64_t allowed = open_sends_allowed(shape, shape.stages.run_of(work.unit), forward);
      ended = std::max(ended, std::ssize(awaits) - allowed);
    }
    // A link keeps its order, so the sends before one that has ended have too.
    after.insert(after.end(), awaits.begin(), awaits.begin() + ended);
    awaits.erase(awaits.begin(), awaits.begin() + ended);
  }
  draft.back().after.insert(draft.back().after.end(), awaits.begin(), awaits.end());
}

// ---- Weights and gradients

// Entries in a row that need the same unit's weights count as one use.
std::vector<Stretch> uses_of_weights(const Draft& draft) {
  std::vector<Stretch> uses;
  for (int64_t i = 0; i < std::ssize(draft); ++i) {
    if (!needs_weights(draft[i].work)) continue;
    if (uses.empty() || draft[uses.back().last].work.unit != draft[i].work.unit) uses.push_back({i, i});
    uses.back().last = i;
  }
  return uses;
}

// The buckets whose gradients for its microbatch this work completes.
std::vector<int64_t> completed_buckets(const StepShape& shape, const Action& work) {
  if (work.act != Act::backward && work.act != Act::backward_weights) return {};
  // On a stage with both ends, the embedding has yet to add to a tied matrix.
  if (shape.layout.pipeline == 1 && work.unit > 0) return {work.unit};
  return buckets_of(shape, work.unit);
}

}  // namespace

void add_messages(Draft& draft, const StepShape& shape) {
  if (draft.empty()) return;
  const std::vector<Stretch> passes = passes_in(draft, shape.stages);
  add_receives(draft, passes, shape);
  add_sends(draft, passes, shape, /*forward=*/true);
  add_sends(draft, passes, shape, /*forward=*/false);
}

void add_gathers(Draft& draft, const StepShape& shape) {
  const std::vector<Stretch> uses = uses_of_weights(draft);
  const auto buckets_at = [&](size_t use) {
    return use < uses.size() ? buckets_of(shape, draft[uses[use].first].work.unit) : std::vector<int64_t>{};
  };
  const auto is_used_at = [&](size_t use, int64_t bucket) {
    return std::ranges::count(buckets_at(use), bucket) > 0;
  };
  std::vector<bool> held(shape.tied_bucket() + 1);
  for (size_t use = 0; use < uses.size(); ++use) {
    for (const size_t served : {use, use + 1}) {
      for (const int64_t bucket : buckets_at(served)) {
        if (!held[bucket]) draft[uses[use].first].before.push_back({Act::gather, bucket});
        held[bucket] = true;
      }
    }
    if (!is_sharded(shape.layout, Shard::parameters)) continue;
    for (const int64_t bucket : buckets_at(use)) {
      // What the use after the next one needs would be gathered again at once.
      held[bucket] = is_used_at(use + 1, bucket) || is_used_at(use + 2, bucket);
      if (!held[bucket]) draft[uses[use].last].after.push_back({Act::release, bucket});
    }
  }
}

void add_reductions(Draft& draft, const StepShape& shape) {
  const Layout& layout = shape.layout;
  const bool each_microbatch = is_sharded(layout, Shard::gradients);
  // Settling early serves only to free a buffer, or to start the sum over replicas.
  const bool settles_early = each_microbatch || layout.replicas() > 1;
  std::vector<Action> settling;
  const auto settle_after = [&](DraftEntry& entry) {
    entry.after.insert(entry.after.end(), settling.begin(), settling.end());
    settling.clear();
  };
  for (DraftEntry& entry : draft) {
    if (settles_early && entry.work.act != Act::recompute) settle_after(entry);
    const bool is_last = entry.work.microbatch == shape.microbatches - 1;
    if (!is_last && !each_microbatch) continue;
    for (const int64_t bucket : completed_buckets(shape, entry.work)) {
      entry.after.push_back({Act::reduce, bucket});
      settling.push_back({Act::settle, bucket});
      if (is_last) settling.push_back({Act::sum_replicas, bucket});
    }
    // Among one shard there is nothing to wait for.
    if (layout.shards() == 1) settle_after(entry);
  }
  settle_after(draft.back());
}

// Where no forward pass follows a backward one, the gradients move into the memory that activations leave.
// Otherwise all exist beside a whole set of activations anyway, and taking them first leaves no gaps.
void add_allotments(Draft& draft, const StepShape& shape) {
  const auto is_forward = [](const DraftEntry& entry) { return entry.work.act == Act::forward; };
  const bool late = std::ranges::is_partitioned(draft, is_forward);
  std::vector<bool> allotted(shape.tied_bucket() + 1);
  for (DraftEntry& entry : draft) {
    if (!writes_gradients(shape, entry.work)) continue;
    std::vector<Action>& before = (late ? entry : draft.front()).before;
    for (const int64_t bucket : buckets_of(shape, entry.work.unit)) {
      if (!allotted[bucket]) before.insert(before.begin(), {Act::allot, bucket});
      allotted[bucket] = true;
    }
  }
}

void add_offloading(Draft& draft, const StepShape& shape) {
  // By unit and microbatch, the entry of a forward pass whose backward pass has not begun.
  constexpr int64_t none = -1;
  std::vector<int64_t> forwards(shape.stages.units() * shape.microbatches, none);
  for (int64_t i = 0; i < std::ssize(draft); ++i) {
    const auto [act, unit, microbatch, keep] = draft[i].work;
    if (!is_block(shape, unit)) continue;
    const int64_t forward =
        std::exchange(forwards[unit * shape.microbatches + microbatch], act == Act::forward ? i : none);
    // Each copy overlaps one entry. Without another between those two, no memory would be saved.
    if (forward == none || i - forward < 4) continue;
    draft[forward].after.push_back({Act::offload, unit, microbatch});
    draft[forward + 1].after.push_back({Act::evict, unit, microbatch});
    draft[i - 1].before.push_back({Act::fetch, unit, microbatch});
  }
}

}  // namespace yoke
