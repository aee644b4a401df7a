#include "kernels/fp8.h"

#include <algorithm>

#include "base/numbers.h"
#include "kernels/cpu/vector/largest.h"
#include "kernels/cpu/vector/vector_kernels.h"

namespace yoke::cpu::YOKE_ISA {
namespace {

constexpr int64_t tile = 64;  // Its transpose is written in whole lines of the cache.

// fp8::encode, for values that are in range or NaN.
YOKE_INLINE Ints encode(Vec x, const fp8::Format& f) {
  const auto size = Bits(abs(x));
  const Bits half = (1U << (f.dropped() - 1)) - 1 + (size >> f.dropped() & 1U);
  const Bits normal = (size - f.rebias() + half) >> f.dropped();
  const Bits subnormal = Bits(abs(x) + Vec(Bits{} + f.rounder_bits())) - f.rounder_bits();
  Bits code = Ints(size) < static_cast<int32_t>(f.least_normal_bits()) ? subnormal : normal;
  code = Ints(code) > static_cast<int32_t>(f.largest) ? Bits{} + (f.fnuz ? 0x80U : 0x7fU) : code;
  const Bits with_sign = code | (Bits(x) >> 24 & 0x80U);
  return Ints(f.fnuz ? (code == 0 ? code : with_sign) : with_sign);
}

YOKE_INLINE void cast_tile(const Fp8Cast& cast, int64_t row, int64_t col, float factor, fp8::Format format) {
  const int64_t rows = std::min(tile, cast.x.rows - row);
  const int64_t cols = std::min(tile, cast.x.cols - col);
  int32_t codes[tile][tile];
  for (int64_t i = 0; i < rows; ++i) {
    const Row values(cast.x, row + i, col);
    for_vectors(cols, [&](int64_t j, int64_t n) {
      const Ints some = encode(values.load(j, n) * factor, format);
      std::memcpy(&codes[i][j], &some, sizeof some);
    });
  }
  for (int64_t i = 0; cast.codes && i < rows; ++i) {
    uint8_t* const out = cast.codes.row<uint8_t>(row + i) + col;
    for (int64_t j = 0; j < cols; ++j) out[j] = static_cast<uint8_t>(codes[i][j]);
  }
  for (int64_t j = 0; cast.transposed && j < cols; ++j) {
    uint8_t* const out = cast.transposed.row<uint8_t>(col + j) + row;
    for (int64_t i = 0; i < rows; ++i) out[i] = static_cast<uint8_t>(codes[i][j]);
  }
}

}  // namespace

void VectorKernels::find_largest(View largest, View x) {
  workers_.for_pieces(x.rows, x.cols, [&](int64_t row, int64_t col, int64_t count) {
    Largest own(largest);
    const Row values(x, row, col);
    for_vectors(count, [&](int64_t i, int64_t n) { own.note(values.load(i, n), n); });
  });
}

// Flattened, so that no shared function is left out of line with wide instructions in it.
[[gnu::flatten]] void VectorKernels::to_fp8(const Fp8Cast& cast) {
  const fp8::Format format = fp8::format_of(cast.type());
  uint32_t largest = 0;
  for (int64_t i = 0; i < cast.largest.size(); ++i)
    largest = std::max(largest, cast.largest.row<uint32_t>(0)[i]);
  const float scale = *cast.scale.row<float>(0) = fp8::scale_for(largest, format);
  const int64_t across = ceil_div(cast.x.cols, tile);
  workers_.for_rows(ceil_div(cast.x.rows, tile) * across, tile * tile, [&](int64_t index) {
    cast_tile(cast, index / across * tile, index % across * tile, 1 / scale, format);
  });
}

[[gnu::flatten]] void VectorKernels::from_fp8(View out, View codes, View scale) {
  const fp8::Format format = fp8::format_of(codes.dtype);
  BFloat16 values[256];
  for (int code = 0; code < 256; ++code)
    values[code] = to_bf16(fp8::decode(static_cast<uint8_t>(code), format) * *scale.row<float>(0));
  workers_.for_pieces(out.rows, out.cols, [&](int64_t row, int64_t col, int64_t count) {
    const uint8_t* const from = codes.row<uint8_t>(row) + col;
    BFloat16* const to = out.row<BFloat16>(row) + col;
    for (int64_t i = 0; i < count; ++i) to[i] = values[from[i]];
  });
}

}  // namespace yoke::cpu::YOKE_ISA
