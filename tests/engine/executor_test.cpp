#include <algorithm>
#include <cmath>

#include "engine/generator.h"
#include "engine/rehearsal.h"
#include "engine/rig.h"

namespace yoke {
namespace {

constexpr Recompute recompute_modes[] = {Recompute::none, Recompute::selective, Recompute::full};

TEST(Executor, EverySplitOfTheBatchGivesTheSameLossAndGradientsUnderDropout) {
  const TempDir dir;
  const Rows rows = random_rows(5, 19);
  Rig whole(gpt2_with_dropout(dir));
  const StepResult expected = whole.train(input_of(rows, 5));
  for (const int64_t micro : {1, 2, 3}) {
    Rig split(gpt2_with_dropout(dir));
    const StepResult result = split.train(input_of(rows, micro));
    EXPECT_NEAR(result.loss, expected.loss, 1e-6);
    EXPECT_NEAR(result.grad_norm, expected.grad_norm, 1e-5);
    EXPECT_TRUE(all_close(split.gradients(), whole.gradients(), 1e-5));
  }
  StepInput without = input_of(rows, 5);
  without.dropout_key.reset();
  EXPECT_GT(std::abs(Rig(gpt2_with_dropout(dir)).executor.evaluate(without) - expected.loss), 1e-3);
}

TEST(Executor, MicrobatchesWeighByTheirTargets) {
  Rig rig(golden("llama"));
  const Rows rows = {{5, 6}, {7, 8, 9, 10}};
  const double one = rig.executor.evaluate(input_of({rows[0]}, 1));
  const double three = rig.executor.evaluate(input_of({rows[1]}, 1));
  StepInput both = input_of(rows, 1);
  both.targets = 4;
  EXPECT_NEAR(rig.train(both).loss, (one + 3 * three) / 4, 1e-6);

  Rig joined(golden("llama"));
  StepInput together = input_of(rows, 2);
  together.targets = 4;
  joined.train(together);
  EXPECT_TRUE(all_close(rig.gradients(), joined.gradients(), 1e-5));
}

TEST(Executor, PackedDocumentsGiveTheUnpackedLossAndCannotSeeEachOther) {
  for (const char* family : {"gpt2", "llama"}) {
    Rig rig(golden(family), {});
    const auto second_document_loss = [&](int32_t first_token) {
      Microbatch batch;
      batch.add_row(0, std::vector<int32_t>{first_token, 2, 3, 7, 8, 9},
                    std::vector<uint8_t>{1, 0, 0, 1, 0, 0});
      std::fill_n(batch.targets.begin(), 3, -1);
      return rig.executor.evaluate(
          {.microbatches = 1, .microbatch = [&](int64_t) { return batch; }, .targets = 2});
    };
    EXPECT_NEAR(second_document_loss(1), rig.executor.evaluate(input_of({{7, 8, 9}}, 1)), 1e-6);
    EXPECT_EQ(second_document_loss(1), second_document_loss(40));
  }
}

TEST(Executor, RecomputationSavesMemoryAndChangesNoBit) {
  const TempDir dir;
  for (const Path& model : {gpt2_with_dropout(dir), golden("qwen3")}) {
    std::optional<Values> expected;
    int64_t last_peak = INT64_MAX;
    for (const Recompute recompute : recompute_modes) {
      Rig rig(model, {.recompute = recompute, .optimizer = test_adamw});
      rig.executor.train(input_of(random_rows(8, 60), 4));
      EXPECT_EQ(rig.state(), expected.value_or(rig.state()));
      expected = rig.state();
      EXPECT_LT(rig.device->pool().peak_bytes(), last_peak);
      last_peak = rig.device->pool().peak_bytes();
    }
  }
}

TEST(Executor, DeferredWeightGradientsChangeNoBit) {
  const TempDir dir;
  for (const Recompute recompute : recompute_modes) {
    const ExecutorOptions options{.recompute = recompute, .optimizer = test_adamw};
    Rig plain(gpt2_with_dropout(dir), options);
    Rig deferring(gpt2_with_dropout(dir), options);
    const int64_t units = plain.executor.model().head_unit() + 1;
    std::vector<Action> actions;
    for (Action action : training_actions(deferring.executor.step_shape(1), 0)) {
      if (action.act == Act::backward) action.act = Act::backward_inputs;
      for (int64_t unit = 0; action.act == Act::unload && unit < units; ++unit) {
        actions.push_back({Act::backward_weights, unit});
      }
      const bool of_gradients = action.act == Act::reduce || action.act == Act::settle;
      if (!of_gradients) actions.push_back(action);
    }
    plain.executor.train(input_of(random_rows(2, 20), 2));
    deferring.executor.run(actions, input_of(random_rows(2, 20), 2));
    EXPECT_EQ(deferring.state(), plain.state());
  }
}

TEST(Executor, TheThreadCountChangesNoBit) {
  const TempDir dir;
  Rig one(gpt2_with_dropout(dir), {.optimizer = test_adamw}, 1);
  Rig three(gpt2_with_dropout(dir), {.optimizer = test_adamw}, 3);
  for (Rig* rig : {&one, &three}) rig->executor.train(input_of(random_rows(24, 64), 24));
  EXPECT_EQ(one.state(), three.state());
}

TEST(Executor, AGradientThatIsNotFiniteLeavesWeightsAndMomentsAlone) {
  Rig rig(golden("llama"));
  rig.executor.train(input_of(random_rows(2, 8), 2));
  const Parameter& gain = rig.executor.model().params()[1];
  const std::vector<float> good = gain.value.download<float>();
  const std::vector before = {rig.state(), rig.state("mean"), rig.state("variance")};

  gain.value.upload(std::vector<float>(good.size(), INFINITY).data());
  EXPECT_FALSE(std::isfinite(rig.executor.train(input_of(random_rows(2, 8), 2)).grad_norm));
  gain.value.upload(good.data());
  EXPECT_EQ((std::vector{rig.state(), rig.state("mean"), rig.state("variance")}), before);
  EXPECT_TRUE(std::isfinite(rig.executor.train(input_of(random_rows(2, 8), 2)).grad_norm));
}

TEST(Executor, AStepLeavesNothingBehindAndASteadyOneAsksForNoMemory) {
  Rig rig(golden("qwen3"));
  const Pool& pool = rig.device->pool();
  rig.executor.train(input_of(random_rows(3, 30), 2));
  const std::tuple first = {pool.live_bytes(), pool.peak_bytes(), pool.segments().size()};
  for (int step = 0; step < 3; ++step) rig.executor.train(input_of(random_rows(3, 30), 2));
  EXPECT_EQ(std::tuple(pool.live_bytes(), pool.peak_bytes(), pool.segments().size()), first);
}

TEST(Executor, GradientsInTheActivationsPlaceSaveMemoryAndChangeNoBit) {
  const TempDir dir;
  for (const Path& model : {gpt2_with_dropout(dir), golden("qwen3"), golden("deepseek_v3")}) {
    Rig late(model);
    Rig early(model);
    std::vector<Action> actions = training_actions(early.executor.step_shape(1), 0);
    std::ranges::stable_partition(actions, [](const Action& action) { return action.act == Act::allot; });
    StepInput input = input_of(random_rows(2, 30), 2);
    for (; input.update_number <= 2; ++input.update_number)
      EXPECT_EQ(late.executor.train(input).grad_norm, early.executor.run(actions, input).grad_norm);
    EXPECT_EQ(late.state(), early.state());
    EXPECT_LT(late.device->pool().peak_bytes(), early.device->pool().peak_bytes());
  }
}

TEST(Executor, GradientsHaveTheSameAddressesInEverySteadyStepAndNoneBetweenSteps) {
  struct Addresses final : ActionObserver {
    void begins(const Action& action) override {
      if (action.act != Act::update) return;
      steps.emplace_back();
      for (const Bucket* bucket : buckets) steps.back().push_back(bucket->own_grads().view().data);
    }
    void ends(const Action& /*action*/) override {}

    std::vector<const Bucket*> buckets;
    std::vector<std::vector<const void*>> steps;
  };
  for (const int64_t micro : {1, 2}) {
    Addresses seen;
    Rig rig(golden("qwen3"));
    seen.buckets = rig.executor.params().trained_buckets();
    rig.executor.add_observer(seen);
    for (int step = 0; step < 3; ++step) {
      rig.executor.train(input_of(random_rows(2, 9), micro));
      rig.executor.evaluate(input_of(random_rows(1, 5), 1));
    }
    EXPECT_EQ(seen.steps[1], seen.steps[2]);
    for (const Bucket* bucket : seen.buckets) EXPECT_FALSE(bucket->own_grads());
  }
}

TEST(Rehearsal, CountsTheVeryBytesOfTheRealStep) {
  const TempDir dir;
  for (const Path& model : {gpt2_with_dropout(dir), golden("qwen3")}) {
    for (const Recompute recompute : recompute_modes) {
      for (const DType precision : {DType::f32, DType::bf16}) {
        const ExecutorOptions options{
            .precision = precision, .recompute = recompute, .optimizer = test_adamw, .seq_len = 33};
        Rig rig(model, options);
        rig.executor.train(input_of(random_rows(7, 33), 3));
        EXPECT_EQ(
            rehearse(rig.source.config(), *rig.device, options, {.rows = 3, .microbatches = 3}).peak_bytes,
            rig.device->pool().peak_bytes());
      }
    }
  }
}

TEST(Rehearsal, CountsSixOperationsForEachWeightAndHalfOfAttention) {
  const TempDir dir;
  const Rig rig(gpt2_with_dropout(dir));
  constexpr double weights = 3 * 12 * 24 * 24 + 61 * 24;
  EXPECT_DOUBLE_EQ(model_flops_per_token(rig.source.config(), *rig.device, 64),
                   6 * weights + 6 * 3 * 24 * 64);
}

TEST(Generator, GoesOnFromTheLatestHalfWhenLearnedPositionsRunOut) {
  const TempDir dir;
  const Rig rig(gpt2_with_dropout(dir), {});
  const std::vector<int32_t> text = random_rows(1, 64)[0];
  Generator generator(rig.executor.model(), 100);
  generator.next_logits(std::span(text).first(64));
  EXPECT_EQ(generator.next_logits(std::span(text).last(1)),
            Generator(rig.executor.model(), 100).next_logits(std::span(text).last(32)));
}

TEST(Generator, SamplesInProportionToTheTemperedProbabilities) {
  const std::vector<float> logits = {0, std::log(3.0F)};
  EXPECT_EQ(sample_token(logits, 1, 0.24), 0);
  EXPECT_EQ(sample_token(logits, 1, 0.26), 1);
  EXPECT_EQ(sample_token(logits, 0.5, 0.09), 0);
  EXPECT_EQ(sample_token(logits, 0.5, 0.11), 1);
  EXPECT_EQ(sample_token(logits, 0, 0), 1);
}

}  // namespace
}  // namespace yoke
