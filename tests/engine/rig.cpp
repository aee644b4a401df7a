#include "engine/rig.h"

#include <algorithm>
#include <cmath>

#include "base/numbers.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/moments.h"
#include "optim/packed_moments.h"

namespace yoke {

Path golden(const std::string& name) { return source_path("tests/golden") / name; }

std::vector<std::string> golden_names() {
  std::vector<std::string> names;
  for (const auto& folder : fs::directory_iterator(source_path("tests/golden")))
    names.push_back(folder.path().filename());
  std::ranges::sort(names);
  return names;
}

Path gpt2_with_dropout(const TempDir& dir) {
  return dir.write("gpt2.json",
                   R"({"model_type": "gpt2", "vocab_size": 61, "n_embd": 24, "n_head": 3, "n_layer": 3,
                                    "n_positions": 64, "initializer_range": 0.2})");
}

Path unusual_megatron(const TempDir& dir) {
  return dir.write("megatron.json", R"({"model_type": "megatron", "vocab_size": 61, "hidden_size": 20,
      "num_layers": 4, "num_attention_heads": 4, "num_query_groups": 1, "kv_channels": 8, "ffn_hidden_size": 27,
      "max_position_embeddings": 64, "position_embedding_type": "rope", "rotary_percent": 0.5,
      "qk_layernorm": true, "squared_relu": true, "window_size": [5, 0], "window_attn_skip_freq": 2,
      "init_method_std": 0.2})");
}

Rows random_rows(int64_t count, int64_t seq_len) {
  Rows rows(count);
  for (int64_t r = 0; r < count; ++r) {
    for (int64_t i = 0; i <= seq_len; ++i) rows[r].push_back(static_cast<int32_t>(random_bits(r, i) % 61));
  }
  return rows;
}

StepInput input_of(const Rows& rows, int64_t micro) {
  const auto microbatch = [rows, micro](int64_t index) {
    Microbatch batch;
    for (int64_t r = index * micro; r < std::min(std::ssize(rows), (index + 1) * micro); ++r)
      batch.add_row(r, rows[r]);
    return batch;
  };
  return {.microbatches = ceil_div(std::ssize(rows), micro),
          .microbatch = microbatch,
          .targets = std::ssize(rows) * (std::ssize(rows[0]) - 1),
          .rows = std::ssize(rows),
          .dropout_key = 9,
          .lr = 1e-2,
          .update_number = 1};
}

Values read_all(const Model& model, const WeightSource& source) {
  Values values;
  for (const Parameter& parameter : model.params()) {
    const ParamSpec& spec = parameter.spec;
    values[spec.name].resize(spec.size());
    source.read(spec, {0, 0, spec.rows, spec.cols}, values[spec.name].data());
  }
  return values;
}

testing::AssertionResult all_close(const Values& actual, const Values& expected, double tolerance) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the parameters differ";
  for (const auto& [name, wanted] : expected) {
    double largest = 0;
    for (const float value : wanted) largest = std::fmax(largest, std::fabs(value));
    for (size_t i = 0; i < wanted.size(); ++i) {
      const float got = actual.at(name).at(i);
      if (std::fabs(got - wanted[i]) <= tolerance * largest) continue;
      return testing::AssertionFailure() << name << "[" << i << "] is " << got << ", not " << wanted[i];
    }
  }
  return testing::AssertionSuccess();
}

Rig::Rig(const Path& model, const ExecutorOptions& options, int threads, Mesh mesh)
    : Rig(model, options, make_cpu_device(threads), std::move(mesh)) {}

Rig::Rig(const Path& model, const ExecutorOptions& options, std::unique_ptr<Device> own_device, Mesh mesh)
    : source(model),
      device(std::move(own_device)),
      executor(source.config(), *device, std::move(mesh), options) {
  executor.params().load(weights_state, *source.weights(1), 2);
}

StepResult Rig::train(const StepInput& input) {
  struct Copier final : ActionObserver {
    explicit Copier(const Model& trained) : model(trained) {}
    void begins(const Action& action) override {
      if (action.act != Act::update) return;
      for (const Parameter& parameter : model.params()) {
        if (parameter.grad) values[parameter.spec.name] = parameter.grad.download<float>();
      }
    }
    void ends(const Action& /*action*/) override {}

    const Model& model;
    Values values;
  } copier(executor.model());
  executor.add_observer(copier);
  const StepResult result = executor.train(input);
  executor.remove_observer(copier);
  gradients_ = std::move(copier.values);
  return result;
}

void Rig::zero_gradients() {
  ParamStore& params = executor.params();
  for (int64_t bucket = 0; bucket <= executor.step_shape(1).tied_bucket(); ++bucket)
    params.with_bucket(bucket, &Bucket::allot);
  for (const Bucket* bucket : params.trained_buckets()) device->kernels().zero(bucket->own_grads().view());
}

Values Rig::state(const std::string& name) {
  Values values;
  for (const ParamStore::Slice& slice : executor.params().slices()) {
    values[slice.spec->name] = stored_values(executor.params(), name, slice);
  }
  return values;
}

std::vector<float> stored_values(const ParamStore& params, const std::string& state,
                                 const ParamStore::Slice& slice) {
  const Tensor words = params.stored(state, slice);
  if (state != moments_state) return words.download<float>();
  const std::vector<float> wide = widen_moments(words.download<int32_t>());
  const auto first = wide.begin() + slice.offset % moments::block;
  return {first, first + slice.box.size()};
}

}  // namespace yoke
