#pragma once

#include "kernels/gpu/elements.h"
#include "kernels/gpu/teams.h"

namespace yoke::gpu {

// One thread's part in a kernel's `largest`. Magnitudes are compared as integers, among which a NaN is the
// largest.
struct Largest {
  uint32_t bits = 0;

  YOKE_DEVICE void note(float x) { bits = larger(bits, std::bit_cast<uint32_t>(x) & 0x7fffffffU); }

  template <int n>
  YOKE_DEVICE void note(const Floats<n>& values) {
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) note(values[i]);
  }

  // Every thread of the block calls it, and each team makes one atomic. It does nothing for null.
  YOKE_DEVICE void raise(uint32_t* total, int team) const {
    if (total == nullptr) return;
    const uint32_t all = team_reduce(bits, team, [](uint32_t a, uint32_t b) { return larger(a, b); });
    // Rounding keeps the order, so only the winner needs it.
    if (thread_index() % team == 0)
      atomic_max(total, uint32_t{to_bf16(std::bit_cast<float>(all)).bits} << 16);
  }

  static YOKE_DEVICE uint32_t larger(uint32_t a, uint32_t b) { return a > b ? a : b; }
};

// store_floats, which gives its part in a `largest`. That costs nothing where it is not used.
template <class T, int n>
YOKE_DEVICE Largest store_and_note(T* data, const Floats<n>& values, Largest so_far = {}) {
  store_floats(data, values);
  so_far.note(values);
  return so_far;
}

}  // namespace yoke::gpu
