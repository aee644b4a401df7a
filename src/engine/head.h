// A model's last unit: each task's loss.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "data/data_settings.h"
#include "engine/preferences.h"
#include "models/model.h"
#include "ops/reply_heads.h"

namespace yoke {

// What one rank has seen of a step's pairs.
struct PairTally {
  PreferenceFigures sums;
  PairScores scores;  // Under the weights that ran.
};

struct HeadDuties {
  View loss_sum;        // [1, 1], f64. Not for `dpo`.
  int64_t divisor = 1;  // Of the loss whose gradients are taken.
  double beta = 0;
  const PairScores* reference = nullptr;  // Without one, the policy is its own.
  PairTally* tally = nullptr;             // Optional. Only the first tensor and context rank adds to it.
};

// The factor on the gradients of a loss that is a sum over `divisor`.
inline float scale_for(int64_t divisor) { return 1 / static_cast<float>(divisor); }

struct LossFigures {
  double loss = 0;
  std::optional<PreferenceFigures> preferences;  // Means over the pairs.
};

// A task's part in a whole step. The ranks sum the loss, and after it `extra_totals()` more numbers.
class StepLoss {
 public:
  explicit StepLoss(Task task, double beta = 0) : task_(task), beta_(beta) {}

  int64_t extra_totals() const;
  // `dpo` drops nothing, because its reference does not.
  bool allows_dropout() const { return task_ != Task::dpo; }
  // Of the global batch's counts.
  int64_t divisor(int64_t targets, int64_t rows) const;

  void set_reference(std::shared_ptr<const PairScores> scores) { reference_ = std::move(scores); }
  const PairScores& scores() const { return pairs_.scores; }

  void begin_step() { pairs_ = {}; }
  HeadDuties duties(View loss_sum, int64_t its_divisor);
  // Before the ranks sum them.
  void write_extra_totals(Device& device, View extra) const;
  LossFigures figures(double loss_sum, std::span<const double> extra, int64_t its_divisor) const;

 private:
  Task task_;
  double beta_;
  std::shared_ptr<const PairScores> reference_;
  PairTally pairs_;
};

// For one microbatch.
class Head {
 public:
  Head(Task task, const Microbatch& whole, const TokenRanks& ranks);

  void run(const Model& model, const Tensor& x, const Sequences& tokens, const HeadDuties& duties) const;

 private:
  void weigh_pairs(std::span<const double> log_probs, std::span<float> factors,
                   const HeadDuties& duties) const;

  Task task_;
  bool is_first_rank_ = true;
  Replies replies_;
  std::vector<uint64_t> pairs_;
};

}  // namespace yoke
