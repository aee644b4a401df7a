// Masks, loss averaging and the rates of an update, with ranks as threads.
#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/random.h"
#include "comm/thread_ranks.h"
#include "support/support.h"
#include "train/objective.h"
#include "train/rates.h"
#include "train/setup.h"

namespace yoke {
namespace {

using Words = std::vector<std::string>;
using Ints = std::vector<int32_t>;

constexpr TokenId end_id = 9;
constexpr TokenId pad_id = 7;
constexpr int64_t row_length = 11;

Words joined(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

// The second row of a microbatch, so that indices and positions differ.
Microbatch masked(Masks masks, int32_t expected_targets) {
  masks.end_of_text = end_id;
  Microbatch batch;
  batch.add_row(0, Ints{1, 2});
  const std::vector<uint8_t> opens = {0, 0, 0, 0, 1, 0, 0};
  EXPECT_EQ(masks.add_row(batch, 1, Ints{3, end_id, pad_id, 4, 5, end_id, 6}, opens), expected_targets);
  return batch;
}

TEST(Masks, EachActsAlone) {
  const Microbatch plain = masked({}, 6);
  EXPECT_EQ(plain.targets, (Ints{2, end_id, pad_id, 4, 5, end_id, 6}));
  EXPECT_EQ(plain.positions, (Ints{0, 0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(plain.starts, (Ints{0, 1, 1, 1, 1, 1, 1}));

  EXPECT_EQ(masked({.no_loss_after_end = true}, 4).targets, (Ints{2, end_id, -1, 4, 5, end_id, -1}));

  const Microbatch positions = masked({.positions_restart = true}, 6);
  EXPECT_EQ(positions.positions, (Ints{0, 0, 1, 0, 1, 2, 3}));
  EXPECT_EQ(positions.starts, plain.starts);

  const Microbatch attention = masked({.attention_restarts = true}, 6);
  EXPECT_EQ(attention.starts, (Ints{0, 1, 1, 3, 3, 3, 3}));
  EXPECT_EQ(attention.positions, plain.positions);

  const Microbatch isolated = masked({.isolate_documents = true}, 6);
  EXPECT_EQ(isolated.starts, (Ints{0, 1, 1, 1, 1, 5, 5}));
  EXPECT_EQ(isolated.positions, (Ints{0, 0, 1, 2, 3, 0, 1}));

  const Microbatch padded = masked({.padding = pad_id}, 5);
  EXPECT_EQ(padded.ids, (Ints{1, 3, end_id, 0, 4, 5, end_id}));
  EXPECT_EQ(padded.targets, (Ints{2, end_id, -1, 4, 5, end_id, 6}));
}

// Rows have very different counts of targets. From `blank_row` on, two have none.
class Tokens final : public Dataset {
 public:
  static constexpr int64_t blank_row = 4;

  int64_t token_count() const override { return 1000 * row_length; }
  int64_t row_count() const override { return 1000; }
  uint64_t fingerprint() const override { return 0; }
  DataRow read_row(int64_t number) const override {
    TextRow text(row_length);
    const bool blank = number == blank_row || number == blank_row + 1;
    for (int64_t i = 0; i <= row_length; ++i) {
      const bool padded = blank || i > row_length - number * 3 % 8;
      text.tokens[i] = padded ? pad_id : static_cast<TokenId>(random_bits(number, i) % 13);
    }
    return text;
  }
};

// By parameter, whole.
using Values = std::map<std::string, std::vector<float>>;

struct Result {
  StepResult step;
  Values before, after, gradients;
  Evaluation evaluation;
};

void add_slices(Values& values, const ParamStore& params, const std::string& state) {
  for (const ParamStore::Slice& slice : params.slices()) {
    const std::vector<float> own = params.stored(state, slice).download<float>();
    const Box& box = slice.box;
    std::vector<float>& whole = values[slice.spec->name];
    whole.resize(slice.spec->size());
    for (int64_t i = 0; i < box.size(); ++i) {
      whole[(box.row + i / box.cols) * slice.spec->cols + box.col + i % box.cols] = own[i];
    }
  }
}

testing::AssertionResult are_close(const Values& actual, const Values& expected) {
  for (const auto& [name, wanted] : expected) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      const float got = actual.at(name).at(i);
      if (std::fabs(got - wanted[i]) <= 5e-6) continue;
      return testing::AssertionFailure() << name << "[" << i << "] is " << got << ", not " << wanted[i];
    }
  }
  return expected.empty() ? testing::AssertionFailure() << "nothing to compare" : testing::AssertionSuccess();
}

struct Way {
  int ranks = 1;
  Words settings;
};

const std::vector<Way> ways = {
    {1, {"batch.micro=7", "recompute=full"}},
    {1, {"batch.micro=3", "offload=all"}},
    {3, {"batch.micro=2", "parallel.shard=parameters", "offload=optimizer"}},
    {4, {"batch.micro=3", "parallel={tensor: 2, shard: none}"}},
    {6, {"batch.micro=3", "parallel={context: 3, shard: gradients}"}},
    {4, {"batch.micro=1", "parallel={pipeline: 2, schedule: zero_bubble}"}},
    {8, {"batch.micro=5", "parallel={tensor: 2, context: 2, pipeline: 2}", "offload=all"}},
};

const Words all_masks = {"megatron={eod_mask_loss: true, reset_position_ids: true, pad_token: 7}",
                         "megatron.reset_attention_mask=true"};

class Step : public testing::Test {
 protected:
  Settings settings_for(const Path& model, const Words& more) const {
    return load_settings(joined(
        {"model=" + model.string(), "device=cpu", "threads=1", "precision=fp32", "steps=1", "data.seq_len=11",
         "batch.global=7", "optimizer={name: sgd, momentum: 0.5, clip: 0, weight_decay: 0}"},
        more));
  }

  // One update, whose velocity is the raw gradient, and before it an evaluation of the same rows.
  Result step(const Path& model, const Way& way, int64_t first, int64_t rows, const Rates& rates = {}) const {
    const Settings settings = settings_for(model, way.settings);
    std::mutex mutex;
    Result result;
    run_ranks(way.ranks, [&](const Job& job) {
      yoke::Setup setup(settings, job);
      setup.fit_to_devices(true);
      const Objective objective(setup, masks_for(settings, setup.source, nullptr));
      const std::unique_ptr<Executor> executor = setup.make_executor();
      ParamStore& params = executor->params();
      params.load(weights_state, *setup.source.weights(1), 1);
      {
        const std::lock_guard lock(mutex);
        add_slices(result.before, params, weights_state);
      }
      const Evaluation evaluation = objective.evaluate(*executor, data, first, rows);
      StepInput input = objective.batch_of(objective.read(data, first, rows)).input;
      input.lr = rates.lr;
      input.embedding_lr = rates.embedding_lr;
      input.weight_decay = rates.weight_decay;
      input.update_number = 1;
      const StepResult own = executor->train(input);

      const std::lock_guard lock(mutex);
      result.step = own;
      result.evaluation = evaluation;
      add_slices(result.after, params, weights_state);
      add_slices(result.gradients, params, "velocity");
    });
    return result;
  }

  // The mean of the gradients of groups that are trained on apart. Each counts by its rows or its targets.
  Result from_groups(const Path& model, int64_t group_rows, int64_t rows, bool by_targets) const {
    Result mean = step(model, {1, all_masks}, 0, rows);
    for (auto& [name, values] : mean.gradients) std::ranges::fill(values, 0.0F);
    for (int64_t first = 0; first < rows; first += group_rows) {
      const int64_t size = std::min(group_rows, rows - first);
      const Result group = step(model, {1, all_masks}, first, size);
      const float share = by_targets ? static_cast<float>(group.evaluation.tokens) /
                                           static_cast<float>(mean.evaluation.tokens)
                                     : static_cast<float>(size) / static_cast<float>(rows);
      for (auto& [name, values] : mean.gradients) {
        for (size_t i = 0; i < values.size(); ++i) values[i] += share * group.gradients.at(name)[i];
      }
    }
    return mean;
  }

  void expect_in_every_layout(const Path& model, const Words& settings, const Result& expected) const {
    for (const Way& way : ways) {
      SCOPED_TRACE(testing::PrintToString(way.settings));
      const Result result = step(model, {way.ranks, joined(settings, way.settings)}, 0, 7);
      EXPECT_TRUE(are_close(result.gradients, expected.gradients));
      EXPECT_NEAR(result.step.loss, expected.evaluation.loss, 1e-5);
      EXPECT_NEAR(result.evaluation.loss, expected.evaluation.loss, 1e-5);
      EXPECT_EQ(result.evaluation.tokens, expected.evaluation.tokens);
    }
  }

  TempDir dir;
  Tokens data;
  Path gpt2 = dir.write("gpt2.json", R"({"model_type": "gpt2", "vocab_size": 13, "n_embd": 24, "n_head": 2,
      "n_layer": 2, "n_positions": 16, "initializer_range": 0.2, "bos_token_id": 9, "eos_token_id": 9})");
  Path llama = dir.write("llama.json", R"({"model_type": "llama", "vocab_size": 13, "hidden_size": 24,
      "num_attention_heads": 2, "intermediate_size": 27, "num_hidden_layers": 2, "initializer_range": 0.2,
      "bos_token_id": 9, "eos_token_id": 9})");
};

TEST_F(Step, MaskedTargetsCountOverTheWholeBatchInEveryLayout) {
  expect_in_every_layout(gpt2, all_masks, from_groups(gpt2, 1, 7, true));
}

// The third group has no target, and the fourth is short.
TEST_F(Step, MeansOfMicrobatchesDoNotDependOnTheRealOnes) {
  const Result expected = from_groups(llama, 2, 7, false);
  EXPECT_FALSE(are_close(step(llama, {1, all_masks}, 0, 7).gradients, expected.gradients));
  expect_in_every_layout(
      llama, joined(all_masks, {"megatron.loss_averaging=microbatches", "megatron.micro_batch=2"}), expected);
}

TEST_F(Step, WithoutHiddenTargetsTheAveragingChangesNoBit) {
  EXPECT_EQ(step(llama, {1, {"megatron={loss_averaging: microbatches, micro_batch: 2}"}}, 0, 7).gradients,
            step(llama, {}, 0, 7).gradients);
}

TEST_F(Step, ABatchWithoutATargetHasNoLossAndNoGradient) {
  const Result result =
      step(llama, {2, joined(all_masks, {"megatron.loss_averaging=microbatches"})}, Tokens::blank_row, 2);
  EXPECT_EQ(result.step.loss, 0);
  EXPECT_EQ(result.step.grad_norm, 0);
  EXPECT_EQ(result.evaluation.tokens, 0);
}

TEST_F(Step, EachParameterHasItsOwnRateAndDecayInEveryLayout) {
  const Rates rates{.lr = 0.25, .embedding_lr = 0.5, .weight_decay = 0.125};
  for (size_t number = 0; number < 2 * ways.size(); ++number) {
    const Way& way = ways[number / 2];
    const Path& model = number % 2 == 0 ? gpt2 : llama;
    const bool decays_embedding = number % 3 == 2;
    SCOPED_TRACE(testing::Message() << model << testing::PrintToString(way.settings));
    const std::string decay = fmt::format("optimizer.decay_embedding={}", decays_embedding);
    const Result result = step(model, {way.ranks, joined(way.settings, {decay})}, 0, 7, rates);

    Values expected = result.before;
    for (auto& [name, values] : expected) {
      const bool is_vector = name.find("norm") != std::string::npos || name.ends_with("bias");
      const bool is_embedding = name.starts_with("embedding") || name.starts_with("position");
      const double lr = name.starts_with("embedding") || name.starts_with("output") ? 0.5 : 0.25;
      const double kept = is_vector || (is_embedding && !decays_embedding) ? 1 : 1 - lr * 0.125;
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] = static_cast<float>(kept * values[i] - lr * result.gradients.at(name)[i]);
      }
    }
    EXPECT_TRUE(are_close(result.after, expected));
  }
}

TEST_F(Step, ThePrefetcherFollowsARampAndAJump) {
  yoke::Setup setup(settings_for(llama, {"batch.micro=2"}));
  setup.fit_to_devices(true);
  const Objective objective(setup, {});
  Prefetcher batches(objective, data);
  const auto ids_of = [](const StepInput& input) {
    std::vector<Ints> ids;
    for (int64_t index = 0; index < input.microbatches; ++index) ids.push_back(input.microbatch(index).ids);
    return ids;
  };
  for (const auto& [first, rows, next_rows] :
       {std::array{0, 1, 3}, {1, 3, 5}, {4, 5, 5}, {9, 4, 5}, {20, 5, 0}, {25, 2, 0}}) {
    const StepInput input = batches.take(first, rows, next_rows).input;
    EXPECT_EQ(input.targets, rows * row_length);
    EXPECT_EQ(ids_of(input), ids_of(objective.batch_of(objective.read(data, first, rows)).input)) << first;
  }
}

TEST_F(Step, MasksThatCannotApplyAreRefused) {
  const Path endless = dir.write("endless.json", R"({"model_type": "gpt2", "vocab_size": 13, "n_embd": 8,
      "n_head": 2, "n_layer": 1, "bos_token_id": null, "eos_token_id": null})");
  const auto with = [&](const Path& model, const char* setting) {
    masks_for(settings_for(model, {setting}), ModelSource(model), nullptr);
  };
  EXPECT_TRUE(refuses([&] { with(endless, "megatron.eod_mask_loss=true"); },
                      {"command line: megatron.eod_mask_loss", "end-of-text"}));
  EXPECT_TRUE(refuses([&] { with(gpt2, "megatron.pad_token=13"); },
                      {"command line: megatron.pad_token = 13", "vocabulary of 13"}));
}

Rates rates_with(const Words& words, int64_t step, int64_t applied_rows) {
  Settings settings = load_settings(joined({"steps=100", "optimizer.lr=1"}, words));
  resolve_schedule(settings, 1000);
  return rates_at(settings, step, applied_rows, 1000);
}

TEST(Rates, DefaultsAreSharesOfTheRunOnEitherClock) {
  EXPECT_DOUBLE_EQ(rates_with({}, 1, 0).lr, 0.5);
  EXPECT_DOUBLE_EQ(rates_with({}, 100, 0).lr, 0.1);
  EXPECT_DOUBLE_EQ(rates_with({"schedule.clock=rows"}, 50, 5).lr, 0.25);
  EXPECT_DOUBLE_EQ(rates_with({"schedule={name: wsd, clock: rows}"}, 1, 900).lr, 0.55);
  EXPECT_DOUBLE_EQ(rates_with({"schedule={name: wsd, length: 50}"}, 45, 0).lr, 0.55);
  EXPECT_DOUBLE_EQ(rates_with({"schedule={warmup_fraction: 0.25, length: 10}"}, 2, 0).lr, 0.8);
}

TEST(Rates, TheEmbeddingAndTheDecayFollowTheClockOfSteps) {
  const Rates rates = rates_with({"optimizer={embedding_lr: 3, weight_decay: 0.5}",
                                  "schedule={name: linear, warmup: 20, embedding_min_lr: 2}",
                                  "schedule={weight_decay: linear, start_weight_decay: 0}"},
                                 60, 0);
  EXPECT_DOUBLE_EQ(rates.lr, 0.55);
  EXPECT_DOUBLE_EQ(rates.embedding_lr, 2.5);
  EXPECT_DOUBLE_EQ(rates.weight_decay, 0.3);
}

TEST(Rates, ContradictionsAreRefused) {
  const auto refused = [](const char* setting, std::initializer_list<std::string_view> words) {
    return refuses([&] { load_settings({"optimizer.lr=1", setting}); }, words);
  };
  EXPECT_TRUE(refused("schedule.start_lr=2", {"schedule.start_lr = 2", "above optimizer.lr"}));
  EXPECT_TRUE(refused("schedule.weight_decay=cosine", {"Set schedule.start_weight_decay"}));
  EXPECT_TRUE(refused("schedule.start_weight_decay=0", {"no effect", "schedule.weight_decay=constant"}));
}

}  // namespace
}  // namespace yoke
