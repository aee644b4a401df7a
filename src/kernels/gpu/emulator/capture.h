// A stream capture on the emulated card, under CUDA's rules.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "kernels/gpu/runtime.h"

namespace yoke::gpu::emulator {

// It is reached when `position` pieces of the stream's work are done.
struct Point {
  Stream stream = Stream::compute;
  int64_t position = 0;

  bool operator==(const Point&) const = default;
};

struct Work {
  std::function<void()> run;
  Point needs;
};

// Positions count from the start of the capture.
using CapturedWork = std::map<Stream, std::vector<Work>>;

class Capture {
 public:
  bool holds(Stream stream) const { return work_.contains(stream); }
  bool has_recorded(Event event) const { return marks_.contains(event); }
  bool is_on_this_thread() const { return thread_ == std::this_thread::get_id(); }

  // These two are for a stream that it holds.
  void add(Stream stream, std::function<void()> run);
  void record(Event event, Stream stream);
  // For an event that it has recorded. From then on it holds the stream.
  void wait(Stream stream, Event event);

  void spoil(const std::string& breach);
  // Throws a std::runtime_error after a breach, or for work that the compute stream has not waited for.
  CapturedWork finish();

 private:
  // How much of each stream's work something comes after. Waits do not count as work.
  using Past = std::map<Stream, int64_t>;

  struct Mark {
    Point point;
    Past past;
  };

  std::thread::id thread_ = std::this_thread::get_id();
  CapturedWork work_ = {{Stream::compute, {}}};
  std::map<Stream, Past> pasts_;  // Of each stream's end.
  std::map<Event, Mark> marks_;
  std::string breach_;  // The first.
};

}  // namespace yoke::gpu::emulator
