// Numbers as kernels move them: stored as fp32 or bf16, several at a time, and worked on in fp32.
#pragma once

#include <algorithm>
#include <bit>
#include <type_traits>

#include "kernels/gpu/dialect.h"
#include "tensor/view.h"

namespace yoke::gpu {

// How many elements fill a 128-bit access.
template <class T>
constexpr int vector_size = 16 / sizeof(T);

// Only constants and the counters of unrolled loops may index it, or it leaves the registers.
template <int n>
struct Floats {
  float at[n];

  YOKE_DEVICE float& operator[](int i) { return at[i]; }
  YOKE_DEVICE float operator[](int i) const { return at[i]; }
};

// n neighbours as they lie in memory. Two bf16 share a word, and so a register.
template <class T, int n>
struct alignas(n * sizeof(T) < 16 ? n * sizeof(T) : 16) Packed {
  static constexpr bool paired = std::is_same_v<T, BFloat16> && n > 1;
  std::conditional_t<paired, uint32_t, T> words[paired ? n / 2 : n];
};

YOKE_DEVICE uint32_t exact_bf16_pair(float low, float high) {
  return uint32_t{to_bf16(high).bits} << 16 | to_bf16(low).bits;
}

// The same numbers, though a NaN may have other bits.
YOKE_DEVICE uint32_t bf16_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return exact_bf16_pair(low, high);
#endif
}

template <class T, int n>
YOKE_DEVICE Floats<n> unpack(const Packed<T, n>& packed) {
  Floats<n> values;
  YOKE_UNROLL
  for (int i = 0; i < n; ++i) {
    if constexpr (Packed<T, n>::paired) {
      const uint32_t word = packed.words[i / 2];
      values[i] = std::bit_cast<float>(i % 2 == 0 ? word << 16 : word & 0xffff0000U);
    } else {
      values[i] = to_float(packed.words[i]);
    }
  }
  return values;
}

// With `exact`, even a NaN gets the bits that to_bf16 gives it.
template <class T, bool exact = false, int n>
YOKE_DEVICE Packed<T, n> pack(const Floats<n>& values) {
  Packed<T, n> packed;
  if constexpr (Packed<T, n>::paired) {
    YOKE_UNROLL
    for (int i = 0; i < n; i += 2) {
      packed.words[i / 2] =
          exact ? exact_bf16_pair(values[i], values[i + 1]) : bf16_pair(values[i], values[i + 1]);
    }
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    packed.words[0] = to_bf16(values[0]);
  } else {
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) packed.words[i] = values[i];
  }
  return packed;
}

// In all four, `data` is aligned as Packed<T, n> is.
template <int n, class T>
YOKE_DEVICE Packed<T, n> load_packed(const T* data) {
  return load(reinterpret_cast<const Packed<T, n>*>(data));
}

template <class T, int n>
YOKE_DEVICE void store_packed(T* data, const Packed<T, n>& packed) {
  store(reinterpret_cast<Packed<T, n>*>(data), packed);
}

template <int n, class T>
YOKE_DEVICE Floats<n> load_floats(const T* data) {
  return unpack(load_packed<n>(data));
}

template <class T, int n>
YOKE_DEVICE void store_floats(T* data, const Floats<n>& values) {
  store_packed(data, pack<T>(values));
}

template <int n>
YOKE_DEVICE Floats<n> operator+(Floats<n> a, const Floats<n>& b) {
  YOKE_UNROLL
  for (int i = 0; i < n; ++i) a[i] += b[i];
  return a;
}

template <int n>
YOKE_DEVICE Floats<n> operator*(Floats<n> a, const Floats<n>& b) {
  YOKE_UNROLL
  for (int i = 0; i < n; ++i) a[i] *= b[i];
  return a;
}

template <int n>
YOKE_DEVICE Floats<n> operator*(Floats<n> a, float factor) {
  YOKE_UNROLL
  for (int i = 0; i < n; ++i) a[i] *= factor;
  return a;
}

// A View as a kernel takes it.
template <class T>
struct Rows {
  T* data;
  int64_t stride;

  Rows(const View& view) : data(static_cast<T*>(view.data)), stride(view.stride) {}
  YOKE_DEVICE explicit operator bool() const { return data != nullptr; }
  YOKE_DEVICE T* at(int64_t row, int64_t col) const { return data + row * stride + col; }
};

// Whether every row of every view starts where n elements can move at once. An absent view does.
template <class... Views>
bool are_aligned(int n, const Views&... views) {
  const auto is_aligned = [n](const View& view) {
    const int64_t size = size_of(view.dtype);
    const int64_t bytes = std::min<int64_t>(16, n * size);
    return reinterpret_cast<uintptr_t>(view.data) % bytes == 0 &&
           (view.rows <= 1 || view.stride * size % bytes == 0);
  };
  return (is_aligned(views) && ...);
}

// Calls body with a float or a BFloat16, for its type alone.
template <class Body>
void with_type(DType type, Body body) {
  if (type == DType::bf16) return body(BFloat16{});
  body(float{});
}

}  // namespace yoke::gpu
