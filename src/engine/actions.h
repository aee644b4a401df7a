// A step, written down. Pure functions make each rank's list, and the executor runs it.
#pragma once

#include <cstdint>
#include <vector>

#include "comm/layout.h"
#include "engine/memory_savers.h"
#include "engine/stages.h"

namespace yoke {

// A unit's parameters are the bucket of its own number. A tied matrix is one more, StepShape::tied_bucket(),
// which the embedding and the head both use.
enum class Act : uint8_t {
  load,    // Puts the microbatch on the device. It comes before all else that names the microbatch.
  unload,  // Frees it, after all else.

  // Each waits for the gathers of the unit's buckets, and for what was received or fetched for it. All but
  // the embedding's backward passes need those buckets' weights. The head writes gradients in `forward` too.
  // They run collectives over the tensor, context and expert groups, and wait for them.
  forward,           // Runs the unit, and keeps what `keep` says.
  recompute,         // Runs the unit again from its kept input, onto a tape.
  backward,          // Runs the unit's tape.
  backward_inputs,   // The same, but leaves the weights' gradients for later.
  backward_weights,  // Those.

  // Each starts a message on a link of the mesh. A link's messages match in order.
  receive,              // The unit's input, on from_previous.
  send,                 // Its output, on to_next.
  receive_gradient,     // The gradient of its output, on from_next.
  send_gradient,        // The gradient of its input, on to_previous.
  await_send,           // Waits for that send, and frees what it sent.
  await_send_gradient,  // Likewise.

  offload,  // Starts to copy to the host what the unit kept.
  evict,    // Waits for that, and frees the device's copy.
  fetch,    // Starts to bring it back.

  // These name a bucket. Unless parameters are sharded, one gather serves until the next update.
  gather,   // Starts an all-gather of its weights over the shards.
  release,  // Frees them; only where parameters are sharded.
  // Takes the memory for the step's gradients, before any is written. Where they are sharded, that is only
  // the rank's shard.
  allot,
  // Starts a reduce-scatter of its gradients over the shards. Where gradients are sharded it takes their
  // buffer away, later gradients go to a new one, and it may be repeated once settled. Otherwise it comes
  // once, after the last gradient.
  reduce,
  settle,        // Waits for that, adds the result to the rank's shard, and frees the buffer.
  sum_replicas,  // After the last `settle`: starts an all-reduce of the shard over the replicas.

  sum_copies,  // Waits for those, then sums what several tensor ranks hold, and a matrix that both ends hold.
  sum_loss,    // Over the world, with the routers' tallies.
  update,      // Clips the gradients by their norm over the world, applies the optimizer, and frees them.
};

enum class Keep : uint8_t { nothing, input, tape };

struct Action {
  Act act;
  int64_t unit = 0;  // Or bucket.
  int64_t microbatch = 0;
  Keep keep = Keep::nothing;

  bool operator==(const Action&) const = default;
};

struct StepShape {
  Layout layout;
  Stages stages;
  bool tied = false;
  int64_t microbatches = 1;  // On each data rank.
  Recompute recompute = Recompute::none;
  bool offload_activations = false;

  int64_t tied_bucket() const { return stages.units(); }
};

// All the ranks of a stage run the same list. Where shards() is 1, nothing counts as sharded.
std::vector<Action> training_actions(const StepShape& shape, int stage);
std::vector<Action> evaluation_actions(const StepShape& shape, int stage);

}  // namespace yoke
