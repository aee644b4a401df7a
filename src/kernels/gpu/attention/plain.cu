// Attention in fp32 arithmetic, for any type, alignment and head size.
//
// A block owns 32 rows (queries, or keys for dk and dv), four threads to a row, and walks over the other
// side 32 rows at a time. Heads pass through shared memory in slabs of 64 columns.
#include "kernels/gpu/attention/job.h"
#include "kernels/gpu/attention/scalars.h"

namespace yoke::gpu::attention {
namespace {

constexpr int tile = 32;
constexpr int team = 4;
constexpr int threads = tile * team;
constexpr int slab = 64;
constexpr int slabs = Attention::max_head_dim / slab;
constexpr int scores_each = tile / team;
constexpr int quads_each = slab / 4 / team;

struct alignas(16) Quad {
  float at[4];
};

// The padding puts neighbouring rows in different banks.
using Slab = Quad[tile][slab / 4 + 1];
struct Shared {
  Slab own;
  Slab other;
  float weights[tile][tile + 1];
};

// One head of the rows from `first` on.
struct Head {
  const View& view;
  int first;
  int head;
};

// A thread's part of its row of a tile, and of its row of a result.
using Scores = float[scores_each];
using Sums = Quad[slabs][quads_each];

YOKE_DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
YOKE_DEVICE int own_row() { return thread_index() / team; }
YOKE_DEVICE int member() { return thread_index() % team; }
// Which of a tile's other rows a thread's score is with; also, which quad of a slab its sum is.
YOKE_DEVICE int dealt(int i) { return i * team + member(); }
YOKE_DEVICE int quads_from(int col, int dim) { return (lesser(slab, dim - col) + 3) / 4; }

// Zeros stand for what lies outside the head or the view.
YOKE_DEVICE void fill(Slab& to, const Head& from, int col, int dim) {
  const int row = from.first + own_row();
  for (int c = member(); c < 4 * quads_from(col, dim); c += team) {
    const bool inside = row < from.view.rows && col + c < dim;
    to[own_row()][c / 4].at[member()] = inside ? load_element(from.view, row, from.head * dim + col + c) : 0;
  }
}

// scores = own · otherᵀ.
YOKE_DEVICE void dot_rows(Scores& scores, const Head& own, const Head& other, int dim) {
  Shared& s = shared();
  const int row = own_row();
  const int first = member();
  YOKE_UNROLL
  for (int i = 0; i < scores_each; ++i) scores[i] = 0;
  for (int col = 0; col < dim; col += slab) {
    barrier();
    fill(s.own, own, col, dim);
    fill(s.other, other, col, dim);
    barrier();
    for (int quad = 0; quad < quads_from(col, dim); ++quad) {
      const Quad a = s.own[row][quad];
      YOKE_UNROLL
      for (int i = 0; i < scores_each; ++i) {
        const Quad b = s.other[first + i * team][quad];
        scores[i] += a.at[0] * b.at[0] + a.at[1] * b.at[1] + a.at[2] * b.at[2] + a.at[3] * b.at[3];
      }
    }
  }
}

// sums += weights · other.
YOKE_DEVICE void add_weighted(Sums& sums, const Scores& weights, const Head& other, int dim) {
  Shared& s = shared();
  const int row = own_row();
  const int first = member();
  barrier();
  YOKE_UNROLL
  for (int i = 0; i < scores_each; ++i) s.weights[row][dealt(i)] = weights[i];
  YOKE_UNROLL
  for (int n = 0; n < slabs; ++n) {
    if (n * slab >= dim) continue;
    if (n > 0) barrier();
    fill(s.other, other, n * slab, dim);
    barrier();
    const int quads = quads_from(n * slab, dim);
    for (int j = 0; j < tile; ++j) {
      const float weight = s.weights[row][j];
      YOKE_UNROLL
      for (int i = 0; i < quads_each; ++i) {
        if (first + i * team >= quads) continue;
        const Quad x = s.other[j][first + i * team];
        YOKE_UNROLL
        for (int e = 0; e < 4; ++e) sums[n][i].at[e] += weight * x.at[e];
      }
    }
  }
}

// Calls visit(sum, its column in the head).
template <class Visit>
YOKE_DEVICE void for_each_sum(Sums& sums, Visit visit) {
  const int first = 4 * member();
  YOKE_UNROLL
  for (int n = 0; n < slabs; ++n) {
    YOKE_UNROLL
    for (int i = 0; i < 4 * quads_each; ++i)
      visit(sums[n][i / 4].at[i % 4], n * slab + first + i / 4 * 4 * team + i % 4);
  }
}

YOKE_DEVICE void write(const Head& to, Sums& sums, float factor, int dim, uint32_t* largest) {
  const int row = to.first + own_row();
  Largest own;
  for_each_sum(sums, [&](float sum, int col) {
    if (row >= to.view.rows || col >= dim) return;
    store_element(to.view, row, to.head * dim + col, sum * factor);
    own.note(sum * factor);
  });
  own.raise(largest, warp_size);
}

YOKE_KERNEL_OF(threads, 2) void plain_forward(Job job) {
  const auto [first, head] = query_share(job, tile);
  const int query = first + own_row();
  const Span seen = keys_seen_by(job, query);
  const uint64_t mask_key = mask_key_of(job, query, head);
  const int last_key = keys_seen_by(job, first + tile - 1).last;
  Sums out = {};
  float peak = -INFINITY;
  float total = 0;
  for (int key = keys_seen_by(job, first).first; key <= last_key; key += tile) {
    Scores p;
    dot_rows(p, {job.q, first, head}, {job.k, key, head / job.group}, job.dim);
    float next = peak;
    YOKE_UNROLL
    for (int i = 0; i < scores_each; ++i) {
      if (job.tanh_scale != 0) p[i] = squashed(job, p[i]);
      p[i] = seen.holds(key + dealt(i)) ? p[i] * job.score_scale : -INFINITY;
      next = fmaxf(next, p[i]);
    }
    YOKE_UNROLL
    for (int mask = 1; mask < team; mask *= 2) next = fmaxf(next, shuffle_xor(next, mask));
    const float base = next == -INFINITY ? 0 : next;  // The row may have seen no key yet.
    const float shrink = expf(peak - base);
    peak = next;
    total *= shrink;
    for_each_sum(out, [=](float& sum, int) { sum *= shrink; });
    YOKE_UNROLL
    for (int i = 0; i < scores_each; ++i) {
      p[i] = expf(p[i] - base);
      total += p[i];
      p[i] *= dropout_factor(job, mask_key, query + job.shift - key - dealt(i));
    }
    add_weighted(out, p, {job.v, key, head / job.group}, job.value_dim);
  }
  YOKE_UNROLL
  for (int mask = 1; mask < team; mask *= 2) total += shuffle_xor(total, mask);
  write({job.out, first, head}, out, total == 0 ? 0 : 1 / total, job.value_dim, job.largest);
  if (query < job.queries && member() == 0)
    store(job.log_sum_exp + int64_t{head} * job.queries + query, peak + logf(total));
}

// Turns q·k into the weight that the value had, and dout·v into the gradient of the scaled score.
YOKE_DEVICE void differentiate(float& p, float& dp, const Job& job, const QueryNote& note, int distance,
                               bool seen) {
  if (job.tanh_scale != 0) p = squashed(job, p);
  const float slope = job.tanh_scale != 0 ? slope_of_tanh(p) : 1;
  const float probability = expf(p * job.score_scale - note.log_sum_exp);
  const float factor = dropout_factor(job, note.mask_key, distance);
  p = seen ? probability * factor : 0;
  dp = seen ? probability * (dp * factor - note.delta) * slope : 0;
}

YOKE_KERNEL_OF(threads, 2) void plain_dq(Job job) {
  const auto [first, head] = query_share(job, tile);
  const int query = first + own_row();
  const Span seen = keys_seen_by(job, query);
  const QueryNote note = load(note_of(job, query, head));
  const int last_key = keys_seen_by(job, first + tile - 1).last;
  Sums dq = {};
  for (int key = keys_seen_by(job, first).first; key <= last_key; key += tile) {
    Scores p;
    Scores dp;
    dot_rows(p, {job.q, first, head}, {job.k, key, head / job.group}, job.dim);
    dot_rows(dp, {job.grads.dout, first, head}, {job.v, key, head / job.group}, job.value_dim);
    YOKE_UNROLL
    for (int i = 0; i < scores_each; ++i)
      differentiate(p[i], dp[i], job, note, query + job.shift - key - dealt(i), seen.holds(key + dealt(i)));
    add_weighted(dq, dp, {job.k, key, head / job.group}, job.dim);
  }
  write({job.grads.dq, first, head}, dq, job.scale, job.dim, job.largest);
}

YOKE_KERNEL_OF(threads, 2) void plain_dk_dv(Job job) {
  const auto [first, kv_head] = key_share(tile, job.kv_heads);
  const int key = first + own_row();
  const Span seeing = queries_seeing(job, key);
  const int last_query = queries_seeing(job, first + tile - 1).last;
  Sums dk = {};
  Sums dv = {};
  for (int head = kv_head * job.group; head < (kv_head + 1) * job.group; ++head) {
    for (int query = first_query_from(job, first); query <= last_query; query += tile) {
      Scores p;
      Scores dp;
      dot_rows(p, {job.k, first, kv_head}, {job.q, query, head}, job.dim);
      dot_rows(dp, {job.v, first, kv_head}, {job.grads.dout, query, head}, job.value_dim);
      YOKE_UNROLL
      for (int i = 0; i < scores_each; ++i) {
        const int at = query + dealt(i);
        differentiate(p[i], dp[i], job, load(note_of(job, at, head)), at + job.shift - key, seeing.holds(at));
      }
      add_weighted(dv, p, {job.grads.dout, query, head}, job.value_dim);
      add_weighted(dk, dp, {job.q, query, head}, job.dim);
    }
  }
  write({job.grads.dk, first, kv_head}, dk, job.scale, job.dim, job.largest);
  write({job.grads.dv, first, kv_head}, dv, 1, job.value_dim, job.largest_dv);
}

Launch shape_for(int rows, int heads) {
  return {.x = blocks_for(rows, tile) * heads, .threads = threads, .shared_bytes = sizeof(Shared)};
}

class PlainPath final : public AttentionPath {
 public:
  explicit PlainPath(Queue queue) : queue_(queue) {}

  std::string name() const override { return "plain kernel"; }
  bool is_last_resort() const override { return true; }
  bool notes_largest() const override { return true; }
  bool takes(const Attention&, bool) override { return true; }
  int64_t workspace(const Attention& a, bool backward) override {
    return backward ? backward_workspace(a) : 0;
  }

  void forward(const Attention& a, void*) override {
    const Job job = make_job(a);
    launch<plain_forward>(queue_, shape_for(job.queries, job.heads), job);
  }

  void backward(const AttentionGradients& grads, const Attention& a, void* workspace) override {
    run_plain_backward(queue_, start_backward(queue_, grads, a, workspace));
  }

 private:
  Queue queue_;
};

}  // namespace

void run_plain_backward(Queue queue, const Job& job) {
  launch<plain_dq>(queue, shape_for(job.queries, job.heads), job);
  launch<plain_dk_dv>(queue, shape_for(job.keys, job.kv_heads), job);
}

std::unique_ptr<AttentionPath> make_plain_path(Queue queue) { return std::make_unique<PlainPath>(queue); }

}  // namespace yoke::gpu::attention
