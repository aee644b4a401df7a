#include "kernels/gpu/attention/job.h"
#include "kernels/gpu/attention/scalars.h"

namespace yoke::gpu {
namespace attention {
namespace {

constexpr int threads = 128;
constexpr int team = 4;  // The lanes that share one query's head.

// This lane's part of dout · out.
YOKE_DEVICE float partial_delta(const Job& job, int query, int head, bool packed) {
  const int member = thread_index() % team;
  const int end = (head + 1) * job.value_dim;
  float sum = 0;
  if (!packed) {
    for (int col = head * job.value_dim + member; col < end; col += team)
      sum += load_element(job.out, query, col) * load_element(job.grads.dout, query, col);
    return sum;
  }
  const auto* out = static_cast<const BFloat16*>(job.out.data) + query * job.out.stride;
  const auto* dout = static_cast<const BFloat16*>(job.grads.dout.data) + query * job.grads.dout.stride;
  for (int col = head * job.value_dim + 8 * member; col < end; col += 8 * team) {
    const Floats<8> a = load_floats<8>(out + col);
    const Floats<8> b = load_floats<8>(dout + col);
    YOKE_UNROLL
    for (int i = 0; i < 8; ++i) sum += a[i] * b[i];
  }
  return sum;
}

YOKE_DEVICE int find_last_query(const Job& job, int key) {
  int low = first_query_from(job, key) - 1;
  int high = lesser(key - job.shift + job.window, job.queries) - 1;
  while (low < high) {
    const int middle = high - (high - low) / 2;
    if (load(job.starts + middle) - job.first_key <= key) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

YOKE_KERNEL(threads) void write_notes(Job job, bool packed) {
  const int64_t index = block_x() * threads + thread_index();
  if (index < job.keys) store(job.last_queries + index, find_last_query(job, static_cast<int>(index)));

  const Share share = query_share(job, threads / team);
  const int query = share.first + thread_index() / team;
  float delta = query < job.queries ? partial_delta(job, query, share.head, packed) : 0;
  YOKE_UNROLL
  for (int mask = 1; mask < team; mask *= 2) delta += shuffle_xor(delta, mask);
  if (query >= job.queries || thread_index() % team != 0) return;
  const int64_t at = int64_t{share.head} * job.queries + query;
  // Finite even for a query that sees no key, so that a hidden score less this is not a NaN.
  const float log_sum = load(job.log_sum_exp + at);
  store(job.notes + at,
        QueryNote{log_sum == -INFINITY ? 0 : log_sum, delta, mask_key_of(job, query, share.head)});
}

}  // namespace

Job make_job(const Attention& a) {
  Job job{};
  job.q = a.q;
  job.k = a.k;
  job.v = a.v;
  job.out = a.out;
  job.starts = static_cast<const int32_t*>(a.starts.data);
  job.log_sum_exp = static_cast<float*>(a.log_sum_exp.data);
  job.queries = static_cast<int>(a.q.rows);
  job.keys = static_cast<int>(a.k.rows);
  job.heads = static_cast<int>(a.heads);
  job.kv_heads = static_cast<int>(a.kv_heads);
  job.group = job.heads / job.kv_heads;
  job.dim = static_cast<int>(a.head_dim);
  job.value_dim = static_cast<int>(a.value_dim());
  job.shift = static_cast<int>(a.k.rows - a.q.rows + a.lag);
  job.first_key = static_cast<int>(a.first_key);
  const int64_t reach = a.k.rows + a.lag;
  job.window = static_cast<int>(a.window > 0 ? std::min(a.window, reach) : reach);
  job.scale = a.scale;
  job.tanh_scale = a.soft_cap == 0 ? 0 : a.scale / a.soft_cap;
  job.score_scale = job.tanh_scale == 0 ? a.scale : a.soft_cap;
  job.dropout = a.dropout;
  job.threshold = a.dropout.threshold();
  job.kept_scale = 1 / (1 - a.dropout.rate);
  job.largest = a.largest.row<uint32_t>(0);
  return job;
}

int64_t backward_workspace(const Attention& a) {
  return a.q.rows * (a.heads * int64_t{sizeof(QueryNote)} + int64_t{sizeof(int32_t)});
}

Job start_backward(Queue queue, const AttentionGradients& grads, const Attention& a, void* workspace) {
  Job job = make_job(a);
  job.grads = grads;
  job.largest = grads.largest.row<uint32_t>(0);
  job.largest_dv = grads.largest ? job.largest + 1 : nullptr;
  job.notes = static_cast<QueryNote*>(workspace);
  job.last_queries = reinterpret_cast<int32_t*>(job.notes + a.heads * a.q.rows);
  const bool packed = are_packed(a, a.out, grads.dout);
  launch<write_notes>(queue, {.x = blocks_for(job.queries, threads / team) * job.heads, .threads = threads},
                      job, packed);
  return job;
}

}  // namespace attention

std::vector<std::unique_ptr<AttentionPath>> make_own_attention(Queue queue, const Card& card,
                                                               const BackendOptions& /*options*/) {
  std::vector<std::unique_ptr<AttentionPath>> paths;
  paths.push_back(attention::make_tensor_core_path(queue, card));
  paths.push_back(attention::make_plain_path(queue));
  return paths;
}

}  // namespace yoke::gpu
