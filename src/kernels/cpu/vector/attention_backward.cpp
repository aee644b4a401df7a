// Attention's backward pass. A task owns its chunk's dq. Many tasks add to each block of dk and dv; they take
// turns, in the order in which they start, so the sums repeat without a partial copy for each task.
#include "kernels/cpu/vector/attention_blocks.h"
#include "kernels/cpu/vector/vector_kernels.h"

namespace yoke::cpu::YOKE_ISA {
namespace {

constexpr int64_t chunk_queries = 128;
static_assert(chunk_queries % block_keys == 0 && chunk_queries <= max_chunk);

int64_t turns_bytes(const Attention& a) {
  return round_up(ceil_div(a.k.rows, block_keys) * a.kv_heads * int64_t{sizeof(uint32_t)}, cache_line);
}

// What all tasks share.
struct Totals {
  uint32_t* turns;  // [kv_heads, blocks].
  View dk;          // f32: the gradients themselves, or workspace where those are bf16.
  View dv;
};

class BackwardChunk : Chunk {
 public:
  BackwardChunk(const AttentionGradients& grads, const Attention& attention, int64_t head, Range queries,
                float* scratch)
      : Chunk(attention, head, queries, scratch), grads_(grads) {}

  void run(const Totals& totals) {
    prepare();
    for (int64_t block = blocks().begin; block < blocks().end; ++block) {
      load_block(block);
      for (int64_t q = 0; q < size(); q += panel_cols) differentiate_panel(q);
      // The keys and values have served, and their gradients take their place.
      gather(values_, weights_, dout_rows_, block_of(totals.dv, block));
      gather(keys_, dscores_, q_rows_, block_of(totals.dk, block));
      hand_in(totals, block);
    }
    from_lanes(grads_.dq, dq_lanes_);
  }

 private:
  // own(x) in panels of the head's columns.
  Packed to_rows(const View& x) {
    const View in = own(x);
    const int64_t padded_dim = round_up(in.cols, panel_cols);
    const Packed result = Packed::by_panels(take((size() + 1) * padded_dim), size());
    pack(result, size(), padded_dim, in, false, Cache::warm);
    return result;
  }

  void prepare() {
    const View out = own(a_.out);
    for (int64_t q = 0; q < size(); ++q) {
      const Row row(out, q);
      Vec dot{};
      for_vectors(out.cols, [&](int64_t j, int64_t n) {
        __builtin_prefetch(row.address(j + 8 * out.stride));
        dot += row.load(j, n) * load(dout_rows_.at(q, j));
      });
      expected_[q] = sum_lanes(dot);
      // Finite even for a query that sees no key, so that a hidden score less this is not a NaN.
      const float log_sum = log_sum_exp()[q];
      log_totals_[q] = log_sum == -infinity ? 0 : static_cast<float>(log_sum * std::numbers::log2e);
    }
    for (int64_t q = size(); q < padded_size_; ++q) expected_[q] = log_totals_[q] = 0;
  }

  // Fills the panel's columns of weights_ and dscores_, and adds the block's share to its dq.
  void differentiate_panel(int64_t q) {
    const Range rows = rows_seen(q, key_strip);
    if (rows.size() == 0) return;
    const int64_t offset = rows.begin * key_stride;
    score(weights_ + q, key_stride, q, rows);
    multiply<false>(dscores_ + offset + q, key_stride, values_ + offset, dout_lanes_.at(0, q), panel_cols,
                    rows.size(), value_dim_, next_values_);
    for (const int64_t first : {q, q + lanes}) {
      if (a_.dropout.rate > 0 || a_.soft_cap != 0) {
        differentiate_softmax<false>(first, rows);
      } else {
        differentiate_softmax<true>(first, rows);
      }
    }
    const Vec keep[] = {splat(1), splat(1)};
    mix(dq_lanes_.at(0, q), a_.head_dim, keys_, dscores_ + q, key_stride, rows, keep);
  }

  // `plain` promises neither dropout nor a cap.
  template <bool plain>
  void differentiate_softmax(int64_t q, Range rows) {
    const Vec log_total = load(log_totals_ + q);
    const Vec expected = load(expected_ + q);
    const float scale = a_.scale;
    const bool drops = !plain && a_.dropout.rate > 0;
    const float inverse_cap = plain || a_.soft_cap == 0 ? 0 : 1 / (a_.soft_cap * log2_e);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      float* weight = weights_ + row * key_stride + q;
      float* dscore = dscores_ + row * key_stride + q;
      const Vec probability = exp2(load(weight) - log_total);
      const Vec factor = drops ? dropout_factors(row, q) : splat(1);
      Vec slope = splat(scale);
      if (inverse_cap != 0) {
        const Vec squashed = load(weight) * inverse_cap;  // -infinity where it is hidden.
        slope *= max(1.0F - squashed * squashed, Vec{});
      }
      store(weight, probability * factor);
      store(dscore, probability * ((load(dscore) * factor - expected) * slope));
    }
  }

  // out = weights · x, for each strip of keys over just the queries that see it.  x: [queries, dim].
  // It fetches the `total` that this will be added to.
  void gather(float* out, const float* weights, const Packed& x, const View& total) const {
    const int64_t dim = total.cols;
    Prefetcher coming(total, block_keys / key_strip * ceil_div(dim, panel_cols));
    Range seeing{0, 0};
    for (int64_t row = 0; row < block_keys && block_start_ + row < a_.k.rows; row += key_strip) {
      const int64_t rows = std::min(key_strip, block_keys - row);
      const int64_t end_key = std::min(block_start_ + row + rows, a_.k.rows);
      seeing.begin = std::clamp<int64_t>(block_start_ + row - position_of(a_, queries_.begin), 0, size());
      seeing.end = std::max(seeing.begin, seeing.end);
      if (first_key_[size() - 1] < end_key) seeing.end = size();
      while (seeing.end < size() && first_key_[seeing.end] < end_key) ++seeing.end;
      for (int64_t col = 0; col < dim; col += panel_cols) {
        multiply<false>(out + row * key_stride + col, key_stride, weights + row * key_stride + seeing.begin,
                        x.at(seeing.begin, col), panel_cols, rows, seeing.size(), coming);
      }
    }
  }

  // Chunks take their turns from last to first, and within a chunk the heads of a group in order.
  void hand_in(const Totals& totals, int64_t block) const {
    const int64_t group = a_.heads / a_.kv_heads;
    int64_t mine = head_ % group;
    for (int64_t q = queries_.end; q < a_.q.rows && keys_of(a_, q).begin < block_start_ + block_keys;
         q += chunk_queries) {
      mine += group;
    }
    const bool earliest = queries_.begin == 0 || keys_of(a_, queries_.begin - 1).end <= block_start_;
    const bool last = earliest && head_ % group == group - 1;
    uint32_t& turn = totals.turns[kv_head() * ceil_div(a_.k.rows, block_keys) + block];
    await_turn(turn, static_cast<uint32_t>(mine));
    add_block(last ? grads_.dk : totals.dk, mine == 0 ? View{} : totals.dk, keys_, block);
    add_block(last ? grads_.dv : totals.dv, mine == 0 ? View{} : totals.dv, values_, block);
    pass_turn(turn);
  }

  void add_block(const View& all_to, const View& all_earlier, const float* share, int64_t block) const {
    const View to = block_of(all_to, block);
    const View earlier = block_of(all_earlier, block);
    for (int64_t row = 0; row < to.rows; ++row, share += key_stride) {
      const Row out(to, row);
      const Row before(earlier, row);
      for_vectors(to.cols, [&](int64_t j, int64_t n) {
        out.store(j, before ? before.load(j, n) + load(share + j) : load(share + j), n);
      });
    }
  }

  const AttentionGradients& grads_;
  Packed q_rows_ = to_rows(a_.q);
  Packed dout_lanes_ = to_lanes(grads_.dout);
  Packed dout_rows_ = to_rows(grads_.dout);
  Packed dq_lanes_ = new_lanes(a_.head_dim);
  float* weights_ = take(block_keys * key_stride);  // [keys, queries]: probabilities after dropout.
  float* dscores_ = take(block_keys * key_stride);  // [keys, queries]: the gradient of q·k.
  float* log_totals_ = take(padded_size_);          // To base 2.
  float* expected_ = take(padded_size_);            // out · dout, the mean gradient of a query's weights.
};

// No task meets the blocks that lie before the first query's keys.
void clear_unseen_blocks(Workers& workers, const AttentionGradients& grads, const Attention& a) {
  workers.for_rows(keys_of(a, 0).begin / block_keys * block_keys, 2 * a.k.cols, [&](int64_t key) {
    std::memset(Row(grads.dk, key).address(0), 0, a.k.cols * size_of(a.k.dtype));
    std::memset(Row(grads.dv, key).address(0), 0, a.v.cols * size_of(a.v.dtype));
  });
}

// A number of chunks such that no run of that many shares a block of keys with another, as a batch's rows.
int64_t closed_chunks(const Attention& a) {
  const int64_t span = ceil_div(std::max<int64_t>(a.longest_document, 1), chunk_queries);
  for (int64_t q = span * chunk_queries; q < a.q.rows; q += span * chunk_queries) {
    if (keys_of(a, q).begin < round_up(keys_of(a, q - 1).end, block_keys))
      return ceil_div(a.q.rows, chunk_queries);
  }
  return span;
}

}  // namespace

int64_t VectorKernels::attention_workspace(const Attention& attention, bool backward) const {
  if (!backward) return 0;
  return turns_bytes(attention) + (attention.k.dtype == DType::f32
                                       ? 0
                                       : (attention.k.size() + attention.v.size()) * size_of(DType::f32));
}

void VectorKernels::attention_backward(const AttentionGradients& grads, const Attention& attention,
                                       void* workspace) {
  const int64_t queries = attention.q.rows;
  if (queries == 0) return;
  clear_unseen_blocks(workers_, grads, attention);
  std::memset(workspace, 0, turns_bytes(attention));
  Totals totals{static_cast<uint32_t*>(workspace), grads.dk, grads.dv};
  if (attention.k.dtype != DType::f32) {
    float* sums = static_cast<float*>(workspace) + turns_bytes(attention) / size_of(DType::f32);
    totals.dk = floats(sums, queries, attention.k.cols, attention.k.cols);
    totals.dv = floats(sums + attention.k.size(), queries, attention.v.cols, attention.v.cols);
  }
  const int64_t group = attention.heads / attention.kv_heads;
  const auto run_chunk = [&](int64_t chunk, int64_t head, float* scratch) {
    const int64_t first = chunk * chunk_queries;
    BackwardChunk(grads, attention, head, {first, std::min(queries, first + chunk_queries)}, scratch)
        .run(totals);
  };

  // A task that has all the turns at its keys never waits, and their gradients stay in its cache.
  const int64_t chunks = ceil_div(queries, chunk_queries);
  const int64_t span = closed_chunks(attention);
  const int64_t spans = ceil_div(chunks, span) * attention.kv_heads;
  if (spans % workers_.size() == 0 || spans >= int64_t{16} * workers_.size()) {
    return workers_.run(spans, [&](int64_t task, float* scratch) {
      const int64_t first = task / attention.kv_heads * span;
      for (int64_t chunk = std::min(chunks, first + span) - 1; chunk >= first; --chunk) {
        for (int64_t i = 0; i < group; ++i) run_chunk(chunk, task % attention.kv_heads * group + i, scratch);
      }
    });
  }
  // Tasks that run side by side have different key-value heads where they can, and so seldom wait.
  const auto run_task = [&](int64_t task, float* scratch) {
    const int64_t index = task % attention.heads;
    run_chunk(chunks - 1 - task / attention.heads,
              index % attention.kv_heads * group + index / attention.kv_heads, scratch);
  };
  workers_.run(chunks * attention.heads, run_task, Deal::in_order);
}

}  // namespace yoke::cpu::YOKE_ISA
