#include "engine/action_facts.h"

#include <fmt/core.h>

#include <iterator>

namespace yoke {
namespace {

constexpr const char* act_names[] = {"load",
                                     "unload",
                                     "forward",
                                     "recompute",
                                     "backward",
                                     "backward_inputs",
                                     "backward_weights",
                                     "receive",
                                     "send",
                                     "receive_gradient",
                                     "send_gradient",
                                     "await_send",
                                     "await_send_gradient",
                                     "offload",
                                     "evict",
                                     "fetch",
                                     "gather",
                                     "release",
                                     "allot",
                                     "reduce",
                                     "settle",
                                     "sum_replicas",
                                     "sum_copies",
                                     "sum_loss",
                                     "update"};
static_assert(std::size(act_names) == static_cast<size_t>(Act::update) + 1);

}  // namespace

std::string describe(const Action& action) {
  const char* name = act_names[static_cast<size_t>(action.act)];
  if (names_bucket(action.act)) return fmt::format("{} of bucket {}", name, action.unit);
  if (!names_microbatch(action.act)) return name;
  if (action.act <= Act::unload) return fmt::format("{} of microbatch {}", name, action.microbatch);
  return fmt::format("{} of unit {}, microbatch {}", name, action.unit, action.microbatch);
}

bool writes_gradients(const StepShape& shape, const Action& action) {
  return computes(action.act) && (action.act >= Act::backward || action.unit == shape.stages.units() - 1);
}

bool is_sharded(const Layout& layout, Shard part) { return layout.shards() > 1 && layout.shard >= part; }

bool is_block(const StepShape& shape, int64_t unit) { return unit > 0 && unit < shape.stages.units() - 1; }

std::vector<int64_t> buckets_of(const StepShape& shape, int64_t unit) {
  if (shape.tied && !is_block(shape, unit)) return {unit, shape.tied_bucket()};
  return {unit};
}

}  // namespace yoke
