// A model on a device of its own, for the engine's tests.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/executor.h"
#include "engine/model_source.h"
#include "support/support.h"

namespace yoke {

constexpr OptimizerSettings test_adamw{.betas = {0.9, 0.95}, .eps = 1e-8, .weight_decay = 0.1, .clip = 1};

using Rows = std::vector<std::vector<int32_t>>;
using Values = std::map<std::string, std::vector<float>>;

Path golden(const std::string& name);
// Of all those folders.
std::vector<std::string> golden_names();
// A config with fresh weights, and dropout at every site.
Path gpt2_with_dropout(const TempDir& dir);
// The same, with the parts that only this family has.
Path unusual_megatron(const TempDir& dir);
Rows random_rows(int64_t count, int64_t seq_len);
// In microbatches of `micro` rows, with dropout on.
StepInput input_of(const Rows& rows, int64_t micro);
Values read_all(const Model& model, const WeightSource& source);
// Each parameter's largest difference is within `tolerance` of its largest element.
testing::AssertionResult all_close(const Values& actual, const Values& expected, double tolerance);

struct Rig {
  explicit Rig(const Path& model, const ExecutorOptions& options = {.optimizer = test_adamw}, int threads = 2,
               Mesh mesh = Mesh::single_process());

  Rig(const Path& model, const ExecutorOptions& options, std::unique_ptr<Device> own_device,
      Mesh mesh = Mesh::single_process());

  // A step that copies out the trained parameters' gradients, which its update frees. For one process.
  StepResult train(const StepInput& input);
  // Of the last such step.
  const Values& gradients() const { return gradients_.value(); }
  // Gives the gradients memory outside a step, for a test that writes them itself.
  void zero_gradients();
  // The owned slices of one of the store's states.
  Values state(const std::string& name = weights_state);

  ModelSource source;
  std::unique_ptr<Device> device;
  Executor executor;

 private:
  std::optional<Values> gradients_;
};

// One state of a slice, as a checkpoint has it.
std::vector<float> stored_values(const ParamStore& params, const std::string& state,
                                 const ParamStore::Slice& slice);

}  // namespace yoke
