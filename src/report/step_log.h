// metrics.jsonl, read once and condensed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "report/curve.h"
#include "train/launch_history.h"

namespace yoke {

// A numeric field of the lines.
struct LoggedFigure {
  std::string key;
  Curve curve;
  std::optional<double> last;  // None if the last line that has the field has null there.
  std::optional<double> least;
  std::optional<double> most;
};

// The steps at which something happened.
struct Incidents {
  static constexpr size_t most_listed = 1000;

  int64_t count = 0;
  std::vector<int64_t> steps;  // The first ones.
};

struct StepLog {
  LoggedStep last;
  std::vector<LoggedFigure> figures;
  double step_seconds = 0;  // Of all the steps.
  std::optional<double> tokens_per_second;
  Incidents skipped;
  Incidents spikes;
  std::map<int64_t, Incidents> slow_ranks;

  // An empty one if no line has it.
  const LoggedFigure& figure(std::string_view key) const;
};

// Passes over a last line that is still being written. Refuses any other that is not a step's.
StepLog read_step_log(const Path& path);

}  // namespace yoke
