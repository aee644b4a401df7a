#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "kernels/gpu/backend.h"
#include "kernels/gpu/side_work.h"
#include "tensor/device.h"

namespace yoke {

class WorkGraph;

// Equal at two times only if the very same tensors exist, in the same segments. The pool then answers the
// same requests with the same addresses.
struct Tenancy {
  int64_t tensors = 0;
  uint64_t serial_sum = 0;  // Tensors are numbered as they are made, so any exchange raises it.
  int64_t segments = 0;

  bool operator==(const Tenancy&) const = default;
};

// The host's side of any GPU, the emulated one included.
class GpuDevice final : public Device {
 public:
  // `local_size` ranks, this one among them, share the host's memory.
  GpuDevice(const std::string& kind, std::unique_ptr<gpu::Backend> backend, int local_size = 1);
  ~GpuDevice() override;

  gpu::Backend& backend() { return *backend_; }
  // How often this thread has waited for the card.
  int64_t host_waits() const { return host_waits_; }
  Tenancy tenancy() const { return {std::ssize(serials_), serial_sum_, std::ssize(pool().segments())}; }
  // Says that queued work may end without its results, as an aborted collective does. Every wait that ends
  // after this fails with `reason`, so that nothing wrong is logged or saved. Any thread may call it.
  void spoil(const std::string& reason);

  Kernels& kernels() override { return *backend_; }
  int64_t available_memory() const override;
  void upload(void* data, const void* host, int64_t bytes) override;
  void download(void* host, const void* data, int64_t bytes) override;
  void synchronize() override;
  std::unique_ptr<Snapshot> snapshot(std::span<const View> views) override;
  void await_snapshot() override;
  Device& host() override { return *host_; }
  Copy copy_out(void* host, const void* data, int64_t bytes) override;
  Copy copy_in(void* data, const void* host, int64_t bytes) override;
  void await(Copy copy) override { copies_.join(copy); }

 private:
  class PinnedSnapshot;
  friend class WorkGraph;

  // A piece of pinned memory that transfers pass through.
  struct Stage {
    gpu::Event emptied = 0;
    bool in_use = false;  // Whether a queued copy may still read it.
  };

  std::byte* new_segment(int64_t bytes) override;
  void on_allocate(std::byte* data, int64_t bytes) override;
  void on_release(std::byte* data) override;
  std::byte* staging_room(int64_t bytes);
  void wait_for(gpu::Event event);
  void fail_if_spoiled() const;

  std::unique_ptr<gpu::Backend> backend_;
  gpu::Runtime& runtime_;
  std::unique_ptr<Device> host_;
  gpu::Event marker_;
  int64_t host_waits_ = 0;
  mutable std::mutex spoiled_mutex_;
  std::string spoiled_by_;

  std::unordered_map<const std::byte*, uint64_t> serials_;  // Of the tensors that exist.
  uint64_t last_serial_ = 0;
  uint64_t serial_sum_ = 0;
  WorkGraph* capturing_ = nullptr;

  // A stream for each direction, so that both go on at once. Snapshots have a third, and hold up neither.
  gpu::Stream inbound_;
  gpu::Stream outbound_;
  gpu::SideWork copies_;

  std::byte* staging_;
  std::array<Stage, 4> stages_;
  int64_t stage_ = 0;
  int64_t stage_filled_ = 0;

  int local_size_;
  gpu::Event snapshot_taken_;
  std::byte* snapshot_memory_ = nullptr;  // Kept, because pinning is slow.
  int64_t snapshot_bytes_ = 0;
};

}  // namespace yoke
