#include "engine/rehearsal.h"

#include <algorithm>

#include "kernels/dry/dry_device.h"

namespace yoke {
namespace {

// After this many, a step only repeats itself.
int64_t microbatches_to_peak(const Layout& layout) {
  return layout.pipeline > 1 ? int64_t{4} * layout.pipeline : 2;
}

StepInput blank_input(int64_t rows, const ExecutorOptions& options, int64_t microbatches,
                      int64_t rows_short = 0) {
  const int64_t seq_len = options.seq_len;
  const int64_t sequences = sequences_a_row(options.task);
  const Microbatch blank = blank_microbatch(rows * sequences, seq_len);
  return {.microbatches = microbatches,
          .microbatch =
              [=](int64_t index) {
                return rows_short > 0 && index == microbatches - 1
                           ? blank_microbatch((rows - rows_short) * sequences, seq_len)
                           : blank;
              },
          .targets = 1,
          .rows = 1,
          .update_number = 1};
}

void train_on(Executor& executor, StepInput input) {
  input.dropout_key = 0;
  executor.train(input);
}

}  // namespace

Microbatch blank_microbatch(int64_t rows, int64_t seq_len) {
  Microbatch blank;
  for (int64_t row = 0; row < rows; ++row) blank.add_row(row, std::vector<int32_t>(seq_len + 1));
  return blank;
}

Rehearsal rehearse(const JsonValue& config, Device& real, const ExecutorOptions& options,
                   const RehearsedStep& step) {
  DryDevice device(real);
  Executor executor(config, device, Mesh::rehearsal(step.layout, step.position), options);
  int64_t parameter_bytes = device.pool().live_bytes();
  for (const Bucket* bucket : executor.params().trained_buckets())
    parameter_bytes += bucket->allotted_bytes();

  // An interleaved pipeline takes microbatches in rounds, so those beyond whole rounds count too.
  const int64_t microbatches = std::min(
      step.microbatches, microbatches_to_peak(step.layout) + step.microbatches % step.layout.pipeline);
  const StepInput input =
      blank_input(step.rows, options, microbatches, microbatches == step.microbatches ? step.rows_short : 0);
  if (options.optimizer) {
    train_on(executor, input);
  } else {
    executor.evaluate(input);
  }
  return {.peak_bytes = device.pool().peak_bytes(),
          .parameter_bytes = parameter_bytes,
          .host_bytes = device.host().pool().peak_bytes(),
          .flops = device.flops() / static_cast<double>(microbatches)};
}

void warm_up(const JsonValue& config, Device& device, const ExecutorOptions& options,
             const RehearsedStep& step) {
  Executor executor(config, device, Mesh::rehearsal(step.layout, step.position), options);
  for (int64_t rows = 0; rows <= step.rows; ++rows) {
    // A product that adds to a gradient differs from the one that starts it, so this takes two microbatches.
    const StepInput input = blank_input(rows, options, 2);
    if (options.optimizer) train_on(executor, input);
    executor.evaluate(input);
  }
}

double model_flops_per_token(const JsonValue& config, Device& real, int64_t seq_len) {
  return rehearse(config, real, {.optimizer = OptimizerSettings{}, .seq_len = seq_len}, {}).flops /
         static_cast<double>(seq_len);
}

}  // namespace yoke
