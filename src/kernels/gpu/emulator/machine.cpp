#include "kernels/gpu/emulator/machine.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "kernels/gpu/emulator/shared_memory.h"

namespace yoke::gpu::emulator {
namespace {

int64_t total_memory() {
  const char* setting = std::getenv("YOKE_EMULATED_MEMORY");
  if (setting == nullptr || *setting == '\0') return int64_t{16} << 30;
  const char* last = setting + std::strlen(setting);
  int64_t bytes = 0;
  if (std::from_chars(setting, last, bytes).ptr != last || bytes <= 0)
    throw std::runtime_error(std::string("YOKE_EMULATED_MEMORY is '") + setting +
                             "'. Set it to a number of bytes, such as 1073741824");
  return bytes;
}

}  // namespace

Card emulated_card() {
  return {.name = "emulator",
          .architecture = "emulated",
          .total_memory = total_memory(),
          .multiprocessors = 3,
          .warp_size = warp_size,
          .shared_bytes = most_shared_bytes};
}

void enqueue(Machine& machine, const Launch& shape, const char* name, std::function<void()> thread) {
  machine.enqueue({shape, name, std::move(thread)});
}

class Machine::Replay final : public Graph {
 public:
  Replay(Machine& machine, CapturedWork work) : machine_(machine), work_(std::move(work)) {}
  void launch() override { machine_.replay(work_); }

 private:
  Machine& machine_;
  CapturedWork work_;
};

int64_t Machine::free_memory() const {
  const std::scoped_lock lock(mutex_);
  return card_.total_memory - memory_.allocated_bytes();
}

std::byte* Machine::allocate(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  forbid_in_capture("allocate");
  return bytes <= card_.total_memory - memory_.allocated_bytes() ? memory_.allocate(bytes) : nullptr;
}

void Machine::free(std::byte* data) {
  const std::scoped_lock lock(mutex_);
  drain_to_free("free");
  memory_.free(data);
}

std::byte* Machine::allocate_pinned(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  forbid_in_capture("allocate_pinned");
  Mapping mapping = map_pages(std::max<int64_t>(bytes, 1));
  std::byte* data = mapping.get();
  if (data != nullptr) pinned_.emplace(data, std::move(mapping));
  return data;
}

void Machine::free_pinned(std::byte* data) {
  const std::scoped_lock lock(mutex_);
  drain_to_free("free_pinned");
  pinned_.erase(data);
}

void Machine::note_tensor(std::byte* data, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  push(Stream::compute, [=, this] { memory_.add_tensor(data, bytes); });
}

void Machine::note_release(std::byte* data) {
  const std::scoped_lock lock(mutex_);
  push(Stream::compute, [=, this] { memory_.remove_tensor(data); });
}

void Machine::copy_in(Stream stream, void* data, const std::byte* pinned, int64_t bytes) {
  if (bytes == 0) return;
  const std::scoped_lock lock(mutex_);
  require_pinned("copy_in", pinned, bytes);
  push_launch(stream, [=, this] { memory_.copy_in(data, pinned, bytes); });
}

void Machine::copy_out(Stream stream, std::byte* pinned, const void* data, int64_t bytes) {
  if (bytes == 0) return;
  const std::scoped_lock lock(mutex_);
  require_pinned("copy_out", pinned, bytes);
  push_launch(stream, [=, this] { memory_.copy_out(pinned, data, bytes); });
}

void Machine::enqueue(Kernel kernel) {
  if (kernel.shape.x == 0 || kernel.shape.y == 0) return;
  check_limits(kernel);
  const std::scoped_lock lock(mutex_);
  kernel_backwards_ = !kernel_backwards_;
  push_launch(Stream::compute, [this, queued = std::move(kernel), backwards = kernel_backwards_] {
    run(queued, memory_, backwards);
  });
}

void Machine::call(Stream stream, std::function<void()> function) {
  const std::scoped_lock lock(mutex_);
  push(stream, std::move(function));
}

Stream Machine::make_stream(Priority /*priority*/) {
  const std::scoped_lock lock(mutex_);
  if (backlogs_.size() > UINT8_MAX) throw std::runtime_error("make_stream: there are too many");
  const auto stream = static_cast<Stream>(backlogs_.size());
  backlogs_.push_back({{this, stream}});
  return stream;
}

void* Machine::native_handle(Stream stream) {
  const std::scoped_lock lock(mutex_);
  return &backlog(stream).handle;
}

Event Machine::make_event() {
  const std::scoped_lock lock(mutex_);
  records_.emplace_back();
  return static_cast<Event>(records_.size() - 1);
}

void Machine::record(Event event, Stream stream) {
  const std::scoped_lock lock(mutex_);
  if (is_capturing(stream)) {
    records_.at(event) = {.is_captured = true};
    return capture_->record(event, stream);
  }
  const Point point{stream, backlog(stream).end() + 1};
  records_.at(event) = {point, {}};
  push(stream, [=, this] {
    Record& latest = records_[event];
    if (latest.point == point) latest.time = std::chrono::steady_clock::now();
  });
}

void Machine::wait(Stream stream, Event event) {
  const std::scoped_lock lock(mutex_);
  if (records_.at(event).is_captured) {
    if (!capture_ || !capture_->has_recorded(event))
      breach("wait: the event belongs to a capture that has ended");
    return capture_->wait(stream, event);
  }
  if (is_capturing(stream))
    breach("wait: a captured stream may not wait for an event from outside the capture");
  backlog(stream).waiting.push_back({[] {}, records_.at(event).point});
}

void Machine::synchronize(Event event) {
  const std::scoped_lock lock(mutex_);
  forbid_in_capture("synchronize");
  if (records_.at(event).is_captured) breach("synchronize: the event was last recorded in a capture");
  advance(records_.at(event).point);
  if (fault_) std::rethrow_exception(std::exchange(fault_, nullptr));
}

double Machine::seconds_between(Event first, Event second) {
  const std::scoped_lock lock(mutex_);
  const auto time_of = [&](Event event) {
    const Record& latest = records_.at(event);
    if (latest.point.position == 0 || !reached(latest.point))
      throw std::runtime_error("seconds_between: an event has not been recorded and reached");
    return latest.time;
  };
  return std::chrono::duration<double>(time_of(second) - time_of(first)).count();
}

void Machine::begin_capture() {
  const std::scoped_lock lock(mutex_);
  if (capture_) breach("begin_capture: a capture is under way");
  capture_.emplace();
}

std::unique_ptr<Graph> Machine::end_capture() {
  const std::scoped_lock lock(mutex_);
  std::optional<Capture> capture = std::exchange(capture_, std::nullopt);
  if (!capture) breach("end_capture: no capture is under way");
  return std::make_unique<Replay>(*this, capture->finish());
}

std::optional<int64_t> Machine::launches() const {
  const std::scoped_lock lock(mutex_);
  return launches_;
}

// The work goes back to the streams that it came from, and so runs as late as any other.
void Machine::replay(const CapturedWork& graph) {
  const std::scoped_lock lock(mutex_);
  if (capture_) breach("a graph may not be launched during a capture");
  ++launches_;
  std::map<Stream, int64_t> starts;
  for (const auto& [stream, pieces] : graph) starts[stream] = backlog(stream).end();
  for (const auto& [stream, pieces] : graph) {
    for (const Work& work : pieces) {
      backlog(stream).waiting.push_back(
          {work.run, {work.needs.stream, starts.at(work.needs.stream) + work.needs.position}});
    }
  }
}

void Machine::breach(const std::string& message) {
  if (capture_) capture_->spoil(message);
  throw std::runtime_error(message);
}

void Machine::forbid_in_capture(const char* call) {
  if (capture_ && capture_->is_on_this_thread())
    breach(call + std::string(": not permitted during a capture"));
}

void Machine::drain_to_free(const char* call) {
  if (capture_ && capture_->is_on_this_thread())
    capture_->spoil(call + std::string(": not permitted during a capture"));
  drain();
}

void Machine::push(Stream stream, std::function<void()> run) {
  if (is_capturing(stream)) return capture_->add(stream, std::move(run));
  backlog(stream).waiting.push_back({std::move(run), {}});
}

void Machine::push_launch(Stream stream, std::function<void()> run) {
  if (!is_capturing(stream)) ++launches_;
  push(stream, std::move(run));
}

void Machine::require_pinned(const char* call, const std::byte* data, int64_t bytes) const {
  if (const auto after = pinned_.upper_bound(data); after != pinned_.begin()) {
    const auto& [start, mapping] = *std::prev(after);
    if (data + bytes <= start + mapping.get_deleter().bytes) return;
  }
  throw std::runtime_error(std::string(call) + ": the host's side is not inside pinned memory");
}

// Transfers that kernels wait for may run before the kernels ahead of those waits, or after them. Either
// order hides one kind of missing wait, so they take turns.
void Machine::take_turns_with_transfers(int64_t position) {
  const Backlog& kernels = backlog(Stream::compute);
  std::map<Stream, int64_t> needed;
  for (int64_t i = 0; i < position - kernels.done; ++i) {
    const Point needs = kernels.waiting[i].needs;
    if (needs.stream != Stream::compute && !reached(needs))
      needed[needs.stream] = std::max(needed[needs.stream], needs.position);
  }
  if (needed.empty()) return;
  transfers_early_ = !transfers_early_;
  if (!transfers_early_) return;
  for (const auto& [stream, last] : needed) advance({stream, last});
}

// Work goes on after a fault, so that the card is in order again once the fault has been thrown.
void Machine::advance(Point goal) {
  if (reached(goal)) return;
  if (goal.stream == Stream::compute) take_turns_with_transfers(goal.position);

  Backlog& mine = backlog(goal.stream);
  while (!reached(goal)) {
    advance(mine.waiting.front().needs);
    try {
      mine.waiting.front().run();
    } catch (const std::exception&) {
      if (!fault_) fault_ = std::current_exception();
    }
    mine.waiting.pop_front();
    ++mine.done;
  }
}

void Machine::drain() {
  for (const Backlog& each : backlogs_) advance({each.handle.stream, each.end()});
}

}  // namespace yoke::gpu::emulator
