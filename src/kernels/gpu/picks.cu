// Sorts and counts the picks. Each count has one owner, so none needs an atomic addition.
#include "kernels/gpu/contest.h"
#include "kernels/gpu/divider.h"
#include "kernels/gpu/elements.h"
#include "kernels/gpu/own_experts.h"

namespace yoke::gpu {
namespace {

// A pick's slot is the sum of three counts: of the picks of earlier experts, of its expert's picks in earlier
// chunks, and of those before it in its own chunk. A block has a thread for each pick of a chunk.
constexpr int chunk = 256;

struct Sort {
  const int32_t* picks;
  const float* weights;
  int32_t* slots;
  int32_t* slot_tokens;
  float* slot_weights;
  int32_t* counts;
  int32_t* chunk_counts;  // [experts, chunks].
  int64_t size;
  int64_t chunks;
  int experts;
};

// Leaves the third count in `slots`.
YOKE_KERNEL(chunk) void count_in_chunks(Sort s) {
  auto* picks = reinterpret_cast<int32_t*>(shared_memory());
  const int64_t first = block_x() * chunk;
  const int size = s.size - first < chunk ? static_cast<int>(s.size - first) : chunk;
  const int me = thread_index();
  if (me < size) picks[me] = load(s.picks + first + me);
  for (int e = me; e < s.experts; e += chunk) store(s.chunk_counts + e * s.chunks + block_x(), 0);
  barrier();
  if (me >= size) return;
  const int32_t expert = picks[me];
  int before = 0;
  int all = 0;
  for (int i = 0; i < size; ++i) {
    all += picks[i] == expert ? 1 : 0;
    before += picks[i] == expert && i < me ? 1 : 0;
  }
  store(s.slots + first + me, before);
  if (before == 0) store(s.chunk_counts + expert * s.chunks + block_x(), all);
}

// The sum of the values of earlier lanes, plus `total`, which then grows by those of all lanes.
YOKE_DEVICE int sum_before(int value, int& total) {
  const int sum = sum_through_lane(value);
  const int before = total + sum - value;
  total += shuffle(sum, warp_size - 1);
  return before;
}

// A warp for each expert turns its chunk_counts into the second count.
YOKE_KERNEL(warp_size) void add_up_chunks(Sort s) {
  int32_t* counts = s.chunk_counts + block_x() * s.chunks;
  int total = 0;
  for (int64_t first = 0; first < s.chunks; first += warp_size) {
    const int64_t i = first + lane_index();
    const int before = sum_before(i < s.chunks ? load(counts + i) : 0, total);
    if (i < s.chunks) store(counts + i, before);
  }
  if (lane_index() == 0) store(s.counts + block_x(), total);
}

YOKE_KERNEL(chunk) void place_picks(Sort s, Divider picks_of_token) {
  auto* first_slots = reinterpret_cast<int32_t*>(shared_memory());
  if (warp_index() == 0) {
    int total = 0;
    for (int first = 0; first < s.experts; first += warp_size) {
      const int e = first + lane_index();
      const int before = sum_before(e < s.experts ? load(s.counts + e) : 0, total);
      if (e < s.experts) first_slots[e] = before;
    }
  }
  barrier();
  const int64_t i = block_x() * chunk + thread_index();
  if (i >= s.size) return;
  const int32_t expert = load(s.picks + i);
  const int32_t slot =
      first_slots[expert] + load(s.chunk_counts + expert * s.chunks + block_x()) + load(s.slots + i);
  store(s.slots + i, slot);
  store(s.slot_tokens + slot, picks_of_token.divide(i).quotient);
  store(s.slot_weights + slot, load(s.weights + i));
}

// Some tokens, each with `count` experts.
struct Listed {
  int32_t* experts;
  const int32_t* rows;
  int64_t tokens;
  int count;
};

YOKE_KERNEL(token_threads) void list_highest_logits(Listed list, Rows<float> logits, int experts) {
  const int64_t token = token_of_warp();
  if (token >= list.tokens) return;
  const int best =
      warp_best(list.count, experts, [&](int e) { return rank_of(load(logits.at(token, e)), e); });
  if (lane_index() < list.count) store(list.experts + token * list.count + lane_index(), best);
}

constexpr int tally_threads = 256;
constexpr int tally_rows = 16;

// Block x counts, for one expert and up to tally_rows rows, how often those rows' tokens list it. Each thread
// has a column of counters in shared memory. With `pools_rows`, all but padding is in row 0.
template <class Count>
YOKE_KERNEL(tally_threads)
void tally(Rows<Count> counts, int rows, Divider experts, Listed list, int threads, bool pools_rows,
           bool adds) {
  const Divider::Result place = experts.divide(block_x());
  const int first_row = place.quotient * tally_rows;
  const int own_rows = rows - first_row < tally_rows ? rows - first_row : tally_rows;
  int* counters = reinterpret_cast<int*>(shared_memory() + team_shared_bytes) + thread_index();
  for (int r = 0; r < own_rows; ++r) counters[r * threads] = 0;
  for (int64_t token = thread_index(); token < list.tokens; token += threads) {
    const int row = load(list.rows + token);
    const int r = pools_rows ? 0 : row - first_row;
    if (row < 0 || r < 0 || r >= own_rows) continue;
    int hits = 0;
    for (int j = 0; j < list.count; ++j)
      hits += load(list.experts + token * list.count + j) == place.remainder ? 1 : 0;
    counters[r * threads] += hits;
  }
  for (int r = 0; r < own_rows; ++r) {
    const auto sum = static_cast<Count>(team_sum(counters[r * threads], threads));
    Count* count = counts.at(first_row + r, place.remainder);
    if (thread_index() == 0) store(count, adds ? load(count) + sum : sum);
  }
}

template <class Count>
void launch_tally(Queue queue, const View& counts, const Listed& list, bool pools_rows, bool adds) {
  if (counts.size() == 0) return;
  const int threads = whole_warps(ceil_div(list.tokens, 4), tally_threads);
  const Launch shape{ceil_div(counts.rows, tally_rows) * counts.cols, 1, threads,
                     team_shared_bytes + tally_rows * threads * int{sizeof(int)}};
  launch<tally<Count>>(queue, shape, Rows<Count>(counts), static_cast<int>(counts.rows), Divider(counts.cols),
                       list, threads, pools_rows, adds);
}

}  // namespace

int64_t OwnExperts::sort_picks_workspace(const Routing& routing) const {
  return routing.logits.cols * ceil_div(routing.picks.size(), chunk) * int64_t{sizeof(int32_t)};
}

void OwnExperts::sort_picks(const Slots& slots, const Routing& routing, void* workspace) {
  const Sort s{.picks = routing.picks.row<int32_t>(0),
               .weights = routing.weights.row<float>(0),
               .slots = slots.of_picks.row<int32_t>(0),
               .slot_tokens = slots.tokens.row<int32_t>(0),
               .slot_weights = slots.weights.row<float>(0),
               .counts = slots.counts.row<int32_t>(0),
               .chunk_counts = static_cast<int32_t*>(workspace),
               .size = routing.picks.size(),
               .chunks = ceil_div(routing.picks.size(), chunk),
               .experts = static_cast<int>(slots.counts.cols)};
  launch<count_in_chunks>(queue_, {s.chunks, 1, chunk, chunk * int{sizeof(int32_t)}}, s);
  launch<add_up_chunks>(queue_, {s.experts, 1, warp_size, 0}, s);
  launch<place_picks>(queue_, {s.chunks, 1, chunk, s.experts * int{sizeof(int32_t)}}, s,
                      Divider(routing.rule.picks));
}

void OwnExperts::count_picks(View loads, const Balance& balance, const Routing& routing) {
  const int64_t tokens = routing.logits.rows;
  const auto count = static_cast<int>(routing.rule.picks);
  const int32_t* rows = balance.rows.row<int32_t>(0);
  launch_tally<double>(queue_, loads, {routing.picks.row<int32_t>(0), rows, tokens, count}, true, true);
  if (balance.row_counts.size() == 0) return;

  // Even without tokens, the first batch writes the counts.
  const int64_t batch = max_listed_picks / count;
  for (int64_t first = 0; first == 0 || first < tokens; first += batch) {
    const Listed list{reinterpret_cast<int32_t*>(listed_picks_), rows + first,
                      std::min(batch, tokens - first), count};
    launch<list_highest_logits>(queue_, warp_for_each_token(list.tokens), list,
                                Rows<float>(routing.logits.slice_rows(first, list.tokens)),
                                static_cast<int>(routing.logits.cols));
    launch_tally<float>(queue_, balance.row_counts, list, false, first > 0);
  }
}

}  // namespace yoke::gpu
