#pragma once

#include <cstdint>

#include "engine/executor.h"

namespace yoke {

// One rank's share of a step.
struct RehearsedStep {
  int64_t rows = 1;  // Of a microbatch.
  int64_t microbatches = 1;
  Layout layout;
  int position = 0;
  int64_t rows_short = 0;  // What the last microbatch lacks of `rows`.
};

struct Rehearsal {
  int64_t peak_bytes = 0;       // Of tensors, exactly as the real device's pool will report it.
  int64_t parameter_bytes = 0;  // The weights, gradients and optimizer's state on the device at an update.
  int64_t host_bytes = 0;       // The most that is offloaded.
  double flops = 0;             // Of one microbatch.
};

// Each row is one document of zeros.
Microbatch blank_microbatch(int64_t rows, int64_t seq_len);

// Runs a real step, with rows of options.seq_len, on a device that only counts. Without an optimizer, it is
// an evaluation.
Rehearsal rehearse(const JsonValue& config, Device& real, const ExecutorOptions& options,
                   const RehearsedStep& step);

// Runs this rank's part of a step on the real device, with no other rank, for microbatches of every size up
// to the step's. The device then has met every shape, and nothing else is left of it.
void warm_up(const JsonValue& config, Device& device, const ExecutorOptions& options,
             const RehearsedStep& step);

// The operations that training needs for a token in a row of `seq_len`. Recomputation is not counted.
double model_flops_per_token(const JsonValue& config, Device& real, int64_t seq_len);

}  // namespace yoke
