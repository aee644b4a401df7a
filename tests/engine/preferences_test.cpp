// The heads of fine-tuning.
#include <algorithm>

#include "engine/rehearsal.h"
#include "engine/rig.h"

namespace yoke {
namespace {

// Each row is an example whose targets begin at id `first_target`.
StepInput examples_of(const Rows& rows, size_t first_target) {
  Microbatch batch;
  for (const std::vector<int32_t>& ids : rows) {
    std::vector<uint8_t> is_target(ids.size());
    for (size_t i = first_target; i < ids.size(); ++i) is_target[i] = 1;
    batch.add_example(ids, is_target, std::ssize(batch.ids), true);
  }
  StepInput input = input_of(rows, std::ssize(rows));
  input.microbatch = [batch](int64_t) { return batch; };
  input.targets = std::ranges::count_if(batch.targets, [](int32_t target) { return target >= 0; });
  return input;
}

TEST(Preferences, TheLossIsThatOfTheMarginOverTheReference) {
  EXPECT_NEAR(judge_pair({-10, -12}, {-10, -12}, 0.1).loss, 0.693147, 1e-6);
  const PreferenceFigures pair = judge_pair({-10, -12}, {-11, -11}, 0.1);
  EXPECT_NEAR(pair.loss, 0.598139, 1e-6);
  EXPECT_NEAR(pair.chosen_reward, 0.1, 1e-12);
  EXPECT_NEAR(pair.rejected_reward, -0.1, 1e-12);
  EXPECT_EQ(pair.accuracy, 1);
  EXPECT_EQ(judge_pair({-1e5, 0}, {0, 0}, 1).loss, 1e5);
}

TEST(Preferences, APairThatIsLongSinceLearnedHasNoGradient) {
  const TempDir dir;
  Rig rig(gpt2_with_dropout(dir), {.optimizer = test_adamw, .task = Task::dpo, .beta = 1});
  const StepInput input = examples_of(random_rows(2, 9), 4);
  rig.executor.set_reference(
      std::make_shared<PairScores>(PairScores{{pair_keys(input.microbatch(0)).at(0), {-1e4, 0}}}));
  const StepResult result = rig.executor.train(input);
  EXPECT_EQ(result.loss, 0);
  EXPECT_LT(result.grad_norm, 1e-12);
}

TEST(ReplyHead, GivesWhatTheWholeHeadGivesEvenWithoutATarget) {
  const TempDir dir;
  for (const size_t first_target : {1, 6, 10}) {
    const StepInput input = examples_of(random_rows(3, 9), first_target);
    Rig whole(gpt2_with_dropout(dir));
    Rig replies(gpt2_with_dropout(dir), {.optimizer = test_adamw, .task = Task::sft});
    const StepResult expected = whole.train(input);
    const StepResult result = replies.train(input);
    EXPECT_NEAR(result.loss, expected.loss, 1e-6);
    EXPECT_NEAR(result.grad_norm, expected.grad_norm, 1e-5);
    if (input.targets > 0) {
      EXPECT_TRUE(all_close(replies.gradients(), whole.gradients(), 1e-5));
    }
  }
}

// 520 tokens make two chunks of 260, and 500 targets one of 500.
TEST(ReplyHead, NeedsNoMoreMemoryThanItsRehearsal) {
  const TempDir dir;
  const Path model = dir.write("wide.json", R"({"model_type": "gpt2", "vocab_size": 400, "n_embd": 8,
                                                "n_head": 1, "n_layer": 1, "n_positions": 64})");
  for (const Task task : {Task::sft, Task::dpo}) {
    const ExecutorOptions options{.optimizer = test_adamw, .seq_len = 26, .task = task, .beta = 0.1};
    Rig rig(model, options);
    const int64_t rehearsed =
        rehearse(rig.source.config(), *rig.device, options, {.rows = 20 / sequences_a_row(task)}).peak_bytes;
    rig.executor.train(examples_of(random_rows(20, 26), 2));
    EXPECT_LE(rig.device->pool().peak_bytes(), rehearsed);
    rig.executor.train(examples_of(random_rows(20, 26), 1));
    EXPECT_EQ(rig.device->pool().peak_bytes(), rehearsed);
  }
}

}  // namespace
}  // namespace yoke
