// A device's kernels against the CPU's answers, on the user's own machine.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/card/gpu_device.h"

namespace yoke {

struct Check {
  std::string name;
  std::string fault;  // Empty when it passed.

  bool ok() const { return fault.empty(); }
};

// Tries each of a card's ways to multiply, to attend and to do grouped products alone, on small cases, and
// removes those that fail or take no case. Without `for_experts`, it leaves the last kind alone.
std::vector<Check> remove_failing_paths(GpuDevice& device, std::span<const int64_t> head_dims,
                                        bool for_experts = true);

// Every kernel, in fp32 and bf16, as training calls it. The answers are those of the CPU's portable code.
std::vector<Check> check_kernels(Device& device);

}  // namespace yoke
