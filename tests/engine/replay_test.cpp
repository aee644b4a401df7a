// Steps that are replayed as a graph, beside the same steps run eagerly.
#include <gmock/gmock.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>

#include "engine/changing_steps.h"
#include "engine/replayer.h"
#include "engine/saver.h"
#include "kernels/gpus.h"
#include "models/adapter_config.h"

namespace yoke {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* small_llama = R"({"model_type": "llama", "vocab_size": 61, "hidden_size": 16,
    "num_attention_heads": 2, "intermediate_size": 16, "num_hidden_layers": 1, "initializer_range": 0.2})";
constexpr const char* small_gpt2 = R"({"model_type": "gpt2", "vocab_size": 61, "n_embd": 16, "n_head": 2,
    "n_layer": 2, "n_positions": 16, "initializer_range": 0.2})";

// Like a library that waits for the card in a product.
class WaitingPath final : public gpu::MatmulPath {
 public:
  explicit WaitingPath(Device& device) : device_(device) {}

  std::string name() const override { return "waiting"; }
  bool takes(const Matmul& product) override {
    if (product.transpose_a) device_.synchronize();  // In the backward pass, when many tensors exist.
    return false;
  }
  int64_t workspace(const Matmul& /*product*/) override { return 0; }
  void run(const Matmul& /*product*/, void* /*workspace*/) override {}

 private:
  Device& device_;
};

class Twins {
 public:
  Twins(const TestGpu& gpu, const Path& model, const ExecutorOptions& options = {.optimizer = test_adamw},
        GraphUse use = GraphUse::on)
      : eager(model, options, gpu.open({.deterministic = true})),
        graphed(model, options, gpu.open({.deterministic = true})) {
    graphed.executor.use_graphs(use);
  }

  GpuDevice& card() const { return static_cast<GpuDevice&>(*graphed.device); }

  // Whether it was replayed.
  bool train(const StepInput& input) {
    const StepResult expected = eager.executor.train(input);
    const StepResult result = graphed.executor.train(input);
    EXPECT_THAT(result.loss, testing::ResultOf(bits_of, bits_of(expected.loss)));
    EXPECT_THAT(result.grad_norm, testing::ResultOf(bits_of, bits_of(expected.grad_norm)));
    was_skipped = !std::isfinite(result.grad_norm);
    return result.was_replayed;
  }

  // A letter for each step: E for eager, G for a graph.
  std::string train(int count, int64_t rows = 3, int64_t length = 6) {
    std::string ways;
    for (int i = 0; i < count; ++i) ways += train(changing_step(++step, rows, length)) ? 'G' : 'E';
    return ways;
  }

  void expect_equal_states() {
    for (const std::string& state : eager.executor.params().state_names())
      EXPECT_EQ(graphed.state(state), eager.state(state)) << state;
  }

  Rig eager;
  Rig graphed;
  int64_t step = 0;
  bool was_skipped = false;

 private:
  static uint64_t bits_of(double value) { return std::bit_cast<uint64_t>(value); }
};

class GpuReplay : public testing::TestWithParam<TestGpu> {
 protected:
  void expect_the_eager_result(const Path& model, const ExecutorOptions& options) {
    Twins twins(GetParam(), model, options);
    EXPECT_THAT(twins.train(4), testing::EndsWith("GG")) << model;
    twins.expect_equal_states();
  }

  TempDir dir;
  const Path llama = dir.write("llama.json", small_llama);
  const Path gpt2 = dir.write("gpt2.json", small_gpt2);
};

// Nothing in a replay depends on the warp's width.
std::vector<TestGpu> one_of_each_kind() {
  std::vector<TestGpu> gpus = test_gpus();
  const char* width = std::getenv("YOKE_EMULATED_WARP");
  const int other = width != nullptr && std::string(width) == "64" ? 32 : 64;
  std::erase_if(gpus, [&](const TestGpu& gpu) { return gpu.emulated_warp == other; });
  return gpus;
}

TEST_P(GpuReplay, EveryOptimizerGivesTheEagerBits) {
  for (const OptimizerKind kind :
       {OptimizerKind::adamw, OptimizerKind::adamw8bit, OptimizerKind::muon, OptimizerKind::sgd}) {
    SCOPED_TRACE(static_cast<int>(kind));
    OptimizerSettings optimizer = test_adamw;
    optimizer.name = kind;
    optimizer.momentum = 0.9;
    optimizer.ns_steps = 1;
    optimizer.clip = 0.1;
    expect_the_eager_result(llama, {.precision = DType::bf16, .optimizer = optimizer});
  }
}

TEST_P(GpuReplay, DropoutAndRecomputationGiveTheEagerBits) {
  expect_the_eager_result(gpt2, {.recompute = Recompute::selective, .optimizer = test_adamw});
  expect_the_eager_result(gpt2,
                          {.precision = DType::bf16, .recompute = Recompute::full, .optimizer = test_adamw});
}

TEST_P(GpuReplay, Fp8GivesTheEagerBits) {
  expect_the_eager_result(gpt2, {.precision = DType::e4m3, .optimizer = test_adamw});
}

TEST_P(GpuReplay, AnAdapterGivesTheEagerBits) {
  const JsonValue config =
      with_adapter(JsonValue::parse(small_llama, "config"), {.rank = 3, .alpha = 5, .dropout = 0.25});
  expect_the_eager_result(dir.write("adapted.json", to_text(config.json())), {.optimizer = test_adamw});
}

TEST_P(GpuReplay, AStateSpaceModelGivesTheEagerBits) {
  expect_the_eager_result(golden("mamba2"), {.optimizer = test_adamw});
}

TEST_P(GpuReplay, ACoupledDecayIsReplayedOnlyWhileItStays) {
  const OptimizerSettings sgd{.name = OptimizerKind::sgd, .momentum = 0.9, .coupled_decay = true};
  Twins twins(GetParam(), gpt2, {.optimizer = sgd});
  std::string ways;
  for (const double decay : {0.5, 0.5, 0.5, 0.25}) {
    StepInput input = changing_step(++twins.step, 1, 6);
    input.weight_decay = decay;
    ways += twins.train(input) ? 'G' : 'E';
  }
  EXPECT_EQ(ways, "EGGE");
  twins.expect_equal_states();
}

TEST_P(GpuReplay, AStepCostsTheHostThreeLaunchesAndOneWaitAndNoMemory) {
  Twins twins(GetParam(), gpt2);
  const gpu::Runtime& runtime = twins.card().backend().runtime();
  ASSERT_EQ(twins.train(1), "E");
  const std::optional<int64_t> eager_launches = runtime.launches();
  ASSERT_EQ(twins.train(1), "G");
  const std::optional<int64_t> launches = runtime.launches();
  const int64_t waits = twins.card().host_waits();
  ASSERT_EQ(twins.train(1), "G");
  EXPECT_EQ(twins.card().host_waits() - waits, 1);
  EXPECT_EQ(twins.card().pool().peak_bytes(), twins.eager.device->pool().peak_bytes());
  if (!launches) return;
  EXPECT_GT(eager_launches, 200);
  EXPECT_EQ(runtime.launches(), *launches + 3);  // The arguments go up, and the totals come down.
}

TEST_P(GpuReplay, AReplayedStepSkipsAGradientThatIsNotFinite) {
  Twins twins(GetParam(), gpt2);
  ASSERT_EQ(twins.train(2, 1), "EG");
  const Values before = twins.graphed.state();
  const auto gain_of = [](const Rig& rig) { return rig.executor.model().params()[2].value; };
  const std::vector<float> good = gain_of(twins.eager).download<float>();
  for (const Rig* rig : {&twins.eager, &twins.graphed})
    gain_of(*rig).upload(std::vector<float>(good.size(), INFINITY).data());
  EXPECT_EQ(twins.train(1, 1), "G");
  EXPECT_TRUE(twins.was_skipped);
  for (const Rig* rig : {&twins.eager, &twins.graphed}) gain_of(*rig).upload(good.data());
  EXPECT_EQ(twins.graphed.state(), before);
  EXPECT_EQ(twins.train(1, 1), "G");
  EXPECT_FALSE(twins.was_skipped);
  twins.expect_equal_states();
}

TEST_P(GpuReplay, AnotherShapeRunsEagerlyAndIsCapturedOnceItRepeats) {
  Twins twins(GetParam(), gpt2);
  EXPECT_EQ(twins.train(2, 1), "EG");
  EXPECT_EQ(twins.train(1, 1, 5), "E");
  EXPECT_EQ(twins.train(1, 1), "G");
  EXPECT_EQ(twins.train(2, 2), "EG");
  EXPECT_EQ(twins.train(3, 1), "EEG");  // The graph before the last did not repay its capture.

  StepInput without_dropout = changing_step(9, 1, 6);
  without_dropout.dropout_key.reset();
  EXPECT_FALSE(twins.train(without_dropout));
  StepInput weighted = changing_step(10, 1, 6);
  weighted.microbatch = [plain = weighted.microbatch](int64_t index) {
    Microbatch batch = plain(index);
    batch.row_weights = {2};
    return batch;
  };
  EXPECT_FALSE(twins.train(weighted));
  twins.expect_equal_states();
}

TEST_P(GpuReplay, AnEvaluationCostsTheGraphOnlyIfItMovesATensor) {
  Twins twins(GetParam(), llama);
  ASSERT_EQ(twins.train(3, 1), "EEG");  // The first step makes the table of rotary angles.
  const auto evaluate = [&](int64_t length) {
    const StepInput input = input_of(random_rows(1, length), 1);
    EXPECT_EQ(twins.graphed.executor.evaluate(input), twins.eager.executor.evaluate(input));
  };
  evaluate(4);
  EXPECT_EQ(twins.train(1, 1), "G");
  evaluate(9);  // It replaces that table by a longer one.
  EXPECT_EQ(twins.train(2, 1), "EG");

  const Tensor squatter = Tensor::empty(twins.card(), 1, 64, DType::f32);
  EXPECT_EQ(twins.train(1, 1), "E");
  twins.expect_equal_states();
}

TEST_P(GpuReplay, ASnapshotHoldsItsOwnStepThoughAGraphRunsFirst) {
  Twins twins(GetParam(), gpt2);
  ASSERT_EQ(twins.train(2, 1), "EG");
  Rig& rig = twins.graphed;
  CheckpointWriter writer(dir / "saved", rig.executor.params(), {1, "{}", rig.source.side_files(nullptr)});
  const Values saved = rig.state();
  CopyRoom room;
  ASSERT_TRUE(writer.start_snapshot() && writer.copy_the_rest(room, 2));
  EXPECT_EQ(twins.train(1, 1), "G");
  writer.commit({writer.write_shard()});
  const Model& model = rig.source.model();
  EXPECT_EQ(read_all(model, *Checkpoint(dir / "saved").state(weights_state, model)), saved);
  twins.expect_equal_states();
}

TEST_P(GpuReplay, AnObserverGetsEveryActionUnlessItForgoesThem) {
  struct Listener final : ActionObserver {
    void begins(const Action& action) override { heard.push_back(action.act); }
    void ends(const Action& /*action*/) override {}
    std::string_view need_for_actions() const override { return need; }

    std::string need = "it listens";
    std::vector<Act> heard;
  } listener;
  Twins twins(GetParam(), gpt2);
  twins.graphed.executor.add_observer(listener);
  EXPECT_EQ(twins.train(2, 1), "EE");
  listener.need.clear();
  listener.heard.clear();
  EXPECT_EQ(twins.train(1, 1), "G");
  EXPECT_THAT(listener.heard, ElementsAre(Act::update));
}

TEST_P(GpuReplay, AfterAFailedCaptureAutoGoesOnAndOnFails) {
  const auto hinder = [](const Twins& twins) {
    auto& paths = twins.card().backend().matmul_paths;
    paths.insert(paths.begin(), std::make_unique<WaitingPath>(twins.card()));
  };
  Twins lenient(GetParam(), gpt2, {.optimizer = test_adamw}, GraphUse::automatic);
  hinder(lenient);
  EXPECT_EQ(lenient.train(3, 1), "EEE");
  lenient.expect_equal_states();

  Twins strict(GetParam(), gpt2);
  hinder(strict);
  EXPECT_THAT([&] { strict.train(2, 1); }, ThrowsMessage<Error>(HasSubstr("could not be captured")));
}

TEST_P(GpuReplay, WorkThatAGraphWouldGetWrongIsNotCaptured) {
  const std::unique_ptr<GpuDevice> card = GetParam().open();
  const Tensor target = Tensor::empty(*card, 1, 1, DType::i32);
  const std::array<int32_t, 2> numbers = {1, 2};
  const std::array inputs = {std::as_bytes(std::span(numbers).first(1).subspan(0))};
  const auto expect_refusal = [&](const char* words, FunctionRef<void()> work) {
    EXPECT_THAT([&] { WorkGraph(*card, inputs, 256).capture(work); }, ThrowsMessage<Error>(HasSubstr(words)));
  };
  expect_refusal("not among its inputs", [&] { target.upload(&numbers[1]); });
  expect_refusal("does not upload all", [] {});
  Tensor left;
  expect_refusal("leaves other tensors", [&] {
    target.upload(numbers.data());
    left = empty_like(target);
  });
}

TEST_P(GpuReplay, WhatStandsInTheWayIsNamed) {
  const std::unique_ptr<GpuDevice> card = GetParam().open();
  const auto obstacle = [&](const char* family, const ExecutorOptions& options) {
    return obstacle_to_replay(GraphUse::on, *card, ModelSource(golden(family)).model(),
                              Mesh::single_process(), options);
  };
  EXPECT_EQ(obstacle("llama", {}), "");
  EXPECT_THAT(obstacle("mixtral", {}), HasSubstr("experts"));
  EXPECT_THAT(obstacle("llama", {.offload = Offload::optimizer}), HasSubstr("offloaded"));
  EXPECT_THAT(obstacle("llama", {.task = Task::sft}), HasSubstr("task=sft"));
  EXPECT_THAT(obstacle("llama", {.task = Task::dpo}), HasSubstr("task=dpo"));
}

INSTANTIATE_TEST_SUITE_P(On, GpuReplay, testing::ValuesIn(one_of_each_kind()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace yoke
