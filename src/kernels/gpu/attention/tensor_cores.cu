// Attention in bf16 on tensor cores, after FlashAttention-2 (Dao, 2023). dq has a kernel of its own, which
// forms the scores once more, so that no sum needs atomics.
#include <algorithm>

#include "kernels/gpu/attention/walk.h"

namespace yoke::gpu::attention {
namespace {

constexpr float log2_e = 1.4426950408889634F;
constexpr float ln_2 = 0.6931471805599453F;

// As large as 255 registers a thread, and the 99 KiB of shared memory that any card since Ampere has, allow.
template <int width, int value_width>
using ForwardPlan = Plan<width, value_width, width == 256 ? 16 : 32, width == 64 ? 64 : 32, 1, width == 64>;
template <int width>
constexpr int backward_step = width == 64    ? 64
                              : width == 256 ? 16
                                             : 32;
template <int width, int value_width>
using DqPlan = Plan<width, value_width, 16, backward_step<width>, 2, width <= 128>;
template <int width, int value_width>
using DkDvPlan = Plan<width, value_width, 16, backward_step<width>, 2, width == 64>;
// The widest heads' dk and dv are cut between blocks.
template <class P>
constexpr int dk_dv_parts = P::width == 256 ? 2 : 1;

// One row's softmax so far.
struct RunningSoftmax {
  float peak = -INFINITY;  // Of the scaled scores, in binary logarithms.
  float total = 0;         // This lane's part.

  // Turns row r of the scores into weights, and brings the same row of `out` to their scale.
  template <class Weights, class Out>
  YOKE_DEVICE void take(Weights& scores, Out& out, int r, float scale) {
    float largest = scores.at(r, 0);
    YOKE_UNROLL
    for (int c = 1; c < scores.own_cols; ++c) largest = fmaxf(largest, scores.at(r, c));
    const float next = fmaxf(peak, max_over_row(largest) * scale);
    const float base = next == -INFINITY ? 0 : next;  // The row may have seen no key yet.
    const float shrink = fast_exp2(peak - base);
    peak = next;
    total *= shrink;
    YOKE_UNROLL
    for (int c = 0; c < out.own_cols; ++c) out.at(r, c) *= shrink;
    YOKE_UNROLL
    for (int c = 0; c < scores.own_cols; ++c) {
      scores.at(r, c) = fast_exp2(scores.at(r, c) * scale - base);
      total += scores.at(r, c);
    }
  }
};

// Applies dropout to a query's row r, given how far the strip's first query is past the tile's first key.
template <class Weights>
YOKE_DEVICE void drop_from_row(Weights& x, int r, const Job& job, uint64_t mask_key, int distance) {
  YOKE_UNROLL
  for (int c = 0; c < x.own_cols; ++c)
    x.at(r, c) *= dropout_factor(job, mask_key, distance + strip_row(r) - strip_col(c));
}

// Under a cap, q·k gives way to its tanh, and `job.score_scale` is then the cap.
template <class Weights>
YOKE_DEVICE void apply_cap(Weights& x, const Job& job) {
  if (job.tanh_scale == 0) return;
  YOKE_UNROLL
  for (int r = 0; r < x.own_rows; ++r) {
    YOKE_UNROLL
    for (int c = 0; c < x.own_cols; ++c) x.at(r, c) = squashed(job, x.at(r, c));
  }
}

template <class P>
YOKE_KERNEL_OF(block_threads, P::blocks_at_once)
void forward_kernel(Job job) {
  const Share share = query_share(job, P::rows);
  const OwnStrip<P, 0> q({job.q, share.first, share.head, job.dim});
  const Mask<P, false> mask(job, share.first);
  Strip<P::strip, P::value_width> out;
  RunningSoftmax softmax[Scores<P>::own_rows];

  walk(job, mask, share.head / job.group, [&](int key, const BFloat16* tiles) {
    Scores<P> p;
    add_dots<P>(p, q, tiles);
    apply_cap(p, job);
    mask.apply(p, key);
    YOKE_UNROLL
    for (int r = 0; r < p.own_rows; ++r) softmax[r].take(p, out, r, job.score_scale * log2_e);
    if (job.threshold != 0) {
      YOKE_UNROLL
      for (int r = 0; r < p.own_rows; ++r) {
        drop_from_row(p, r, job, mask_key_of(job, mask.top() + strip_row(r), share.head),
                      mask.top() + job.shift - key);
      }
    }
    add_weighted<P, P::value_width>(out, p, tiles + P::second_tile);
  });

  Largest largest;
  YOKE_UNROLL
  for (int r = 0; r < out.own_rows; ++r) {
    const float total = sum_over_row(softmax[r].total);
    write_row({job.out, mask.top(), share.head, job.value_dim}, 0, out, r,
              total == 0 ? 0 : fast_reciprocal(total), largest);
    if (const int query = mask.top() + strip_row(r); query < job.queries && col_of(0) == 0) {
      store(job.log_sum_exp + int64_t{share.head} * job.queries + query,
            (softmax[r].peak + fast_log2(total)) * ln_2);
    }
  }
  largest.raise(job.largest, warp_size);
}

YOKE_DEVICE float probability(float score, const Job& job, const QueryNote& note) {
  return fast_exp2(score * (job.score_scale * log2_e) - note.log_sum_exp * log2_e);
}

template <class P>
YOKE_KERNEL_OF(block_threads, P::blocks_at_once)
void dq_kernel(Job job) {
  const Share share = query_share(job, P::rows);
  const OwnStrip<P, 0> q({job.q, share.first, share.head, job.dim});
  const OwnStrip<P, 1> dout({job.grads.dout, share.first, share.head, job.value_dim});
  const Mask<P, false> mask(job, share.first);
  Strip<P::strip, P::width> dq;
  QueryNote notes[Scores<P>::own_rows];
  YOKE_UNROLL
  for (int r = 0; r < dq.own_rows; ++r) notes[r] = load(note_of(job, mask.top() + strip_row(r), share.head));

  walk(job, mask, share.head / job.group, [&](int key, const BFloat16* tiles) {
    Scores<P> scores;
    Scores<P> dp;
    add_dots<P>(scores, q, tiles);
    add_dots<P>(dp, dout, tiles + P::second_tile);
    apply_cap(scores, job);
    mask.apply(scores, key);
    if (job.threshold != 0) {
      YOKE_UNROLL
      for (int r = 0; r < dp.own_rows; ++r)
        drop_from_row(dp, r, job, notes[r].mask_key, mask.top() + job.shift - key);
    }
    // The cap's slope goes in first, so that no branch parts the exponentials from the product after them.
    if (job.tanh_scale != 0) {
      YOKE_UNROLL
      for (int r = 0; r < dp.own_rows; ++r) {
        YOKE_UNROLL
        for (int c = 0; c < dp.own_cols; ++c)
          dp.at(r, c) = (dp.at(r, c) - notes[r].delta) * slope_of_tanh(scores.at(r, c)) + notes[r].delta;
      }
    }
    YOKE_UNROLL
    for (int r = 0; r < dp.own_rows; ++r) {
      YOKE_UNROLL
      for (int c = 0; c < dp.own_cols; ++c)
        dp.at(r, c) = probability(scores.at(r, c), job, notes[r]) * (dp.at(r, c) - notes[r].delta);
    }
    add_weighted<P, P::width>(dq, dp, tiles);
  });

  Largest largest;
  YOKE_UNROLL
  for (int r = 0; r < dq.own_rows; ++r)
    write_row({job.grads.dq, mask.top(), share.head, job.dim}, 0, dq, r, job.scale, largest);
  largest.raise(job.largest, warp_size);
}

// Turns k·q into the weights that the values had, and v·dout into the gradients of the scaled scores.
// The tile's first query is `distance` past the strip's first key.
template <class P, bool drops, bool caps>
YOKE_DEVICE void differentiate(Scores<P>& p, Scores<P>& dp, const Job& job, BFloat16* tiles, int distance) {
  YOKE_UNROLL
  for (int c = 0; c < p.own_cols; ++c) {
    const QueryNote& note = note_in<P>(tiles, strip_col(c));
    YOKE_UNROLL
    for (int r = 0; r < p.own_rows; ++r) {
      const float weight = probability(p.at(r, c), job, note);
      const float factor =
          drops ? dropout_factor(job, note.mask_key, distance + strip_col(c) - strip_row(r)) : 1;
      dp.at(r, c) = weight * (dp.at(r, c) * factor - note.delta);
      if (caps) dp.at(r, c) *= slope_of_tanh(p.at(r, c));
      p.at(r, c) = weight * factor;
    }
  }
}

template <class P>
YOKE_KERNEL_OF(block_threads, P::blocks_at_once)
void dk_dv_kernel(Job job) {
  constexpr int parts = dk_dv_parts<P>;
  constexpr int cols = P::width / parts;
  static_assert(parts == 1 || P::value_width == P::width);
  const Share share = key_share(P::rows, job.kv_heads * parts);
  const int kv_head = share.head / parts;
  const int left = share.head % parts * cols;
  const OwnStrip<P, 0> k({job.k, share.first, kv_head, job.dim});
  const OwnStrip<P, 1> v({job.v, share.first, kv_head, job.value_dim});
  const Mask<P, true> mask(job, share.first);
  Strip<P::strip, cols> dk;
  Strip<P::strip, P::value_width / parts> dv;

  walk(job, mask, kv_head, [&](int query, BFloat16* tiles) {
    Scores<P> p;
    Scores<P> dp;
    add_dots<P>(p, k, tiles);
    add_dots<P>(dp, v, tiles + P::second_tile);
    apply_cap(p, job);
    mask.apply(p, query);
    const int distance = query + job.shift - mask.top();
    if (job.tanh_scale == 0) {
      job.threshold != 0 ? differentiate<P, true, false>(p, dp, job, tiles, distance)
                         : differentiate<P, false, false>(p, dp, job, tiles, distance);
    } else {
      job.threshold != 0 ? differentiate<P, true, true>(p, dp, job, tiles, distance)
                         : differentiate<P, false, true>(p, dp, job, tiles, distance);
    }
    add_weighted<P, P::value_width>(dv, p, tiles + P::second_tile + left);
    add_weighted<P, P::width>(dk, dp, tiles + left);
  });

  Largest of_dk;
  Largest of_dv;
  YOKE_UNROLL
  for (int r = 0; r < dk.own_rows; ++r) {
    write_row({job.grads.dk, mask.top(), kv_head, job.dim}, left, dk, r, job.scale, of_dk);
    write_row({job.grads.dv, mask.top(), kv_head, job.value_dim}, left, dv, r, 1, of_dv);
  }
  of_dk.raise(job.largest, warp_size);
  of_dv.raise(job.largest_dv, warp_size);
}

template <class P>
Launch shape_for(int rows, int heads) {
  return {.x = blocks_for(rows, P::rows) * heads, .threads = block_threads, .shared_bytes = P::shared_bytes};
}

template <int width, int value_width>
void run_forward(Queue queue, const Job& job) {
  using P = ForwardPlan<width, value_width>;
  launch<forward_kernel<P>>(queue, shape_for<P>(job.queries, job.heads), job);
}

template <int width, int value_width>
void run_backward(Queue queue, const Job& job) {
  using Q = DqPlan<width, value_width>;
  using K = DkDvPlan<width, value_width>;
  launch<dq_kernel<Q>>(queue, shape_for<Q>(job.queries, job.heads), job);
  launch<dk_dv_kernel<K>>(queue, shape_for<K>(job.keys, job.kv_heads * dk_dv_parts<K>), job);
}

// The kernels for one compiled head size. Only DeepSeek's has a narrower size for values.
struct Compiled {
  void (*forward)(Queue, const Job&);
  void (*backward)(Queue, const Job&);
  int shared_bytes;
};

template <int width, int value_width = width>
Compiled compiled() {
  return {run_forward<width, value_width>, run_backward<width, value_width>,
          std::max({ForwardPlan<width, value_width>::shared_bytes, DqPlan<width, value_width>::shared_bytes,
                    DkDvPlan<width, value_width>::shared_bytes})};
}

Compiled compiled_for(const Attention& a) {
  if (a.head_dim <= 128) return a.head_dim <= 64 ? compiled<64>() : compiled<128>();
  return a.head_dim <= 192 && a.value_dim() <= 128 ? compiled<192, 128>() : compiled<256>();
}

class TensorCorePath final : public AttentionPath {
 public:
  TensorCorePath(Queue queue, const Card& card) : queue_(queue), shared_bytes_(card.shared_bytes) {}

  std::string name() const override { return "tensor cores"; }
  bool notes_largest() const override { return true; }

  // A row's peak is found before its scores are scaled, which needs a positive scale.
  bool takes(const Attention& a, bool) override {
    return are_packed(a, a.q, a.k, a.v, a.out) && a.scale > 0 &&
           compiled_for(a).shared_bytes <= shared_bytes_;
  }

  int64_t workspace(const Attention& a, bool backward) override {
    return backward ? backward_workspace(a) : 0;
  }

  void forward(const Attention& a, void*) override { compiled_for(a).forward(queue_, make_job(a)); }

  void backward(const AttentionGradients& grads, const Attention& a, void* workspace) override {
    const Job job = start_backward(queue_, grads, a, workspace);
    // `takes` is not shown the gradients.
    const bool packed = are_packed(a, grads.dq, grads.dk, grads.dv, grads.dout);
    (packed ? compiled_for(a).backward : run_plain_backward)(queue_, job);
  }

 private:
  Queue queue_;
  int shared_bytes_;
};

}  // namespace

std::unique_ptr<AttentionPath> make_tensor_core_path(Queue queue, const Card& card) {
  return std::make_unique<TensorCorePath>(queue, card);
}

}  // namespace yoke::gpu::attention
