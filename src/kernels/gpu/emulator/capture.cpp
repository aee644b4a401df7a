#include "kernels/gpu/emulator/capture.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace yoke::gpu::emulator {

void Capture::add(Stream stream, std::function<void()> run) {
  work_.at(stream).push_back({std::move(run), {}});
  ++pasts_[stream][stream];
}

void Capture::record(Event event, Stream stream) {
  marks_[event] = {{stream, std::ssize(work_.at(stream))}, pasts_[stream]};
}

void Capture::wait(Stream stream, Event event) {
  const Mark& mark = marks_.at(event);
  work_[stream].push_back({[] {}, mark.point});
  Past& past = pasts_[stream];
  for (const auto& [other, count] : mark.past) past[other] = std::max(past[other], count);
}

void Capture::spoil(const std::string& breach) {
  if (breach_.empty()) breach_ = breach;
}

CapturedWork Capture::finish() {
  if (!is_on_this_thread()) spoil("another thread began it");
  for (const auto& [stream, work] : work_) {
    if (pasts_[Stream::compute][stream] < pasts_[stream][stream])
      spoil("the compute stream has not waited for all that branched off it");
  }
  if (!breach_.empty()) throw std::runtime_error("end_capture: the capture is spoiled: " + breach_);
  return std::move(work_);
}

}  // namespace yoke::gpu::emulator
