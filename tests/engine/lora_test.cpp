// Low-rank adapters: their parameters, their gradients, and the same training in every layout.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "engine/layouts_rig.h"
#include "models/adapter_config.h"

namespace yoke {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Sizes that tensor ranks divide unevenly, with fewer key-value heads than four of them.
constexpr const char* llama = R"({"model_type": "llama", "vocab_size": 61, "hidden_size": 20, "head_dim": 8,
    "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 27, "num_hidden_layers": 4,
    "initializer_range": 0.2, "tie_word_embeddings": true, "attention_bias": true})";
constexpr const char* gpt2 =
    R"({"model_type": "gpt2", "vocab_size": 61, "n_embd": 24, "n_head": 4, "n_layer": 2,
    "n_positions": 64, "initializer_range": 0.2})";

const AdapterSpec plain{.rank = 3, .alpha = 5};
const AdapterSpec dropping{.rank = 3, .alpha = 5, .dropout = 0.25};

const std::vector<std::string> mlps = {"gate_proj", "up_proj", "down_proj"};

AdapterSpec on(AdapterSpec adapter, const std::vector<std::string>& targets) {
  adapter.targets = targets;
  return adapter;
}

// `model` is a config's text, or the name of a golden model.
JsonValue config_of(const std::string& model) {
  return JsonValue::parse(model.starts_with("{") ? model : read_file(golden(model) / "config.json"),
                          "config");
}

// Fresh values, but for the given ones. B is not zero, or A would have no gradient.
class Weights final : public WeightSource {
 public:
  explicit Weights(Values given = {}) : given_(std::move(given)) {}

  void read(const ParamSpec& param, const Box& box, float* out) const override {
    const auto found = given_.find(param.name);
    if (found == given_.end()) {
      ParamSpec spec = param;
      if (spec.is_adapter_out) spec.deviation = 0.1F;
      return fresh_weights(1)->read(spec, box, out);
    }
    for (int64_t r = 0; r < box.rows; ++r)
      std::copy_n(&found->second[(box.row + r) * param.cols + box.col], box.cols, out + r * box.cols);
  }

 private:
  Values given_;
};

void load(Rig& rig, const Values& values = {}) {
  rig.executor.params().load(weights_state, Weights(values), 1);
}

// The parameter that holds a Hugging Face tensor, and the tensor's first row in it.
std::pair<const ParamSpec*, int64_t> find_tensor(const Model& model, const std::string& name) {
  for (const Parameter& parameter : model.params()) {
    int64_t row = 0;
    for (const HfPart& part : parameter.spec.hf_parts) {
      if (part.name == name) return {&parameter.spec, row};
      row += part.rows;
    }
  }
  return {};
}

// Visits the three elements of each term of W += B · A, each from its own set of values.
void each_term(const Model& model, Values& of_w, Values& of_b, Values& of_a,
               FunctionRef<void(float& w, float& b, float& a)> visit) {
  for (const Parameter& parameter : model.params()) {
    if (!parameter.spec.is_adapter_out) continue;
    for (const HfPart& part : parameter.spec.hf_parts) {
      const std::string module = part.name.substr(0, part.name.find(".lora_B"));
      const auto [w, w_row] = find_tensor(model, module + ".weight");
      const auto [a, a_row] = find_tensor(model, module + ".lora_A.weight");
      const auto [b, b_row] = find_tensor(model, part.name);
      float* const ws = &of_w.at(w->name)[w_row * w->cols];
      float* const bs = &of_b.at(b->name)[b_row * b->cols];
      float* const as = &of_a.at(a->name)[a_row * a->cols];
      for (int64_t i = 0; i < part.rows * w->cols; ++i) {
        for (int64_t r = 0; r < b->cols; ++r)
          visit(ws[i], bs[i / w->cols * b->cols + r], as[r * a->cols + i % w->cols]);
      }
    }
  }
}

class Lora : public testing::Test {
 protected:
  Path write(const JsonValue& config) {
    return dir_.write(fmt::format("{}.json", ++files_), to_text(config.json()));
  }

  Path adapted(const std::string& model, const AdapterSpec& adapter) {
    return write(with_adapter(config_of(model), adapter));
  }

  // The merged model gives the same loss, and by the chain rule the factors' gradients.
  void expect_the_merged_models_step(const std::string& name, const AdapterSpec& adapter, float scale) {
    SCOPED_TRACE(name);
    Rig rig(adapted(name, adapter), {.optimizer = raw_sgd}, 1);
    load(rig);
    const Model& model = rig.executor.model();
    Values values = read_all(model, Weights());
    each_term(model, values, values, values, [&](float& w, float& b, float& a) { w += scale * b * a; });
    Rig merged(write(config_of(name)), {.optimizer = raw_sgd}, 1);
    load(merged, values);
    EXPECT_NEAR(rig.train(input).loss, merged.train(input).loss, 1e-5);

    Values whole = merged.gradients();
    const Values actual = rig.gradients();
    Values expected;
    for (const auto& [factor, grad] : actual) expected[factor].resize(grad.size());
    each_term(model, whole, values, expected, [&](float& dw, float& b, float& da) { da += scale * dw * b; });
    each_term(model, whole, expected, values, [&](float& dw, float& db, float& a) { db += scale * dw * a; });
    EXPECT_FALSE(actual.empty());
    EXPECT_TRUE(all_close(actual, expected, 1e-4));
  }

  void expect_one_process(const std::string& model, const AdapterSpec& adapter, const Layout& layout,
                          const ExecutorOptions& options = {}, int emulated_warp = 0) {
    expect_the_one_process_result({.model = adapted(model, adapter),
                                   .layout = layout,
                                   .options = options,
                                   .rows = random_rows(3, 13),
                                   .steps = emulated_warp > 0 ? 1 : 2,
                                   .isolate_documents = true,
                                   .emulated_warp = emulated_warp,
                                   .before = [](Rig& rig) { load(rig); }});
  }

  const StepInput input = input_of(random_rows(2, 11), 1);

 private:
  TempDir dir_;
  int files_ = 0;
};

std::set<std::string> adapted_modules(const std::string& model, const AdapterSpec& adapter, int64_t layer) {
  std::set<std::string> modules;
  const auto made = make_model(with_adapter(config_of(model), adapter));
  for (const Parameter& parameter : made->params()) {
    if (!parameter.spec.is_adapter_out || parameter.spec.unit != Model::block_unit(layer)) continue;
    for (const HfPart& part : parameter.spec.hf_parts) {
      const std::string module = part.name.substr(0, part.name.find(".lora_B"));
      modules.insert(module.substr(module.find(fmt::format(".{}.", layer)) + 3));
    }
  }
  return modules;
}

TEST_F(Lora, TargetsAreTheEndsOfNames) {
  using Names = std::set<std::string>;
  EXPECT_EQ(adapted_modules(llama, plain, 0).size(), 7U);
  EXPECT_EQ(adapted_modules(llama, on(plain, {"all-linear"}), 0), adapted_modules(llama, plain, 0));
  const AdapterSpec some = on(plain, {"v_proj", "layers.1.mlp.up_proj"});
  EXPECT_EQ(adapted_modules(llama, some, 0), Names{"self_attn.v_proj"});
  EXPECT_EQ(adapted_modules(llama, some, 1), (Names{"self_attn.v_proj", "mlp.up_proj"}));
  EXPECT_EQ(adapted_modules(gpt2, on(plain, {"c_proj"}), 0), (Names{"attn.c_proj", "mlp.c_proj"}));
  EXPECT_EQ(adapted_modules("mamba2", plain, 0), Names{"mixer.in_proj"});
  EXPECT_EQ(adapted_modules("mixtral", plain, 0).size(), 4U);
}

TEST_F(Lora, ATargetThatCannotBeAdaptedIsRefusedWithThoseThatCan) {
  const auto refusal = [](const std::string& model, const std::string& target, const std::string& cause) {
    EXPECT_THAT([&] { make_model(with_adapter(config_of(model), on(plain, {target}))); },
                ThrowsMessage<InputError>(testing::AllOf(HasSubstr('"' + target + '"'), HasSubstr(cause),
                                                         HasSubstr("self_attn.q_proj"))));
  };
  refusal(llama, "proj", "matches no module");
  refusal(llama, "lm_head", "output matrix");
  refusal(llama, "embed_tokens", "no linear layer");
  refusal(llama, "input_layernorm", "no linear layer");
  refusal("mixtral", "gate", "routers");
}

TEST_F(Lora, RoutedExpertsAreAdaptedAlikeAndWithoutDropout) {
  EXPECT_THAT([] { make_model(with_adapter(config_of("mixtral"), on(plain, {"experts.1.w2"}))); },
              ThrowsMessage<InputError>(HasSubstr("not that module of every expert")));
  EXPECT_THAT([] { make_model(with_adapter(config_of("mixtral"), on(dropping, {"w2"}))); },
              ThrowsMessage<InputError>(HasSubstr("lora.dropout")));
}

TEST_F(Lora, OnlyTheBlocksLinearMatricesAreHeldInFourBits) {
  const auto model =
      make_model(with_adapter(config_of("mixtral"), {.rank = 2, .alpha = 2, .base = AdapterBase::nf4}));
  std::set<std::string> names;
  for (const Parameter& parameter : model->params()) {
    EXPECT_NE(parameter.spec.is_frozen, parameter.spec.is_adapter) << parameter.spec.name;
    if (parameter.spec.is_nf4 && !parameter.spec.name.starts_with("blocks.1."))
      names.insert(parameter.spec.name);
  }
  EXPECT_EQ(names,
            (std::set<std::string>{"blocks.0.qkv.weight", "blocks.0.out.weight",
                                   "blocks.0.experts.gate_up.weight", "blocks.0.experts.down.weight"}));
}

TEST_F(Lora, AFreshAdapterChangesNothing) {
  Rig rig(adapted(llama, dropping));
  Rig base(write(config_of(llama)));
  EXPECT_EQ(rig.executor.evaluate(input), base.executor.evaluate(input));
  // As PEFT's: uniform within one over the root of the inputs.
  const auto [least, most] =
      std::ranges::minmax(read_all(rig.source.model(), Weights()).at("blocks.0.qkv.lora_a"));
  EXPECT_NEAR(least * std::sqrt(20), -0.95, 0.05);
  EXPECT_NEAR(most * std::sqrt(20), 0.95, 0.05);
}

TEST_F(Lora, EveryFamilyStepsAsItsMergedModel) {
  for (const char* name : {"deepseek_v2", "deepseek_v3", "gemma3", "gpt2", "mixtral", "qwen2_moe", "qwen3"})
    expect_the_merged_models_step(name, plain, 5.0F / 3);
  expect_the_merged_models_step("mamba2", on(plain, {"in_proj", "out_proj"}), 5.0F / 3);
}

TEST_F(Lora, SomeOfAJoinedMatrixsModulesMayBeTargets) {
  expect_the_merged_models_step(llama, on(plain, {"q_proj", "v_proj", "layers.2.mlp.up_proj"}), 5.0F / 3);
  expect_the_merged_models_step("deepseek_v3", on(plain, {"kv_a_proj_with_mqa", "q_b_proj"}), 5.0F / 3);
}

TEST_F(Lora, RoutedExpertsStepAsTheirMergedModel) {
  expect_the_merged_models_step("qwen2_moe", on(plain, mlps), 5.0F / 3);
  expect_the_merged_models_step("mixtral", on(plain, {"w3"}), 5.0F / 3);
}

TEST_F(Lora, AFourBitBaseServesEveryOperation) {
  AdapterSpec adapter = on(plain, {"all-linear", "down_proj"});
  adapter.base = AdapterBase::nf4;
  expect_one_process("deepseek_v3", adapter,
                     {.data = 2, .tensor = 2, .shard = Shard::parameters, .expert = 2});
}

TEST_F(Lora, AnAdapterInBf16FollowsFp32) {
  const Path model = adapted(llama, dropping);
  Rig exact(model, {.optimizer = raw_sgd});
  Rig rounded(model, {.precision = DType::bf16, .optimizer = raw_sgd});
  for (Rig* rig : {&exact, &rounded}) load(*rig);
  const StepResult expected = exact.executor.train(input);
  const StepResult result = rounded.executor.train(input);
  EXPECT_NEAR(result.loss, expected.loss, 0.02 * expected.loss);
  EXPECT_NEAR(result.grad_norm, expected.grad_norm, 0.02 * expected.grad_norm);
}

TEST_F(Lora, RankStabilisedScalingDividesByTheRoot) {
  expect_the_merged_models_step(llama, {.rank = 4, .alpha = 3, .rank_stabilised = true}, 1.5F);
}

TEST_F(Lora, GradientsUnderDropoutMatchFiniteDifferences) {
  for (const char* name : {"llama", "gpt2", "deepseek_v3"}) {
    Rig rig(adapted(name, dropping), {.optimizer = raw_sgd}, 1);
    load(rig);
    const Values values = read_all(rig.executor.model(), Weights());
    rig.train(input);
    for (const auto& [factor, grad] : rig.gradients()) {
      // The first block's gradients have passed through all the others.
      if (!factor.starts_with("blocks.0.")) continue;
      double norm = 0;
      for (const float g : grad) norm = std::hypot(norm, g);
      constexpr double step = 2e-3;
      double slope = 0;
      for (const double way : {step, -step}) {
        Values moved = values;
        for (size_t i = 0; i < grad.size(); ++i) moved[factor][i] += static_cast<float>(way * grad[i] / norm);
        load(rig, moved);
        slope += rig.executor.evaluate(input) / (2 * way);
      }
      EXPECT_NEAR(slope, norm, 2e-4 + 5e-3 * norm) << name << " " << factor;
    }
  }
}

TEST_F(Lora, DropoutActsOnlyInTraining) {
  Rig with(adapted(llama, dropping));
  Rig without(adapted(llama, plain));
  for (Rig* rig : {&with, &without}) load(*rig);
  EXPECT_NE(with.executor.evaluate(input), without.executor.evaluate(input));
  StepInput evaluation = input;
  evaluation.dropout_key.reset();
  EXPECT_EQ(with.executor.evaluate(evaluation), without.executor.evaluate(evaluation));
}

TEST_F(Lora, RecomputationAndOffloadChangeNoBit) {
  for (const char* name : {"llama", "deepseek_v3"}) {
    const auto gradients = [&](Recompute recompute, Offload offload) {
      Rig rig(adapted(name, dropping), {.recompute = recompute, .optimizer = raw_sgd, .offload = offload}, 1);
      load(rig);
      rig.train(input);
      return rig.gradients();
    };
    const Values expected = gradients(Recompute::none, Offload::none);
    EXPECT_EQ(gradients(Recompute::none, Offload::all), expected);
    EXPECT_EQ(gradients(Recompute::selective, Offload::all), expected);
    EXPECT_EQ(gradients(Recompute::full, Offload::none), expected);
  }
}

// The activations of `recompute=selective` are the least that a block's backward pass needs.
TEST_F(Lora, AnAdapterKeepsNoInputOfItsOwn) {
  const auto peak = [&](Recompute recompute) {
    Rig rig(adapted(llama, dropping), {.recompute = recompute, .optimizer = raw_sgd}, 1);
    rig.train(input_of(random_rows(4, 40), 4));
    return rig.device->pool().peak_bytes();
  };
  EXPECT_EQ(peak(Recompute::none), peak(Recompute::selective));
}

TEST_F(Lora, ShardsGiveTheOneProcessResult) {
  for (const Shard shard : {Shard::optimizer, Shard::gradients, Shard::parameters})
    expect_one_process(llama, dropping, {.data = 2, .shard = shard});
}

TEST_F(Lora, TensorRanksGiveTheOneProcessResult) {
  expect_one_process(llama, dropping, {.tensor = 4});
  expect_one_process(llama, on(plain, {"q_proj", "v_proj", "up_proj"}), {.tensor = 4});
  expect_one_process(gpt2, dropping, {.tensor = 2});
  expect_one_process("mamba2", on(dropping, {"in_proj", "out_proj"}), {.tensor = 2});
}

TEST_F(Lora, PipelinesWithATiedEmbeddingGiveTheOneProcessResult) {
  expect_one_process(llama, dropping, {.pipeline = 2}, {.recompute = Recompute::full});
  expect_one_process(gpt2, dropping, {.pipeline = 2, .schedule = PipelineSchedule::zero_bubble});
  expect_one_process(llama, on(plain, {"layers.3.mlp.down_proj"}), {.pipeline = 4});
}

TEST_F(Lora, ExpertRanksGiveTheOneProcessResult) {
  for (const char* name : {"deepseek_v3", "qwen2_moe"})
    expect_one_process(name, dropping, {.data = 2, .tensor = 2, .expert = 2},
                       {.recompute = Recompute::selective});
}

TEST_F(Lora, AdaptedExpertsGiveTheOneProcessResult) {
  expect_one_process("deepseek_v3", on(plain, mlps), {.data = 2, .tensor = 2, .expert = 2},
                     {.offload = Offload::all});
  expect_one_process("qwen2_moe", on(plain, mlps),
                     {.data = 4,
                      .pipeline = 2,
                      .shard = Shard::parameters,
                      .schedule = PipelineSchedule::zero_bubble,
                      .expert = 2});
}

TEST_F(Lora, AllAxesAtOnceGiveTheOneProcessResult) {
  expect_one_process(llama, dropping,
                     {.data = 2,
                      .tensor = 2,
                      .pipeline = 2,
                      .context = 2,
                      .shard = Shard::parameters,
                      .schedule = PipelineSchedule::zero_bubble},
                     {.offload = Offload::all});
}

TEST_F(Lora, TheEmulatorGivesTheCpusResult) {
  expect_one_process("llama", dropping, {.tensor = 2}, {}, 32);
  expect_one_process("deepseek_v3", on(plain, {"all-linear", "down_proj"}), {}, {}, 64);
}

}  // namespace
}  // namespace yoke
