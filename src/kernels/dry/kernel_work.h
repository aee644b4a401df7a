// What the counting device learns of each kernel.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "tensor/view.h"

namespace yoke {

struct KernelWork {
  // A pass only reads and writes memory, as far as time goes. A search is the pass that finds a tensor's
  // largest magnitude and does nothing else.
  enum class Kind : uint8_t { product, attention, scan, pass, search };

  Kind kind = Kind::pass;
  double bytes = 0;  // Read and written, each view once.
  double flops = 0;
  DType type = DType::f32;
  std::array<int64_t, 3> sides{};  // Of a product: m, n and k. Of a grouped one, those of the mean expert.
};

template <class... Views>
double bytes_in(const Views&... views) {
  return static_cast<double>(((views.size() * size_of(views.dtype)) + ...));
}

struct WorkTally {
  double flops = 0;
  std::function<void(const KernelWork&)> listener;

  void add(const KernelWork& work) {
    flops += work.flops;
    if (listener) listener(work);
  }
  template <class... Views>
  void add_pass(const Views&... views) {
    add({.bytes = bytes_in(views...)});
  }
};

}  // namespace yoke
