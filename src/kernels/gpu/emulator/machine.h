// The emulated card. Queued work runs as late as it may: only when the host waits, and then only what the
// event depends on. A missing wait therefore reads stale data every time.
#pragma once

#include <chrono>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "kernels/gpu/emulator/capture.h"
#include "kernels/gpu/emulator/memory.h"
#include "kernels/gpu/emulator/processor.h"
#include "kernels/gpu/runtime.h"

namespace yoke::gpu::emulator {

// It has 16 GiB, or YOKE_EMULATED_MEMORY bytes.
Card emulated_card();

class Machine final : public Runtime {
 public:
  const Card& card() const override { return card_; }
  int64_t free_memory() const override;

  std::byte* allocate(int64_t bytes) override;
  void free(std::byte* data) override;
  std::byte* allocate_pinned(int64_t bytes) override;
  void free_pinned(std::byte* data) override;
  void note_tensor(std::byte* data, int64_t bytes) override;
  void note_release(std::byte* data) override;

  void copy_in(Stream stream, void* data, const std::byte* pinned, int64_t bytes) override;
  void copy_out(Stream stream, std::byte* pinned, const void* data, int64_t bytes) override;
  void enqueue(Kernel kernel);
  // Queues a function of the host's, which must make no call on this machine.
  void call(Stream stream, std::function<void()> function);

  // What `native_handle` points to.
  struct Handle {
    Machine* machine;
    Stream stream;
  };
  Stream make_stream(Priority priority) override;
  void* native_handle(Stream stream) override;

  Event make_event() override;
  void record(Event event, Stream stream) override;
  void wait(Stream stream, Event event) override;
  void synchronize(Event event) override;
  double seconds_between(Event first, Event second) override;

  void begin_capture() override;
  std::unique_ptr<Graph> end_capture() override;
  std::optional<int64_t> launches() const override;

 private:
  class Replay;

  struct Backlog {
    Handle handle;
    std::deque<Work> waiting;
    int64_t done = 0;

    int64_t end() const { return done + std::ssize(waiting); }
  };

  // An event's latest record.
  struct Record {
    Point point;
    std::chrono::steady_clock::time_point time;
    bool is_captured = false;  // Then it means nothing outside its capture.
  };

  Backlog& backlog(Stream stream) { return backlogs_.at(static_cast<size_t>(stream)); }
  bool reached(Point point) { return backlog(point.stream).done >= point.position; }
  bool is_capturing(Stream stream) const { return capture_ && capture_->holds(stream); }
  void push(Stream stream, std::function<void()> run);
  void push_launch(Stream stream, std::function<void()> run);
  void replay(const CapturedWork& graph);
  [[noreturn]] void breach(const std::string& message);
  void forbid_in_capture(const char* call);
  void drain_to_free(const char* call);
  void require_pinned(const char* call, const std::byte* data, int64_t bytes) const;
  void advance(Point goal);
  void take_turns_with_transfers(int64_t position);
  void drain();

  const Card card_ = emulated_card();
  mutable std::mutex mutex_;
  Memory memory_;
  std::map<const std::byte*, Mapping> pinned_;
  std::deque<Backlog> backlogs_ = {{{this, Stream::compute}}, {{this, Stream::transfer}}};
  std::vector<Record> records_;
  std::optional<Capture> capture_;
  int64_t launches_ = 0;
  std::exception_ptr fault_;  // The first that no call has thrown yet.
  bool kernel_backwards_ = true;
  bool transfers_early_ = false;
};

}  // namespace yoke::gpu::emulator
