// The memory behind a rank's share of a model's parameters, their gradients and the optimizer's state.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "engine/bucket.h"
#include "engine/stages.h"
#include "models/model.h"

namespace yoke {

// The name of the state that holds the fp32 weights themselves.
inline const std::string weights_state = "weights";

// Then its buffers are frozen too.
bool has_frozen_weights(const Model& model);

struct StoreOptions {
  DType precision = DType::f32;
  bool trainable = false;  // Otherwise there are no gradients and no fp32 copy.
  std::vector<std::string> optimizer_states;
  bool offload_states = false;
  bool decay_embedding = true;
  bool muon = false;  // Then its matrices have no memory for the last of those states.
};

// The parameters of each unit lie end to end in one bucket, so that a unit costs one collective and few
// optimizer passes. A rank owns an equal shard of each bucket of its stage, and keeps the fp32 weights and
// the optimizer's state for that shard alone. A unit's experts have other holders, and so a second bucket,
// which takes the same actions. Its buffers have a third, which takes none. Frozen weights have further
// buckets, in the activations' type and in NF4, which only a layout that shards parameters divides and
// gathers.
class ParamStore {
 public:
  // What sets the optimizer's passes apart.
  struct Treatment {
    bool decays = false;
    bool has_embedding_lr = false;
    bool takes_muon = false;  // Then the span has no state but the weights: engine/muon.h sees to the rest.

    bool operator==(const Treatment&) const = default;
  };

  // Owned elements that one optimizer pass can take: flat tensors of equal length.
  struct Span {
    Treatment treatment;
    const Bucket* bucket = nullptr;
    int64_t offset = 0;  // In the bucket's shard.
    int64_t size = 0;
    Tensor rounded;              // Only in bf16.
    std::vector<Tensor> states;  // As state_names() lists them; each on the device or on its host().

    Tensor grads() const { return bucket->own_grads().part(offset, 1, size); }
  };

  // A rectangle of one parameter that this rank owns.
  struct Slice {
    const ParamSpec* spec = nullptr;
    Box box;
    // Other ranks may own the same values. Over all ranks, the first copies cover each parameter exactly
    // once.
    bool is_first_copy = true;
    int64_t holding = 0;
    int64_t offset = 0;  // In the bucket's shard.
  };

  // Divides the model, and binds the parameters of this rank's stage.
  ParamStore(Model& model, Device& device, const Mesh& mesh, const Stages& stages,
             const StoreOptions& options);

  Device& device() const { return device_; }
  // With the whole table, whatever this rank holds of it.
  const Model& model() const { return model_; }
  // weights_state, then the optimizer's.
  const std::vector<std::string>& state_names() const { return state_names_; }
  // None is of a frozen parameter, or of a buffer beside one.
  const std::vector<Slice>& slices() const { return slices_; }
  const std::vector<Span>& spans() const { return spans_; }
  std::vector<const Bucket*> trained_buckets() const;

  // Fills one of state_names(), reading on `threads` threads. States that are not loaded are zero.
  // weights_state takes in the frozen parameters, and quantizes those in NF4 as it reads them.
  void load(const std::string& state, const WeightSource& source, int threads);
  // One of state_names() for a slice: a flat f32 tensor, row by row, on the device or on its host().
  // Of moments_state it is the i32 records of the blocks that the slice touches, and of a state that the
  // slice lacks, zeros that must stay so.
  Tensor stored(const std::string& state, const Slice& slice) const;

  // Its summed gradient, likewise, until the update ends. Not for a buffer.
  Tensor gradient(const Slice& slice) const;

  // Makes one call on each bucket that this rank has under that number of actions.h.
  void with_bucket(int64_t number, void (Bucket::*call)());
  // Completes the gradients of values that several tensor ranks or stages hold.
  void sum_copies();
  // total += the squares of the gradients that no other rank counts.
  void add_squared_norm(View total) const;
  void free_gradients();

 private:
  struct Holding {
    Bucket bucket;
    bool is_first_replica = true;
    bool is_frozen = false;
    // Of the bucket's shard. In fp32, the first is the bucket's own weights. Under Muon, the last of
    // state_names() is not here, but in the spans that need it.
    std::vector<Tensor> states;
  };

  void add_weights(int64_t number, const std::vector<Parameter*>& parameters, bool at_both_ends,
                   const StoreOptions& options);
  void add_buffers(const std::vector<Parameter*>& parameters);
  void add_holding(BucketPlan&& plan, const Holders& holders, bool is_first_replica,
                   const StoreOptions& options);
  // False where the slice lacks that state.
  Tensor held(const std::string& state, const Slice& slice) const;
  void load_nf4(const WeightSource& source, int threads);
  void load_moments(const WeightSource& source, int threads);
  // These three are for the last holding.
  void add_slices(const ParamSpec& spec, const BucketPlan::Piece& piece);
  void add_spans(const StoreOptions& options);
  void add_span(int64_t begin, int64_t end, Treatment treatment, const StoreOptions& options);
  bool is_first_copy(const Holding& holding, std::optional<Axis> copies) const;

  const Model& model_;
  Device& device_;
  const Mesh& mesh_;
  std::vector<std::string> state_names_;
  std::shared_ptr<Group> alone_ = make_idle_group();
  std::deque<Holding> holdings_;
  std::multimap<int64_t, Bucket*> buckets_;
  std::vector<Slice> slices_;
  std::vector<Slice> frozen_slices_;  // Except for those in NF4.
  std::vector<Span> spans_;
  mutable Tensor zeros_;  // On the host, from the first time that `stored` needs them.
};

}  // namespace yoke
