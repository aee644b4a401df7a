// Models with experts: every layout gives one process's result, whatever the tokens pick.
#include <algorithm>
#include <cmath>
#include <random>

#include "engine/layouts_rig.h"
#include "engine/rehearsal.h"
#include "kernels/card/gpu_device.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/gpus.h"

namespace yoke {
namespace {

constexpr Balancing strong{.aux_loss = 0.5, .z_loss = 0.02, .bias_rate = 0.01};
const std::string bias_name = "blocks.1.router.bias";

class Experts : public testing::Test {
 protected:
  // DeepSeek-V3 with a dense layer and then two with 4 experts.
  Path deepseek(int picks = 2) const {
    return dir.write(fmt::format("deepseek-{}.json", picks), fmt::format(R"({{"model_type": "deepseek_v3",
        "vocab_size": 61, "hidden_size": 20, "intermediate_size": 27, "num_hidden_layers": 3,
        "num_attention_heads": 4, "q_lora_rank": 9, "kv_lora_rank": 7, "qk_nope_head_dim": 4, "qk_rope_head_dim": 4,
        "v_head_dim": 6, "first_k_dense_replace": 1, "n_routed_experts": 4, "num_experts_per_tok": {},
        "n_group": 1, "topk_group": 1, "moe_intermediate_size": 11, "initializer_range": 0.2}})",
                                                                         picks));
  }

  static void set_biases(Rig& rig, const std::vector<float>& biases) {
    for (const Parameter& parameter : rig.executor.model().params()) {
      if (parameter.spec.is_buffer && parameter.value) parameter.value.upload(biases.data());
    }
  }

  TempDir dir;
};

// Of at most 8 ranks, for 4 heads, 4 experts and 3 layers.
Layout random_layout(std::mt19937& random) {
  const auto one_of = [&](std::initializer_list<int> choices) {
    return choices.begin()[random() % choices.size()];
  };
  for (;;) {
    Layout layout{.data = one_of({1, 2, 4, 6, 8}),
                  .tensor = one_of({1, 2, 4}),
                  .pipeline = one_of({1, 1, 2}),
                  .context = one_of({1, 1, 2, 3}),
                  .shard = static_cast<Shard>(random() % 4),
                  .schedule = static_cast<PipelineSchedule>(random() % 3),
                  .expert = one_of({1, 2, 2, 4})};
    if (layout.schedule == PipelineSchedule::interleaved && layout.pipeline > 1) layout.chunks = 2;
    if (layout.data * layout.context % 2 == 0) layout.shard_group = one_of({0, 2});
    if (layout.ranks() <= 8 && layout.data % layout.expert == 0) return layout;
  }
}

TEST_F(Experts, RandomLayoutsGiveTheRawGradientsAndTheBiasesOfOneProcess) {
  std::mt19937 random(6);
  const Path model = deepseek();
  for (int number = 0; number < 40; ++number) {
    Trial trial{.model = model,
                .layout = random_layout(random),
                .options = {.recompute = static_cast<Recompute>(random() % 3),
                            .offload = static_cast<Offload>(random() % 4),
                            .seq_len = static_cast<int64_t>(3 + random() % 11),
                            .balancing = strong},
                .steps = 2,
                .isolate_documents = random() % 2 == 0};
    trial.rows = random_rows(static_cast<int64_t>(1 + random() % 9), trial.options.seq_len);
    trial.micro = static_cast<int64_t>(1 + random() % 2);
    expect_the_one_process_result(trial);
    ASSERT_FALSE(HasFailure()) << "trial " << number;
  }
}

TEST_F(Experts, EachFamilyRunsOnAllAxesAtOnce) {
  for (const char* family : {"mixtral", "qwen2_moe", "qwen3_moe", "deepseek_v2", "deepseek_v3"}) {
    expect_the_one_process_result({.model = golden(family),
                                   .layout = {.data = 2,
                                              .tensor = 2,
                                              .pipeline = 2,
                                              .context = 2,
                                              .shard = Shard::parameters,
                                              .schedule = PipelineSchedule::zero_bubble,
                                              .expert = 2},
                                   .options = {.recompute = Recompute::full, .balancing = strong},
                                   .steps = 2,
                                   .isolate_documents = true});
  }
}

TEST_F(Experts, ExpertRanksRunOnTheEmulatorAtBothWarpWidths) {
  for (const int warp : {32, 64}) {
    expect_the_one_process_result({.model = deepseek(),
                                   .layout = {.data = 2, .tensor = 2, .shard = Shard::gradients, .expert = 2},
                                   .options = {.offload = Offload::all, .balancing = strong},
                                   .rows = random_rows(3, 9),
                                   .emulated_warp = warp});
  }
}

TEST_F(Experts, ThoseThatGetNoTokenHaveExactlyNoGradient) {
  for (const Shard shard : {Shard::none, Shard::parameters}) {
    for (const int warp : {0, 32}) {
      Trial trial{.model = deepseek(1),
                  .layout = {.data = 4, .shard = shard, .expert = 2},
                  .options = {.optimizer = raw_sgd, .balancing = strong},
                  .rows = random_rows(4, 7),
                  .emulated_warp = warp};
      trial.before = [](Rig& rig) {
        // An ordinary step dirties the buffers, and stops short of the update.
        const std::vector<Action> actions = training_actions(rig.executor.step_shape(1), 0);
        rig.executor.run({actions.begin(), actions.end() - 1}, input_of(random_rows(1, 16), 1));
        set_biases(rig, {10, 0, 0, 0});
      };
      const Outcome outcome = run(trial);
      EXPECT_EQ(outcome.steps[0].experts.value().max_load, 4);
      for (const char* name : {"blocks.1.experts.gate_up.weight", "blocks.2.experts.down.weight"}) {
        const std::vector<float>& gradient = outcome.states.at("velocity").at(name);
        const int64_t each = std::ssize(gradient) / 4;
        EXPECT_EQ(std::count(gradient.begin(), gradient.begin() + each, 0.0F), 0) << name;
        EXPECT_EQ(std::count(gradient.begin() + each, gradient.end(), 0.0F), 3 * each) << name;
      }
      EXPECT_EQ(outcome.states.at(weights_state).at(bias_name),
                (std::vector{10 - 0.01F, 0.01F, 0.01F, 0.01F}));
      expect_the_one_process_result(trial);
    }
  }
}

TEST_F(Experts, TheNormCountsDenseWeightsAndEachExpertOnce) {
  for (const Layout& layout :
       {Layout{}, Layout{.data = 2, .expert = 2}, Layout{.data = 4, .tensor = 2, .expert = 2},
        Layout{.data = 2, .tensor = 4, .shard = Shard::none, .expert = 2}}) {
    const std::map<std::pair<std::string, int64_t>, float> gradients = {
        {{"final_norm.weight", 0}, 3},
        {{"blocks.1.experts.down.weight", 0}, 4},
        {{"blocks.1.experts.down.weight", 60}, 12}};
    OptimizerSettings clipping = raw_sgd;
    clipping.clip = 1;
    Trial trial{.model = deepseek(), .layout = layout, .options = {.optimizer = clipping}, .steps = 0};
    trial.before = [&](Rig& rig) {
      rig.zero_gradients();
      ParamStore& params = rig.executor.params();
      for (const ParamStore::Slice& slice : params.slices()) {
        const auto found = gradients.lower_bound({slice.spec->name, slice.box.row});
        if (found == gradients.end() || found->first.first != slice.spec->name || slice.box.col > 0) continue;
        for (auto one = found; one != gradients.end() && one->first.first == slice.spec->name; ++one) {
          const int64_t row = one->first.second - slice.box.row;
          if (row < slice.box.rows)
            params.gradient(slice).part(row * slice.box.cols, 1, 1).upload(&one->second);
        }
      }
      const std::array<Action, 1> update = {{{Act::update}}};
      EXPECT_EQ(rig.executor.run(update, {.update_number = 1}).grad_norm, 13) << layout;
    };
    const Values velocity = run(trial).states.at("velocity");
    for (const auto& [place, gradient] : gradients)
      EXPECT_NEAR(velocity.at(place.first).at(place.second * 11), gradient / 13, 1e-6) << layout;
  }
}

TEST_F(Experts, ExpertRanksNeedLessMemory) {
  const auto parameter_bytes = [&](int expert) {
    const Layout layout{.data = 4, .shard = Shard::none, .expert = expert, .expert_tensor = 1};
    return rehearse(ModelSource(deepseek()).config(), *make_cpu_device(1), {.optimizer = test_adamw},
                    {.layout = layout})
        .parameter_bytes;
  };
  // Two layers lose three experts of 660 weights, each with a gradient and two moments. Padding takes some
  // back.
  EXPECT_NEAR(parameter_bytes(1) - parameter_bytes(4), 2 * 3 * 660 * 16, 4 * 256 * 16);
}

TEST_F(Experts, RehearsalCountsTheVeryBytesWhereOneRankHasThemAll) {
  for (const Recompute recompute : {Recompute::none, Recompute::selective, Recompute::full}) {
    const ExecutorOptions options{.recompute = recompute, .optimizer = test_adamw, .seq_len = 12};
    Rig rig(deepseek(), options);
    rig.executor.train(input_of(random_rows(4, 12), 2));
    EXPECT_EQ(rehearse(rig.source.config(), *rig.device, options, {2, 2}).peak_bytes,
              rig.device->pool().peak_bytes());
  }
}

TEST_F(Experts, RehearsingAnUnevenLoadCoversARankThatGetsEveryToken) {
  const Layout layout{.data = 2, .expert = 2, .expert_tensor = 1};
  Trial trial{.model = deepseek(), .layout = layout, .rows = random_rows(2, 64)};
  trial.options.seq_len = 64;
  trial.before = [](Rig& rig) { set_biases(rig, {10, 10, 0, 0}); };
  const auto rehearsed = [&](int load) {
    trial.options.assumed_load = load;
    return rehearse(ModelSource(trial.model).config(), *make_cpu_device(1), trial.options, {.layout = layout})
        .peak_bytes;
  };
  const int64_t peak = run(trial).peak_bytes;
  EXPECT_LT(rehearsed(1), peak);
  EXPECT_EQ(rehearsed(3), peak);
}

TEST_F(Experts, WarmingUpNeedsNoOtherRank) {
  const Layout layout{.data = 2, .tensor = 2, .pipeline = 2, .expert = 2, .expert_tensor = 2};
  const std::unique_ptr<Device> device = make_cpu_device(1);
  warm_up(ModelSource(deepseek()).config(), *device, {.optimizer = test_adamw, .seq_len = 9},
          {2, 2, layout, 7});
  EXPECT_EQ(device->pool().live_bytes(), 0);
}

TEST_F(Experts, ASkippedStepLeavesTheBiasesAlone) {
  Rig rig(deepseek());
  const std::vector<float> bad(20, NAN);
  rig.executor.model().output().value.part(0, 1, 20).upload(bad.data());
  EXPECT_FALSE(std::isfinite(rig.executor.train(input_of(random_rows(2, 9), 2)).grad_norm));
  EXPECT_EQ(rig.state().at(bias_name), std::vector<float>(4));
}

// In bf16, a token near a tie picks otherwise. Here all pick all, and the biases must keep every bit.
TEST_F(Experts, Bf16FollowsFp32WhereNoPickCanChange) {
  Rig narrow(deepseek(4), {.precision = DType::bf16, .optimizer = test_adamw, .balancing = strong});
  Rig wide(deepseek(4), {.optimizer = test_adamw, .balancing = strong});
  const std::vector<float> biases = {4.001F, 4.002F, 4.003F, 4.004F};
  set_biases(narrow, biases);
  const StepInput input = input_of(random_rows(3, 19), 2);
  EXPECT_NEAR(narrow.train(input).loss, wide.train(input).loss, 0.02);
  EXPECT_TRUE(all_close(narrow.gradients(), wide.gradients(), 0.1));
  EXPECT_EQ(narrow.state().at(bias_name), biases);
}

TEST_F(Experts, TheHostWaitsOnceAStepAndOnceInEachLayerOfExperts) {
  Rig rig(deepseek(), {.optimizer = test_adamw}, TestGpu{"emulated", 32}.open({.deterministic = true}));
  const auto& card = dynamic_cast<GpuDevice&>(*rig.device);
  const StepInput input = input_of(random_rows(2, 9), 2);
  rig.executor.train(input);
  const int64_t before = card.host_waits();
  rig.executor.train(input);
  EXPECT_EQ(card.host_waits() - before, 1 + 2);
}

}  // namespace
}  // namespace yoke
