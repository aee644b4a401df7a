// To fp8 and back.
#include "kernels/fp8.h"
#include "kernels/gpu/each_element.h"
#include "kernels/gpu/own_backend.h"

namespace yoke::gpu {
namespace {

constexpr int threads = 256;
constexpr int wide = vector_size<BFloat16>;
constexpr int tile = 64;
constexpr int pitch = tile + 4;  // Spreads a column over the banks.

struct Search {
  Rows<BFloat16> x;

  template <int n>
  YOKE_DEVICE Largest run(int64_t row, int64_t col) const {
    Largest own;
    own.note(load_floats<n>(x.at(row, col)));
    return own;
  }
};

struct Cast {
  Rows<BFloat16> x;
  Rows<uint8_t> codes;
  Rows<uint8_t> transposed;
  int64_t rows;
  int64_t cols;
  float* scale;
  const uint32_t* largest;
  int largest_count;
  fp8::Format format;
};

// A block takes a tile, and turns it in shared memory.
template <int n>
YOKE_KERNEL(threads)
void cast_tiles(Cast cast, Divider tiles_across) {
  constexpr int across = tile / n;
  auto* const held = reinterpret_cast<uint8_t*>(shared_memory());
  const Divider::Result place = tiles_across.divide(block_x());
  const int64_t row = int64_t{place.quotient} * tile;
  const int64_t col = int64_t{place.remainder} * tile;
  uint32_t largest = 0;
  for (int i = 0; i < cast.largest_count; ++i) largest = Largest::larger(largest, load(cast.largest + i));
  const float scale = fp8::scale_for(largest, cast.format);
  if (block_x() == 0 && thread_index() == 0) store(cast.scale, scale);
  const float factor = 1 / scale;
  const int along = thread_index() % across * n;
  Packed<uint8_t, n> codes;
  for (int i = thread_index() / across; i < tile; i += threads / across) {
    if (row + i >= cast.rows || col + along >= cast.cols) break;
    const Floats<n> values = load_floats<n>(cast.x.at(row + i, col + along));
    YOKE_UNROLL
    for (int j = 0; j < n; ++j)
      held[i * pitch + along + j] = codes.words[j] = fp8::encode(values[j] * factor, cast.format);
    if (cast.codes) store_packed(cast.codes.at(row + i, col + along), codes);
  }
  if (!cast.transposed) return;
  barrier();
  for (int j = thread_index() / across; j < tile; j += threads / across) {
    if (col + j >= cast.cols || row + along >= cast.rows) break;
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) codes.words[i] = held[(along + i) * pitch + j];
    store_packed(cast.transposed.at(col + j, row + along), codes);
  }
}

// Even an empty tensor takes a block, to write its scale.
template <int n>
void launch_cast(Queue queue, const Fp8Cast& cast) {
  const View& x = cast.x;
  const int64_t across = std::max<int64_t>(ceil_div(x.cols, tile), 1);
  const int64_t down = std::max<int64_t>(ceil_div(x.rows, tile), 1);
  const Cast arguments{x,
                       cast.codes,
                       cast.transposed,
                       x.rows,
                       x.cols,
                       cast.scale.row<float>(0),
                       cast.largest.row<uint32_t>(0),
                       static_cast<int>(cast.largest.size()),
                       fp8::format_of(cast.type())};
  launch<cast_tiles<n>>(queue, {down * across, 1, threads, tile * pitch}, arguments, Divider(across));
}

struct Widen {
  Rows<BFloat16> out;
  Rows<uint8_t> codes;
  const float* scale;
  fp8::Format format;

  template <int n>
  YOKE_DEVICE void run(int64_t row, int64_t col) const {
    const Packed<uint8_t, n> some = load_packed<n>(codes.at(row, col));
    const float factor = load(scale);
    Floats<n> values;
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) values[i] = fp8::decode(some.words[i], format) * factor;
    store_floats(out.at(row, col), values);
  }
};

}  // namespace

void OwnBackend::find_largest(View largest, View x) {
  for_each_element<wide>(queue_, x.rows, x.cols, are_aligned(wide, x), Search{x}, largest);
}

void OwnBackend::to_fp8(const Fp8Cast& cast) {
  if (cast.x.cols % wide == 0 && cast.transposed.cols % wide == 0 &&
      are_aligned(wide, cast.x, cast.codes, cast.transposed))
    return launch_cast<wide>(queue_, cast);
  launch_cast<1>(queue_, cast);
}

void OwnBackend::from_fp8(View out, View codes, View scale) {
  for_each_element<wide>(queue_, out.rows, out.cols, are_aligned(wide, out, codes),
                         Widen{out, codes, scale.row<float>(0), fp8::format_of(codes.dtype)});
}

}  // namespace yoke::gpu
