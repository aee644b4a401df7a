// The layout changes only the speed.
#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "engine/layouts_rig.h"
#include "engine/rehearsal.h"
#include "kernels/cpu/cpu_device.h"

namespace yoke {
namespace {

constexpr Shard all_shards[] = {Shard::none, Shard::optimizer, Shard::gradients, Shard::parameters};
constexpr PipelineSchedule interleaved = PipelineSchedule::interleaved;
constexpr PipelineSchedule zero_bubble = PipelineSchedule::zero_bubble;

class Layouts : public testing::Test {
 protected:
  // No width but the heads' divides evenly.
  Path decoder(const std::string& family, const std::string& more) const {
    return dir.write(fmt::format("{}-{}.json", family, more.size()),
                     fmt::format(R"({{"model_type": "{}", "vocab_size": 61, "hidden_size": 20, "head_dim": 8,
                        "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 27,
                        "num_hidden_layers": 4, "initializer_range": 0.2, "attention_dropout": 0.1{}}})",
                                 family, more));
  }

  TempDir dir;
  Path llama = decoder("llama", R"(, "pad_token_id": 40, "mlp_bias": true, "attention_bias": true)");
  Path tied = decoder("qwen3", R"(, "tie_word_embeddings": true, "pad_token_id": 40)");
  Path windowed = decoder("mistral", R"(, "sliding_window": 6)");
  Path gpt2 = dir.write("gpt2.json", R"({"model_type": "gpt2", "vocab_size": 61, "n_embd": 24, "n_head": 4,
                                         "n_layer": 4, "n_positions": 64, "initializer_range": 0.2})");
};

// Of at most 8 ranks, for 4 heads and 4 layers.
Layout random_layout(std::mt19937& random) {
  const auto one_of = [&](std::initializer_list<int> choices) {
    return choices.begin()[random() % choices.size()];
  };
  for (;;) {
    Layout layout{.data = one_of({1, 2, 3, 4}),
                  .tensor = one_of({1, 1, 2, 4}),
                  .pipeline = one_of({1, 2, 3, 4}),
                  .context = one_of({1, 1, 2, 3}),
                  .shard = all_shards[random() % 4],
                  .schedule = static_cast<PipelineSchedule>(random() % 3)};
    if (layout.schedule == interleaved && layout.pipeline > 1) layout.chunks = one_of({2, 3});
    if (layout.data * layout.context % 2 == 0) layout.shard_group = one_of({0, 2});
    if (layout.ranks() <= 8 && layout.pipeline * layout.chunks <= 6) return layout;
  }
}

TEST_F(Layouts, RandomOnesGiveTheRawGradientsOfOneProcess) {
  std::mt19937 random(4);
  for (int number = 0; number < 120; ++number) {
    Trial trial{.model = std::array{llama, tied, windowed, gpt2}[random() % 4],
                .layout = random_layout(random),
                .options = {.recompute = static_cast<Recompute>(random() % 3),
                            .offload = static_cast<Offload>(random() % 4),
                            .seq_len = static_cast<int64_t>(1 + random() % 23)},
                .steps = 2,
                .isolate_documents = random() % 2 == 0};
    trial.rows = random_rows(static_cast<int64_t>(1 + random() % 9), trial.options.seq_len);
    trial.micro = static_cast<int64_t>(1 + random() % 2);
    expect_the_one_process_result(trial);
    ASSERT_FALSE(HasFailure()) << "trial " << number;
  }
}

TEST_F(Layouts, MegatronsFamilyGivesTheOneProcessResultOnAllAxesAtOnce) {
  const Path learned =
      dir.write("learned.json", R"({"model_type": "megatron", "vocab_size": 61, "hidden_size": 24,
      "num_layers": 4, "num_attention_heads": 4, "num_query_groups": 2, "max_position_embeddings": 64, "swiglu": true,
      "normalization": "RMSNorm", "untie_embeddings_and_output_weights": true, "init_method_std": 0.2})");
  for (const Path& model : {unusual_megatron(dir), learned}) {
    for (const Recompute recompute : {Recompute::none, Recompute::selective, Recompute::full}) {
      expect_the_one_process_result({.model = model,
                                     .layout = {.tensor = 2, .pipeline = 2, .context = 2},
                                     .options = {.recompute = recompute, .seq_len = 19},
                                     .steps = 2,
                                     .isolate_documents = true});
    }
  }
}

TEST_F(Layouts, OneSeedGivesTheSameBitsEverywhereAndNoTwoLayersTheSameMatrix) {
  const Values expected = run({.model = tied, .steps = 0}).states.at(weights_state);
  for (const Layout& layout : {Layout{.data = 3}, Layout{.tensor = 4, .pipeline = 2},
                               Layout{.data = 2, .tensor = 2, .context = 2, .shard = Shard::parameters}}) {
    EXPECT_EQ(run({.model = tied, .layout = layout, .steps = 0}).states.at(weights_state), expected)
        << layout;
  }
  std::set<std::vector<float>> matrices;
  for (int layer = 0; layer < 4; ++layer)
    matrices.insert(expected.at(fmt::format("blocks.{}.qkv.weight", layer)));
  EXPECT_EQ(matrices.size(), 4);
}

TEST_F(Layouts, ATiedMatrixStaysTheSameOnBothEndsOfAPipeline) {
  for (const Path& model : {tied, gpt2}) {
    for (const Shard shard : all_shards) {
      expect_the_one_process_result(
          {.model = model, .layout = {.data = 3, .pipeline = 2, .shard = shard}, .steps = 10});
    }
  }
}

// Among them the final, layer, query and key norms, and key-value heads that are fewer than the ranks.
TEST_F(Layouts, WhatTensorRanksAllHoldGetsItsWholeGradientOnEach) {
  for (const int ranks : {2, 4}) {
    for (const Path& model : {llama, tied, gpt2}) {
      expect_the_one_process_result({.model = model, .layout = {.tensor = ranks}});
    }
  }
}

TEST_F(Layouts, TheNormCountsEachParameterOnceAndClippingScalesThemAll) {
  const Layout layout{.data = 2, .tensor = 4, .shard = Shard::none};
  OptimizerSettings clipping = raw_sgd;
  clipping.clip = 0.25;
  const auto norm_of = [](const Outcome& outcome) {
    double squares = 0;
    for (const auto& [name, values] : outcome.states.at("velocity")) {
      for (const double value : values) squares += value * value;
    }
    return std::sqrt(squares);
  };
  const Outcome raw = run({.model = tied, .layout = layout, .options = {.optimizer = raw_sgd}});
  EXPECT_NEAR(raw.steps[0].grad_norm, norm_of(raw), 1e-5);
  EXPECT_GT(norm_of(raw), 1);
  EXPECT_NEAR(norm_of(run({.model = tied, .layout = layout, .options = {.optimizer = clipping}})), 0.25,
              1e-5);
}

TEST_F(Layouts, AGradientThatIsNotFiniteOnOneRankLeavesEveryRankAlone) {
  for (const Shard shard : all_shards) {
    Trial trial{
        .model = llama, .layout = {.data = 2, .tensor = 2, .pipeline = 2, .shard = shard}, .steps = 0};
    const Outcome before = run(trial);
    // One rank's gradient goes bad while its weights stay good.
    trial.before = [](Rig& rig) {
      StepInput input = input_of(random_rows(1, 8), 1);
      std::vector<Action> actions =
          training_actions(rig.executor.step_shape(1), rig.executor.mesh().place().stage);
      input.targets = 8;
      const auto sums = std::ranges::find(actions, Act::sum_copies, &Action::act);
      rig.executor.run({actions.begin(), sums + 1}, input);
      if (rig.executor.mesh().position() == 5) {
        const float bad = NAN;
        rig.executor.params().spans().front().grads().part(0, 1, 1).upload(&bad);
      }
      EXPECT_FALSE(std::isfinite(rig.executor.run({sums + 1, actions.end()}, input).grad_norm));
    };
    EXPECT_EQ(run(trial).states, before.states);
  }
}

TEST_F(Layouts, Bf16StaysNearFp32AndRepeatsBitForBit) {
  const Trial trial{.model = tied,
                    .layout = {.tensor = 2, .pipeline = 2, .context = 2, .shard = Shard::parameters},
                    .options = {.precision = DType::bf16, .optimizer = raw_sgd, .offload = Offload::all},
                    .steps = 3};
  const Outcome outcome = run(trial);
  const Outcome expected = run({.model = tied, .options = {.optimizer = raw_sgd}, .steps = 3});
  EXPECT_NEAR(outcome.final_loss, expected.final_loss, 0.02);
  EXPECT_TRUE(all_close(outcome.states.at("velocity"), expected.states.at("velocity"), 0.1));
  EXPECT_EQ(run(trial).states, outcome.states);
}

TEST_F(Layouts, EachWayOfShardingNeedsLessMemoryThanTheOneBefore) {
  int64_t before = INT64_MAX;
  for (const Shard shard : all_shards) {
    const int64_t peak =
        run({.model = llama, .layout = {.data = 8, .shard = shard}, .rows = random_rows(8, 2)}).peak_bytes;
    EXPECT_LT(peak, std::exchange(before, peak));
  }
}

TEST_F(Layouts, RehearsalCountsTheVeryBytesOfEachRank) {
  std::mt19937 random(5);
  for (int number = 0; number < 30; ++number) {
    Trial trial{.model = number % 2 == 0 ? tied : gpt2,
                .layout = random_layout(random),
                .options = {.recompute = static_cast<Recompute>(random() % 3),
                            .optimizer = test_adamw,
                            .offload = static_cast<Offload>(random() % 4),
                            .seq_len = 12}};
    const auto microbatches = static_cast<int64_t>(1 + random() % (number % 3 == 0 ? 3 : 20));
    trial.rows = random_rows(microbatches * trial.layout.data, 12);
    trial.after = [&](Rig& rig) {
      const Mesh& mesh = rig.executor.mesh();
      const Rehearsal rehearsal = rehearse(rig.source.config(), *rig.device, trial.options,
                                           {1, microbatches, mesh.layout(), mesh.position()});
      EXPECT_EQ(rehearsal.peak_bytes, rig.device->pool().peak_bytes())
          << trial.layout << ", " << microbatches;
      EXPECT_EQ(rehearsal.host_bytes, rig.device->host().pool().peak_bytes()) << trial.layout;
    };
    run(trial);
  }
}

TEST_F(Layouts, WarmingUpNeedsNoOtherRankAndLeavesNothingBehind) {
  const Layout layout{.data = 2, .tensor = 2, .pipeline = 2, .context = 2, .shard = Shard::parameters};
  const ExecutorOptions options{.optimizer = test_adamw, .offload = Offload::all, .seq_len = 9};
  const ModelSource source(tied);
  for (const int position : {0, layout.ranks() - 1}) {
    const std::unique_ptr<Device> device = make_cpu_device(1);
    const RehearsedStep step{2, 2, layout, position};
    warm_up(source.config(), *device, options, step);
    EXPECT_EQ(device->pool().peak_bytes(), rehearse(source.config(), *device, options, step).peak_bytes);
    EXPECT_EQ(device->pool().live_bytes() + device->host().pool().live_bytes(), 0);
  }
}

TEST_F(Layouts, OffloadingSavesMemoryAndChangesNoBit) {
  for (const int warp : {0, 32}) {
    for (const DType precision : {DType::f32, DType::bf16}) {
      Trial trial{.model = tied, .rows = random_rows(2, 24), .steps = 2, .emulated_warp = warp};
      trial.options.precision = precision;
      const Outcome expected = run(trial);
      for (const Offload offload : {Offload::optimizer, Offload::activations}) {
        trial.options.offload = offload;
        const Outcome outcome = run(trial);
        EXPECT_EQ(outcome.states, expected.states);
        EXPECT_LT(outcome.peak_bytes, expected.peak_bytes);
      }
    }
  }
}

TEST_F(Layouts, CombinedOnesRunOnTheEmulatorAtBothWarpWidths) {
  expect_the_one_process_result(
      {.model = windowed,
       .layout =
           {.tensor = 2, .pipeline = 2, .context = 2, .shard = Shard::parameters, .schedule = zero_bubble},
       .options = {.recompute = Recompute::full, .offload = Offload::all},
       .rows = random_rows(3, 19),
       .isolate_documents = true,
       .emulated_warp = 32});
  expect_the_one_process_result({.model = gpt2,
                                 .layout = {.data = 2,
                                            .tensor = 2,
                                            .pipeline = 2,
                                            .shard = Shard::gradients,
                                            .schedule = interleaved,
                                            .chunks = 2},
                                 .rows = random_rows(3, 19),
                                 .emulated_warp = 64});
}

}  // namespace
}  // namespace yoke
