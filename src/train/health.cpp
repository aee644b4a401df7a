// Flags loss spikes and slow ranks, and says what to do about them.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "base/log.h"
#include "base/stopwatch.h"
#include "comm/waiting.h"
#include "engine/action_facts.h"
#include "engine/executor.h"
#include "train/launch.h"
#include "train/monitor.h"
#include "train/setting_types.h"
#include "train/skipped_rows.h"
#include "train/slow_ranks.h"
#include "train/spikes.h"

namespace yoke {
namespace {

// Of each kind in one launch. After these, only a spike higher than all before it gets one.
constexpr int64_t most_warnings = 5;

// Only on the first rank: the loss is the same on all.
class SpikeWatch {
 public:
  explicit SpikeWatch(const Launch& launch) : launch_(launch), settings_(launch.setup().settings) {
    if (launch.resumes()) detector_ = SpikeDetector(launch.folder()->metrics_path(), launch.position().step);
  }

  void measure(StepMetrics& metrics, const Position& after) {
    const std::optional<double> level = detector_.add(metrics.loss);
    metrics.loss_spike = level.has_value();
    if (level && !spike_) begin_spike(metrics, after, *level);
    if (level && spike_) {
      spike_->steps.last = metrics.step;
      spike_->rows.last = row_number(settings_.data.skip, after.rows - 1);
    }
    if (!level && std::isfinite(metrics.loss)) end_spike();
    previous_rows_ = metrics.rows;
  }

  void saving(int64_t step) { last_saved_ = step; }

  // The first warning could not know how long the spike would last.
  void end_spike() {
    if (spike_ && spike_->was_announced && spike_->steps.last > spike_->steps.first) {
      log_warning("the loss spike lasted from step {} to step {}. {}", spike_->steps.first,
                  spike_->steps.last, advice(*spike_));
    }
    spike_.reset();
  }

 private:
  struct Spike {
    NumberRange steps;
    NumberRange rows;  // With those of the step before, whose update the first loss is the first to show.
    bool was_announced = false;
  };

  void begin_spike(const StepMetrics& metrics, const Position& after, double level) {
    const auto number = [&](int64_t rows_back) {
      return row_number(settings_.data.skip, std::max<int64_t>(after.rows - rows_back, 0));
    };
    const double rise = metrics.loss - level;
    const Spike spike{.steps = {metrics.step, metrics.step},
                      .rows = {number(metrics.rows + previous_rows_.value_or(metrics.rows)), number(1)},
                      .was_announced = ++spikes_ <= most_warnings || rise > highest_rise_};
    spike_ = spike;
    highest_rise_ = std::max(highest_rise_, rise);
    if (!spike.was_announced) return;
    log_warning("step {}: loss spike, from about {:.4g} to {:.4g}, on rows {}-{}. {}", metrics.step, level,
                metrics.loss, number(metrics.rows), number(1), advice(spike));
    if (spikes_ == most_warnings) log_info("from now on only higher spikes get a warning.");
  }

  // Empty if there is none. The newest may still be on its way to the disk.
  Path newest_checkpoint_up_to(int64_t step) const {
    if (launch_.folder() == nullptr) return {};
    const CheckpointSeries& series = launch_.folder()->checkpoints();
    std::vector<int64_t> steps = series.steps();
    if (last_saved_) steps.push_back(*last_saved_);
    std::erase_if(steps, [&](int64_t saved) { return saved > step; });
    return steps.empty() ? Path() : series.path_of(std::ranges::max(steps));
  }

  std::string advice(const Spike& spike) const {
    std::vector<NumberRange> skip = settings_.data.skip;
    skip.push_back(spike.rows);
    const Path checkpoint = newest_checkpoint_up_to(spike.steps.first - 2);
    return fmt::format("To {} and pass over the rows of steps {}-{}, add: {}",
                       checkpoint.empty() ? "begin again" : "go back", spike.steps.first - 1,
                       spike.steps.last,
                       words_to_go_back(settings_, checkpoint, setting_types::merged(skip)));
  }

  const Launch& launch_;
  const Settings& settings_;
  SpikeDetector detector_;
  std::optional<Spike> spike_;  // The one that is going on.
  std::optional<int64_t> previous_rows_;
  std::optional<int64_t> last_saved_;
  int64_t spikes_ = 0;
  double highest_rise_ = 0;
};

// The ranks add up their own time over a stretch of steps, and send the first one message at its end.
class RankWatch final : public ActionObserver {
 public:
  RankWatch(const Setup& setup, Executor& executor) : setup_(setup), executor_(executor) {
    executor.add_observer(*this);
  }
  ~RankWatch() override { executor_.remove_observer(*this); }
  RankWatch(const RankWatch&) = delete;
  RankWatch& operator=(const RankWatch&) = delete;

  void begins(const Action& /*action*/) override { began_at_ = own_clock(); }

  void ends(const Action& action) override {
    if (computes(action.act)) step_seconds_ += own_clock() - began_at_;
  }

  // A replayed step takes a rank no time of its own.
  std::string_view need_for_actions() const override { return ""; }

  // Drops what an evaluation has added.
  void step_begins() { step_seconds_ = 0; }

  void measure(StepMetrics& metrics) {
    const RowRange share = setup_.row_split().share(metrics.rows);
    own_.rows += share.end - share.begin;
    own_.seconds += step_seconds_;
    stretch_seconds_ += metrics.step_seconds;
    if (++steps_taken_ == stretch_steps_) end_stretch(metrics);
  }

 private:
  // A shorter stretch would measure the operating system's scheduler.
  static constexpr int64_t fewest_steps = 4;
  static constexpr double wanted_seconds = 1.5;
  static constexpr double fewest_seconds = 0.5;

  double own_clock() const { return clock_.seconds() - seconds_waited_for_ranks(); }

  void end_stretch(StepMetrics& metrics) {
    const Ranks& ranks = setup_.job.ranks;
    own_.stage = executor_.mesh().place().stage;
    own_.experts = executor_.mesh()[Axis::experts].rank();
    const std::vector<std::string> texts = ranks.gather({reinterpret_cast<const char*>(&own_), sizeof own_});
    if (ranks.is_first() && stretch_seconds_ >= fewest_seconds) {
      std::vector<RankWork> all(texts.size());
      for (size_t rank = 0; rank < all.size(); ++rank)
        std::memcpy(&all[rank], texts[rank].data(), sizeof own_);
      const std::vector<SlowRank> slow = detector_.add(all, stretch_seconds_);
      if (!slow.empty()) flag(slow, metrics);
    }
    const double steps =
        wanted_seconds / std::max(stretch_seconds_, 1e-3) * static_cast<double>(steps_taken_);
    stretch_steps_ = ranks.largest(std::max<int64_t>(std::llround(steps), fewest_steps));
    own_ = {};
    steps_taken_ = 0;
    stretch_seconds_ = 0;
  }

  void flag(const std::vector<SlowRank>& slow, StepMetrics& metrics) {
    const auto [rank, ratio] = slow.front();
    metrics.slow_rank = rank;
    if (std::ssize(named_) == most_warnings || !named_.insert(rank).second) return;
    log_warning("step {}: {} is slow: it takes {:.2f} times as long {} as ranks with the same work{}. {}",
                metrics.step, name_rank(static_cast<int>(rank), setup_.job.hosts.at(rank)), ratio,
                setup_.device->info().on_host ? "to compute" : "to start its kernels",
                slow.size() > 1 ? fmt::format(", and {} more are slow", slow.size() - 1) : "",
                setup_.device->info().on_host
                    ? "Look for other work on its cores, or resume without that host."
                    : "Look for other work on its cores, and check its GPU and those that it waits for.");
  }

  const Setup& setup_;
  Executor& executor_;
  Stopwatch clock_;
  double began_at_ = 0;
  double step_seconds_ = 0;
  RankWork own_;
  int64_t steps_taken_ = 0;
  int64_t stretch_steps_ = fewest_steps;
  double stretch_seconds_ = 0;
  SlowRankDetector detector_;
  std::set<int64_t> named_;
};

class Health final : public Monitor {
 public:
  Health(const Launch& launch, Executor& executor) {
    const Ranks& ranks = launch.setup().job.ranks;
    ranks.on_first([&] { spikes_.emplace(launch); });
    if (ranks.size() > 1) ranks_.emplace(launch.setup(), executor);
  }

  void step_begins(int64_t /*step*/) override {
    if (ranks_) ranks_->step_begins();
  }

  void measure(StepMetrics& metrics, const Position& after) override {
    if (ranks_) ranks_->measure(metrics);
    if (spikes_) spikes_->measure(metrics, after);
  }

  void saving(int64_t step) override {
    if (spikes_) spikes_->saving(step);
  }

  void ended(int64_t /*step*/, Ending /*ending*/) override {
    if (spikes_) spikes_->end_spike();
  }

 private:
  std::optional<SpikeWatch> spikes_;
  std::optional<RankWatch> ranks_;
};

}  // namespace

std::unique_ptr<Monitor> make_health_monitor(const Launch& launch, Executor& executor) {
  return std::make_unique<Health>(launch, executor);
}

}  // namespace yoke
