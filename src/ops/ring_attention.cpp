#include "ops/ring_attention.h"

#include <algorithm>

#include "ops/common.h"
#include "ops/token_collectives.h"

namespace yoke {
namespace {

InTransit hand_over(Group& ring, const Tensor& leaving) {
  const Tensor arriving = empty_like(leaving);
  return {leaving, arriving, &ring, pass_on(ring, leaving.view(), arriving.view())};
}

// total += x.  total: f32.
void accumulate(Device& device, View total, View x) {
  Tensor wide;
  if (x.dtype != DType::f32) {
    wide = Tensor::empty(device, x.rows, x.cols, DType::f32);
    device.kernels().copy(wide.view(), x);
  }
  device.kernels().add(total, total, wide ? wide.view() : x);
}

View rows_of(View x, const RowChunk& chunk) { return x.slice_rows(chunk.first, chunk.size); }

// One layer's attention, as blocks of one of this rank's chunks against one of any rank's.
struct Ring {
  Tensor qkv;
  const Sequences& tokens;
  Heads heads;
  AttentionOptions options;
  Tensor log_sum_exp;  // For each chunk in turn, [heads, its tokens].

  Device& device() const { return qkv.device(); }
  Group& ranks() const { return *tokens.context_ranks(); }
  View keys_in(View kv) const { return kv.slice_cols(0, heads.kv_cols()); }
  View values_in(View kv) const { return kv.slice_cols(heads.kv_cols(), heads.v_cols()); }

  // Gives `visit` every rank's [keys | values], this one's first.
  void go_round(FunctionRef<void(int owner, View kv)> visit) const {
    Tensor kv = Tensor::empty(device(), qkv.rows(), heads.kv_cols() + heads.v_cols(), qkv.dtype());
    device().kernels().copy(kv.view(), qkv.view().slice_cols(heads.q_cols(), kv.cols()));
    const int count = ranks().size();
    for (int turn = 0; turn < count; ++turn) {
      InTransit next = turn + 1 < count ? hand_over(ranks(), kv) : InTransit();
      visit((ranks().rank() + count - turn) % count, kv.view());
      kv = next.finish();
    }
  }

  // The blocks in which some query sees some of the owner's keys. A chunk's block against itself is its
  // first.
  void each_block(
      int owner, View kv,
      FunctionRef<void(Attention block, const RowChunk& queries, const RowChunk& keys)> visit) const {
    const std::vector<RowChunk>& chunks = tokens.chunks();
    for (int64_t index = 0; index < std::ssize(chunks); ++index) {
      const RowChunk& queries = chunks[index];
      const int64_t first_query = RowChunk::number(ranks().rank(), ranks().size(), index % 2) * queries.size;
      const int64_t first_seen =
          std::max(queries.first_start, options.window > 0 ? first_query - options.window + 1 : 0);
      for (const int half : {1, 0}) {
        const RowChunk& keys = chunks[index - index % 2 + half];
        const int64_t first_key = RowChunk::number(owner, ranks().size(), half) * keys.size;
        if (first_key > first_query || first_key + keys.size <= first_seen) continue;
        visit(block(queries, rows_of(kv, keys), first_key, first_query - first_key), queries, keys);
      }
    }
  }

  // All but its `out`.
  Attention block(const RowChunk& queries, View kv, int64_t first_key, int64_t lag) const {
    Dropout dropout = options.dropout;
    if (dropout.rate > 0) dropout.places = dropout.places.slice_cols(queries.first, queries.size);
    return {.q = rows_of(heads.q(qkv.view()), queries),
            .k = keys_in(kv),
            .v = values_in(kv),
            .starts = tokens.starts().slice_cols(queries.first, queries.size),
            .heads = heads.query,
            .kv_heads = heads.key_value,
            .head_dim = heads.dim,
            .window = options.window,
            .longest_document = queries.size,
            .equal_documents = queries.last_start <= first_key,
            .scale = options.scale,
            .dropout = dropout,
            .log_sum_exp = log_sum_exp.part(queries.first * heads.query, heads.query, queries.size).view(),
            .first_key = first_key,
            .lag = lag,
            .soft_cap = options.soft_cap};
  }

  Tensor forward() const {
    Kernels& kernels = device().kernels();
    Tensor sums = Tensor::empty(device(), qkv.rows(), heads.out_cols(), DType::f32);
    const auto attend = [&](Attention a, const RowChunk& queries, const RowChunk&) {
      const Tensor out = Tensor::empty(device(), queries.size, heads.out_cols(), qkv.dtype());
      const Tensor own_log_sum_exp = Tensor::empty(device(), heads.query, queries.size, DType::f32);
      const View so_far = a.log_sum_exp;
      a.out = out.view();
      if (a.lag > 0) a.log_sum_exp = own_log_sum_exp.view();
      kernels.attention(a, Workspace(device(), kernels.attention_workspace(a, false)).data());
      if (a.lag > 0) {
        kernels.merge_attention(rows_of(sums.view(), queries), so_far, a.out, a.log_sum_exp);
      } else {
        kernels.copy(rows_of(sums.view(), queries), a.out);
      }
    };
    go_round([&](int owner, View kv) { each_block(owner, kv, attend); });

    if (qkv.dtype() == DType::f32) return sums;
    Tensor y = Tensor::empty(device(), sums.rows(), sums.cols(), qkv.dtype());
    kernels.copy(y.view(), sums.view());
    return y;
  }

  Tensor backward(const Tensor& y, const Tensor& dy) const {
    Kernels& kernels = device().kernels();
    const Tensor dq = zeros(device(), qkv.rows(), heads.q_cols(), DType::f32);
    InTransit earlier_terms;
    go_round([&](int owner, View kv) {
      const Tensor dkv = zeros(device(), kv.rows, kv.cols, DType::f32);
      each_block(owner, kv, [&](Attention a, const RowChunk& queries, const RowChunk& keys) {
        // cuDNN needs each gradient to have the stride of its values.
        const Tensor q_terms = Tensor::empty(device(), queries.size, qkv.cols(), qkv.dtype());
        const Tensor kv_terms = Tensor::empty(device(), keys.size, kv.cols, qkv.dtype());
        const AttentionGradients terms{.dq = heads.q(q_terms.view()),
                                       .dk = keys_in(kv_terms.view()),
                                       .dv = values_in(kv_terms.view()),
                                       .dout = rows_of(dy.view(), queries)};
        a.out = rows_of(y.view(), queries);
        kernels.attention_backward(terms, a,
                                   Workspace(device(), kernels.attention_workspace(a, true)).data());
        accumulate(device(), rows_of(dq.view(), queries), terms.dq);
        accumulate(device(), rows_of(dkv.view(), keys), kv_terms.view());
      });
      if (const Tensor earlier = earlier_terms.finish()) kernels.add(dkv.view(), dkv.view(), earlier.view());
      earlier_terms = hand_over(ranks(), dkv);
    });

    // The last handover brings each sum home.
    Tensor dqkv = empty_like(qkv);
    kernels.copy(heads.q(dqkv.view()), dq.view());
    const Tensor dkv = earlier_terms.finish();
    kernels.copy(dqkv.view().slice_cols(heads.q_cols(), dkv.cols()), dkv.view());
    return dqkv;
  }
};

}  // namespace

Tensor ring_attention(const Tensor& qkv, const Sequences& tokens, const Heads& heads,
                      const AttentionOptions& options) {
  const Tensor log_sum_exp = Tensor::empty(qkv.device(), heads.query, qkv.rows(), DType::f32);
  const auto ring = [&tokens, heads, options, log_sum_exp](const Tensor& joined) {
    return Ring{joined, tokens, heads, options, log_sum_exp};
  };
  Tensor y = ring(qkv).forward();
  if (Tape* tape = Tape::current()) {
    tape->holds(y);
    tape->record(y, [ring, y, kept = Kept(qkv), input = qkv.node](const Tensor& dy, Tape&) {
      add_gradient(input, ring(kept.get()).backward(y, dy));
    });
  }
  return y;
}

}  // namespace yoke
