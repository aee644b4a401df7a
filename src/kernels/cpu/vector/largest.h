#pragma once

#include "kernels/cpu/vector/simd.h"

namespace yoke::cpu::YOKE_ISA {

// One task's part in a kernel's `largest`, which it raises as it ends. Magnitudes are compared as integers,
// among which a NaN is the largest.
class Largest {
 public:
  YOKE_INLINE explicit Largest(const View& largest) : total_(static_cast<int32_t*>(largest.data)) {}
  Largest(const Largest&) = delete;
  Largest& operator=(const Largest&) = delete;

  YOKE_INLINE ~Largest() {
    if (total_ == nullptr) return;
    // Rounding keeps the order, so only the winners need it.
    const auto sizes = Ints(widen(narrow(Vec(sizes_))));
    int32_t own = 0;
    for (int i = 0; i < lanes; ++i) own = sizes[i] > own ? sizes[i] : own;
    int32_t seen = __atomic_load_n(total_, __ATOMIC_RELAXED);
    while (own > seen &&
           !__atomic_compare_exchange_n(total_, &seen, own, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
  }

  // Notes the first n lanes, and passes x on.
  YOKE_INLINE Vec note(Vec x, int64_t n) {
    if (total_ == nullptr) return x;
    const auto size = Ints(abs(first_lanes(x, n)));
    sizes_ = size > sizes_ ? size : sizes_;
    return x;
  }

 private:
  int32_t* total_;
  Ints sizes_{};
};

}  // namespace yoke::cpu::YOKE_ISA
