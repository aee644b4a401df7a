// Muon on many ranks. tests/interop/test_muon.py compares one process with PyTorch.
#include "optim/muon.h"

#include <algorithm>
#include <cmath>

#include "comm/thread_ranks.h"
#include "engine/checkpoint.h"
#include "engine/checkpoint_rig.h"
#include "engine/layouts_rig.h"
#include "engine/muon.h"
#include "kernels/cpu/cpu_device.h"
#include "models/adapter_config.h"

namespace yoke {
namespace {

constexpr OptimizerSettings muon{.name = OptimizerKind::muon,
                                 .betas = {0.9, 0.95},
                                 .eps = 1e-4,  // Or AdamW would make whole steps of rounding noise.
                                 .momentum = 0.95,
                                 .weight_decay = 0.1,
                                 .clip = 1};

// The distance between two results, as a share of the way that the second has come.
double relative_distance(const std::vector<float>& got, const std::vector<float>& wanted,
                         const std::vector<float>& start) {
  double error = 0;
  double moved = 0;
  for (size_t i = 0; i < start.size(); ++i) {
    error += std::pow(got[i] - wanted[i], 2);
    moved += std::pow(wanted[i] - start[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / moved);
}

// The iteration magnifies the gradients' rounding, about 1e-6, by up to 3.4445^5, or 500.
void expect_one_process_moves(Trial trial) {
  SCOPED_TRACE(testing::Message() << trial.model << ": " << trial.layout);
  trial.options.optimizer = muon;
  trial.steps = 2;
  const Outcome outcome = run(trial);
  const Outcome expected =
      run({.model = trial.model, .options = {.optimizer = muon}, .micro = 5, .steps = 2});
  EXPECT_NEAR(outcome.final_loss, expected.final_loss, 1e-4);
  for (const auto& [name, start] : Rig(trial.model).state()) {
    EXPECT_LT(relative_distance(outcome.states.at(weights_state).at(name),
                                expected.states.at(weights_state).at(name), start),
              1e-3)
        << name;
  }
}

TEST(Muon, DenseModelsGiveTheOneProcessResult) {
  const TempDir dir;
  expect_one_process_moves({.model = golden("llama"), .layout = {.data = 3, .shard = Shard::gradients}});
  // Its one key-value head has copies, and its widths do not divide.
  expect_one_process_moves({.model = unusual_megatron(dir),
                            .layout = {.tensor = 2, .pipeline = 2, .context = 2, .shard = Shard::parameters},
                            .options = {.offload = Offload::all}});
  expect_one_process_moves({.model = golden("mamba2"), .layout = {.data = 4, .tensor = 2, .shard_group = 2}});
}

TEST(Muon, ExpertsAndAdaptersGiveTheOneProcessResult) {
  expect_one_process_moves({.model = golden("deepseek_v3"), .layout = {.data = 4, .tensor = 2, .expert = 2}});
  const TempDir dir;
  const JsonValue base = JsonValue::parse(read_file(golden("llama") / "config.json"), "config");
  const Path adapted = dir.write("lora.json", to_text(with_adapter(base, {.rank = 3, .alpha = 5}).json()));
  expect_one_process_moves({.model = adapted, .layout = {.data = 2, .tensor = 2}});
}

// Another gain on each rank stands for another rounding. `run` compares all copies to the bit.
TEST(Muon, CopiesStayEqualWhereRanksRoundDifferently) {
  const TempDir dir;
  const auto vary = [](ExecutorOptions& options, int position) {
    options.optimizer.value().update_scale += 1e-5 * position;
  };
  expect_one_process_moves({.model = unusual_megatron(dir),
                            .layout = {.data = 3, .tensor = 2, .shard = Shard::none},
                            .vary = vary});
  expect_one_process_moves({.model = golden("deepseek_v3"),
                            .layout = {.data = 4, .tensor = 2, .shard_group = 2, .expert = 2},
                            .vary = vary});
}

TEST(Muon, AnyLayoutLoadsAnothersStateAndItsMatricesHaveNoVariance) {
  const TempDir dir;
  const Path model = unusual_megatron(dir);
  const Layout saving{.data = 3};
  run_ranks(saving.ranks(), [&](const Job& job) {
    Saver saver(job);
    const MarkedRank rank(job, model, saving, {.optimizer = muon});
    rank.save(saver, dir / "saved");
    saver.finish();
  });
  const Checkpoint checkpoint(dir / "saved");
  checkpoint.verify(checkpoint.state_names());

  const ModelSource source(model);
  Values variance = read_all(source.model(), Marked("variance"));
  for (const Parameter& parameter : source.model().params()) {
    if (takes_muon(parameter.spec)) std::ranges::fill(variance.at(parameter.spec.name), 0.0F);
  }
  Trial trial{.model = model, .options = {.optimizer = muon}, .rows = random_rows(1, 4), .steps = 0};
  trial.after = [&](Rig& rig) {
    ParamStore& params = rig.executor.params();
    for (const std::string& state : params.state_names())
      params.load(state, *checkpoint.state(state, params.model()), 1);
  };
  for (const Layout& layout : {Layout{}, Layout{.data = 2, .tensor = 2, .pipeline = 2}}) {
    trial.layout = layout;
    trial.options.offload = layout.data > 1 ? Offload::optimizer : Offload::none;
    const Outcome outcome = run(trial);
    EXPECT_TRUE(outcome.states.at("momentum") == read_all(source.model(), Marked("momentum"))) << layout;
    EXPECT_TRUE(outcome.states.at("variance") == variance) << layout;
  }

  int64_t in_matrices = 0;
  Rig lean(model, {.optimizer = muon});
  for (const ParamStore::Span& span : lean.executor.params().spans())
    in_matrices += span.treatment.takes_muon ? span.size : 0;
  EXPECT_GT(in_matrices, 0);
  EXPECT_EQ(Rig(model).device->pool().live_bytes() - lean.device->pool().live_bytes(), 4 * in_matrices);
}

TEST(Muon, TheGpuKernelsGiveTheCpusResult) {
  expect_one_process_moves({.model = golden("llama"),
                            .layout = {.data = 2},
                            .options = {.offload = Offload::optimizer},
                            .micro = 3,
                            .emulated_warp = 32});
}

TEST(Muon, AGradientThatIsNotFiniteChangesNothingAndLeavesNoTrace) {
  Trial trial{.model = golden("llama"), .layout = {.data = 2, .tensor = 2}, .options = {.optimizer = muon}};
  const Outcome expected = run(trial);
  trial.before = [](Rig& rig) {
    const StepInput input = input_of(random_rows(1, 8), 1);
    const std::vector<Action> actions = training_actions(rig.executor.step_shape(1), 0);
    rig.executor.run({actions.begin(), actions.end() - 1}, input);
    const float bad = NAN;
    for (const ParamStore::Span& span : rig.executor.params().spans()) {
      if (rig.executor.mesh().position() == 0) span.grads().part(0, 1, 1).upload(&bad);
    }
    EXPECT_FALSE(std::isfinite(rig.executor.run({actions.end() - 1, actions.end()}, input).grad_norm));
  };
  EXPECT_EQ(run(trial).states, expected.states);
}

// A diagonal matrix's elements are its singular values.
TEST(Muon, TheIterationBringsSingularValuesNearOne) {
  const auto device = make_cpu_device(1);
  const auto diagonal_after = [&](float size, const OptimizerSettings& settings) {
    const std::vector<float> values = {size, 0, 0, -size / 50, 0, 0};
    Tensor matrix = Tensor::empty(*device, 3, 2, DType::f32);
    matrix.upload(values.data());
    const auto result = orthogonalize(std::move(matrix), 1, DType::f32, settings).download<float>();
    return std::pair(result[0], -result[3]);
  };
  for (const float size : {1e-6F, 1.0F, 1e6F}) {
    const auto [large, small] = diagonal_after(size, {.ns_coefficients = MuonCoefficients::quintic});
    EXPECT_NEAR(large, 1, 0.05) << size;
    EXPECT_NEAR(small, 1, 0.05) << size;
  }
  // PyTorch divides by no less than 1e-7.
  EXPECT_NEAR(diagonal_after(1e-9F, {.ns_steps = 1}).first, 0.0344, 1e-4);
  EXPECT_EQ(diagonal_after(0, {}).first, 0);
  EXPECT_FLOAT_EQ(muon_gain(4, 100, {.update_scale = 5}), 10);
}

}  // namespace
}  // namespace yoke
