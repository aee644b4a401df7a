#pragma once

#include <memory>
#include <optional>

#include "base/stopwatch.h"
#include "engine/saver.h"
#include "train/deadline.h"
#include "train/evaluations.h"
#include "train/launch.h"
#include "train/monitor.h"
#include "train/run.h"
#include "train/run_log.h"
#include "train/stall_clock.h"

namespace yoke {

// The steps of one launch. Every branch here depends only on what all the ranks know alike.
class Loop final : ActionObserver {
 public:
  Loop(const Launch& launch, Executor& executor, const Output& output);
  ~Loop() override;

  // Returns the last step's.
  StepMetrics run(const StepCallback& on_step);

 private:
  int64_t steps() const { return settings_.steps.value(); }

  void begins(const Action& action) override;
  void ends(const Action& action) override;
  std::string_view need_for_actions() const override;

  StepMetrics step();
  void advance(int64_t rows, int64_t tokens, bool applied);
  void evaluate(StepMetrics& metrics);
  void share_peak_and_signals(StepMetrics& metrics);
  void fail_if_diverged();
  bool asks_to_stop(const StepCallback& on_step, const StepMetrics& metrics) const;
  std::optional<Ending> ending(bool asked) const;
  bool save_is_due() const;
  bool save_is_coming() const;
  void save();
  void start_save();
  void finish_save();

  const Launch& launch_;
  const Setup& setup_;
  const Settings& settings_;
  const Ranks& ranks_;
  Executor& executor_;
  Position position_;
  Objective objective_;
  Prefetcher batches_;
  Evaluations evaluations_;
  std::unique_ptr<RunLog> log_;
  std::vector<std::unique_ptr<Monitor>> monitors_;
  std::optional<MetricsFile> metrics_file_;  // On the first rank.
  std::optional<Deadline> deadline_;
  Stopwatch since_save_;
  StallClock save_stall_;
  bool has_saved_ = false;
  bool signalled_ = false;  // On any rank.
  Saver saver_;             // Last, because its thread uses the log and the clocks.
};

}  // namespace yoke
