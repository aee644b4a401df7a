// Whole training on the GPU kernels: on the emulator at both warp widths, and on a card where there is one.
#include "engine/generator.h"
#include "engine/rehearsal.h"
#include "engine/rig.h"
#include "engine/saver.h"
#include "kernels/card/gpu_device.h"
#include "kernels/gpus.h"

namespace yoke {
namespace {

class Gpu : public testing::TestWithParam<TestGpu> {
 protected:
  static Rig rig(const Path& model, const ExecutorOptions& options = {.optimizer = test_adamw}) {
    return Rig(model, options, GetParam().open({.deterministic = true}));
  }

  // From the same weights and rows, beside the CPU in fp32.
  static void expect_the_cpus_losses(const Path& model, const ExecutorOptions& options, double absolute,
                                     double relative) {
    Rig cpu(model);
    Rig card = rig(model, options);
    StepInput input = input_of(random_rows(3, 21), 2);
    for (input.lr = 1e-3; input.update_number <= 4; ++input.update_number) {
      const StepResult expected = cpu.train(input);
      const StepResult result = card.train(input);
      EXPECT_NEAR(result.loss, expected.loss, absolute + relative * expected.loss)
          << model << " step " << input.update_number;
      if (options.precision != DType::f32 || input.update_number > 1) continue;
      EXPECT_TRUE(all_close(card.gradients(), cpu.gradients(), 1e-4)) << model;
    }
  }

  std::vector<Path> families() const {
    std::vector<Path> models = {gpt2_with_dropout(dir), unusual_megatron(dir)};
    for (const std::string& name : golden_names()) models.push_back(golden(name));
    return models;
  }

  TempDir dir;
};

TEST_P(Gpu, EveryFamilyFollowsTheCpuInFp32) {
  for (const Path& model : families()) expect_the_cpus_losses(model, {.optimizer = test_adamw}, 1e-4, 0);
}

TEST_P(Gpu, EveryFamilyFollowsTheCpuInBf16) {
  for (const Path& model : families())
    expect_the_cpus_losses(model, {.precision = DType::bf16, .optimizer = test_adamw}, 0, 0.02);
}

TEST_P(Gpu, RecomputationFollowsTheCpu) {
  for (const Recompute recompute : {Recompute::selective, Recompute::full}) {
    expect_the_cpus_losses(gpt2_with_dropout(dir), {.recompute = recompute, .optimizer = test_adamw}, 1e-4,
                           0);
  }
}

TEST_P(Gpu, GenerationGivesTheCpusLogits) {
  for (const char* family : {"gpt2", "mistral"}) {
    const Rig cpu(golden(family), {});
    const Rig card = rig(golden(family), {});
    Generator expected(cpu.executor.model(), 16);
    Generator actual(card.executor.model(), 16);
    for (const std::vector<int32_t>& tokens : Rows{{3, 1, 4, 1, 5, 9, 2, 6, 5}, {3}, {5}}) {
      EXPECT_TRUE(all_close({{"logits", actual.next_logits(tokens)}},
                            {{"logits", expected.next_logits(tokens)}}, 1e-4));
    }
  }
}

TEST_P(Gpu, AStepWaitsOnceAndNeedsWhatItsRehearsalCounted) {
  const ExecutorOptions options{.precision = DType::bf16, .optimizer = test_adamw, .seq_len = 12};
  Rig card = rig(golden("qwen3"), options);
  const auto& device = static_cast<const GpuDevice&>(*card.device);
  const int64_t before = device.host_waits();
  card.executor.train(input_of(random_rows(5, 12), 2));
  EXPECT_EQ(device.host_waits() - before, 1);
  EXPECT_EQ(
      rehearse(card.source.config(), *card.device, options, {.rows = 2, .microbatches = 3, .rows_short = 1})
          .peak_bytes,
      device.pool().peak_bytes());
}

TEST_P(Gpu, ASnapshotHoldsItsOwnStepThoughTheNextOneRunsFirst) {
  for (const Offload offload : {Offload::none, Offload::optimizer}) {
    Rig card = rig(golden("llama"), {.optimizer = test_adamw, .offload = offload});
    const StepInput input = input_of(random_rows(1, 8), 1);
    card.executor.train(input);
    const Path folder = dir / std::to_string(static_cast<int>(offload));
    CheckpointWriter writer(folder, card.executor.params(), {1, "{}", card.source.side_files(nullptr)});
    std::map<std::string, Values> saved;
    for (const std::string& state : card.executor.params().state_names()) saved[state] = card.state(state);
    CopyRoom room;
    ASSERT_TRUE(writer.start_snapshot() && writer.copy_the_rest(room, 2));
    card.executor.train(input);
    ASSERT_NE(card.state(), saved.at(weights_state));

    writer.commit({writer.write_shard()});
    const Model& model = card.source.model();
    for (const auto& [state, values] : saved)
      EXPECT_EQ(read_all(model, *Checkpoint(folder).state(state, model)), values) << state;
  }
}

TEST_P(Gpu, ABackgroundSaveThatFailsIsReportedAndNotCalledDurable) {
  Rig card = rig(golden("llama"));
  dir.write("taken/file", "in the way");
  bool durable = false;
  Saver saver(Job::alone());
  const auto save = [&] {
    saver.save(dir / "taken", card.executor.params(), {1, "{}", card.source.side_files(nullptr)},
               [&] { durable = true; });
    saver.finish();
  };
  EXPECT_THROW(save(), Error);
  EXPECT_FALSE(durable);
}

INSTANTIATE_TEST_SUITE_P(On, Gpu, testing::ValuesIn(test_gpus()), testing::PrintToStringParamName());

}  // namespace
}  // namespace yoke
