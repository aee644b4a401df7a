// Clearing, copying, adding, dropout and rotary positions.
#include "kernels/gpu/each_element.h"
#include "kernels/gpu/mask_key.h"
#include "kernels/gpu/own_backend.h"

namespace yoke::gpu {
namespace {

// Bits of any type but fp8 are cleared and moved as if they were bf16.
View as_bits(const View& view) {
  const int64_t parts = size_of(view.dtype) / size_of(DType::bf16);
  return {view.data, DType::bf16, view.rows, view.cols * parts, view.stride * parts};
}

struct Clear {
  BFloat16* out;

  template <int n>
  YOKE_DEVICE void run(int64_t /*row*/, int64_t col) const {
    store_packed(out + col, Packed<BFloat16, n>{});
  }
};

template <class Out, class In>
struct Copy {
  Rows<Out> out;
  Rows<In> in;

  template <int n>
  YOKE_DEVICE void run(int64_t row, int64_t col) const {
    if constexpr (std::is_same_v<Out, In>) {
      store_packed(out.at(row, col), load_packed<n>(in.at(row, col)));
    } else {
      store_packed(out.at(row, col), pack<Out, true>(load_floats<n>(in.at(row, col))));
    }
  }
};

template <class Out, class In>
void copy_as(Queue queue, const View& out, const View& in) {
  constexpr int n = vector_size<BFloat16>;
  for_each_element<n>(queue, out.rows, out.cols, are_aligned(n, out, in), Copy<Out, In>{out, in});
}

// y = mask * x + addend.
template <class T>
struct MaskAndAdd {
  Rows<T> y;
  Rows<T> x;
  Rows<T> addend;
  Dropout dropout;
  uint32_t threshold;
  float kept;

  template <int n>
  YOKE_DEVICE Largest run(int64_t row, int64_t col) const {
    const Packed<T, n> in = load_packed<n>(x.at(row, col));
    Packed<T, n> extra{};
    if (addend) extra = load_packed<n>(addend.at(row, col));
    Floats<n> values = unpack(in);
    if (dropout.rate != 0) {
      const uint64_t key = mask_key_at(dropout, row, 0);
      YOKE_UNROLL
      for (int i = 0; i < n; ++i) {
        values[i] *=
            mask_bits(key, static_cast<uint32_t>(dropout.first_col + col) + i) >= threshold ? kept : 0.0F;
      }
    } else {
      values = values * kept;
    }
    if (addend) values = values + unpack(extra);
    return store_and_note(y.at(row, col), values);
  }
};

// Its columns count pairs: half as many as x has.
template <class T>
struct Rotate {
  Rows<T> x;
  Rows<float> table;
  const int32_t* positions;
  Divider per_head;
  int64_t half;
  float sign;

  template <int n>
  YOKE_DEVICE Largest run(int64_t row, int64_t pair) const {
    const int within = per_head.divide(pair).remainder;
    T* head = x.at(row, 2 * pair - within);
    const Floats<n> first = load_floats<n>(head);
    const Floats<n> second = load_floats<n>(head + half);
    const float* angles = table.at(load(positions + row), within);
    const Floats<n> cosines = load_floats<n>(angles);
    const Floats<n> sines = load_floats<n>(angles + half);
    Floats<n> new_first;
    Floats<n> new_second;
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) {
      const float sine = sines[i] * sign;
      new_first[i] = first[i] * cosines[i] - second[i] * sine;
      new_second[i] = second[i] * cosines[i] + first[i] * sine;
    }
    const Largest of_first = store_and_note(head, new_first);
    return store_and_note(head + half, new_second, of_first);
  }
};

}  // namespace

void OwnBackend::zero(View out) {
  constexpr int n = vector_size<BFloat16>;
  const View bits = as_bits({out.data, out.dtype, 1, out.size(), out.size()});
  for_each_element<n>(queue_, 1, bits.cols, are_aligned(n, bits), Clear{bits.row<BFloat16>(0)});
}

void OwnBackend::copy(View out, View in) {
  if (out.dtype == in.dtype) return copy_as<BFloat16, BFloat16>(queue_, as_bits(out), as_bits(in));
  if (out.dtype == DType::bf16) return copy_as<BFloat16, float>(queue_, out, in);
  copy_as<float, BFloat16>(queue_, out, in);
}

void OwnBackend::add(View out, View a, View b) { dropout(out, a, b, {}, {}); }

void OwnBackend::dropout(View y, View x, View addend, const Dropout& dropout, View largest) {
  with_type(y.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    const MaskAndAdd<T> op{y, x, addend, dropout, dropout.threshold(), dropout.gain / (1 - dropout.rate)};
    for_each_element<n>(queue_, y.rows, y.cols, are_aligned(n, y, x, addend), op, largest);
  });
}

void OwnBackend::rotate(View x, View table, View positions, bool inverse, View largest) {
  if (x.size() == 0) return;
  with_type(x.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    const int64_t half = table.cols / 2;
    const Rotate<T> op{x, table, positions.row<int32_t>(0), Divider(half), half, inverse ? -1.0F : 1.0F};
    for_each_element<n>(queue_, x.rows, x.cols / 2, half % n == 0 && are_aligned(n, x, table), op, largest);
  });
}

}  // namespace yoke::gpu
