// One card's memory, streams, events and graphs. CUDA, HIP and the emulator each implement it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace yoke::gpu {

struct Card {
  std::string name;          // As the driver gives it: "NVIDIA H100 80GB HBM3".
  std::string architecture;  // "sm_90", "gfx90a", "emulated".
  int64_t total_memory = 0;
  int multiprocessors = 0;
  int warp_size = 0;
  int shared_bytes = 0;  // The most that one block may ask for.
  // These say which card of its host it is, whatever its index. The partitions of one card (MIG) have one
  // address on the bus, and a UUID each. An emulated card has neither.
  std::string bus_address;
  std::string uuid;
};

// Kernels run on `compute`. Work on one stream is ordered; work on two is not, except through events.
// `make_stream` gives further values.
enum class Stream : uint8_t { compute, transfer };

// Where two streams have kernels ready, those of a high one get the card's room first.
enum class Priority : uint8_t { normal, high };

using Event = int;

// Captured work, with the arguments and addresses that it had then. Its runtime outlives it.
class Graph {
 public:
  virtual ~Graph() = default;
  // Queues all of it on the compute stream.
  virtual void launch() = 0;
};

// Every failure is a std::runtime_error that names the call. A fault in queued work surfaces at a later call.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual const Card& card() const = 0;
  virtual int64_t free_memory() const = 0;

  // Aligned to 256 bytes; null when there is no room. Freeing waits for all queued work, and never throws.
  virtual std::byte* allocate(int64_t bytes) = 0;
  virtual void free(std::byte* data) = 0;
  virtual std::byte* allocate_pinned(int64_t bytes) = 0;
  virtual void free_pinned(std::byte* data) = 0;

  // The pool has cut a tensor from an allocation, or taken it back, at this point of the compute stream.
  // Only the emulator cares: to it, memory outside tensors cannot be touched, and a new one is unwritten.
  virtual void note_tensor(std::byte* /*data*/, int64_t /*bytes*/) {}
  virtual void note_release(std::byte* /*data*/) {}

  // These only queue the copy, so the pinned side must stay as it is until a later event has been reached.
  virtual void copy_in(Stream stream, void* data, const std::byte* pinned, int64_t bytes) = 0;
  virtual void copy_out(Stream stream, std::byte* pinned, const void* data, int64_t bytes) = 0;

  // A stream lives as long as the runtime.
  virtual Stream make_stream(Priority priority) = 0;
  // What the vendor's libraries take for it: a cudaStream_t or a hipStream_t.
  virtual void* native_handle(Stream stream) = 0;
  // The vendor's libraries work on the card that is current for their thread. This makes it this one.
  virtual void make_current() const {}

  // An event lives as long as the runtime, and may be recorded again. One never recorded counts as reached.
  virtual Event make_event() = 0;
  // Cheaper, but not for `seconds_between`.
  virtual Event make_untimed_event() { return make_event(); }
  virtual void record(Event event, Stream stream) = 0;
  // Later work on the stream waits for the event's latest record.
  virtual void wait(Stream stream, Event event) = 0;
  // The host waits. This one call may come from any thread.
  virtual void synchronize(Event event) = 0;
  // Both must have been reached.
  virtual double seconds_between(Event first, Event second) = 0;

  // Between these two, work on the compute stream does not run but goes into a graph, and so does that of a
  // stream which waits for an event of the capture. The compute stream must in turn wait for all such work.
  // Meanwhile this thread may not allocate, free or wait, nor may a captured stream wait for an earlier
  // event. A breach spoils the capture: the second call then throws, and ends it all the same.
  virtual void begin_capture() = 0;
  virtual std::unique_ptr<Graph> end_capture() = 0;
  // The kernels, copies and graphs that the host has queued to run. Only the emulator counts them.
  virtual std::optional<int64_t> launches() const { return std::nullopt; }
};

}  // namespace yoke::gpu
