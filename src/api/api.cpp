#include <yoke/yoke.h>

#include <atomic>
#include <exception>

#include "api/errors.h"
#include "base/error.h"
#include "comm/job.h"
#include "comm/pulse.h"
#include "train/agreement.h"
#include "train/assessment.h"
#include "train/run.h"
#include "train/settings_table.h"

namespace yoke::v1 {

struct Settings::State {
  yoke::Settings settings;
};

struct Job::State {
  yoke::Job job;
};

struct Access {
  static const yoke::Job& inside(const Job& job) { return job.state_->job; }

  static Job outside(const yoke::Job& inner) {
    Job job;
    job.state_ = std::make_shared<Job::State>(Job::State{inner});
    return job;
  }

  static const yoke::Settings& agreed(const Settings& settings, const Job& job) {
    agree_on_settings(inside(job).ranks, settings.state_->settings);
    return settings.state_->settings;
  }
};

namespace {

// What the caller does after a run is no stalled step, and the next run has a start-up of its own.
struct StopTiming {
  ~StopTiming() {
    set_hang_limit(std::nullopt);
    note_stage("");
  }
};

Figures figures_by_name(const StepMetrics& metrics) {
  Figures figures = {{"step", static_cast<double>(metrics.step)}, {"time", metrics.time}};
  for (const Figure& figure : figures_of(metrics)) figures.emplace(figure.name, figure.value);
  return figures;
}

}  // namespace

std::string version() { return YOKE_VERSION; }

Settings Settings::load(const std::vector<std::string>& words) {
  Settings settings;
  with_public_errors([&] { settings.state_ = std::make_shared<State>(State{load_settings(words)}); });
  return settings;
}

std::string Settings::get(const std::string& key) const {
  const SettingRow* row = find_setting(key);
  if (row == nullptr)
    throw InputError(fmt::format("{} is no setting. Did you mean {}?", key, nearest_setting(key)));
  return row->write(state_->settings);
}

// A default that is written out is no longer free: `parallel=auto` would keep it, for one.
std::string Settings::to_yaml() const {
  std::string yaml;
  for (const auto& [key, value] : to_values(state_->settings))
    yaml += fmt::format("{}{}: {}\n", state_->settings.given(key) ? "" : "# ", key, value);
  return yaml;
}

Job::Job() : state_(std::make_shared<State>(State{yoke::Job::alone()})) {}

int Job::rank() const { return state_->job.ranks.rank(); }

int Job::size() const { return state_->job.ranks.size(); }

int run_job(const std::function<int(const Job&)>& body) {
  static std::atomic<bool> has_run = false;
  if (has_run.exchange(true))
    throw Error(
        "run_job was called twice, but a process can join its ranks only once. Do all the work in one.");
  return yoke::run_job([&](const yoke::Job& job) {
    try {
      return body(Access::outside(job));
    } catch (const InputError& error) {
      throw yoke::InputError(error.what());
    } catch (const std::exception&) {
      throw;
    } catch (...) {
      fail("the program threw something that is no std::exception.");
    }
  });
}

Outcome train(const Settings& settings, const StepCallback& on_step, const Job& job) {
  std::exception_ptr callers_own;
  // Given on every rank, so that only some of them need have a callback of their own.
  const auto asks_to_stop = [&](const StepMetrics& metrics) {
    try {
      return on_step && on_step(metrics.step, figures_by_name(metrics)) == Next::stop;
    } catch (...) {
      callers_own = std::current_exception();
      throw;
    }
  };
  const StopTiming stop_timing;
  RunOutcome outcome;
  try {
    with_public_errors([&] {
      outcome = yoke::train(Access::agreed(settings, job), Access::inside(job), print_to_log, asks_to_stop);
    });
  } catch (const Error&) {
    if (callers_own) std::rethrow_exception(callers_own);
    throw;
  }
  Figures figures = outcome.last ? figures_by_name(*outcome.last) : Figures();
  figures["steps"] = static_cast<double>(outcome.steps);
  figures["tokens"] = static_cast<double>(outcome.tokens);
  return {outcome.finished(), outcome.step, outcome.checkpoint, figures};
}

Figures evaluate(const Settings& settings, const Job& job) {
  Evaluation result;
  with_public_errors([&] { result = assess_model(Access::agreed(settings, job), Access::inside(job)); });
  Figures figures = {{"tokens", static_cast<double>(result.tokens)}};
  for (const auto& [name, value] : scores_of(result)) figures.emplace(name, value);
  return figures;
}

}  // namespace yoke::v1
