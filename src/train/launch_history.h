// launches.jsonl: a line when a launch reaches its first step, and one when it ends, unless it is killed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace yoke {

inline Path launch_history_path(const Path& run) { return run / "launches.jsonl"; }

// A whole line of metrics.jsonl. The step is 0 if there is none, and the time if it has none.
struct LoggedStep {
  int64_t step = 0;
  double time = 0;

  bool operator==(const LoggedStep&) const = default;
};

// Times are in seconds since 1970.
struct PastLaunch {
  double start_time = 0;  // Of the process, or where that made an earlier launch, the end of that.
  double startup_seconds = 0;
  int64_t start_step = 0;
  int64_t ranks = 0;
  std::string layout;
  std::string slurm_job;

  // Of a launch that left no end: when it last showed life.
  double end_time = 0;
  int64_t end_step = 0;
  // finished, at_step, out_of_time, signalled, failed or killed. Empty for a last launch that left no end.
  std::string ending;

  // The rest is 0 unless it is a restart.
  bool is_restart = false;
  int64_t repeated_steps = 0;
  double repeated_seconds = 0;
  double waited_seconds = 0;  // Since the launch before, unless that finished the run.
};

// Oldest first, and none if the run has no such file. `last` is the last line of its metrics.jsonl.
std::vector<PastLaunch> read_launch_history(const Path& run, const LoggedStep& last);

}  // namespace yoke
