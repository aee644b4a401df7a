// Steady training steps as a GPU's graph.
//
// A capture must not freeze anything that a later step has otherwise. So each field of a StepInput either
// is part of the graph's key, or is kept from the capture and reaches the kernels through memory.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/executor.h"
#include "engine/late_arguments.h"
#include "kernels/card/work_graph.h"

namespace yoke {

// Why no step of this run can be replayed; empty if they can.
std::string obstacle_to_replay(GraphUse use, const Device& device, const Model& model, const Mesh& mesh,
                               const ExecutorOptions& options);

class Replayer {
 public:
  // What it needs of the executor.
  struct Steps {
    std::function<void(const StepInput&)> start;  // Starts all the work of a step, and waits for nothing.
    std::function<void()> abandon;                // Frees what a start that threw has left.
    int64_t units = 0;                            // Of the model.
    TokenRanks token_ranks;
    OptimizerSettings optimizer;
  };

  Replayer(GpuDevice& device, GraphUse use, Steps steps, Executor::LeastOverRanks least);

  // Whether the step has been launched as a graph; otherwise the caller must run it. All ranks get the same
  // answer. `hindrance`, unless empty, says why this one may not be.
  bool launch(const StepInput& input, std::string_view hindrance);

 private:
  // All that a graph has frozen, beyond what is fixed for an executor.
  struct Key {
    std::vector<TokenShape> microbatches;
    int64_t rows = 0;
    bool has_dropout = false;
    std::optional<double> weight_decay;  // Only where the host's own work depends on it.
    Tenancy tenancy;

    bool operator==(const Key&) const = default;
  };

  struct Captured {
    Captured(GpuDevice& device, Key its_key, std::span<const WorkGraph::Bytes> uploads);

    Key key;
    WorkGraph graph;
    LateArguments arguments;
    int64_t launches = 0;
  };

  // The ranks take the least of their wishes. Each is able to do those below its own.
  enum class Way : uint8_t { eager, capture, replay };

  Key key_of(const StepInput& input, std::span<const PackedTokens> tokens) const;
  Way wish_for(const Key& key, std::string_view hindrance);
  void capture(const StepInput& input, const Key& key, std::span<const WorkGraph::Bytes> uploads);
  void say_once(const std::string& line);

  GpuDevice& device_;
  GraphUse use_;
  Steps steps_;
  Executor::LeastOverRanks least_;
  std::unique_ptr<Captured> captured_;
  bool has_failed_ = false;
  std::optional<Key> last_key_;
  int64_t repeats_ = 0;  // Of `last_key_`, in a row.
  int64_t repeats_wanted_ = 1;
  std::set<std::string> said_;
};

}  // namespace yoke
