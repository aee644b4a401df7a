#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "comm/job.h"
#include "train/metrics.h"
#include "train/run_log.h"
#include "train/settings.h"

namespace yoke {

struct RunOutcome {
  int64_t step = 0;
  int64_t steps = 0;
  int64_t tokens = 0;
  Path checkpoint;                  // Empty with `out=off`, and before the first step.
  std::optional<StepMetrics> last;  // None when this launch took no step.
  bool resumable = false;           // Whether it has a folder to go on from.

  bool finished() const { return step == steps; }
};

// An `Output` for where standard output has another use.
void print_to_log(const std::string& lines);

// Hears of each step once it is recorded. If it returns true on any rank, the run saves and stops there.
using StepCallback = std::function<bool(const StepMetrics&)>;

// Trains, from the newest checkpoint in `out` if there is one. An InputError means that nothing was touched.
// `output` gets the lines of Megatron's log. All the ranks call it, all or none with `on_step`.
RunOutcome train(const Settings& given, const Job& job, const Output& output,
                 const StepCallback& on_step = {});

}  // namespace yoke
