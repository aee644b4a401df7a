// Reductions over a team: neighbouring threads of a block, either a power of two within a warp or whole
// warps.
#pragma once

#include <algorithm>
#include <bit>

#include "base/numbers.h"
#include "kernels/gpu/dialect.h"

namespace yoke::gpu {

// Reductions use this much at the start of shared memory: a double for each warp of the largest block.
constexpr int team_shared_bytes = 1024 / warp_size * sizeof(double);

// The fewest whole warps that have this many threads, up to `most` threads.
inline int whole_warps(int64_t threads, int most) {
  return static_cast<int>(std::clamp<int64_t>(round_up(threads, warp_size), warp_size, most));
}

// The smallest team that has this many threads, up to `most`.
inline int team_of(int64_t threads, int most) {
  if (threads > warp_size) return whole_warps(threads, most);
  return static_cast<int>(std::bit_ceil(static_cast<uint32_t>(threads)));
}

// Every thread of the block calls it, and gets the same bits as the rest of its team.
template <class T, class Combine>
YOKE_DEVICE T team_reduce(T value, int team, Combine combine) {
  YOKE_UNROLL
  for (int mask = 1; mask < warp_size; mask *= 2) {
    if (mask < team) value = combine(value, shuffle_xor(value, mask));
  }
  if (team <= warp_size) return value;

  T* of_warps = reinterpret_cast<T*>(shared_memory());
  if (lane_index() == 0) of_warps[warp_index()] = value;
  barrier();
  const int warps = team / warp_size;
  const int first = warp_index() / warps * warps;
  value = of_warps[first];
  for (int i = 1; i < warps; ++i) value = combine(value, of_warps[first + i]);
  barrier();
  return value;
}

template <class T>
YOKE_DEVICE T team_sum(T value, int team) {
  return team_reduce(value, team, [](T a, T b) { return a + b; });
}

// The sum of the values of this lane and of those before it. Every lane of the warp calls it.
YOKE_DEVICE int sum_through_lane(int value) {
  YOKE_UNROLL
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const int earlier = shuffle(value, (lane_index() - distance) & (warp_size - 1));
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

// It passes over a NaN.
YOKE_DEVICE float team_max(float value, int team) {
  return team_reduce(value, team, [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace yoke::gpu
