#pragma once

#include "base/numbers.h"
#include "kernels/cpu/vector/simd.h"

namespace yoke::cpu::YOKE_ISA {

// Asks for a matrix a few cache lines at a time, so that it arrives while the tiles before it are computed.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const View& view, int64_t steps)
      : row_(static_cast<const char*>(view.data)),
        rows_left_(view.cols == 0 ? 0 : view.rows),
        stride_(view.stride * size_of(view.dtype)),
        row_bytes_(view.cols * size_of(view.dtype) + reinterpret_cast<intptr_t>(row_) % cache_line),
        lines_per_step_(ceil_div(view.rows * ceil_div(row_bytes_, cache_line), steps)) {}

  YOKE_INLINE void step() {
    for (int64_t i = 0; i < lines_per_step_ && rows_left_ > 0; ++i) {
      __builtin_prefetch(row_ + offset_, 0, 2);
      offset_ += cache_line;
      if (offset_ < row_bytes_) continue;
      offset_ = 0;
      row_ += stride_;
      --rows_left_;
    }
  }

 private:
  const char* row_ = nullptr;
  int64_t rows_left_ = 0;
  int64_t stride_ = 0;
  int64_t row_bytes_ = 0;
  int64_t lines_per_step_ = 0;
  int64_t offset_ = 0;
};

}  // namespace yoke::cpu::YOKE_ISA
