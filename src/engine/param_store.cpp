#include "engine/param_store.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "engine/muon.h"
#include "models/division.h"
#include "ops/common.h"
#include "optim/packed_moments.h"

namespace yoke {
namespace {

Tensor blank_state(Device& device, const std::string& name, int64_t weights, bool on_host) {
  const int64_t words = state_words(name, weights);
  const DType dtype = name == moments_state ? DType::i32 : DType::f32;
  if (!on_host) return zeros(device, 1, words, dtype);
  Tensor tensor = Tensor::empty(device.host(), 1, words, dtype);
  if (device.info().holds_data) std::memset(tensor.view().data, 0, tensor.bytes());
  return tensor;
}

// A tied matrix counts as the embedding. An output matrix of its own always decays.
ParamStore::Treatment treatment_of(const ParamSpec& spec, const StoreOptions& options) {
  return {.decays = !spec.is_vector && (options.decay_embedding || spec.unit != Model::embedding_unit),
          .has_embedding_lr = !spec.is_vector && spec.split == Split::vocabulary,
          .takes_muon = options.muon && takes_muon(spec)};
}

enum class Kind : uint8_t { dense, experts, buffers };

Kind kind_of(const ParamSpec& spec) {
  if (spec.is_buffer) return Kind::buffers;
  return spec.split == Split::experts ? Kind::experts : Kind::dense;
}

// Parameters share a bucket if all of these are equal.
struct BucketKey {
  int64_t number = 0;
  Kind kind = Kind::dense;
  bool is_frozen = false;
  bool is_nf4 = false;

  auto operator<=>(const BucketKey&) const = default;
};

using Buckets = std::map<BucketKey, std::vector<Parameter*>>;

// The parameters that this rank's stage uses.
Buckets own_parameters(Model& model, const Mesh& mesh, const Stages& stages) {
  const auto runs = [&](int64_t unit) {
    return stages.run_of(unit) % mesh.layout().pipeline == mesh.place().stage;
  };
  Buckets buckets;
  for (Parameter& parameter : model.params()) {
    const int64_t unit = parameter.spec.unit;
    const bool tied = model.is_tied() && &parameter == &model.output();
    if (!runs(unit) && !(tied && runs(model.head_unit()))) continue;
    const ParamSpec& spec = parameter.spec;
    YOKE_CHECK(spec.is_frozen || !spec.is_nf4);
    buckets[{tied ? stages.units() : unit, kind_of(spec), spec.is_frozen, spec.is_nf4}].push_back(&parameter);
  }
  return buckets;
}

}  // namespace

bool has_frozen_weights(const Model& model) {
  return std::ranges::any_of(model.params(), [](const Parameter& p) { return p.spec.is_frozen; });
}

ParamStore::ParamStore(Model& model, Device& device, const Mesh& mesh, const Stages& stages,
                       const StoreOptions& options)
    : model_(model), device_(device), mesh_(mesh), state_names_{weights_state} {
  state_names_.insert(state_names_.end(), options.optimizer_states.begin(), options.optimizer_states.end());
  Group& tensor = mesh[Axis::tensor];
  YOKE_CHECK(obstacle_to_dividing(model, tensor.size()).empty());
  YOKE_CHECK(mesh.layout().key_value_copies == key_value_copies(model, tensor.size()));
  YOKE_CHECK(mesh.layout().ranks() == 1 ||
             mesh.layout().expert_tensor ==
                 tensor_ranks_dividing_experts(model, tensor.size(), mesh.layout().expert));
  model.take_heads_of(tensor.rank(), tensor.size());
  // Only `linear` heeds it, so routers and routed experts stay in bf16 too.
  for (Parameter& parameter : model.params()) {
    const ParamSpec& spec = parameter.spec;
    const bool in_block = spec.unit != Model::embedding_unit && spec.unit != model.head_unit();
    parameter.in_fp8 = is_fp8(options.precision) && in_block && spec.rows > 1;
  }

  for (const auto& [key, parameters] : own_parameters(model, mesh, stages)) {
    if (key.kind == Kind::buffers) {
      add_buffers(parameters);
    } else {
      add_weights(key.number, parameters, key.number == stages.units() && mesh.layout().pipeline > 1,
                  options);
    }
  }
}

void ParamStore::add_weights(int64_t number, const std::vector<Parameter*>& parameters, bool at_both_ends,
                             const StoreOptions& options) {
  const bool experts = kind_of(parameters.front()->spec) == Kind::experts;
  const Layout& layout = mesh_.layout();
  Group& dividing = mesh_[experts ? Axis::experts : Axis::tensor];
  // The action lists free nothing unless the dense weights are sharded.
  const Shard shard = layout.shards() > 1 ? layout.shard : Shard::optimizer;
  // Frozen weights never change, so a rank that keeps the whole of them has nothing to gather.
  const bool is_frozen = parameters.front()->spec.is_frozen;
  const Holders holders{
      is_frozen && shard != Shard::parameters ? *alone_ : mesh_[experts ? Axis::expert_shards : Axis::shards],
      mesh_[experts ? Axis::expert_replicas : Axis::replicas], shard};
  BucketPlan plan =
      plan_bucket(parameters, {dividing.rank(), dividing.size(), holders.shards.size()}, at_both_ends);
  for (const BucketPlan::Member& member : plan.members) {
    Parameter& parameter = *member.parameter;
    parameter.largest = parameter.in_fp8 ? Tensor::empty(device_, 1, 1, DType::f32) : Tensor();
    parameter.largest_is_known = false;
    parameter.is_trained = options.trainable && !is_frozen;
    if (dividing.size() > 1)
      parameter.division = {&dividing, parameter.spec.split, member.pieces.front().box.row};
  }
  add_holding(std::move(plan), holders, holders.replicas.rank() == 0,
              is_frozen ? StoreOptions{.precision = options.precision} : options);
  buckets_.emplace(number, &holdings_.back().bucket);
}

// They get the optimizer's states too, which stay zero, so that every state of a checkpoint has the same
// slices.
void ParamStore::add_buffers(const std::vector<Parameter*>& parameters) {
  const bool is_first = mesh_.position() == mesh_.layout().position_of({.stage = mesh_.place().stage});
  add_holding(plan_bucket(parameters, {}, false), {*alone_, *alone_}, is_first, {});
}

void ParamStore::add_holding(BucketPlan&& plan, const Holders& holders, bool is_first_replica,
                             const StoreOptions& options) {
  const ParamSpec& first = plan.members.front().parameter->spec;
  const bool is_frozen = first.is_frozen || (first.is_buffer && has_frozen_weights(model_));
  holdings_.push_back(
      {Bucket(std::move(plan), device_, holders, activation_type(options.precision), options.trainable),
       is_first_replica, is_frozen});
  if (first.is_nf4) return;
  const Bucket& bucket = holdings_.back().bucket;
  std::vector<Tensor>& states = holdings_.back().states;
  const int64_t size = bucket.own_values().size();
  if (!options.trainable || options.precision == DType::f32) states.push_back(bucket.own_values());
  const size_t count = state_names_.size() - (options.muon ? 1 : 0);
  while (!is_frozen && states.size() < count)
    states.push_back(blank_state(device_, state_names_[states.size()], size, options.offload_states));

  for (const BucketPlan::Member& member : bucket.plan().members) {
    for (const BucketPlan::Piece& piece : member.pieces) add_slices(member.parameter->spec, piece);
  }
  if (options.trainable) add_spans(options);
}

void ParamStore::add_slices(const ParamSpec& spec, const BucketPlan::Piece& piece) {
  const Bucket& bucket = holdings_.back().bucket;
  std::vector<Slice>& slices = holdings_.back().is_frozen ? frozen_slices_ : slices_;
  auto [offset, size] = bucket.in_shard(piece.offset, piece.offset + piece.box.size());
  for (const Box& box :
       boxes_covering(bucket.shard_first() + offset - piece.offset, size, piece.box.cols, size)) {
    slices.push_back({.spec = &spec,
                      .box = {piece.box.row + box.row, piece.box.col + box.col, box.rows, box.cols},
                      .is_first_copy = is_first_copy(holdings_.back(), piece.copies),
                      .holding = std::ssize(holdings_) - 1,
                      .offset = std::exchange(offset, offset + box.size())});
  }
}

// The longest runs of parameters that are treated alike, each with the padding after it.
void ParamStore::add_spans(const StoreOptions& options) {
  const BucketPlan& plan = holdings_.back().bucket.plan();
  const auto treatment = [&](size_t member) {
    return treatment_of(plan.members[member].parameter->spec, options);
  };
  int64_t begin = 0;
  for (size_t i = 0; i < plan.members.size(); ++i) {
    const bool is_last = i + 1 == plan.members.size();
    if (!is_last && treatment(i + 1) == treatment(i)) continue;
    const int64_t end = is_last ? plan.size : plan.members[i + 1].offset();
    add_span(std::exchange(begin, end), end, treatment(i), options);
  }
}

void ParamStore::add_span(int64_t begin, int64_t end, Treatment treatment, const StoreOptions& options) {
  const Bucket& bucket = holdings_.back().bucket;
  const auto [offset, size] = bucket.in_shard(begin, end);
  if (size == 0) return;
  Span span{.treatment = treatment, .bucket = &bucket, .offset = offset, .size = size};
  if (bucket.own_values().dtype() != DType::f32) span.rounded = bucket.own_values().part(offset, 1, size);
  for (const Tensor& state : holdings_.back().states) span.states.push_back(state_part(state, offset, size));
  if (treatment.takes_muon) {
    span.states.resize(1);
  } else if (options.muon) {
    span.states.push_back(blank_state(device_, state_names_.back(), size, options.offload_states));
  }
  spans_.push_back(std::move(span));
}

std::vector<const Bucket*> ParamStore::trained_buckets() const {
  std::vector<const Bucket*> buckets;
  for (const Holding& holding : holdings_) {
    if (holding.bucket.is_trainable()) buckets.push_back(&holding.bucket);
  }
  return buckets;
}

bool ParamStore::is_first_copy(const Holding& holding, std::optional<Axis> copies) const {
  return holding.is_first_replica && (!copies || mesh_[*copies].rank() == 0);
}

Tensor ParamStore::gradient(const Slice& slice) const {
  return holdings_[slice.holding].bucket.own_grads().part(slice.offset, 1, slice.box.size());
}

void ParamStore::with_bucket(int64_t number, void (Bucket::*call)()) {
  const auto [first, end] = buckets_.equal_range(number);
  for (auto found = first; found != end; ++found) (found->second->*call)();
}

void ParamStore::free_gradients() {
  for (auto& [number, bucket] : buckets_) bucket->free_gradients();
}

// Coming after the sums over data ranks, this moves only shards, and leaves all the copies the same bits.
void ParamStore::sum_copies() {
  std::vector<std::pair<Group*, Group::Ticket>> sums;
  for (Holding& holding : holdings_) {
    Bucket& bucket = holding.bucket;
    if (!bucket.is_trainable()) continue;
    bucket.await_replicas();
    for (const BucketPlan::Region& region : bucket.plan().regions) {
      const auto [offset, size] = bucket.in_shard(region.begin, region.end);
      if (!region.copies || size == 0) continue;
      Group& holders = mesh_[*region.copies];
      sums.emplace_back(&holders, holders.all_reduce(bucket.own_grads().part(offset, 1, size).view()));
    }
  }
  for (const auto& [holders, ticket] : sums) holders->wait(ticket);
}

void ParamStore::add_squared_norm(View total) const {
  for (const Holding& holding : holdings_) {
    const Bucket& bucket = holding.bucket;
    if (!bucket.is_trainable()) continue;
    for (const BucketPlan::Region& region : bucket.plan().regions) {
      const auto [offset, size] = bucket.in_shard(region.begin, region.end);
      if (size == 0 || !is_first_copy(holding, region.copies)) continue;
      device_.kernels().sum_squares(total, bucket.own_grads().part(offset, 1, size).view());
    }
  }
}

}  // namespace yoke
