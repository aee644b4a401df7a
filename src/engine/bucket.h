#pragma once

#include <utility>
#include <vector>

#include "comm/mesh.h"
#include "engine/bucket_plan.h"

namespace yoke {

// The ranks that hold the same part of a bucket's parameters.
struct Holders {
  Group& shards;
  Group& replicas;
  Shard shard = Shard::none;
};

// The working weights and the gradients of some parameters, and their way through a step: actions.h says what
// each call means. The rank always has its own shard of the weights, and that of the gradients from `allot`
// to `free_gradients`. Where the layout shards them, the whole of them exists only while it is in use, and
// the parameters are bound to it for that long. A bucket that is not trainable has no gradients, and ignores
// the calls that concern them.
class Bucket {
 public:
  Bucket(BucketPlan plan, Device& device, const Holders& holders, DType precision, bool trainable);

  const BucketPlan& plan() const { return plan_; }
  int64_t shard_first() const { return own_values_.size() * shards_.rank(); }
  const Tensor& own_values() const { return own_values_; }
  const Tensor& own_grads() const { return own_grads_; }
  bool is_trainable() const { return trainable_; }
  int64_t allotted_bytes() const;
  // The part of the elements from `begin` up to `end` that is in the shard: its offset there, and its size.
  std::pair<int64_t, int64_t> in_shard(int64_t begin, int64_t end) const;

  void gather();
  void await_gather();
  void release();

  void allot();
  // Before anything writes a gradient.
  void open_gradients();
  void reduce();
  void settle();
  void sum_replicas();
  void await_replicas();
  void free_gradients();

 private:
  Tensor shard_of(const Tensor& whole) const;
  void bind(Tensor Param::*field, const Tensor& whole);
  void bind_values();
  void take_whole_gradients();

  BucketPlan plan_;
  Device& device_;
  Group& shards_;
  Group& replicas_;
  bool trainable_;
  bool shards_values_;
  bool shards_grads_;

  Tensor values_;
  Tensor own_values_;
  Tensor grads_;
  Tensor own_grads_;
  Tensor leaving_grads_;        // Sharded gradients, between `reduce` and `settle`.
  bool has_own_grads_ = false;  // Whether a reduction of this step has settled.
  Group::Ticket gathering_ = Group::nothing_pending;
  Group::Ticket reducing_ = Group::nothing_pending;
  Group::Ticket replicating_ = Group::nothing_pending;
};

}  // namespace yoke
