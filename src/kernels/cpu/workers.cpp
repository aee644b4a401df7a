#include "kernels/cpu/workers.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/numbers.h"
#include "kernels/cpu/pages.h"

namespace yoke::cpu {
namespace {

constexpr int64_t scratch_bytes = Workers::scratch_floats * sizeof(float);

#if defined(__x86_64__)
constexpr uint64_t flush_bits = 0x8040;  // MXCSR's FTZ and DAZ.
uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t flush_bits = 1 << 24;  // FPCR's FZ.
uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t flush_bits = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t /*mode*/) {}
#endif

}  // namespace

Workers::Workers(int threads) : pool_(std::in_place, threads), scratch_(map_pages(threads * scratch_bytes)) {}

Workers::Workers(float* scratch) : scratch_(reinterpret_cast<std::byte*>(scratch)) {}

Workers::~Workers() {
  if (pool_) unmap_pages(scratch_, size() * scratch_bytes);
}

int Workers::size() const { return pool_ ? pool_->size() : 1; }

void Workers::run(int64_t count, FunctionRef<void(int64_t, float*)> body, Deal deal) {
  if (!pool_) {
    for (int64_t task = 0; task < count; ++task) body(task, reinterpret_cast<float*>(scratch_));
    return;
  }
  pool_->run(
      count,
      [&](int64_t task, int thread) {
        const uint64_t mode = float_mode();
        set_float_mode(mode | flush_bits);
        body(task, reinterpret_cast<float*>(scratch_ + thread * scratch_bytes));
        set_float_mode(mode);
      },
      deal);
}

void Workers::for_rows(int64_t rows, int64_t cols, FunctionRef<void(int64_t)> body) {
  if (cols == 0) return;
  // Few long tasks keep the hardware's prefetcher on its streams.
  const int64_t each = std::max(ceil_div(grain, cols), rows / (int64_t{8} * size()));
  run(ceil_div(rows, each), [&](int64_t task, float*) {
    const int64_t end = std::min(rows, (task + 1) * each);
    for (int64_t row = task * each; row < end; ++row) body(row);
  });
}

void Workers::for_pieces(int64_t rows, int64_t cols, FunctionRef<void(int64_t, int64_t, int64_t)> body) {
  if (cols <= grain) return for_rows(rows, cols, [&](int64_t row) { body(row, 0, cols); });
  const int64_t pieces = ceil_div(cols, grain);
  for_rows(rows * pieces, grain, [&](int64_t piece) {
    const int64_t col = piece % pieces * grain;
    body(piece / pieces, col, std::min(grain, cols - col));
  });
}

void await_turn(uint32_t& turn, uint32_t mine) {
  while (std::atomic_ref(turn).load(std::memory_order_acquire) != mine) std::this_thread::yield();
}

void pass_turn(uint32_t& turn) { std::atomic_ref(turn).fetch_add(1, std::memory_order_release); }

}  // namespace yoke::cpu
