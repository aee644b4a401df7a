#include "kernels/cpu/grid.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "base/numbers.h"

namespace yoke::cpu {
namespace {

// Fetching and packing one element, counted in multiply-adds. A row of the left operand is charged for more:
// threads that share a row of the output pull each other's cache lines away as the hardware fetches ahead.
constexpr int64_t left_packing_cost = 24;
constexpr int64_t right_packing_cost = 16;

}  // namespace

Grid::Grid(Extent output, Extent tile, Extent largest_block, int threads)
    : output_(output),
      tile_(tile),
      tiles_{ceil_div(output.rows, tile.rows), ceil_div(output.cols, tile.cols)} {
  const Extent fewest{ceil_div(tiles_.rows, largest_block.rows / tile.rows),
                      ceil_div(tiles_.cols, largest_block.cols / tile.cols)};
  int64_t best = std::numeric_limits<int64_t>::max();
  for (int64_t down = fewest.rows; down <= std::min(tiles_.rows, fewest.rows + threads - 1); ++down) {
    const int64_t waves = ceil_div(down * fewest.cols, threads);
    const int64_t across = std::min(tiles_.cols, waves * threads / down);
    const int64_t rows = ceil_div(tiles_.rows, down) * tile.rows;
    // Over several waves, wide and narrow blocks even out.
    const int64_t cols = ceil_div(waves * tiles_.cols, across) * tile.cols;
    const int64_t cost = rows * cols + waves * rows * left_packing_cost + cols * right_packing_cost;
    if (cost < best) {
      best = cost;
      parts_ = {down, across};
    }
  }
}

int64_t Grid::size() const { return parts_.rows * parts_.cols; }

Block Grid::block(int64_t task) const {
  const auto row = [&](int64_t i) {
    return std::min(output_.rows, tiles_.rows * i / parts_.rows * tile_.rows);
  };
  const auto col = [&](int64_t j) {
    return std::min(output_.cols, tiles_.cols * j / parts_.cols * tile_.cols);
  };
  const int64_t i = task / parts_.cols;
  const int64_t j = task % parts_.cols;
  return {row(i), row(i + 1) - row(i), col(j), col(j + 1) - col(j)};
}

int64_t cached_floats() {
  constexpr int64_t streaming_bytes = 480 << 10;
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE) - streaming_bytes, 256 << 10, 1 << 20);
  return bytes / int64_t{sizeof(float)};
}

}  // namespace yoke::cpu
