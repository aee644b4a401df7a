// The language of yoke's GPU kernels: what nvcc, HIP and the emulator have in common.
//
// A kernel is `YOKE_KERNEL(threads) void name(arguments by value)`. It reaches device memory only through
// `load`, `store` and the atomics, which is where the emulator checks it, and shared memory through plain
// pointers into `shared_memory()`. Blocks are one-dimensional and a whole number of warps. All lanes of a
// warp take part in a shuffle, and all threads of a block in a barrier: none may have returned before it.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

namespace yoke::gpu {

struct Launch {
  int64_t x = 1;  // Blocks: at most 2^31 - 1, and with HIP x * threads is below 2^32.
  int64_t y = 1;  // At most 65535.
  int threads = 0;
  int shared_bytes = 0;
};

}  // namespace yoke::gpu

// Each of these gives, in yoke::gpu:
//
//   YOKE_KERNEL(threads), YOKE_KERNEL_OF(threads, least_blocks_on_a_multiprocessor)
//   YOKE_DEVICE (on functions that kernels call), YOKE_UNROLL (before a loop)
//   constexpr int warp_size                  32 or 64, the same in host and device code
//   int thread_index(); int64_t block_x(), block_y(), grid_x()
//   void barrier()                           also orders the block's shared and device memory
//   void warp_barrier()                      orders shared memory among one warp's lanes
//   T shuffle(T, int lane), shuffle_xor(T, int mask)    for float, double and 32-bit integers
//   T load(const T*); void store(T*, T)      T is aligned to alignof(T); one of 16 bytes moves in one access
//   void atomic_add(float*, float), atomic_max(uint32_t*, uint32_t)
//   void copy_to_shared(void* shared, const void* data, bool valid)
//                                            starts to copy 16 aligned bytes, or zeros unless `valid`
//   void commit_copies(); wait_copies<N>()   waits until at most the last N committed groups are unfinished
//   std::byte* shared_memory()               aligned to 16 bytes, and full of rubbish
//   float fast_exp2(float), fast_log2(float), fast_rsqrt(float), fast_reciprocal(float)    to about 2 ulp
//   Queue                                    a cheap handle on the compute stream
//   void launch<kernel>(Queue, const Launch&, arguments...)    does nothing for an empty grid
#if defined(YOKE_EMULATED_WARP)
#include "kernels/gpu/emulator/dialect.h"
#elif defined(__CUDACC__) || defined(__HIP__)
#include "kernels/gpu/vendor/dialect.h"
#else
// Host code that a plain C++ compiler builds gets only the Queue.
#include "kernels/gpu/vendor/names.h"
#endif

#if defined(YOKE_DEVICE)
namespace yoke::gpu {

YOKE_DEVICE int lane_index() { return static_cast<int>(static_cast<unsigned>(thread_index()) % warp_size); }
YOKE_DEVICE int warp_index() { return static_cast<int>(static_cast<unsigned>(thread_index()) / warp_size); }

}  // namespace yoke::gpu
#endif
