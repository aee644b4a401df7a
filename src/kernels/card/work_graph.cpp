#include "kernels/card/work_graph.h"

#include <algorithm>
#include <cstring>
#include <exception>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

namespace yoke {
namespace {

int64_t slot_bytes(WorkGraph::Bytes upload) { return round_up(std::ssize(upload), Pool::alignment); }

}  // namespace

WorkGraph::WorkGraph(GpuDevice& device, std::span<const Bytes> uploads, int64_t table_bytes)
    : device_(device),
      runtime_(device.runtime_),
      pinned_(nullptr, {&runtime_, &gpu::Runtime::free_pinned}),
      table_(runtime_.allocate(table_bytes), {&runtime_, &gpu::Runtime::free}) {
  if (!table_) fail("the card has no {} left for a graph's arguments", format_bytes(table_bytes));
  runtime_.note_tensor(table_.get(), table_bytes);

  int64_t total = 0;
  for (const Bytes upload : uploads) total += slot_bytes(upload);
  pinned_.reset(runtime_.allocate_pinned(std::max<int64_t>(total, 1)));
  if (!pinned_) fail("the host has no {} left to pin for a graph's inputs", format_bytes(total));
  std::byte* next = pinned_.get();
  for (const Bytes upload : uploads) {
    slots_.emplace_back(next, upload.size());
    next += slot_bytes(upload);
  }
  fill(uploads);
}

void WorkGraph::fill(std::span<const Bytes> uploads) {
  YOKE_CHECK(std::ranges::equal(uploads, slots_, [](Bytes a, Bytes b) { return a.size() == b.size(); }));
  for (size_t i = 0; i < slots_.size(); ++i) std::ranges::copy(uploads[i], slots_[i].begin());
}

// An upload that nobody announced would bring the same bytes at every launch.
void WorkGraph::capture_upload(void* data, const void* host, int64_t bytes) {
  const Bytes slot = captured_uploads_ < slots_.size() ? slots_[captured_uploads_] : Bytes();
  if (slot.empty() || std::ssize(slot) != bytes || std::memcmp(slot.data(), host, bytes) != 0)
    fail("the work uploads {} that are not among its inputs", format_bytes(bytes));
  runtime_.copy_in(gpu::Stream::compute, data, slot.data(), bytes);
  ++captured_uploads_;
}

void WorkGraph::capture(FunctionRef<void()> work) {
  tenancy_ = device_.tenancy();
  runtime_.begin_capture();
  device_.capturing_ = this;
  // The capture has to end in any case, and the first fault is the one that says why.
  std::exception_ptr fault;
  const auto attempt = [&](FunctionRef<void()> part) {
    try {
      part();
    } catch (...) {
      if (!fault) fault = std::current_exception();
    }
  };
  attempt(work);
  device_.capturing_ = nullptr;
  attempt([&] { graph_ = runtime_.end_capture(); });
  if (fault) std::rethrow_exception(fault);
  if (captured_uploads_ != slots_.size()) fail("the work does not upload all its inputs");
  if (device_.tenancy() != tenancy_) fail("the work leaves other tensors than it found");
}

void WorkGraph::launch(std::span<const Bytes> uploads, Bytes table) {
  YOKE_CHECK(graph_ != nullptr && device_.tenancy() == tenancy_);
  fill(uploads);
  device_.upload(table_.get(), table.data(), std::ssize(table));
  device_.await_snapshot();
  graph_->launch();
}

}  // namespace yoke
