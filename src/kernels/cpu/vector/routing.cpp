// The router: which experts a token picks, what they weigh, and how evenly they are picked.
#include <algorithm>

#include "base/numbers.h"
#include "kernels/cpu/vector/functions.h"
#include "kernels/cpu/vector/vector_experts.h"
#include "kernels/merit.h"

namespace yoke::cpu::YOKE_ISA {
namespace {

// A whole number of vectors, so arrays of this length are read and written past the last expert.
constexpr int64_t most = RoutingRule::max_experts;
constexpr float tiny = 1e-20F;

// Routing a token takes about as long as a plain pass over this many elements.
int64_t cost_of_token(const Routing& routing) { return 256 + 8 * routing.logits.cols; }

// Returns the logarithm of the sum.
float softmax(float* scores, const Row& logits, int64_t experts) {
  Vec highest = splat(lowest_float);
  for_vectors(experts, [&](int64_t i, int64_t n) {
    highest = max(first_lanes(logits.load(i, n), n, lowest_float), highest);
  });
  const float shift = max_lanes(highest);
  const auto sum = static_cast<float>(sum_terms(experts, [&](int64_t i, int64_t n) {
    const Vec power = exp2((first_lanes(logits.load(i, n), n, shift) - shift) * log2_e);
    store(scores + i, power);
    return power;
  }));
  for (int64_t i = 0; i < experts; i += lanes) store(scores + i, load(scores + i) / sum);
  return shift + __builtin_logf(sum);
}

void score(float* scores, const Routing& routing, int64_t token) {
  const Row logits(routing.logits, token);
  if (routing.rule.scoring == Scoring::softmax) return void(softmax(scores, logits, routing.logits.cols));
  for_vectors(routing.logits.cols,
              [&](int64_t i, int64_t n) { store(scores + i, sigmoid(logits.load(i, n)).value); });
}

// The best few of the candidates offered so far, best first. Of equal ones, the earlier is the better.
class Leaders {
 public:
  explicit Leaders(int64_t wanted) : wanted_(wanted) {}

  int32_t operator[](int64_t place) const { return candidates_[place]; }

  void offer(const float* merits, int64_t first, int64_t count) {
    for (int64_t candidate = first; candidate < first + count; ++candidate) {
      const uint32_t standing = standing_of(__builtin_bit_cast(uint32_t, merits[candidate]));
      if (size_ == wanted_ && standing <= standings_[size_ - 1]) continue;
      if (size_ < wanted_) ++size_;
      int64_t place = size_ - 1;
      for (; place > 0 && standings_[place - 1] < standing; --place) {
        standings_[place] = standings_[place - 1];
        candidates_[place] = candidates_[place - 1];
      }
      standings_[place] = standing;
      candidates_[place] = static_cast<int32_t>(candidate);
    }
  }

 private:
  int64_t wanted_;
  int64_t size_ = 0;
  uint32_t standings_[most];
  int32_t candidates_[most];
};

void offer_kept_groups(Leaders& picks, const float* merits, int64_t experts, const RoutingRule& rule) {
  if (rule.kept_groups >= rule.groups) return picks.offer(merits, 0, experts);
  const int64_t size = experts / rule.groups;
  const int64_t counted = std::min(rule.group_best, size);
  float group_merits[most];
  bool kept[most];
  for (int64_t group = 0; group < rule.groups; ++group) {
    Leaders members(counted);
    members.offer(merits, group * size, size);
    group_merits[group] = 0;
    for (int64_t j = 0; j < counted; ++j) group_merits[group] += merits[members[j]];
    kept[group] = false;
  }
  Leaders groups(rule.kept_groups);
  groups.offer(group_merits, 0, rule.groups);
  for (int64_t j = 0; j < rule.kept_groups; ++j) kept[groups[j]] = true;
  for (int64_t group = 0; group < rule.groups; ++group) {
    if (kept[group]) picks.offer(merits, group * size, size);
  }
}

// What a token that is no padding adds to its row's losses: aux_factor * busyness, and its share of z.
struct TokenBalance {
  float per_token;   // 1 / n.
  float aux_factor;  // experts / (picks * n²).
  float score_sum;
  float busyness;  // The sum over experts of row_counts * p.
};

TokenBalance balance_of(const float* scores, const Row& counts, int64_t experts, int64_t picks) {
  const double n = sum_terms(experts, [&](int64_t i, int64_t k) { return counts.load(i, k); }) /
                   static_cast<double>(picks);
  const double sum = sum_terms(experts, [&](int64_t i, int64_t) { return load(scores + i); }) + tiny;
  const double weighted =
      sum_terms(experts, [&](int64_t i, int64_t k) { return load(scores + i) * counts.load(i, k); });
  return {static_cast<float>(1 / n),
          static_cast<float>(static_cast<double>(experts) / (static_cast<double>(picks) * n * n)),
          static_cast<float>(sum), static_cast<float>(weighted / sum)};
}

// dscores += the gradient that comes through the token's weights.
void add_weights_gradient(float* dscores, const float* scores, const View& dweights, const int32_t* slots,
                          const int32_t* picks, const RoutingRule& rule) {
  float sum = 0;
  float weighted = 0;
  for (int64_t j = 0; j < rule.picks; ++j) {
    sum += scores[picks[j]];
    weighted += scores[picks[j]] * *dweights.row<float>(slots[j]);
  }
  const float divisor = rule.normalize ? sum + tiny : 1;
  const float mean = rule.normalize ? weighted / divisor : 0;
  for (int64_t j = 0; j < rule.picks; ++j)
    dscores[picks[j]] += (*dweights.row<float>(slots[j]) - mean) * rule.scale / divisor;
}

}  // namespace

void VectorExperts::route(const Routing& routing) {
  const RoutingRule& rule = routing.rule;
  const int64_t experts = routing.logits.cols;
  workers_.for_rows(routing.logits.rows, cost_of_token(routing), [&](int64_t token) {
    float scores[most];
    float biased[most];
    score(scores, routing, token);
    const float* merits = rule.merit_is_logit ? routing.logits.row<float>(token) : scores;
    if (routing.bias && !rule.merit_is_logit) {
      const Row bias(routing.bias, 0);
      for_vectors(experts,
                  [&](int64_t i, int64_t n) { store(biased + i, load(scores + i) + bias.load(i, n)); });
      merits = biased;
    }
    Leaders picks(rule.picks);
    offer_kept_groups(picks, merits, experts, rule);

    float sum = 0;
    for (int64_t j = 0; j < rule.picks; ++j) sum += scores[picks[j]];
    const float divisor = rule.normalize ? sum + tiny : 1;
    for (int64_t j = 0; j < rule.picks; ++j) {
      routing.picks.row<int32_t>(token)[j] = picks[j];
      routing.weights.row<float>(token)[j] = scores[picks[j]] / divisor * rule.scale;
    }
  });
}

// A few nanoseconds for each pick, which is not worth other threads.
void VectorExperts::sort_picks(const Slots& slots, const Routing& routing, void* /*workspace*/) {
  const int32_t* picks = routing.picks.row<int32_t>(0);
  int32_t next[most] = {};
  for (int64_t i = 0; i < routing.picks.size(); ++i) ++next[picks[i]];
  for (int32_t e = 0, first = 0; e < slots.counts.cols; ++e) {
    const int32_t count = next[e];
    slots.counts.row<int32_t>(0)[e] = count;
    next[e] = first;
    first += count;
  }
  for (int64_t token = 0, i = 0; token < routing.picks.rows; ++token) {
    for (int64_t j = 0; j < routing.picks.cols; ++j, ++i) {
      const int32_t slot = next[picks[i]]++;
      slots.of_picks.row<int32_t>(0)[i] = slot;
      slots.tokens.row<int32_t>(0)[slot] = static_cast<int32_t>(token);
      slots.weights.row<float>(0)[slot] = routing.weights.row<float>(0)[i];
    }
  }
}

void VectorExperts::count_picks(View loads, const Balance& balance, const Routing& routing) {
  constexpr int64_t task_tokens = 128;
  const int64_t picks = routing.rule.picks;
  const int32_t* rows = balance.rows.row<int32_t>(0);
  for (int64_t i = 0; i < balance.row_counts.size(); ++i) balance.row_counts.row<float>(0)[i] = 0;
  uint32_t turn = 0;
  workers_.run(
      ceil_div(routing.logits.rows, task_tokens),
      [&](int64_t task, float*) {
        const int64_t first = task * task_tokens;
        const int64_t end = std::min(routing.logits.rows, first + task_tokens);
        int32_t highest[task_tokens][RoutingRule::max_picks];
        for (int64_t token = first; token < end; ++token) {
          Leaders leaders(picks);
          leaders.offer(routing.logits.row<float>(token), 0, routing.logits.cols);
          for (int64_t j = 0; j < picks; ++j) highest[token - first][j] = leaders[j];
        }
        await_turn(turn, static_cast<uint32_t>(task));
        for (int64_t token = first; token < end; ++token) {
          if (rows[token] < 0) continue;
          for (int64_t j = 0; j < picks; ++j) {
            balance.row_counts.row<float>(rows[token])[highest[token - first][j]] += 1;
            if (loads) loads.row<double>(0)[routing.picks.row<int32_t>(token)[j]] += 1;
          }
        }
        pass_turn(turn);
      },
      Deal::in_order);
}

void VectorExperts::balance_losses(View terms, const Balance& balance, const Routing& routing) {
  const int64_t experts = routing.logits.cols;
  workers_.for_rows(routing.logits.rows, cost_of_token(routing), [&](int64_t token) {
    float& aux = terms.row<float>(0)[token];
    float& z = terms.row<float>(1)[token];
    aux = z = 0;
    const int32_t row = balance.rows.row<int32_t>(0)[token];
    if (row < 0) return;
    float scores[most];
    const float log_sum = softmax(scores, {routing.logits, token}, experts);
    if (routing.rule.scoring != Scoring::softmax) score(scores, routing, token);
    const TokenBalance b = balance_of(scores, {balance.row_counts, row}, experts, routing.rule.picks);
    aux = b.aux_factor * b.busyness;
    z = log_sum * log_sum * b.per_token;
  });
}

void VectorExperts::route_backward(View dlogits, View dweights, const Slots& slots, const Routing& routing,
                                   const Balance& balance, float aux_weight, float z_weight) {
  const RoutingRule& rule = routing.rule;
  const int64_t experts = routing.logits.cols;
  const bool balanced = aux_weight != 0 || z_weight != 0;
  workers_.for_rows(routing.logits.rows, cost_of_token(routing), [&](int64_t token) {
    const Row logits(routing.logits, token);
    float scores[most];
    float dscores[most];
    float shares[most];  // The softmax, which is the slope of the log-sum-exp.
    float z_slope = 0;
    score(scores, routing, token);
    for (int64_t i = 0; i < experts; i += lanes) store(dscores + i, Vec{});
    if (const int32_t row = balanced ? balance.rows.row<int32_t>(0)[token] : -1; row >= 0) {
      const Row counts(balance.row_counts, row);
      const TokenBalance b = balance_of(scores, counts, experts, rule.picks);
      const float factor = aux_weight * b.aux_factor / b.score_sum;
      for_vectors(experts, [&](int64_t i, int64_t n) {
        store(dscores + i, (counts.load(i, n) - b.busyness) * factor);
      });
      if (z_weight != 0) z_slope = 2 * z_weight * b.per_token * softmax(shares, logits, experts);
    }
    add_weights_gradient(dscores, scores, dweights, slots.of_picks.row<int32_t>(token),
                         routing.picks.row<int32_t>(token), rule);

    const auto mean = static_cast<float>(
        sum_terms(experts, [&](int64_t i, int64_t) { return load(dscores + i) * load(scores + i); }));
    const Row out(dlogits, token);
    for_vectors(experts, [&](int64_t i, int64_t n) {
      const Vec grad = rule.scoring == Scoring::softmax
                           ? (load(dscores + i) - mean) * load(scores + i)
                           : load(dscores + i) * sigmoid(logits.load(i, n)).slope;
      out.store(i, z_slope != 0 ? grad + load(shares + i) * z_slope : grad, n);
    });
  });
}

}  // namespace yoke::cpu::YOKE_ISA
