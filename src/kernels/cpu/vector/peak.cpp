// Nothing but multiply-adds on registers, in this instruction set's way to multiply.
#include "base/numbers.h"
#include "kernels/cpu/vector/multiplier.h"

namespace yoke::cpu::YOKE_ISA {

#if defined(YOKE_BF16_TILES)

double multiply_adds(int64_t rounds) {
  constexpr int64_t slowness = 8;  // These four products take about as long as that many rounds of vectors.
  const int64_t turns = ceil_div(rounds, slowness);
  begin_products();  // It clears the tiles.
  for (int64_t turn = 0; turn < turns; ++turn) {
    _tile_dpbf16ps(0, 4, 6);
    _tile_dpbf16ps(1, 4, 7);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
  end_products();
  return 2.0 * static_cast<double>(turns * strip_rows * panel_cols * depth_step * elements_per_word);
}

#else

double multiply_adds(int64_t rounds) {
  constexpr int chains = 2 * strip_rows;  // As many as a tile has, and more than any processor has in flight.
  volatile float unknown = 0.5F;
  const Vec tiny = splat(unknown * 0x1p-40F);  // The sums never change.
  Vec sums[chains];
#pragma GCC unroll 24
  for (Vec& sum : sums) sum = splat(unknown);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Vec& sum : sums) sum = multiply_words(sum, tiny, sum);
  }
#pragma GCC unroll 24
  for (const Vec& sum : sums) unknown = sum_lanes(sum);
  return 2.0 * static_cast<double>(rounds * chains * lanes * elements_per_word);
}

#endif

}  // namespace yoke::cpu::YOKE_ISA
