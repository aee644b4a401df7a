#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "kernels/card/gpu_device.h"

namespace yoke {

// A stretch of a GPU's work, captured once and launched many times. What differs between launches has two
// ways in: the work's own uploads, and a table on the device that its kernels read.
class WorkGraph {
 public:
  using Bytes = std::span<const std::byte>;

  // The work will upload exactly these, in this order. The table is outside the pool.
  WorkGraph(GpuDevice& device, std::span<const Bytes> uploads, int64_t table_bytes);

  const std::byte* table() const { return table_.get(); }

  // Nothing of `work` runs on the card. It may not wait for the card or make the pool grow. If this throws,
  // the device is fit for other work.
  void capture(FunctionRef<void()> work);
  // Fails unless the device's tenancy is that of the capture. The last launch must have ended.
  void launch(std::span<const Bytes> uploads, Bytes table);

 private:
  friend class GpuDevice;

  struct Free {
    gpu::Runtime* runtime;
    void (gpu::Runtime::*call)(std::byte*);

    void operator()(std::byte* data) const { (runtime->*call)(data); }
  };

  void fill(std::span<const Bytes> uploads);
  void capture_upload(void* data, const void* host, int64_t bytes);

  GpuDevice& device_;
  gpu::Runtime& runtime_;
  std::unique_ptr<gpu::Graph> graph_;  // It ends after the memory, whose freeing waits for its last launch.
  std::unique_ptr<std::byte, Free> pinned_;
  std::unique_ptr<std::byte, Free> table_;
  std::vector<std::span<std::byte>> slots_;  // In `pinned_`, one for each upload.
  size_t captured_uploads_ = 0;
  Tenancy tenancy_;
};

}  // namespace yoke
