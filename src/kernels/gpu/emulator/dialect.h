// kernels/gpu/dialect.h for the host's compiler: a thread is a fiber.
#pragma once

#include <cstring>
#include <functional>
#include <source_location>

#define YOKE_KERNEL(threads)
#define YOKE_KERNEL_OF(threads, blocks)
#define YOKE_DEVICE inline
#define YOKE_UNROLL

namespace yoke::gpu {

constexpr int warp_size = YOKE_EMULATED_WARP;

namespace emulator {

class Machine;

// Tells one barrier from another, which a return address cannot: the optimizer copies and merges calls.
using Site = std::source_location;

struct Position {
  int thread = 0;
  int64_t block_x = 0;
  int64_t block_y = 0;
  int64_t grid_x = 0;
  std::byte* shared = nullptr;
};
// Of the one thread that is running.
[[gnu::visibility("hidden")]] inline Position running;

constexpr int most_exchanged = 64;

// Where the running warp's lanes leave their values, and then the wait for all of them to have done so.
std::byte* exchange_buffer();
void meet_warp(int bytes, Site site);

// Every lane of the warp gives `bytes`, at most 64, and gets all of them, lane after lane. They stay valid
// until this lane's next call.
[[gnu::always_inline]] inline const std::byte* exchange(const void* mine, int bytes,
                                                        Site site = Site::current()) {
  std::byte* all = exchange_buffer();
  if (bytes <= most_exchanged)
    std::memcpy(all + static_cast<size_t>(running.thread) % warp_size * bytes, mine, bytes);
  meet_warp(bytes, site);
  return all;
}

// Where the host keeps these bytes of the device. An access that is at fault does not return.
const std::byte* for_reading(const void* data, int bytes, int alignment, Site site);
std::byte* for_writing(void* data, int bytes, int alignment, Site site);

void wait_copies(int unfinished);
// `name` must outlive the machine.
void enqueue(Machine& machine, const Launch& shape, const char* name, std::function<void()> thread);

}  // namespace emulator

inline int thread_index() { return emulator::running.thread; }
inline int64_t block_x() { return emulator::running.block_x; }
inline int64_t block_y() { return emulator::running.block_y; }
inline int64_t grid_x() { return emulator::running.grid_x; }
inline std::byte* shared_memory() { return emulator::running.shared; }

void barrier(emulator::Site site = emulator::Site::current());
inline void warp_barrier(emulator::Site site = emulator::Site::current()) { emulator::meet_warp(0, site); }

template <class T>
T shuffle(T value, int lane, emulator::Site site = emulator::Site::current()) {
  const std::byte* all = emulator::exchange(&value, sizeof value, site);
  std::memcpy(&value, all + static_cast<size_t>(lane) % warp_size * sizeof value, sizeof value);
  return value;
}

template <class T>
T shuffle_xor(T value, int mask, emulator::Site site = emulator::Site::current()) {
  return gpu::shuffle(value, thread_index() ^ mask, site);
}

template <class T>
T load(const T* data, emulator::Site site = emulator::Site::current()) {
  T value;
  std::memcpy(static_cast<void*>(&value), emulator::for_reading(data, sizeof value, alignof(T), site),
              sizeof value);
  return value;
}

template <class T>
void store(T* data, T value, emulator::Site site = emulator::Site::current()) {
  std::memcpy(emulator::for_writing(data, sizeof value, alignof(T), site), &value, sizeof value);
}

inline void atomic_add(float* data, float value, emulator::Site site = emulator::Site::current()) {
  store(data, load(data, site) + value, site);
}

inline void atomic_max(uint32_t* data, uint32_t value, emulator::Site site = emulator::Site::current()) {
  if (value > load(data, site)) store(data, value, site);
}

void copy_to_shared(void* shared, const void* data, bool valid,
                    emulator::Site site = emulator::Site::current());
void commit_copies();
template <int unfinished>
void wait_copies() {
  emulator::wait_copies(unfinished);
}

inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_log2(float x) { return std::log2(x); }
inline float fast_rsqrt(float x) { return 1 / std::sqrt(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

struct Queue {
  emulator::Machine* machine;
};

template <auto kernel, class... Args>
void launch(Queue queue, const Launch& shape, Args... args) {
  emulator::enqueue(*queue.machine, shape, __PRETTY_FUNCTION__, [args...] { kernel(args...); });
}

}  // namespace yoke::gpu
