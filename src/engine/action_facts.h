// What follows from the meaning of each Act, for the code that writes, checks or plays lists.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/actions.h"

namespace yoke {

// "forward of unit 3, microbatch 1", "gather of bucket 2".
std::string describe(const Action& action);

constexpr bool computes(Act act) { return act >= Act::forward && act <= Act::backward_weights; }
constexpr bool names_microbatch(Act act) { return act <= Act::fetch; }
constexpr bool names_bucket(Act act) { return act >= Act::gather && act <= Act::sum_replicas; }

// Whether the action runs a unit, and reads the weights of that unit's buckets.
constexpr bool needs_weights(const Action& action) {
  return computes(action.act) && (action.unit > 0 || action.act == Act::forward);
}

// Whether the action, in a training step, writes gradients of that unit's buckets.
bool writes_gradients(const StepShape& shape, const Action& action);
// Whether `part` is really divided among several ranks.
bool is_sharded(const Layout& layout, Shard part);
// Neither the embedding nor the head.
bool is_block(const StepShape& shape, int64_t unit);
// The unit's own, then the tied one if it uses that.
std::vector<int64_t> buckets_of(const StepShape& shape, int64_t unit);

}  // namespace yoke
