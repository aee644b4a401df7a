#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "kernels/gpus.h"
#include "kernels/harness.h"

namespace yoke {
namespace {

// Some of the keys, and as many queries, which stand `lag` places later.
struct Block {
  int64_t first_key;
  int64_t keys;
  int64_t lag;
};

struct Problem {
  std::vector<int64_t> documents;  // Their lengths.
  int64_t heads;
  int64_t kv_heads;
  int64_t dim;
  int64_t window = 0;
  float dropout = 0;
  int64_t queries = -1;  // Negative for as many as keys.
  double spread = 2;     // Of q and k.
  std::optional<Block> part;
  int64_t value_dim = dim;
  float soft_cap = 0;

  Block block() const {
    return part.value_or(Block{0, std::accumulate(documents.begin(), documents.end(), int64_t{0}), 0});
  }
};

Problem only(Block block, Problem whole) {
  whole.part = block;
  return whole;
}

Problem with_values_of(int64_t dim, Problem p) {
  p.value_dim = dim;
  return p;
}

Problem capped_at(float cap, Problem p) {
  p.soft_cap = cap;
  return p;
}

// Each query's document start.
std::vector<double> starts_of(const Problem& p) {
  std::vector<double> starts;
  for (const int64_t length : p.documents)
    starts.insert(starts.end(), length, static_cast<double>(starts.size()));
  const Block block = p.block();
  const auto end = starts.begin() + block.first_key + block.lag + block.keys;
  return {end - (p.queries >= 0 ? p.queries : block.keys), end};
}

double dot(const double* a, const double* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(double* to, double factor, const double* x, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * x[i];
}

// Attention and its gradients, one whole row of scores at a time.
struct Reference {
  Values q, k, v, dout;
  Values stored_out;  // What the backward pass is given.
  Values out{q.rows, dout.cols}, dq{q.rows, q.cols}, dk{k.rows, k.cols}, dv{v.rows, v.cols};

  // Returns the log of the sum of exponentials.
  double attend(const Attention& a, int64_t query, int64_t head, int64_t start, int32_t place) {
    const int64_t dim = a.head_dim;
    const int64_t col = head * dim;
    const int64_t kv_col = head / (a.heads / a.kv_heads) * dim;
    const int64_t value_dim = v.cols / a.kv_heads;
    const int64_t out_col = head * value_dim;
    const int64_t v_col = kv_col / dim * value_dim;
    const int64_t position = query + k.rows - q.rows + a.lag;
    const int64_t first =
        std::max({int64_t{0}, start - a.first_key, a.window > 0 ? position - a.window + 1 : 0});
    const int64_t last = std::min(position, k.rows - 1);
    const auto score = [&](int64_t key) {
      const double scaled = a.scale * dot(&q(query, col), &k(key, kv_col), dim);
      return a.soft_cap == 0 ? scaled : a.soft_cap * std::tanh(scaled / a.soft_cap);
    };
    double total = 0;
    for (int64_t key = first; key <= last; ++key) total += std::exp(score(key));
    const double expected = dot(&stored_out(query, out_col), &dout(query, out_col), value_dim);
    const uint64_t mask_key = Dropout{.key = a.dropout.key}.row_key(place, a.dropout.first_head + head);
    for (int64_t key = first; key <= last; ++key) {
      const bool kept = mask_bits(mask_key, static_cast<uint32_t>(position - key)) >= a.dropout.threshold();
      const double factor = kept ? 1 / (1 - double{a.dropout.rate}) : 0;
      const double s = score(key);
      const double p = std::exp(s) / total;
      const double slope = a.scale * (a.soft_cap == 0 ? 1 : 1 - std::pow(s / a.soft_cap, 2));
      const double dscore =
          slope * p * (factor * dot(&dout(query, out_col), &v(key, v_col), value_dim) - expected);
      add_scaled(&out(query, out_col), p * factor, &v(key, v_col), value_dim);
      add_scaled(&dv(key, v_col), p * factor, &dout(query, out_col), value_dim);
      add_scaled(&dq(query, col), dscore, &k(key, kv_col), dim);
      add_scaled(&dk(key, kv_col), dscore, &q(query, col), dim);
    }
    return std::log(total);
  }
};

// A matrix whose rows are either as the suite leaves them, or moved to multiples of 16 bytes.
class Placed {
 public:
  Placed(Kernel& test, const Matrix& matrix, bool aligned)
      : test_(test), skipped_(aligned ? 5 : 0), whole_(aligned ? widen(matrix.initial()) : matrix) {}

  operator View() const { return whole_.view().slice_cols(skipped_, whole_.view().cols - skipped_); }

  // What it holds now.
  Matrix now() const {
    const Values all = whole_.read();
    for (int64_t i = 0; i < all.rows * skipped_; ++i)
      EXPECT_TRUE(std::isnan(all(i / skipped_, i % skipped_))) << "a kernel wrote outside a matrix";
    return test_.matrix(
        tabulate(all.rows, all.cols - skipped_, [&](int64_t r, int64_t c) { return all(r, c + skipped_); }));
  }

 private:
  Matrix widen(const Values& x) const {
    return test_.matrix(tabulate(x.rows, x.cols + skipped_, [&](int64_t r, int64_t c) {
      return c < skipped_ ? NAN : x(r, c - skipped_);
    }));
  }

  Kernel& test_;
  int64_t skipped_;
  Matrix whole_;
};

enum class Aligned : uint8_t { nothing, all_but_gradients, everything };

void expect_tensor_cores(Kernel& test, const Attention& a) {
  const auto& paths = dynamic_cast<GpuDevice&>(test.device()).backend().attention_paths;
  EXPECT_TRUE(std::ranges::any_of(
      paths, [&](const auto& path) { return path->name() == "tensor cores" && path->takes(a, false); }));
}

void check(Kernel& test, const Problem& p, Aligned aligned = Aligned::nothing) {
  SCOPED_TRACE(testing::Message() << testing::PrintToString(p.documents) << ", head size " << p.dim << " and "
                                  << p.value_dim << ", cap " << p.soft_cap << ", window " << p.window
                                  << ", lag " << p.block().lag);
  const auto place = [&](const Matrix& x) { return Placed(test, x, aligned != Aligned::nothing); };
  const auto place_gradient = [&](const Matrix& x) {
    return Placed(test, x, aligned == Aligned::everything);
  };
  const std::vector<double> starts = starts_of(p);
  const int64_t queries = std::ssize(starts);
  const int64_t keys = p.block().keys;
  const Matrix q = test.random(queries, p.heads * p.dim, Kernel::type(), p.spread);
  const Matrix k = test.random(keys, p.kv_heads * p.dim, Kernel::type(), p.spread);
  const Matrix v = test.random(keys, p.kv_heads * p.value_dim);
  const Matrix dout = test.random(queries, p.heads * p.value_dim);
  const Matrix places = test.indices(queries, 1'000'000);
  const Placed out = place(test.blank(queries, p.heads * p.value_dim));
  const Matrix log_sum_exp = test.blank(p.heads, queries, DType::f32, 0);
  const Attention a{.q = place(q),
                    .k = place(k),
                    .v = place(v),
                    .starts = test.row(starts, DType::i32),
                    .heads = p.heads,
                    .kv_heads = p.kv_heads,
                    .head_dim = p.dim,
                    .window = p.window,
                    .longest_document = p.part ? keys : std::ranges::max(p.documents),
                    .scale = 1 / std::sqrt(static_cast<float>(p.dim)),
                    .dropout = {p.dropout, 7, p.dropout > 0 ? places.view() : View{}, 5},
                    .out = out,
                    .log_sum_exp = log_sum_exp,
                    .first_key = p.block().first_key,
                    .lag = p.block().lag,
                    .soft_cap = p.soft_cap};
  if (aligned != Aligned::nothing) expect_tensor_cores(test, a);
  Kernels& kernels = test.kernels();
  kernels.attention(a, test.workspace(kernels.attention_workspace(a, false)));

  Reference reference{q.initial(), k.initial(), v.initial(), dout.initial(), out.now().initial()};
  const double in_fp32 = 1e-6 * p.spread * p.spread;  // A score's rounding error grows with it.
  // Tensor cores take the probabilities, and the scores' gradients, rounded to bf16. That moves each term
  // of a sum by at most 2^-8 of itself, up or down independently, so we allow 2^-8 of the largest sum.
  const double in_bf16 = in_fp32 + 0x1p-8;
  EXPECT_TRUE(matches(log_sum_exp, [&](int64_t head, int64_t i) {
    return reference.attend(a, i, head, static_cast<int64_t>(starts[i]), static_cast<int32_t>(places(0, i)));
  }));
  EXPECT_TRUE(matches(out.now(), reference.out, aligned == Aligned::nothing ? in_fp32 : in_bf16));
  if (queries != keys) return;

  const Placed dq = place_gradient(test.blank(queries, q.view().cols));
  const Placed dk = place_gradient(test.blank(keys, k.view().cols));
  const Placed dv = place_gradient(test.blank(keys, v.view().cols));
  kernels.attention_backward({dq, dk, dv, place_gradient(dout)}, a,
                             test.workspace(kernels.attention_workspace(a, true)));
  const double tolerance = aligned == Aligned::everything ? in_bf16 : in_fp32;
  EXPECT_TRUE(matches(dq.now(), reference.dq, tolerance));
  EXPECT_TRUE(matches(dk.now(), reference.dk, tolerance));
  EXPECT_TRUE(matches(dv.now(), reference.dv, tolerance));
}

TEST_P(Kernel, AttentionMatchesAtEveryHeadSize) {
  for (const int64_t dim : {4, 7, 20, 32, 64, 80, 128, 256}) check(*this, {{35}, 2, 1, dim});
}

TEST_P(Kernel, AttentionMatchesAtEveryLength) {
  // Errors are judged by the largest element. A short row's few gradients may all cancel, so it gets more
  // heads.
  for (const int64_t length : {0, 2, 3, 16}) check(*this, {{length}, 8, 8, 8});
  for (const int64_t length : {63, 64, 65, 129, 300}) check(*this, {{length}, 1, 1, 8});
}

TEST_P(Kernel, AttentionSharesKeysWithinGroups) { check(*this, {{140}, 6, 2, 4}); }

TEST_P(Kernel, AttentionKeepsToDocuments) {
  check(*this, {{3, 2}, 2, 2, 4});
  check(*this, {{64, 64, 128, 1}, 2, 1, 4});
  check(*this, {{1, 1, 60, 7, 190, 1, 13, 30, 5, 5, 5, 90}, 2, 1, 4});
}

// The CPU gives a task a whole row if no keys are shared with the next.
TEST_P(Kernel, AttentionTakesRowsThatShareNoKeysAndRowsThatDo) {
  check(*this, {{256, 256, 256, 40}, 4, 2, 4});
  check(*this, {{120, 120, 120, 120}, 4, 2, 4});
}

TEST_P(Kernel, AttentionKeepsToItsWindow) {
  for (const int64_t window : {2, 17, 64, 1000}) check(*this, {{20, 170, 80}, 2, 1, 4, window});
}

TEST_P(Kernel, AttentionDropsTheDefinedWeights) {
  check(*this, {{9, 140}, 4, 2, 4, 0, 0.25F});
  check(*this, {{70}, 2, 1, 20, 30, 0.5F, 1});
}

TEST_P(Kernel, AttentionTakesFewerQueriesThanKeys) {
  for (const int64_t queries : {1, 2, 3, 70}) {
    check(*this, {{30, 121}, 4, 2, 20, 0, 0, queries});
    check(*this, {{150, 1}, 2, 2, 64, 50, 0, queries});
  }
}

TEST_P(Kernel, AttentionTakesABlockOnTheDiagonal) {
  check(*this, only({50, 140, 0}, {{120, 100}, 2, 1, 4}));
  check(*this, only({50, 70, 0}, {{200}, 2, 1, 4, 30, 0.25F}));
}

TEST_P(Kernel, AttentionTakesALaggedBlock) {
  for (const int64_t keys : {0, 2, 3}) check(*this, only({5, keys, 7}, {{20}, 8, 8, 8}));
  for (const int64_t keys : {64, 131}) check(*this, only({3, keys, keys}, {{300}, 2, 1, 4}));
  for (const int64_t queries : {1, 40}) check(*this, only({3, 70, 50}, {{300}, 2, 1, 4, 0, 0, queries}));
}

TEST_P(Kernel, AttentionKeepsToDocumentsWindowsAndDropoutAcrossALag) {
  // Whole blocks of keys lie before the document, and whole chunks of queries after it.
  check(*this, only({10, 270, 280}, {{150, 200, 250}, 4, 2, 4}));
  for (const int64_t window : {12, 90, 1000})
    check(*this, only({0, 135, 140}, {{9, 300}, 2, 1, 4, window, 0.25F}));
}

TEST_P(Kernel, AttentionGivesZerosWhereQueriesAndKeysNeverMeet) {
  for (const int64_t keys : {1, 64, 70}) {
    check(*this, only({0, keys, 80}, {{75, 100}, 2, 1, 4}));
    check(*this, only({0, keys, 80}, {{200}, 2, 1, 4, 5}));
  }
  check(*this, only({9, 0, 5}, {{20}, 2, 1, 4, 0, 0, 5}));
}

TEST_P(Kernel, AttentionTakesScoresBeyondTheRangeOfExp) {
  check(*this, {{100}, 1, 1, 8, 0, 0, -1, 12});
  check(*this, {{100}, 1, 1, 8, 0, 0, 1, 12});
}

TEST_P(Kernel, AttentionCapsItsScores) {
  // Under Gemma 2's cap, an error in tanh counts fifty times.
  for (const float cap : {1.5F, 50.0F}) check(*this, capped_at(cap, {{9, 70}, 2, 1, 8}));
  check(*this, capped_at(2, {{20}, 2, 1, 8, 0, 0, 1}));
  check(*this, capped_at(2, only({0, 40, 45}, {{9, 100}, 2, 1, 4, 30, 0.25F})));
  check(*this, capped_at(1, {{20}, 1, 1, 8, 0, 0, -1, 12}));
}

TEST_P(Kernel, AttentionTakesNarrowerValues) {
  check(*this, with_values_of(3, {{70, 70}, 4, 2, 7}));
  check(*this, with_values_of(128, {{18}, 2, 2, 192}));
  check(*this, with_values_of(9, {{20}, 4, 2, 40, 0, 0, 2}));
  check(*this, with_values_of(2, only({0, 70, 80}, {{66, 100}, 2, 2, 4})));
}

TEST_P(Kernel, AttentionPassesOnANan) {
  Values keys = random(20, 8).initial();
  keys(5, 3) = NAN;
  const Matrix k = matrix(keys);
  for (const auto& [queries, cap] : {std::pair{1, 0.0F}, {20, 0.0F}, {1, 5.0F}, {20, 5.0F}}) {
    const Matrix out = random(queries, 8);
    const Attention a{random(queries, 8),
                      k,
                      random(20, 8),
                      matrix(Values(1, queries), DType::i32),
                      1,
                      1,
                      8,
                      0,
                      20,
                      false,
                      1,
                      {},
                      out,
                      blank(1, queries, DType::f32),
                      0,
                      0,
                      cap};
    kernels().attention(a, workspace(kernels().attention_workspace(a, false)));
    EXPECT_TRUE(std::isnan(out.read()(queries - 1, 0)));
  }
}

TEST_P(Kernel, AttentionWorkspaceDoesNotGrowWithRowLength) {
  const auto bytes = [&](int64_t tokens, int64_t length) {
    const View x{nullptr, type(), tokens, 512, 512};
    return kernels().attention_workspace(
        {.q = x, .k = x, .v = x, .heads = 8, .kv_heads = 8, .head_dim = 64, .longest_document = length},
        true);
  };
  EXPECT_LE(bytes(8192, 4096), bytes(8192, 1024) * 6 / 5);
  EXPECT_LE(bytes(32768, 32768), bytes(8192, 8192) * 4);
}

// GPUs in bf16 with aligned rows, as in training. Kernels are compiled for head sizes of 64, 128 and 256,
// and of 192 with values of 128, each with tiles of its own.
class AlignedAttention : public Kernel {
 protected:
  void run(const Problem& p) { check(*this, p, Aligned::everything); }
};

TEST_P(AlignedAttention, MatchesAtEveryHeadSize) {
  for (const int64_t dim : {8, 64, 80, 128, 136, 256}) run({{35}, 2, 2, dim});
}

TEST_P(AlignedAttention, MatchesAtEveryLength) {
  run({{2}, 4, 4, 16});
  for (const int64_t length : {63, 64, 65, 128, 257}) run({{length}, 1, 1, 16});
}

TEST_P(AlignedAttention, SharesKeysWithinGroups) { run({{70}, 6, 2, 16}); }

TEST_P(AlignedAttention, KeepsToDocuments) {
  run({{64, 64, 128, 1}, 1, 1, 16});
  for (const int64_t dim : {64, 128, 256}) run({{1, 1, 20, 7, 131, 1, 13, 5}, 1, 1, dim});
}

TEST_P(AlignedAttention, KeepsToItsWindow) {
  for (const int64_t window : {2, 64, 130}) run({{20, 250}, 1, 1, 16, window});
  for (const int64_t dim : {128, 256}) run({{141}, 1, 1, dim, 50});
}

TEST_P(AlignedAttention, DropsTheDefinedWeights) {
  run({{9, 140}, 4, 2, 64, 0, 0.25F});
  for (const int64_t dim : {128, 256}) run({{9, 62}, 2, 1, dim, 40, 0.25F});
  run({{70}, 2, 1, 24, 30, 0.5F, 3});
}

TEST_P(AlignedAttention, TakesFewerQueriesThanKeys) {
  for (const int64_t dim : {64, 128, 256}) {
    run({{30, 121}, 4, 2, dim, 0, 0, 1});
    run({{150, 9}, 1, 1, dim, 50, 0, 70});
  }
  run({{200}, 1, 1, 16, 0, 0, 133});
}

TEST_P(AlignedAttention, TakesBlocks) {
  run(only({50, 70, 0}, {{90, 100}, 2, 1, 16}));
  run(only({3, 131, 131}, {{300}, 1, 1, 16}));
  run(only({10, 200, 200}, {{150, 100, 200}, 1, 1, 16}));
  run(only({3, 70, 50}, {{300}, 2, 1, 16, 0, 0, 40}));
  for (const int64_t dim : {64, 128, 256}) run(only({4, 70, 75}, {{9, 110, 40}, 2, 1, dim, 60, 0.25F}));
}

TEST_P(AlignedAttention, GivesZerosWhereQueriesAndKeysNeverMeet) {
  for (const int64_t dim : {64, 128, 256}) run(only({0, 70, 80}, {{75, 100}, 1, 1, dim}));
  run(only({0, 64, 80}, {{200}, 2, 1, 16, 5}));
}

TEST_P(AlignedAttention, TakesScoresBeyondTheRangeOfExp) { run({{100}, 1, 1, 8, 0, 0, -1, 12}); }

TEST_P(AlignedAttention, CapsItsScores) {
  run(capped_at(50, {{9, 70}, 2, 1, 16}));
  for (const int64_t dim : {128, 256}) run(capped_at(1.5F, {{40}, 1, 1, dim, 25}));
  run(capped_at(2, only({0, 40, 45}, {{9, 100}, 2, 1, 16, 30, 0.25F})));
}

TEST_P(AlignedAttention, TakesNarrowerValues) {
  run(with_values_of(128, {{9, 131}, 1, 1, 192}));
  run(with_values_of(72, capped_at(2, {{40}, 4, 2, 136, 25, 0.25F})));
  for (const int64_t dim : {24, 128, 192, 256}) run(with_values_of(dim - 8, {{20}, 2, 2, dim}));
}

TEST_P(AlignedAttention, TakesUnalignedGradients) {
  check(*this, {{40}, 2, 1, 16}, Aligned::all_but_gradients);
}

std::vector<KernelCase> gpu_cases() {
  std::vector<KernelCase> cases;
  for (const TestGpu& gpu : test_gpus())
    cases.push_back({gpu.name(), [gpu](int) { return gpu.open({.deterministic = true}); }, DType::bf16});
  return cases;
}

INSTANTIATE_TEST_SUITE_P(On, AlignedAttention, testing::ValuesIn(gpu_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace yoke
