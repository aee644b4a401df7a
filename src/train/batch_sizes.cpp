#include "train/batch_sizes.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"

namespace yoke {

BatchSizes::BatchSizes(const Settings& settings) : global_(settings.batch.global), first_(global_) {
  if (!settings.batch.ramp) return;
  const auto [first, increment, rows] = *settings.batch.ramp;
  if (first < 1 || increment < 1 || rows < 1 || first > global_ || (global_ - first) % increment != 0) {
    refuse(
        "{} = [{}, {}, {}] does not lead to batch.global = {}. Give [first, increment, rows], each above 0, "
        "so that whole increments take the first batch to {}.",
        settings.place("batch.ramp"), first, increment, rows, global_, global_);
  }
  const int64_t increments = (global_ - first) / increment;
  if (increments == 0) return;
  first_ = first;
  increment_ = increment;
  last_ramped_ = rows;
  rows_a_size_ = static_cast<double>(rows) / static_cast<double>(increments);
}

// In floating point as in Megatron, because the rounding decides at which step a size begins.
int64_t BatchSizes::at(int64_t consumed) const {
  if (consumed > last_ramped_) return global_;
  return first_ + increment_ * static_cast<int64_t>(static_cast<double>(consumed) / rows_a_size_);
}

bool BatchSizes::are_multiples_of(int64_t rows) const { return first_ % rows == 0 && increment_ % rows == 0; }

int64_t BatchSizes::steps_of_this_size(int64_t consumed) const {
  const int64_t size = at(consumed);
  int64_t alike = 1;
  for (int64_t most = (last_ramped_ - consumed) / size + 1; alike < most;) {
    const int64_t middle = (alike + most + 1) / 2;
    if (at(consumed + (middle - 1) * size) == size) {
      alike = middle;
    } else {
      most = middle - 1;
    }
  }
  return alike;
}

BatchSizes::Stretch BatchSizes::advance(int64_t consumed, int64_t goal, int64_t most_steps) const {
  int64_t steps = 0;
  while (consumed < goal && steps < most_steps) {
    const int64_t size = at(consumed);
    int64_t count = std::min(ceil_div(goal - consumed, size), most_steps - steps);
    if (consumed <= last_ramped_) count = std::min(count, steps_of_this_size(consumed));
    steps += count;
    consumed += count * size;
  }
  return {steps, consumed};
}

int64_t BatchSizes::whole_steps(int64_t consumed, int64_t goal) const {
  const Stretch ramp = advance(consumed, std::min(last_ramped_, goal) + 1);
  return ramp.steps + std::max<int64_t>(goal - ramp.consumed, 0) / global_;
}

}  // namespace yoke
