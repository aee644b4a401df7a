#include "kernels/card/gpu_device.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/numbers.h"
#include "base/text.h"
#include "kernels/card/card_sizes.h"
#include "kernels/card/peaks.h"
#include "kernels/card/work_graph.h"
#include "tensor/host_memory.h"
#include "tensor/view_bytes.h"

namespace yoke {
namespace {

using gpu::Stream;

constexpr int64_t stage_bytes = int64_t{16} << 20;

DeviceInfo describe(const std::string& kind, const gpu::Card& card) {
  const bool real = kind != "emulated";
  return {.kind = kind,
          .description = real ? fmt::format("{} ({}, {}, {})", kind, card.name, card.architecture,
                                            format_bytes(card.total_memory))
                              : fmt::format("emulated (warps of {})", card.warp_size),
          .total_memory = card.total_memory,
          .fast_bf16 = real,
          .saturating_tokens = real ? card_saturating_tokens : 1024,
          .loss_chunk_rows = real ? card_loss_chunk_rows : 64,
          .thinnest_piece = real ? card_thinnest_piece : 16,
          .peak_bf16_flops = peak_bf16_flops(card)};
}

}  // namespace

class GpuDevice::PinnedSnapshot final : public Snapshot {
 public:
  PinnedSnapshot(const GpuDevice& device, std::vector<const std::byte*> copies)
      : device_(device), copies_(std::move(copies)) {}

  const std::vector<const std::byte*>& wait() override {
    device_.runtime_.synchronize(device_.snapshot_taken_);
    device_.fail_if_spoiled();
    return copies_;
  }

 private:
  const GpuDevice& device_;
  std::vector<const std::byte*> copies_;
};

GpuDevice::GpuDevice(const std::string& kind, std::unique_ptr<gpu::Backend> backend, int local_size)
    : Device(describe(kind, backend->runtime().card())),
      backend_(std::move(backend)),
      runtime_(backend_->runtime()),
      host_(std::make_unique<HostMemory>(
          [this](int64_t bytes) { return runtime_.allocate_pinned(bytes); },
          [this](const Pool::Segment& segment) { runtime_.free_pinned(segment.data); })),
      marker_(runtime_.make_event()),
      inbound_(runtime_.make_stream(gpu::Priority::normal)),
      outbound_(runtime_.make_stream(gpu::Priority::normal)),
      copies_(runtime_),
      staging_(runtime_.allocate_pinned(stage_bytes * std::ssize(stages_))),
      local_size_(local_size),
      snapshot_taken_(runtime_.make_event()) {
  if (staging_ == nullptr)
    fail("{}: the host has no {} left to pin for transfers.", kind,
         format_bytes(stage_bytes * std::ssize(stages_)));
  for (Stage& stage : stages_) stage.emptied = runtime_.make_event();
}

GpuDevice::~GpuDevice() {
  for (const Pool::Segment& segment : pool().segments()) runtime_.free(segment.data);
  runtime_.free_pinned(staging_);
  if (snapshot_memory_ != nullptr) runtime_.free_pinned(snapshot_memory_);
}

int64_t GpuDevice::available_memory() const { return runtime_.free_memory() + pool().reserved_bytes(); }

std::byte* GpuDevice::new_segment(int64_t bytes) { return runtime_.allocate(bytes); }

void GpuDevice::on_allocate(std::byte* data, int64_t bytes) {
  serials_[data] = ++last_serial_;
  serial_sum_ += last_serial_;
  runtime_.note_tensor(data, bytes);
}

void GpuDevice::on_release(std::byte* data) {
  serial_sum_ -= serials_[data];
  serials_.erase(data);
  runtime_.note_release(data);
}

void GpuDevice::wait_for(gpu::Event event) {
  ++host_waits_;
  runtime_.synchronize(event);
  fail_if_spoiled();
}

void GpuDevice::spoil(const std::string& reason) {
  const std::scoped_lock lock(spoiled_mutex_);
  if (spoiled_by_.empty()) spoiled_by_ = reason;
}

void GpuDevice::fail_if_spoiled() const {
  const std::scoped_lock lock(spoiled_mutex_);
  if (!spoiled_by_.empty()) fail("{}", spoiled_by_);
}

// The stages are filled in turn, so the host waits only when it is all of them ahead of the card.
std::byte* GpuDevice::staging_room(int64_t bytes) {
  if (stage_filled_ + bytes > stage_bytes) {
    runtime_.record(stages_[stage_].emptied, Stream::compute);
    stages_[stage_].in_use = true;
    stage_ = (stage_ + 1) % std::ssize(stages_);
    stage_filled_ = 0;
    if (std::exchange(stages_[stage_].in_use, false)) wait_for(stages_[stage_].emptied);
  }
  return staging_ + stage_ * stage_bytes +
         std::exchange(stage_filled_, stage_filled_ + round_up(bytes, Pool::alignment));
}

void GpuDevice::upload(void* data, const void* host, int64_t bytes) {
  if (capturing_ != nullptr) return capturing_->capture_upload(data, host, bytes);
  for (int64_t done = 0; done < bytes; done += stage_bytes) {
    const int64_t size = std::min(stage_bytes, bytes - done);
    std::byte* pinned = staging_room(size);
    std::memcpy(pinned, static_cast<const std::byte*>(host) + done, size);
    runtime_.copy_in(Stream::compute, static_cast<std::byte*>(data) + done, pinned, size);
  }
}

void GpuDevice::download(void* host, const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += stage_bytes) {
    const int64_t size = std::min(stage_bytes, bytes - done);
    std::byte* pinned = staging_room(size);
    runtime_.copy_out(Stream::compute, pinned, static_cast<const std::byte*>(data) + done, size);
    synchronize();
    std::memcpy(static_cast<std::byte*>(host) + done, pinned, size);
  }
}

void GpuDevice::synchronize() {
  runtime_.record(marker_, Stream::compute);
  wait_for(marker_);
  for (Stage& stage : stages_) stage.in_use = false;
  stage_filled_ = 0;
}

Device::Copy GpuDevice::copy_out(void* host, const void* data, int64_t bytes) {
  return copies_.branch(outbound_,
                        [&] { runtime_.copy_out(outbound_, static_cast<std::byte*>(host), data, bytes); });
}

Device::Copy GpuDevice::copy_in(void* data, const void* host, int64_t bytes) {
  return copies_.branch(
      inbound_, [&] { runtime_.copy_in(inbound_, data, static_cast<const std::byte*>(host), bytes); });
}

std::unique_ptr<Snapshot> GpuDevice::snapshot(std::span<const View> views) {
  int64_t total = 0;
  for (const View& view : views) total += contiguous_bytes(view);
  if (total > snapshot_bytes_) {
    if (snapshot_memory_ != nullptr) runtime_.free_pinned(snapshot_memory_);
    // Pinned memory cannot be swapped or reclaimed, so a node's ranks together take at most half of the
    // host's, with what they have offloaded.
    const int64_t room = host_memory_bytes() / 2 / local_size_ - host_->pool().reserved_bytes();
    snapshot_memory_ = total <= room ? runtime_.allocate_pinned(total) : nullptr;
    snapshot_bytes_ = snapshot_memory_ != nullptr ? total : 0;
  }
  if (snapshot_memory_ == nullptr) return nullptr;

  runtime_.record(marker_, Stream::compute);
  runtime_.wait(Stream::transfer, marker_);
  std::vector<const std::byte*> copies;
  std::byte* next = snapshot_memory_;
  for (const View& view : views) {
    runtime_.copy_out(Stream::transfer, next, view.data, contiguous_bytes(view));
    copies.push_back(std::exchange(next, next + contiguous_bytes(view)));
  }
  runtime_.record(snapshot_taken_, Stream::transfer);
  return std::make_unique<PinnedSnapshot>(*this, std::move(copies));
}

// A capture may not wait for an event from before it, so the graph's launch does.
void GpuDevice::await_snapshot() {
  if (capturing_ == nullptr) runtime_.wait(Stream::compute, snapshot_taken_);
}

}  // namespace yoke
