// One call of attention as its kernels see it, and the rules that all of them share.
#pragma once

#include "base/random.h"
#include "kernels/gpu/largest.h"
#include "kernels/gpu/mask_key.h"
#include "kernels/gpu/own_kernels.h"

namespace yoke::gpu::attention {

// What the backward pass needs to know of one query in one head. It moves in one access.
struct alignas(16) QueryNote {
  float log_sum_exp;
  float delta;        // dout · out.
  uint64_t mask_key;  // For dropout.
};

struct Job {
  View q, k, v, out;
  AttentionGradients grads;
  const int32_t* starts;
  float* log_sum_exp;
  QueryNote* notes;       // [heads, queries]. This and the next are the backward pass's workspace.
  int32_t* last_queries;  // [keys]: the last query that sees each, or one less than the first that could.
  int queries, keys, heads, kv_heads, group, dim, value_dim;
  int shift;      // From a query's index to the key index at which it stands.
  int first_key;  // As `starts` counts.
  int window;     // From 0 to keys + lag, which hides nothing.
  float scale;
  // A score is q·k times `score_scale`; or, unless `tanh_scale` is 0, tanh(q·k * tanh_scale) times it.
  float score_scale;
  float tanh_scale;
  Dropout dropout;
  uint32_t threshold;  // 0 when nothing is dropped.
  float kept_scale;
  // Null unless they are wanted. The first is of `out`; in the backward pass, of dq and dk.
  uint32_t* largest;
  uint32_t* largest_dv;
};

// The indices from `first` to `last`, both included. With none, `last` is first - 1.
struct Span {
  int first;
  int last;

  YOKE_DEVICE bool holds(int index) const { return first <= index && index <= last; }
};

YOKE_DEVICE int lesser(int a, int b) { return a < b ? a : b; }
YOKE_DEVICE int greater(int a, int b) { return a > b ? a : b; }

// A tile's rows past the end stand in for the last one here, so that they need no case of their own.
YOKE_DEVICE Span keys_seen_by(const Job& job, int query) {
  query = lesser(query, job.queries - 1);
  const int position = query + job.shift;
  const int start = greater(load(job.starts + query) - job.first_key, position + 1 - job.window);
  const int end = greater(lesser(position + 1, job.keys), 0);
  return {lesser(greater(start, 0), end), end - 1};
}

// The first query that does not stand before a key.
YOKE_DEVICE int first_query_from(const Job& job, int key) { return greater(key - job.shift, 0); }

YOKE_DEVICE Span queries_seeing(const Job& job, int key) {
  key = lesser(key, job.keys - 1);
  return {first_query_from(job, key), load(job.last_queries + key)};
}

YOKE_DEVICE uint64_t mask_key_of(const Job& job, int query, int head) {
  if (job.threshold == 0) return 0;
  return mask_key_at(job.dropout, lesser(query, job.queries - 1), head);
}

YOKE_DEVICE const QueryNote* note_of(const Job& job, int query, int head) {
  return job.notes + int64_t{head} * job.queries + lesser(query, job.queries - 1);
}

// What dropout multiplies the probability of a key by, which is `distance` places before its query.
YOKE_DEVICE float dropout_factor(const Job& job, uint64_t mask_key, int distance) {
  return mask_bits(mask_key, static_cast<uint32_t>(distance)) >= job.threshold ? job.kept_scale : 0;
}

// tanh(dot * job.tanh_scale). The series keeps small values' errors small, since the cap multiplies them.
YOKE_DEVICE float squashed(const Job& job, float dot) {
  const float x = dot * job.tanh_scale;
  const float s = x * x;
  const float series = x + x * s * (-1.0F / 3 + s * (2.0F / 15 + s * (-17.0F / 315 + s * (62.0F / 2835))));
  const float by_exp = 1 - 2 * fast_reciprocal(fast_exp2(x * 2.8853900817779268F) + 1);
  return s < 0.11F ? series : by_exp;
}

// The slope of tanh where it has this value; 0 for the minus infinity of a hidden score.
YOKE_DEVICE float slope_of_tanh(float value) { return fmaxf(1 - value * value, 0); }

// A block's share: one head of the rows from `first` on.
struct Share {
  int first;
  int head;
};

// Late queries and early keys have the most work, so their blocks start first.
YOKE_DEVICE Share query_share(const Job& job, int rows) {
  const auto block = static_cast<int>(block_x());
  return {((job.queries - 1) / rows - block / job.heads) * rows, block % job.heads};
}

YOKE_DEVICE Share key_share(int rows, int heads) {
  const auto block = static_cast<int>(block_x());
  return {block / heads * rows, block % heads};
}

inline int64_t blocks_for(int64_t count, int each) { return (count + each - 1) / each; }

// Whether the heads in these views are bf16, and can move 16 bytes at a time.
template <class... Views>
bool are_packed(const Attention& a, const Views&... views) {
  return a.head_dim % 8 == 0 && a.value_dim() % 8 == 0 && ((views.dtype == DType::bf16) && ...) &&
         are_aligned(8, views...);
}

Job make_job(const Attention& attention);
int64_t backward_workspace(const Attention& attention);
// Also queues the kernel that fills the workspace.
Job start_backward(Queue queue, const AttentionGradients& grads, const Attention& attention, void* workspace);
void run_plain_backward(Queue queue, const Job& job);

std::unique_ptr<AttentionPath> make_plain_path(Queue queue);
std::unique_ptr<AttentionPath> make_tensor_core_path(Queue queue, const Card& card);

}  // namespace yoke::gpu::attention
