// Runs work in which no element of a matrix depends on another, with one thread for each vector.
//
// An Op is a struct of arguments with `template <int n> void run(int64_t row, int64_t col) const`, which
// does n neighbours. It loads all before it stores any: its outputs may be its inputs. One that can serve a
// `largest` returns its part of that, and not void.
#pragma once

#include "kernels/gpu/divider.h"
#include "kernels/gpu/largest.h"

namespace yoke::gpu {

constexpr int each_element_threads = 256;

template <class Op, int n>
YOKE_KERNEL(each_element_threads)
void each_vector(Op op, int64_t first_row, int64_t first_col, Divider per_row, int64_t count) {
  const int64_t index = block_x() * each_element_threads + thread_index();
  if (index >= count) return;
  const Divider::Result place = per_row.divide(index);
  op.template run<n>(first_row + place.quotient, first_col + int64_t{place.remainder} * n);
}

template <class Op, int n>
YOKE_KERNEL(each_element_threads)
void each_vector_noting(Op op, int64_t first_row, int64_t first_col, Divider per_row, int64_t count,
                        uint32_t* largest) {
  Largest own;
  if (const int64_t index = block_x() * each_element_threads + thread_index(); index < count) {
    const Divider::Result place = per_row.divide(index);
    own = op.template run<n>(first_row + place.quotient, first_col + int64_t{place.remainder} * n);
  }
  own.raise(largest, each_element_threads);
}

// It takes several launches only where there are more vectors than 31 bits can count.
template <int n, class Op, class Noted = std::nullptr_t>
void launch_vectors(Queue queue, const Op& op, int64_t rows, int64_t first_col, int64_t vectors,
                    [[maybe_unused]] Noted largest = {}) {
  for (int64_t done = 0; done < vectors; done += Divider::limit) {
    const int64_t per_row = std::min(Divider::limit, vectors - done);
    const int64_t band = Divider::limit / per_row;
    for (int64_t row = 0; row < rows; row += band) {
      const int64_t count = std::min(band, rows - row) * per_row;
      const int64_t blocks = ceil_div(count, each_element_threads);
      if constexpr (std::is_same_v<Noted, View>) {
        if (largest) {
          launch<each_vector_noting<Op, n>>(queue, {blocks, 1, each_element_threads, team_shared_bytes}, op,
                                            row, first_col + done * n, Divider(per_row), count,
                                            static_cast<uint32_t*>(largest.data));
          continue;
        }
      }
      const Launch shape{.x = blocks, .threads = whole_warps(count, each_element_threads)};
      launch<each_vector<Op, n>>(queue, shape, op, row, first_col + done * n, Divider(per_row), count);
    }
  }
}

// If `aligned`, n at a time as far as whole vectors go; the other columns one at a time. `largest` is a View,
// for an Op that can serve one.
template <int n, class Op, class Noted = std::nullptr_t>
void for_each_element(Queue queue, int64_t rows, int64_t cols, bool aligned, const Op& op,
                      Noted largest = {}) {
  const int64_t vectors = aligned ? cols / n : 0;
  launch_vectors<n>(queue, op, rows, 0, vectors, largest);
  launch_vectors<1>(queue, op, rows, vectors * n, cols - vectors * n, largest);
}

}  // namespace yoke::gpu
