#include "ops/latent.h"

#include "ops/common.h"
#include "ops/low_rank.h"
#include "ops/token_collectives.h"

namespace yoke {
namespace {

// One latent: its columns, its norm and its matrix.
struct Latent {
  UpProjection w;
  int64_t first_col = 0;
  int64_t cols = 0;  // 0 for queries that have none.
  float eps = 0;
  Tensor stats;
  LowRankPass adapter;

  Latent(const Tensor& latents, const UpProjection& weights, int64_t first, float epsilon)
      : w(weights),
        first_col(first),
        cols(w.weight != nullptr ? w.weight->value.cols() : 0),
        eps(epsilon),
        adapter(w.weight) {
    if (w.gain != nullptr) stats = Tensor::empty(latents.device(), latents.rows(), 2, DType::f32);
  }

  View in(const Tensor& latents) const { return latents.view().slice_cols(first_col, cols); }
  bool is_trained() const { return cols > 0 && w.weight->is_trained; }
  Norm norm(const Tensor& latents) const {
    return {.x = in(latents), .gain = w.gain->value.view(), .eps = eps, .stats = stats.view()};
  }

  // From the normed latents of all the tokens, and of this rank's.
  void project(View out, const Tensor& normed, const Tensor& own) const {
    run_matmul(normed.device(),
               {.out = out, .a = in(normed), .b = w.weight->dense().view(), .transpose_b = true});
    if (adapter) adapter.add_output(out, adapter.narrow(in(own)));
  }

  void project_backward(const Tensor& dnormed, const Tensor& dy) const {
    run_matmul(dy.device(), {.out = in(dnormed), .a = dy.view(), .b = w.weight->dense().view()});
  }

  // Adds to the gradient of this rank's normed latents, and gives that of the adapter's narrow values.
  Tensor adapter_backward(const Tensor& dnormed, const Tensor& dy) const {
    if (!adapter) return {};
    Tensor dnarrow = adapter.narrow_gradient(dy.view());
    adapter.add_input_gradient(in(dnormed), dnarrow);
    return dnarrow;
  }

  void add_adapter_gradients(const Tensor& dy, const Tensor& dnarrow, const Tensor& own) const {
    if (!adapter.is_trained()) return;
    adapter.add_b_gradient(dy.view(), adapter.narrow(in(own)));
    adapter.add_a_gradient(dnarrow, in(own));
  }

  // In place.
  void norm_backward(const Tensor& grad, const Tensor& latents) const {
    if (w.gain == nullptr) return;
    Kernels& kernels = kernels_of(grad);
    const Workspace workspace(grad.device(), kernels.norm_backward_workspace(norm(latents)));
    kernels.norm_backward({.dx = in(grad), .dgain = w.gain->grad_to_add_to(), .dy = in(grad)}, norm(latents),
                          workspace.data());
  }
};

// Of all that it computes, it keeps only the latents. They cross the tensor ranks together with the shared
// key, in one collective.
struct Expansion {
  Tensor latents;
  Latent q;
  Latent kv;
  Heads heads;
  Group* ranks;
  Tensor table;
  View positions;
  bool adjacent_pairs;

  int64_t plain_dim() const { return heads.dim - table.cols(); }
  int64_t kv_cols() const { return heads.query * (plain_dim() + heads.v_dim()); }
  View shared_key(const Tensor& x) const { return x.view().slice_cols(q.cols + kv.cols, table.cols()); }
  Tensor for_all_tokens(int64_t cols) const {
    return Tensor::empty(latents.device(), positions.cols, cols, latents.dtype());
  }

  LatentHeads pieces(const Tensor& qkv, View queries, const Tensor& keys_and_values, View shared) const {
    return {.qkv = qkv.view(),
            .q = queries,
            .kv = keys_and_values.view(),
            .shared_key = shared,
            .heads = heads.query,
            .plain_dim = plain_dim(),
            .table = table.view(),
            .positions = positions,
            .adjacent_pairs = adjacent_pairs};
  }

  // Like `latents`.
  Tensor normed() const {
    if (kv.w.gain == nullptr) return latents;
    Tensor y = empty_like(latents);
    if (q.cols > 0) kernels_of(y).norm(q.in(y), q.norm(latents));
    kernels_of(y).norm(kv.in(y), kv.norm(latents));
    kernels_of(y).copy(shared_key(y), shared_key(latents));
    return y;
  }

  Tensor forward(const Tensor& queries) const {
    Tensor own = normed();
    const Tensor x = gather_tokens(own, ranks);
    if (!q.adapter && !kv.adapter) own = {};
    Tensor qkv = for_all_tokens(heads.joined_cols());
    // The product puts the queries in their places, and they are turned there.
    const View unturned = queries ? queries.view() : heads.q(qkv.view());
    if (!queries) q.project(unturned, x, own);
    const Tensor keys_and_values = for_all_tokens(kv_cols());
    kv.project(keys_and_values.view(), x, own);
    kernels_of(x).join_latent(pieces(qkv, unturned, keys_and_values, shared_key(x)));
    return qkv;
  }

  void backward(Tensor dqkv, const NodeRef& queries, Tape& tape) const {
    Tensor dq = for_all_tokens(heads.q_cols());
    const Tensor dkv = for_all_tokens(kv_cols());
    Tensor dx = for_all_tokens(latents.cols());
    kernels_of(dx).split_latent(pieces(dqkv, dq.view(), dkv, shared_key(dx)));
    dqkv = {};

    if (q.cols > 0) {
      q.project_backward(dx, dq);
    } else {
      add_gradient(queries, std::exchange(dq, {}));
    }
    kv.project_backward(dx, dkv);
    dx = scatter_tokens(std::move(dx), ranks);
    const Tensor dq_narrow = q.adapter_backward(dx, dq);
    const Tensor dkv_narrow = kv.adapter_backward(dx, dkv);
    q.norm_backward(dx, latents);
    kv.norm_backward(dx, latents);
    add_gradient(latents.node, std::move(dx));

    if (q.adapter.is_trained() || kv.adapter.is_trained()) {
      tape.add_weight_task([*this, dq, dkv, dq_narrow, dkv_narrow] {
        const Tensor own = normed();
        q.add_adapter_gradients(dq, dq_narrow, own);
        kv.add_adapter_gradients(dkv, dkv_narrow, own);
      });
    }
    if (!q.is_trained() && !kv.is_trained()) return;
    tape.add_weight_task([*this, dq, dkv] {
      const Tensor x = gather_tokens(normed(), ranks);
      if (q.is_trained()) add_weight_gradient(*q.w.weight, dq.view(), q.in(x));
      if (kv.is_trained()) add_weight_gradient(*kv.w.weight, dkv.view(), kv.in(x));
    });
  }
};

}  // namespace

Tensor expand_latents(const Tensor& latents, const Tensor& queries, const LatentWeights& w,
                      const Sequences& tokens, const Heads& heads, const Rotary& rotary) {
  const Latent q(latents, w.q, 0, w.eps);
  const Expansion expansion{.latents = latents,
                            .q = q,
                            .kv = {latents, w.kv, q.cols, w.eps},
                            .heads = heads,
                            .ranks = tokens.tensor_ranks(),
                            .table = rotary.table(latents.device(), tokens),
                            .positions = tokens.positions(),
                            .adjacent_pairs = w.adjacent_pairs};
  YOKE_CHECK(heads.query == heads.key_value && heads.dim <= Attention::max_head_dim &&
             expansion.plain_dim() >= 0);
  YOKE_CHECK(latents.rows() == tokens.own_count() &&
             latents.cols() == q.cols + expansion.kv.cols + expansion.table.cols());
  YOKE_CHECK(w.kv.weight->value.rows() == expansion.kv_cols());
  YOKE_CHECK(q.cols > 0 ? !queries && w.q.weight->value.rows() == heads.q_cols()
                        : queries.cols() == heads.q_cols());
  YOKE_CHECK((w.q.gain != nullptr) == (q.cols > 0 && w.kv.gain != nullptr));
  Tensor qkv = expansion.forward(queries);

  Tape* tape = Tape::current();
  if (tape == nullptr) return qkv;
  tape->holds(latents);
  // Whole heads are many times as wide as the latents: thirty times in DeepSeek-V3.
  std::function<Tensor()> rebuild;
  if (tape->is_frugal())
    rebuild = [expansion, kept = queries ? Kept(queries) : Kept()] { return expansion.forward(kept.get()); };
  tape->record(
      qkv,
      [expansion, input = queries.node](Tensor dqkv, Tape& own_tape) {
        expansion.backward(std::move(dqkv), input, own_tape);
      },
      std::move(rebuild));
  return qkv;
}

}  // namespace yoke
