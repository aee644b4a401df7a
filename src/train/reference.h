// The reference of `dpo`: the scores of the pairs under the weights that the run began with. They are taken
// before the first step, so no second model is ever held.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "train/objective.h"
#include "train/run_record.h"
#include "train/setup.h"

namespace yoke {

// Rows that go through the model in batches. Scoring them in the same ones makes the first margins exactly 0.
struct Visit {
  const Dataset* data = nullptr;
  int64_t first = 0;
  int64_t rows = 0;
};

// The batches of the steps after `position`, as far as they can bring a new pair, and of the evaluations.
std::vector<Visit> visits_of_run(const Setup& setup, const Datasets& data, const Position& position);
std::vector<Visit> visits_of_evaluation(const Setup& setup, const Dataset& data);

// All the ranks make the same calls. It borrows `setup` and `weights`.
class Reference {
 public:
  // `weights` are those of setup.source. If there is a `start`, the reference is that of its run, or the
  // checkpoint itself where the run had none.
  Reference(const Setup& setup, const WeightSource& weights, const Checkpoint* start);

  const ReferenceOrigin& origin() const { return origin_; }

  // Gives the executor the scores that the folders of `start` and of `run` have. If the visits need more, it
  // loads the reference's weights. Refuses weights that have gone or changed.
  void prepare(Executor& executor, std::vector<Visit> visits, const Path& run);
  bool has_loaded_weights() const { return !pending_.empty(); }
  // Scores those, and keeps all in `run` as it goes, unless that is empty. Returns false if a signal or
  // `stop.after` ended a run's pass early.
  bool complete(Executor& executor, const Path& run, bool may_stop);

 private:
  void reopen();
  bool lacks(const Objective::OwnRows& own) const;
  uint64_t scope() const;

  const Setup& setup_;
  const Objective objective_;
  const WeightSource* weights_;  // Null while the reference's are not open.
  std::unique_ptr<ModelSource> reopened_;
  std::unique_ptr<WeightSource> reopened_weights_;
  ReferenceOrigin origin_;
  Path earlier_run_;
  std::vector<Visit> pending_;
  std::shared_ptr<PairScores> scores_ = std::make_shared<PairScores>();
};

}  // namespace yoke
