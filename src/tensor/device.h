#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "tensor/pool.h"
#include "tensor/view.h"

namespace yoke {

class Kernels;

struct DeviceInfo {
  std::string kind;         // As the setting `device` names it.
  std::string description;  // For the log: "cpu (2 threads, avx2)".
  int64_t total_memory = 0;
  bool fast_bf16 = false;  // Whether bf16 products outrun fp32 ones.
  // Tokens that a microbatch needs to keep the device busy; more only cost memory.
  int64_t saturating_tokens = 0;
  // Rows of logits that the loss forms at a time.
  int64_t loss_chunk_rows = 0;
  // A product is cut into pieces no thinner than this, for collectives to run beside. 0 where they would take
  // the same cores.
  int64_t thinnest_piece = 0;
  double peak_bf16_flops = 0;  // 0 where it is not known.
  bool holds_data = true;      // False for the counting device: nothing needs to be prepared for it.
  bool on_host = false;  // Whether the host can address its memory, and its work ends before calls return.
};

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// Copies of device memory that are on their way to the host.
class Snapshot {
 public:
  virtual ~Snapshot() = default;
  // The copy of each view, valid until the device's next snapshot. Any thread may call it.
  virtual const std::vector<const std::byte*>& wait() = 0;
};

// Memory and one ordered stream of work. Code above the kernels never touches a device's memory itself,
// and assumes that work has ended only after `synchronize`. A device outlives its tensors.
class Device {
 public:
  virtual ~Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  const DeviceInfo& info() const { return info_; }
  const Pool& pool() const { return pool_; }
  virtual Kernels& kernels() = 0;

  // Aligned to Pool::alignment, and not cleared.
  std::byte* allocate(int64_t bytes);
  void release(std::byte* data);
  // Takes this much in one piece if it can be had, which leaves fewer gaps than growing bit by bit.
  void reserve(int64_t bytes);
  void forget_peak() { pool_.forget_peak(); }
  // The total, less what other programs hold now where that is not theirs to give back.
  virtual int64_t available_memory() const { return info_.total_memory; }

  // `host` may be reused as soon as this returns.
  virtual void upload(void* data, const void* host, int64_t bytes) = 0;
  // Waits for the work before it.
  virtual void download(void* host, const void* data, int64_t bytes) = 0;
  virtual void synchronize() = 0;

  // Starts to copy contiguous views out, as they are after the work so far, while later work goes on. Null
  // where the host has no room for that, or would gain nothing.
  virtual std::unique_ptr<Snapshot> snapshot(std::span<const View> /*views*/) { return nullptr; }
  // Holds later work back until those copies are made. Work that writes the views must come after it.
  virtual void await_snapshot() {}

  // Where offloaded tensors wait: pinned memory, for a GPU. Uploads to it and downloads from it wait for
  // nothing.
  virtual Device& host() = 0;
  // Copies to and from host(). One starts after the work so far, and goes on beside later work until `await`,
  // which each needs once, orders that work after it. Until then neither side may be written or freed.
  using Copy = int64_t;
  virtual Copy copy_out(void* host, const void* data, int64_t bytes);
  virtual Copy copy_in(void* data, const void* host, int64_t bytes);
  virtual void await(Copy /*copy*/) {}

 protected:
  explicit Device(DeviceInfo info) : info_(std::move(info)) {}

  // Null when there is no room. The subclass frees all of pool().segments() when it is destroyed.
  virtual std::byte* new_segment(int64_t bytes) = 0;
  virtual void on_allocate(std::byte* /*data*/, int64_t /*bytes*/) {}
  virtual void on_release(std::byte* /*data*/) {}

 private:
  DeviceInfo info_;
  Pool pool_;
};

}  // namespace yoke
