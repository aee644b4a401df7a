#include "engine/bucket.h"

#include <algorithm>

#include "ops/common.h"

namespace yoke {
namespace {

void finish(Group& group, Group::Ticket& ticket) {
  group.wait(std::exchange(ticket, Group::nothing_pending));
}

}  // namespace

// The padding between parameters takes part in norms and updates, so it has to be zero, and it stays so.
Bucket::Bucket(BucketPlan plan, Device& device, const Holders& holders, DType precision, bool trainable)
    : plan_(std::move(plan)),
      device_(device),
      shards_(holders.shards),
      replicas_(holders.replicas),
      trainable_(trainable),
      shards_values_(shards_.size() > 1 && holders.shard >= Shard::parameters),
      shards_grads_(shards_.size() > 1 && holders.shard >= Shard::gradients) {
  const DType dtype = plan_.is_nf4() ? DType::i32 : precision;
  if (!shards_values_) values_ = zeros(device, 1, plan_.size, dtype);
  own_values_ = values_ ? shard_of(values_) : zeros(device, 1, plan_.size / shards_.size(), dtype);
  bind_values();
  for (const BucketPlan::Member& member : plan_.members) {
    const int64_t cols = member.pieces.front().box.cols;
    if (plan_.is_nf4())
      member.parameter->value = Tensor::shape_only(member.elements() / cols, cols, precision);
  }
}

int64_t Bucket::allotted_bytes() const {
  return trainable_ ? (shards_grads_ ? own_values_.size() : plan_.size) * size_of(DType::f32) : 0;
}

std::pair<int64_t, int64_t> Bucket::in_shard(int64_t begin, int64_t end) const {
  const auto clamped = [&](int64_t at) {
    return std::clamp<int64_t>(at - shard_first(), 0, own_values_.size());
  };
  return {clamped(begin), clamped(end) - clamped(begin)};
}

Tensor Bucket::shard_of(const Tensor& whole) const {
  const int64_t size = plan_.size / shards_.size();
  return whole.part(size * shards_.rank(), 1, size);
}

void Bucket::bind(Tensor Param::*field, const Tensor& whole) {
  for (const BucketPlan::Member& member : plan_.members) {
    const int64_t cols = member.parameter->spec.is_vector ? member.size : member.pieces.front().box.cols;
    member.parameter->*field = whole ? whole.part(member.offset(), member.size / cols, cols) : Tensor();
  }
}

void Bucket::bind_values() {
  if (!plan_.is_nf4()) return bind(&Param::value, values_);
  for (const BucketPlan::Member& member : plan_.members) {
    const int64_t words = member.record_words;
    member.parameter->packed = values_ ? values_.part(member.offset(), member.size / words, words) : Tensor();
  }
}

void Bucket::gather() {
  if (shards_values_) {
    YOKE_CHECK(!values_);
    values_ = Tensor::empty(device_, 1, plan_.size, own_values_.dtype());
    bind_values();
  }
  gathering_ = shards_.all_gather(values_.view(), own_values_.view());
}

void Bucket::await_gather() { finish(shards_, gathering_); }

void Bucket::release() {
  if (!shards_values_) return;  // Experts that only this rank holds.
  await_gather();
  values_ = {};
  bind_values();
}

// Kernels can only add to a vector's gradient, so the vectors are cleared at once with the padding around
// them.
void Bucket::take_whole_gradients() {
  grads_ = Tensor::empty(device_, 1, plan_.size, DType::f32);
  bind(&Param::grad, grads_);
  int64_t from = 0;
  const auto clear_up_to = [&](int64_t end) {
    if (from < end) device_.kernels().zero(grads_.view().slice_cols(from, end - from));
  };
  for (const BucketPlan::Member& member : plan_.members) {
    member.parameter->grad_is_blank = !member.parameter->spec.is_vector;
    if (member.parameter->spec.is_vector) continue;
    clear_up_to(member.offset());
    from = member.offset() + member.size;
  }
  clear_up_to(plan_.size);
}

void Bucket::allot() {
  if (!trainable_) return;
  free_gradients();  // Those of a step that never came to its update.
  if (!shards_grads_) take_whole_gradients();
  own_grads_ = grads_ ? shard_of(grads_) : Tensor::empty(device_, 1, own_values_.size(), DType::f32);
}

void Bucket::open_gradients() {
  if (!trainable_) return;
  YOKE_CHECK(own_grads_);
  if (!grads_) take_whole_gradients();
}

void Bucket::free_gradients() {
  grads_ = own_grads_ = {};
  has_own_grads_ = false;
  bind(&Param::grad, grads_);
}

void Bucket::reduce() {
  if (!trainable_) return;
  open_gradients();
  // A weight that no token reached still holds rubbish.
  for (const BucketPlan::Member& member : plan_.members) member.parameter->grad_to_add_to();
  // The step's first sum goes straight to the shard; `settle` adds the later ones.
  reducing_ = shards_.reduce_scatter((has_own_grads_ ? shard_of(grads_) : own_grads_).view(), grads_.view());
  if (!shards_grads_) return;
  YOKE_CHECK(!leaving_grads_);
  leaving_grads_ = std::exchange(grads_, {});
  bind(&Param::grad, grads_);
}

void Bucket::settle() {
  finish(shards_, reducing_);
  const Tensor summed = std::exchange(leaving_grads_, {});
  if (std::exchange(has_own_grads_, true) && summed) {
    device_.kernels().add(own_grads_.view(), own_grads_.view(), shard_of(summed).view());
  }
}

void Bucket::sum_replicas() {
  if (trainable_) replicating_ = replicas_.all_reduce(own_grads_.view());
}

void Bucket::await_replicas() { finish(replicas_, replicating_); }

}  // namespace yoke
