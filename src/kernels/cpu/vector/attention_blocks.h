// What attention's two passes share.
//
// A task takes one head and a chunk of queries, and meets the keys a block at a time. Scores are held with a
// row for each key and a lane for each query, so softmax needs no sums across lanes, and work on the diagonal
// is trimmed to one panel of queries.
#pragma once

#include "base/numbers.h"
#include "kernels/cpu/vector/functions.h"
#include "kernels/cpu/vector/prefetcher.h"
#include "kernels/cpu/vector/tile.h"
#include "kernels/kernels.h"

namespace yoke::cpu::YOKE_ISA {

constexpr int64_t block_keys = 64;
constexpr int64_t max_chunk = 256;
constexpr int64_t key_strip = 6;
// Of every matrix that has a row for each key. Being constant, it costs the tiles no registers.
constexpr int64_t key_stride = 272;
static_assert(key_stride >= Attention::max_head_dim && key_stride >= max_chunk);

struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

template <int rows, bool transposed>
YOKE_INLINE void multiply_rows(float* c, int64_t c_stride, const float* a, const float* b, int64_t b_stride,
                               int64_t depth, const Vec* carry) {
  Tile<rows> tile;
  tile.add_product(a, transposed ? 1 : key_stride, transposed ? key_stride : 1, b, b_stride, depth);
  if (transposed) {
    YOKE_UNROLL
    for (int i = 0; i < rows; ++i) {
      tile.sums[i][0] = mul_add(load(c + i * c_stride), carry[0], tile.sums[i][0]);
      tile.sums[i][1] = mul_add(load(c + i * c_stride + lanes), carry[1], tile.sums[i][1]);
    }
  }
  tile.write(c, c_stride);
}

// c = a · b, or c = aᵀ · b + c * carry.  c: [rows, panel_cols], with `rows` even; a has key_stride.
template <bool transposed>
[[gnu::noinline]] void multiply(float* c, int64_t c_stride, const float* a, const float* b, int64_t b_stride,
                                int64_t rows, int64_t depth, Prefetcher& coming, const Vec* carry = nullptr) {
  constexpr int64_t a_row = transposed ? 1 : key_stride;
  // Two rows alone would leave the multipliers half idle, so eight go as four and four.
  for (; rows >= 6 && rows != 8; rows -= 6, c += 6 * c_stride, a += 6 * a_row) {
    coming.step();
    multiply_rows<6, transposed>(c, c_stride, a, b, b_stride, depth, carry);
  }
  for (; rows >= 4; rows -= 4, c += 4 * c_stride, a += 4 * a_row) {
    coming.step();
    multiply_rows<4, transposed>(c, c_stride, a, b, b_stride, depth, carry);
  }
  if (rows > 0) multiply_rows<2, transposed>(c, c_stride, a, b, b_stride, depth, carry);
}

// The key index at which a query stands.
YOKE_INLINE int64_t position_of(const Attention& a, int64_t query) {
  return query + a.k.rows - a.q.rows + a.lag;
}

// The keys that one query sees. Neither end ever decreases from query to query, even where there are none.
YOKE_INLINE Range keys_of(const Attention& a, int64_t query) {
  const int64_t after = position_of(a, query) + 1;
  const int64_t start = a.starts.row<int32_t>(0)[query] - a.first_key;
  const int64_t end = std::clamp<int64_t>(after, 0, a.k.rows);
  return {std::clamp<int64_t>(a.window > 0 ? std::max(start, after - a.window) : start, 0, end), end};
}

// Scores are held in powers of two. q·k is first multiplied by this, and under a cap then goes to `capped`.
YOKE_INLINE float score_scale(const Attention& a) {
  return a.soft_cap == 0 ? a.scale * log2_e : a.scale / a.soft_cap;
}

YOKE_INLINE Vec capped(const Attention& a, Vec x) { return tanh(x) * (a.soft_cap * log2_e); }

// One task's queries, numbered from 0, with the current block of keys and values.
class Chunk {
 public:
  Chunk(const Attention& attention, int64_t head, Range queries, float* scratch)
      : a_(attention),
        head_(head),
        queries_(queries),
        padded_size_(round_up(queries.size(), panel_cols)),
        value_dim_(attention.value_dim()),
        scratch_(scratch),
        keys_(take(block_keys * key_stride)),
        values_(take(block_keys * key_stride)),
        q_lanes_(to_lanes(attention.q)) {
    for (int64_t i = 0; i < padded_size_; ++i) {
      const int64_t query = std::min(queries.begin + i, queries.end - 1);  // Padding repeats the last one.
      const Range seen = keys_of(a_, query);
      first_key_[i] = static_cast<int32_t>(seen.begin);
      last_key_[i] = static_cast<int32_t>(seen.end - 1);
      if (a_.dropout.rate > 0)
        mask_keys_[i] = a_.dropout.row_key(a_.dropout.places.row<int32_t>(0)[query], head);
    }
    const float scale = score_scale(a_);
    for (float* x = q_lanes_.data; x < q_lanes_.at(0, padded_size_); x += lanes) store(x, load(x) * scale);
  }

 protected:
  int64_t size() const { return queries_.size(); }
  int64_t kv_head() const { return head_ / (a_.heads / a_.kv_heads); }
  Range blocks() const {
    return {first_key_[0] / block_keys, (last_key_[size() - 1] + block_keys) / block_keys};
  }
  float* log_sum_exp() const { return a_.log_sum_exp.row<float>(0) + head_ * a_.q.rows + queries_.begin; }

  float* take(int64_t count) { return std::exchange(scratch_, scratch_ + round_up(count, cache_line)); }

  // This task's part of a matrix that is like q or out.
  View own(const View& x) const {
    const int64_t dim = x.cols / a_.heads;
    return part_of(x, queries_.begin, size(), head_ * dim, dim);
  }

  // A block's part of a matrix that is like k or v.
  View block_of(const View& x, int64_t block) const {
    const int64_t first = block * block_keys;
    const int64_t dim = x.cols / a_.kv_heads;
    return part_of(x, first, std::min(block_keys, a_.k.rows - first), kv_head() * dim, dim);
  }

  // Zeros, [dim, queries].
  Packed new_lanes(int64_t dim) {
    Packed result = Packed::by_panels(nullptr, round_up(dim, lanes));
    const int64_t count = padded_size_ / panel_cols * result.panel_stride;
    result.data = take(count);
    std::memset(result.data, 0, count * sizeof(float));
    return result;
  }

  // own(x), transposed.
  Packed to_lanes(const View& x) {
    const View in = own(x);
    const Packed result = new_lanes(in.cols);
    pack(result, in.cols, padded_size_, in, true, Cache::cold);
    return result;
  }

  // The way back. It spoils the block of keys.
  void from_lanes(const View& x, const Packed& from) const {
    const View out = own(x);
    for (int64_t q = 0; q < size(); q += panel_cols) {
      pack(Packed::by_rows(keys_, key_stride), panel_cols, out.cols,
           floats(from.at(0, q), out.cols, panel_cols, panel_cols), true, Cache::warm);
      for (int64_t i = 0; i < std::min(panel_cols, size() - q); ++i) {
        const Row row(out, q + i);
        for_vectors(out.cols,
                    [&](int64_t j, int64_t n) { row.store(j, load(keys_ + i * key_stride + j), n); });
      }
    }
  }

  void load_block(int64_t block) {
    block_start_ = block * block_keys;
    const Cache cache = block == blocks().begin ? Cache::cold : Cache::warm;
    pack(Packed::by_rows(keys_, key_stride), block_keys, a_.head_dim, block_of(a_.k, block), false, cache);
    pack(Packed::by_rows(values_, key_stride), block_keys, value_dim_, block_of(a_.v, block), false, cache);
    const bool last = block + 1 == blocks().end;
    const int64_t tiles = ceil_div(size(), panel_cols) * (block_keys / key_strip);
    next_keys_ = {last ? View{} : block_of(a_.k, block + 1), tiles};
    next_values_ = {last ? View{} : block_of(a_.v, block + 1), tiles};
  }

  // The block's rows that the panel at query q sees, widened to multiples of `step`. May be empty.
  Range rows_seen(int64_t q, int64_t step) const {
    const int64_t begin = std::max<int64_t>(first_key_[q] - block_start_, 0);
    const int64_t end = std::min(last_key_[q + panel_cols - 1] + 1 - block_start_, block_keys);
    if (begin >= end) return {0, 0};
    return {begin / step * step, std::min(round_up(end, step), block_keys)};
  }

  // Scores those rows against the panel; -infinity where a query does not see a key.
  void score(float* scores, int64_t stride, int64_t q, Range rows) {
    multiply<false>(scores + rows.begin * stride, stride, keys_ + rows.begin * key_stride, q_lanes_.at(0, q),
                    panel_cols, rows.size(), a_.head_dim, next_keys_);
    if (a_.soft_cap != 0) cap(scores, stride, rows);
    const auto hide = [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const auto key = static_cast<int32_t>(block_start_ + row);
        for (int64_t i = 0; i < panel_cols; i += lanes) {
          const Ints margin = (key - load<Ints>(first_key_ + q + i)) | (load<Ints>(last_key_ + q + i) - key);
          float* x = scores + row * stride + i;
          store(x, margin < 0 ? splat(-infinity) : load(x));
        }
      }
    };
    hide(rows.begin, std::min(rows.end, first_key_[q + panel_cols - 1] - block_start_));
    hide(std::max(rows.begin, last_key_[q] + 1 - block_start_), rows.end);
  }

  [[gnu::noinline]] void cap(float* scores, int64_t stride, Range rows) const {
    for (float* x = scores + rows.begin * stride; x < scores + rows.end * stride; x += stride) {
      const Vec first = capped(a_, load(x));
      store(x + lanes, capped(a_, load(x + lanes)));
      store(x, first);
    }
  }

  // Dropout's factors for one row of the block and the vector of queries at q.
  [[gnu::noinline]] Vec dropout_factors(int64_t row, int64_t q) const {
    const auto distance = static_cast<uint32_t>(position_of(a_, queries_.begin + q) - (block_start_ + row));
    uint32_t bits[lanes];
    // The compiler turns this loop into vector code.
    for (int i = 0; i < lanes; ++i) bits[i] = mask_bits<uint32_t>(mask_keys_[q + i], distance + i);
    return dropout_factor(load<Bits>(bits), a_.dropout.threshold(), 1 / (1 - a_.dropout.rate));
  }

  // sums = xᵀ · weights + sums * carry, over some rows of the block.  sums: [dim, panel_cols].
  void mix(float* sums, int64_t dim, const float* x, const float* weights, int64_t stride, Range rows,
           const Vec* carry) {
    multiply<true>(sums, panel_cols, x + rows.begin * key_stride, weights + rows.begin * stride, stride,
                   round_up(dim, 2), rows.size(), next_values_, carry);
  }

  const Attention& a_;
  int64_t head_;
  Range queries_;
  int64_t padded_size_;
  int64_t value_dim_;
  float* scratch_;
  float* keys_;
  float* values_;
  Packed q_lanes_;
  int64_t block_start_ = 0;
  Prefetcher next_keys_;
  Prefetcher next_values_;
  int32_t first_key_[max_chunk];
  int32_t last_key_[max_chunk];
  uint64_t mask_keys_[max_chunk];
};

}  // namespace yoke::cpu::YOKE_ISA
