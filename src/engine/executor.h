#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "comm/mesh.h"
#include "engine/actions.h"
#include "engine/balancer.h"
#include "engine/graph_use.h"
#include "engine/head.h"
#include "engine/param_store.h"
#include "engine/parcel.h"
#include "models/model.h"
#include "optim/optimizer.h"
#include "tensor/tape.h"

namespace yoke {

class LateArguments;
class Replayer;

struct ExecutorOptions {
  DType precision = DType::f32;
  Recompute recompute = Recompute::none;
  std::optional<OptimizerSettings> optimizer;  // None for a model that only runs forward.
  Offload offload = Offload::none;
  int64_t seq_len = 1;                 // Of a usual row. A pipeline's stages are balanced for it.
  std::optional<Balancing> balancing;  // Otherwise the model's.
  int assumed_load = 1;                // As in RouterDuties.
  Task task = Task::pretrain;
  double beta = 0;  // Of `dpo`.
};

struct StepInput {
  int64_t microbatches = 0;  // The same on all ranks.
  // Whole rows: this data rank's share of them. It may have none. The executor takes this rank's tokens.
  std::function<Microbatch(int64_t index)> microbatch;
  // Tokens that carry loss in the global batch. Dividing by it, and never by a microbatch's own count, is
  // what makes the split irrelevant. With none, the loss and the gradients are 0.
  int64_t targets = 0;
  int64_t rows = 0;  // Of the global batch, two for a pair. The routers' losses are means over them.
  std::optional<uint64_t> dropout_key;
  double lr = 0;
  std::optional<double> embedding_lr;  // Of the token embedding and the output matrix; otherwise `lr`.
  std::optional<double> weight_decay;  // Otherwise the optimizer's own.
  int64_t update_number = 0;           // From 1; skipped updates do not count.
  LateArguments* late = nullptr;       // The executor's own, while it captures a graph.
};

struct StepResult {
  double loss = 0;
  double grad_norm = 0;  // If it is not finite, the update was skipped.
  std::optional<ExpertFigures> experts;
  std::optional<PreferenceFigures> preferences;  // Means over the pairs.
  bool was_replayed = false;
};

// Hears of each action on the executor's thread. On a GPU an action only starts its work.
class ActionObserver {
 public:
  virtual ~ActionObserver() = default;

  virtual void begins(const Action& action) = 0;
  virtual void ends(const Action& action) = 0;
  // Why it must hear of each action of the next step, to follow the word "while". If empty, the step may be
  // replayed as a graph, and it hears only of the update, which then stands for the whole.
  virtual std::string_view need_for_actions() const { return "its actions are observed"; }
};

// One rank's share of a model on a device, and the one interpreter of action lists. All ranks get the same
// results.
class Executor {
 public:
  Executor(const JsonValue& config, Device& device, Mesh mesh, const ExecutorOptions& options);
  ~Executor();

  const Model& model() const { return *model_; }
  ParamStore& params() { return params_; }
  const Mesh& mesh() const { return mesh_; }
  StepShape step_shape(int64_t microbatches) const;

  void add_observer(ActionObserver& observer) { observers_.push_back(&observer); }
  void remove_observer(ActionObserver& observer) { std::erase(observers_, &observer); }

  // Lets `train` replay steady steps, unless something stands in the way, which the log then names. Only
  // several ranks need `least`.
  using LeastOverRanks = std::function<int64_t(int64_t own)>;
  void use_graphs(GraphUse use, LeastOverRanks least = {});

  // It must hold every pair that comes. Without one, the policy is its own reference.
  void set_reference(std::shared_ptr<const PairScores> scores) { loss_.set_reference(std::move(scores)); }
  // Of the last step's pairs. Each is on only one of the ranks.
  const PairScores& scores() const { return loss_.scores(); }

  StepResult train(const StepInput& input);
  double evaluate(const StepInput& input) { return assess(input).loss; }
  StepResult assess(const StepInput& input);
  // Waits for the device once, at the end.
  StepResult run(std::span<const Action> actions, const StepInput& input);

 private:
  // One unit's work on one microbatch.
  struct Pass {
    Parcel input;
    Parcel output_gradient;
    Parcel sent_output;
    Parcel sent_gradient;
    Tensor kept_input;
    Tape tape;
    NodeRef input_node;
    NodeRef output_node;
  };

  struct InFlight {
    Head head;
    Sequences tokens;
    std::map<int64_t, Pass> passes;  // By unit.
  };

  void start(std::span<const Action> actions, const StepInput& input,
             std::span<ActionObserver* const> observers);
  bool replay(const StepInput& input);
  StepResult finish(const StepInput& input, bool has_updated);
  void perform(const Action& action, const StepInput& input);
  void load(int64_t microbatch, const StepInput& input);
  void prepare(Pass& pass, int64_t unit);
  void prepare_backward(Pass& pass, int64_t unit);
  void forward(InFlight& batch, int64_t unit, Keep keep, const StepInput& input);
  Tensor record_unit(InFlight& batch, int64_t unit, Tensor x, const StepInput& input);
  Tensor run_unit(const InFlight& batch, int64_t unit, const Tensor& x, const StepInput& input);
  void backward(InFlight& batch, int64_t unit, bool defer_weights);
  void sum_over_world(View value) const;
  void sum_losses();
  void update(const StepInput& input);
  TokenRanks token_ranks() const;
  View squared_norm() const { return totals_.view().slice_cols(0, 1); }
  View loss_sum() const { return totals_.view().slice_cols(1, 1); }
  View tallies() const { return totals_.view().slice_cols(2, balancer_.tally_size()); }

  Device& device_;
  Mesh mesh_;
  ExecutorOptions options_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Optimizer> optimizer_;
  StepShape shape_;
  ParamStore params_;
  Balancer balancer_;
  bool trains_embedding_;
  StepLoss loss_;
  Tensor totals_;  // One row, f64: the three above, and then the loss's extra ones.
  std::map<int64_t, InFlight> in_flight_;
  std::vector<ActionObserver*> observers_;
  std::unique_ptr<Replayer> replayer_;  // It ends before the mesh: NCCL outlives the graphs that use it.
};

}  // namespace yoke
