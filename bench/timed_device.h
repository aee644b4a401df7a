#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "kernels/dry/kernel_work.h"
#include "tensor/device.h"

namespace yoke {

struct KernelCall {
  std::string_view name;
  double seconds = 0;
  KernelWork work;
};

// The CPU device, which now adds each kernel that it runs to `calls`. Mamba's scans are not timed.
std::unique_ptr<Device> with_timed_kernels(std::unique_ptr<Device> cpu, std::vector<KernelCall>& calls);

}  // namespace yoke
