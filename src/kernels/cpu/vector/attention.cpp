// Attention's forward pass, with a running maximum and total for each query in place of its row of scores.
#include "kernels/cpu/vector/attention_blocks.h"
#include "kernels/cpu/vector/vector_kernels.h"

namespace yoke::cpu::YOKE_ISA {
namespace {

// So few queries, as in generation, would leave most lanes of a panel idle.
constexpr int64_t few_queries = 2;

float natural_log_sum(float top, float total) {
  return static_cast<float>(top * std::numbers::ln2 + __builtin_logf(total));
}

// A query that has seen no key has no total, and gets zeros.
YOKE_INLINE Vec inverse_of(Vec totals) { return totals == 0.0F ? Vec{} : 1.0F / totals; }

class ForwardChunk : Chunk {
 public:
  using Chunk::Chunk;

  void run() {
    for (int64_t q = 0; q < padded_size_; q += lanes) {
      store(tops_ + q, splat(lowest_float));  // Finite, so that a hidden score less this is not a NaN.
      store(totals_ + q, Vec{});
    }
    for (int64_t block = blocks().begin; block < blocks().end; ++block) {
      load_block(block);
      for (int64_t q = 0; q < size(); q += panel_cols) {
        const Range rows = rows_seen(q, 2);
        if (rows.size() == 0) continue;
        score(scores_, panel_cols, q, rows);
        const Vec carry[] = {weigh(scores_, q, rows), weigh(scores_ + lanes, q + lanes, rows)};
        mix(sums_.at(0, q), value_dim_, values_, scores_, panel_cols, rows, carry);
      }
    }
    finish();
  }

 private:
  // Turns one vector's column of scores into weights, and returns what earlier weights must be multiplied by.
  Vec weigh(float* scores, int64_t q, Range rows) {
    float* const begin = scores + rows.begin * panel_cols;
    float* const end = scores + rows.end * panel_cols;
    const Vec old_top = load(tops_ + q);
    Vec top = old_top;
    for (float* x = begin; x < end; x += 2 * panel_cols) top = max(top, max(load(x), load(x + panel_cols)));
    Vec total{};
    for (float* x = begin; x < end; x += 2 * panel_cols) {
      const Vec even = exp2(load(x) - top);
      const Vec odd = exp2(load(x + panel_cols) - top);
      store(x, even);
      store(x + panel_cols, odd);
      total += even + odd;
    }
    if (a_.dropout.rate > 0) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        store(scores + row * panel_cols, load(scores + row * panel_cols) * dropout_factors(row, q));
      }
    }
    const Vec carry = exp2(old_top - top);
    store(tops_ + q, top);
    store(totals_ + q, load(totals_ + q) * carry + total);
    return carry;
  }

  void finish() {
    for (int64_t q = 0; q < size(); q += lanes) {
      const Vec scale = inverse_of(load(totals_ + q));
      for (int64_t j = 0; j < value_dim_; ++j) store(sums_.at(j, q), load(sums_.at(j, q)) * scale);
    }
    from_lanes(a_.out, sums_);
    for (int64_t q = 0; q < size(); ++q) log_sum_exp()[q] = natural_log_sum(tops_[q], totals_[q]);
  }

  Packed sums_ = new_lanes(value_dim_);
  float* scores_ = take((block_keys + 1) * panel_cols);
  float* tops_ = take(padded_size_);
  float* totals_ = take(padded_size_);
};

// One query and one head, with keys and values read in place and the head's columns in the lanes.
void attend_alone(const Attention& a, int64_t query, int64_t head) {
  const int64_t dim = a.head_dim;
  const int64_t value_dim = a.value_dim();
  const int64_t kv_head = head / (a.heads / a.kv_heads);
  const int64_t value_col = kv_head * value_dim;
  const Row q(a.q, query, head * dim);
  const Range seen = keys_of(a, query);
  float sums[Attention::max_head_dim] = {};
  float top = lowest_float;
  float total = 0;
  for (int64_t first = seen.begin; first < seen.end; first += lanes) {
    const int64_t count = std::min(lanes, seen.end - first);
    float scores[lanes] = {};
    for (int64_t i = 0; i < count; ++i) {
      const Row key(a.k, first + i, kv_head * dim);
      const Row value(a.v, first + i, value_col);
      Vec dot{};
      for_vectors(dim, [&](int64_t j, int64_t n) {
        __builtin_prefetch(key.address(j + lanes * a.k.stride));
        if (j < value_dim) __builtin_prefetch(value.address(j + lanes * a.v.stride));
        dot += q.load(j, n) * key.load(j, n);
      });
      scores[i] = sum_lanes(dot) * score_scale(a);
    }
    if (a.soft_cap != 0) store(scores, capped(a, load(scores)));
    const Vec visible = first_lanes(load(scores), count, -infinity);
    const float old_top = std::exchange(top, max_lanes(max(visible, splat(top))));
    const Vec carry = exp2(splat(old_top - top));
    store(scores, exp2(visible - top));
    total = total * carry[0] + sum_lanes(load(scores));
    for_vectors(value_dim, [&](int64_t j, int64_t n) {
      Vec sum = load(sums + j) * carry;
      for (int64_t i = 0; i < count; ++i) sum += scores[i] * Row(a.v, first + i, value_col).load(j, n);
      store(sums + j, sum);
    });
  }
  const Row out(a.out, query, head * value_dim);
  const float divisor = total == 0 ? 1 : total;
  for_vectors(value_dim, [&](int64_t j, int64_t n) { out.store(j, load(sums + j) / divisor, n); });
  a.log_sum_exp.row<float>(0)[head * a.q.rows + query] = natural_log_sum(top, total);
}

// Returns the log_sum_exp of the two together.
float merge_head(const Row& out, float log_sum, const Row& more, float more_log_sum, int64_t dim) {
  const float top = __builtin_fmaxf(__builtin_fmaxf(log_sum, more_log_sum), lowest_float);
  const float weight = __builtin_expf(log_sum - top);
  const float more_weight = __builtin_expf(more_log_sum - top);
  const Vec scale = inverse_of(splat(weight + more_weight));
  for_vectors(dim, [&](int64_t j, int64_t n) {
    const Vec earlier = log_sum == -infinity ? Vec{} : out.load(j, n);
    out.store(j, (earlier * weight + more.load(j, n) * more_weight) * scale, n);
  });
  return top + __builtin_logf(weight + more_weight);
}

}  // namespace

void VectorKernels::attention(const Attention& attention, void* /*workspace*/) {
  const int64_t queries = attention.q.rows;
  const int64_t heads = attention.heads;
  if (queries <= few_queries && attention.dropout.rate == 0) {
    return workers_.for_rows(queries * heads, 2 * attention.k.rows * attention.head_dim,
                             [&](int64_t task) { attend_alone(attention, task / heads, task % heads); });
  }
  // A query's result does not depend on its chunk, so chunks may shrink to feed all threads.
  const int64_t size =
      std::min(max_chunk, round_up(ceil_div(queries * heads + 1, 4 * workers_.size()), block_keys));
  const int64_t chunks = ceil_div(queries, size);
  workers_.run(chunks * heads, [&](int64_t task, float* scratch) {
    const int64_t first =
        task / heads * size;  // A share starts with its late queries, which see the most keys.
    ForwardChunk(attention, task % heads, {first, std::min(queries, first + size)}, scratch).run();
  });
}

void VectorKernels::merge_attention(View out, View log_sum_exp, View more, View more_log_sum_exp) {
  if (out.size() == 0) return;
  const int64_t dim = out.cols / log_sum_exp.rows;
  workers_.for_rows(out.rows, out.cols, [&](int64_t query) {
    for (int64_t head = 0; head < log_sum_exp.rows; ++head) {
      float& log_sum = log_sum_exp.row<float>(head)[query];
      log_sum = merge_head({out, query, head * dim}, log_sum, {more, query, head * dim},
                           more_log_sum_exp.row<float>(head)[query], dim);
    }
  });
}

}  // namespace yoke::cpu::YOKE_ISA
