// The setting `profile`: a trace of every rank's actions, with a file for each run of consecutive steps.
#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/log.h"
#include "base/text.h"
#include "engine/action_facts.h"
#include "engine/executor.h"
#include "formats/trace_file.h"
#include "kernels/card/timeline.h"
#include "train/launch.h"
#include "train/monitor.h"

namespace yoke {
namespace {

constexpr std::string_view name_opening = "steps-";
// It bounds the first rank's memory, and the size of a message.
constexpr int ranks_gathered_at_once = 64;

Path folder_of(const Settings& settings) { return settings.out / "profile"; }

// How far this rank's steady clock is ahead of the first's. The first reads its own after this rank has come
// to the barrier and before it gets the answer, which bounds the lead from both sides.
int64_t lead_over_first(const Ranks& ranks) {
  int64_t least = INT64_MIN;
  int64_t most = INT64_MAX;
  for (int round = 0; round < 8; ++round) {
    const int64_t before = steady_nanoseconds();
    ranks.barrier();
    const int64_t firsts = std::stoll(ranks.broadcast(std::to_string(steady_nanoseconds())));
    least = std::max(least, before - firsts);
    most = std::min(most, steady_nanoseconds() - firsts);
  }
  const bool shares_clock = least <= 0 && 0 <= most;
  return shares_clock ? 0 : std::midpoint(least, most);
}

class Profiler final : public Monitor, ActionObserver {
 public:
  Profiler(const Setup& setup, Executor& executor)
      : settings_(setup.settings), job_(setup.job), executor_(executor), timeline_(*setup.device) {
    executor_.add_observer(*this);
  }
  ~Profiler() override { executor_.remove_observer(*this); }

  void step_begins(int64_t step) override {
    is_on_ = covers(step);
    if (!is_on_) return;
    if (first_step_ == 0) {
      first_step_ = step;
      origin_ = std::stoll(job_.ranks.broadcast(std::to_string(steady_nanoseconds())));
    }
    lead_ = lead_over_first(job_.ranks);  // Anew for each step, since clocks drift.
    spans_.clear();
    timeline_.restart();
    step_start_ = timeline_.mark();
  }

  void measure(StepMetrics& /*metrics*/, const Position& /*after*/) override {
    if (is_on_) step_end_ = timeline_.mark();
  }

  // Each step is written at once, so that a launch which dies in the range leaves the steps that it took.
  void record(const StepMetrics& metrics) override {
    if (!is_on_) return;
    is_on_ = false;
    write(metrics.step, events_of(metrics.step));
    if (!covers(metrics.step + 1)) close(metrics.step);
  }

  void saving(int64_t /*step*/) override {
    if (file_) file_->sync();
  }
  void ended(int64_t step, Ending /*ending*/) override { close(step); }

 private:
  // Between two marks of the timeline.
  struct Span {
    Action action;
    size_t start = 0;
    size_t end = 0;
  };

  void begins(const Action& action) override {
    if (is_on_) spans_.push_back({action, timeline_.mark()});
  }
  void ends(const Action& /*action*/) override {
    if (is_on_) spans_.back().end = timeline_.mark();
  }

  std::string_view need_for_actions() const override { return is_on_ ? "`profile` traces it" : ""; }

  bool covers(int64_t step) const {
    return std::ranges::any_of(settings_.profile, [&](const NumberRange& range) {
      return range.first <= step && step <= range.last;
    });
  }

  Path path_through(int64_t step) const {
    return folder_of(settings_) / fmt::format("{}{}-{}.json", name_opening, first_step_, step);
  }

  std::string rank_name() const {
    const int rank = job_.ranks.rank();
    const Mesh& mesh = executor_.mesh();
    return name_rank(rank, job_.hosts[rank]) +
           (mesh.layout().pipeline > 1 ? fmt::format(", stage {}", mesh.place().stage) : "");
  }

  std::string events_of(int64_t step) {
    const int process = job_.ranks.rank() + 1;
    const std::vector<int64_t> times = timeline_.times();
    std::string events = step == first_step_ ? trace_process(process, rank_name()) : "";
    const auto add = [&](const std::string& name, size_t start, size_t end) {
      events +=
          trace_slice(process, name, times[start] - lead_ - origin_, times[end] - lead_ - origin_, step);
    };
    add(fmt::format("step {}", step), step_start_, step_end_);
    if (step_end_ + 1 < times.size()) add("evaluation", step_end_, times.size() - 1);
    for (const Span& span : spans_) add(describe(span.action), span.start, span.end);
    return events;
  }

  void write(int64_t step, std::string_view events) {
    const Ranks& ranks = job_.ranks;
    if (ranks.is_first() && !file_) file_.emplace(path_through(step));
    for (int turn = 0; turn * ranks_gathered_at_once < ranks.size(); ++turn) {
      const bool is_own_turn = ranks.rank() / ranks_gathered_at_once == turn;
      const std::vector<std::string> parts = ranks.gather(is_own_turn ? events : "");
      if (file_) file_->add(join(parts, ""));
    }
    if (file_) file_->rename(path_through(step));
  }

  void close(int64_t step) {
    if (file_) {
      file_->sync();
      log_info("wrote the trace {}", path_through(step));
    }
    file_.reset();
    first_step_ = 0;
  }

  const Settings& settings_;
  const Job& job_;
  Executor& executor_;
  Timeline timeline_;

  // Of the trace that is being written.
  int64_t first_step_ = 0;         // 0 without one.
  int64_t origin_ = 0;             // On the first rank's clock.
  std::optional<TraceFile> file_;  // On the first rank.

  // Of the step.
  bool is_on_ = false;
  int64_t lead_ = 0;
  size_t step_start_ = 0;
  size_t step_end_ = 0;
  std::vector<Span> spans_;
};

// Whether an earlier launch left a trace that starts in the range.
bool was_traced(const Path& folder, const NumberRange& range) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    int64_t first = 0;
    if (name.starts_with(name_opening))
      std::from_chars(&name[name_opening.size()], name.data() + name.size(), first);
    if (range.first <= first && first <= range.last) return true;
  }
  return false;
}

// These are no errors, because the same command must serve every launch of a run, and a longer run.
void warn_of_steps_out_of_reach(const Settings& settings, int64_t next_step) {
  const int64_t steps = settings.steps.value();
  for (const NumberRange& range : settings.profile) {
    if (range.last > steps) {
      log_warning("{}: the run ends at step {}, so step {} will not be traced. Name steps from {} to {}.",
                  settings.place("profile"), steps, std::max(range.first, steps + 1), next_step, steps);
      return;
    }
    if (range.first < next_step && !was_traced(folder_of(settings), range)) {
      log_warning("{}: the run is past step {}, which will not be traced. Name steps from {} to {}.",
                  settings.place("profile"), range.first, next_step, steps);
    }
  }
}

}  // namespace

std::unique_ptr<Monitor> make_profiler(const Launch& launch, Executor& executor) {
  const Setup& setup = launch.setup();
  if (setup.settings.profile.empty()) return nullptr;
  YOKE_CHECK(launch.folder() != nullptr);
  setup.job.ranks.on_first([&] {
    make_folders(folder_of(setup.settings));
    warn_of_steps_out_of_reach(setup.settings, launch.position().step + 1);
  });
  return std::make_unique<Profiler>(setup, executor);
}

}  // namespace yoke
