#include "train/random_steps.h"

#include "base/random.h"

namespace yoke {
namespace {

// One endless document. In fine-tuning, its examples fill their rows and every token carries loss.
class RandomTokens final : public Dataset {
 public:
  RandomTokens(uint64_t seed, int64_t vocab, int64_t seq_len, Task task)
      : seed_(seed), vocab_(vocab), seq_len_(seq_len), task_(task) {}

  int64_t token_count() const override { return INT64_MAX; }
  int64_t row_count() const override { return INT64_MAX / seq_len_; }
  uint64_t fingerprint() const override { return seed_; }
  DataRow read_row(int64_t number) const override {
    if (task_ == Task::pretrain) return text_at(number);
    const int64_t count = sequences_a_row(task_);
    ExampleRow examples;
    for (int64_t i = 0; i < count; ++i) {
      examples.push_back({text_at(number * count + i).tokens, std::vector<uint8_t>(seq_len_ + 1, 1)});
      examples.back().is_target[0] = 0;
    }
    return examples;
  }

 private:
  TextRow text_at(int64_t number) const {
    TextRow text(seq_len_);
    for (int64_t i = 0; i <= seq_len_; ++i)
      text.tokens[i] = static_cast<TokenId>(random_bits(seed_, number * seq_len_ + i) % vocab_);
    return text;
  }

  uint64_t seed_;
  int64_t vocab_;
  int64_t seq_len_;
  Task task_;
};

}  // namespace

RandomSteps::RandomSteps(const Setup& setup, Executor& executor)
    : settings_(setup.settings),
      executor_(executor),
      data_(std::make_unique<RandomTokens>(settings_.seed, executor.model().shape().vocab, setup.seq_len(),
                                           settings_.task)),
      objective_(setup, Masks{}) {
  executor.params().load(weights_state, *fresh_weights(settings_.seed), setup.threads());
}

void RandomSteps::take_one() {
  const int64_t rows = settings_.batch.global;
  StepInput input = objective_.batch_of(objective_.read(*data_, taken_ * rows, rows)).input;
  ++taken_;
  input.dropout_key = dropout_key(settings_.seed, taken_);
  input.lr = settings_.optimizer.lr;
  input.update_number = taken_;
  executor_.train(input);
}

}  // namespace yoke
