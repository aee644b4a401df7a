// The loss and its gradient in two passes over each row, with a block for a row. Where the vocabulary is
// split, each pass is a kernel.
#include <cfloat>
#include <numbers>

#include "kernels/gpu/elements.h"
#include "kernels/gpu/own_backend.h"
#include "kernels/gpu/teams.h"

namespace yoke::gpu {
namespace {

constexpr int max_threads = 1024;
constexpr int batch = 4;  // Loads that a thread has in flight.
constexpr float log2_e = std::numbers::log2e_v<float>;

// Subtracting first keeps the largest logit's weight at exactly 1.
YOKE_DEVICE float weight(float logit, float top) { return fast_exp2((logit - top) * log2_e); }

// Takes a stored logit z to limit * tanh(z / limit). The kernels without a cap hold no trace of it.
template <bool capped>
struct Cap {
  float limit;
  float inverse;

  YOKE_DEVICE float operator()(float stored) const {
    return capped ? limit * tanhf(stored * inverse) : stored;
  }
  // The slope, from the result.
  YOKE_DEVICE float slope_at(float logit) const {
    return capped ? 1 - (logit * inverse) * (logit * inverse) : 1;
  }
};

// Vectors first, first + step and so on, as far as they lie before `end`.
template <class T, int n, int count>
struct Logits {
  T* row;
  int first;
  int step;
  int end;
  Packed<T, n> vectors[count] = {};

  YOKE_DEVICE Logits(T* data, int first_vector, int threads, int vector_count)
      : row(data), first(first_vector), step(threads), end(vector_count) {
    YOKE_UNROLL
    for (int v = 0; v < count; ++v) {
      if (has(v)) vectors[v] = load_packed<n>(address(v));
    }
  }

  YOKE_DEVICE bool has(int v) const { return first + v * step < end; }
  YOKE_DEVICE T* address(int v) const { return row + int64_t{first + v * step} * n; }

  // Keeps `top` the largest logit so far, and `total` the sum of the weights beside it. Only a few terms are
  // summed in fp32, so a long tail is not lost beside a large one.
  template <bool capped>
  YOKE_DEVICE void add_to(float& top, double& total, Cap<capped> cap) const {
    if (!has(0)) return;
    float highest = -FLT_MAX;
    YOKE_UNROLL
    for (int v = 0; v < count; ++v) {
      if (!has(v)) continue;
      const Floats<n> values = unpack(vectors[v]);
      YOKE_UNROLL
      for (int i = 0; i < n; ++i) highest = fmaxf(highest, values[i]);
    }
    const float old_top = top;
    top = fmaxf(top, cap(highest));
    float sum = 0;
    YOKE_UNROLL
    for (int v = 0; v < count; ++v) {
      if (!has(v)) continue;
      const Floats<n> values = unpack(vectors[v]);
      YOKE_UNROLL
      for (int i = 0; i < n; ++i) sum += weight(cap(values[i]), top);
    }
    total = total * weight(old_top, top) + sum;
  }

  template <bool capped>
  YOKE_DEVICE void replace_by_weights(float top, float scale, Cap<capped> cap) const {
    YOKE_UNROLL
    for (int v = 0; v < count; ++v) {
      if (!has(v)) continue;
      Floats<n> values = unpack(vectors[v]);
      YOKE_UNROLL
      for (int i = 0; i < n; ++i) {
        const float logit = cap(values[i]);
        values[i] = weight(logit, top) * scale * cap.slope_at(logit);
      }
      store_floats(address(v), values);
    }
  }
};

// A softmax's denominator is exp(top) * total.
struct Denominator {
  float top;
  double total;

  YOKE_DEVICE double loss(float logit) const { return log(total) + (double{top} - logit); }
};

// What all three kernels are given. The columns are the vocabulary's from `first_id` on.
template <class T, bool capped>
struct Part {
  Rows<T> logits;
  const int32_t* targets;
  int cols;
  int first_id;
  int threads;
  Cap<capped> cap;
};

// A block's row. Every thread of the block makes the same calls.
template <class T, int n, bool capped>
class TokenRow {
 public:
  YOKE_DEVICE explicit TokenRow(const Part<T, capped>& part)
      : part_(part), row_(part.logits.at(block_x(), 0)), target_(load(part.targets + block_x())) {}

  YOKE_DEVICE bool has_loss() const { return target_ >= 0; }

  // For thread 0, the target's logit if it is here.
  YOKE_DEVICE float chosen() const {
    return thread_index() == 0 && holds_target() ? part_.cap(load_floats<1>(target_logit())[0]) : 0;
  }

  YOKE_DEVICE Denominator sum_up() const {
    const int threads = part_.threads;
    const Logits<T, 1, 1> rest = tail();
    float own_top = -FLT_MAX;
    double own_total = 0;
    for (int first = thread_index(); first < vectors(); first += batch * threads)
      Logits<T, n, batch>(row_, first, threads, vectors()).add_to(own_top, own_total, part_.cap);
    rest.add_to(own_top, own_total, part_.cap);
    const float top = team_max(own_top, threads);
    return {top, team_sum(own_total * weight(own_top, top), threads)};
  }

  // Writes the loss and its gradient. Only thread 0 needs `chosen`.
  YOKE_DEVICE void finish(float* losses, Denominator whole, float chosen, float grad_scale) const {
    if (grad_scale != 0) replace_by_weights(whole.top, static_cast<float>(grad_scale / whole.total));
    if (thread_index() != 0) return;
    const double loss = whole.loss(chosen);
    store(losses + block_x(), static_cast<float>(loss));
    // The probability less one, which keeps its digits when the model is sure.
    if (grad_scale == 0 || !holds_target()) return;
    const auto gradient = static_cast<float>(grad_scale * expm1(-loss));
    store_floats(target_logit(), Floats<1>{{gradient * part_.cap.slope_at(chosen)}});
  }

  YOKE_DEVICE void finish_without_loss(float* losses, float grad_scale) const {
    if (thread_index() == 0) store(losses + block_x(), 0.0F);
    if (grad_scale == 0) return;
    for (int v = thread_index(); v < vectors(); v += part_.threads)
      store_packed(row_ + v * n, Packed<T, n>{});
    if (tail_col() < part_.cols) store_packed(row_ + tail_col(), Packed<T, 1>{});
  }

 private:
  YOKE_DEVICE int vectors() const { return part_.cols / n; }
  YOKE_DEVICE int tail_col() const { return vectors() * n + thread_index(); }
  YOKE_DEVICE Logits<T, 1, 1> tail() const { return {row_, tail_col(), part_.threads, part_.cols}; }
  YOKE_DEVICE T* target_logit() const { return row_ + (target_ - part_.first_id); }
  YOKE_DEVICE bool holds_target() const {
    return target_ >= part_.first_id && target_ - part_.first_id < part_.cols;
  }

  YOKE_DEVICE void replace_by_weights(float top, float scale) const {
    const int round = batch * part_.threads;
    tail().replace_by_weights(top, scale, part_.cap);
    // Backwards, since the end of the row is what the cache is likeliest to hold.
    for (int first = vectors() / round * round + thread_index(); first >= 0; first -= round)
      Logits<T, n, batch>(row_, first, part_.threads, vectors()).replace_by_weights(top, scale, part_.cap);
    barrier();
  }

  const Part<T, capped>& part_;
  T* row_;
  int32_t target_;
};

struct GradScale {
  float given;
  const float* late;  // Optional.

  YOKE_DEVICE float value() const { return late != nullptr ? given * load(late) : given; }
};

template <class T, int n, bool capped>
YOKE_KERNEL_OF(max_threads, 1)
void row_losses(Part<T, capped> whole, float* losses, GradScale grad_scale) {
  const TokenRow<T, n, capped> row(whole);
  if (!row.has_loss()) return row.finish_without_loss(losses, grad_scale.given);
  const float chosen = row.chosen();
  row.finish(losses, row.sum_up(), chosen, grad_scale.value());
}

template <class T, int n, bool capped>
YOKE_KERNEL_OF(max_threads, 1)
void row_summaries(Part<T, capped> part, float* summary) {
  const TokenRow<T, n, capped> row(part);
  const float chosen = row.chosen();
  const Denominator own = row.sum_up();
  if (thread_index() != 0) return;
  store(summary + 2 * block_x(), static_cast<float>(own.loss(0)));
  store(summary + 2 * block_x() + 1, chosen);
}

template <class T, int n, bool capped>
YOKE_KERNEL_OF(max_threads, 1)
void row_losses_of_part(Part<T, capped> part, float* losses, Rows<float> summaries, int parts,
                        GradScale grad_scale) {
  const TokenRow<T, n, capped> row(part);
  if (!row.has_loss()) return row.finish_without_loss(losses, grad_scale.given);
  Denominator whole{-FLT_MAX, 0};
  float chosen = 0;
  for (int i = 0; i < parts; ++i) whole.top = fmaxf(whole.top, load(summaries.at(i, 2 * block_x())));
  for (int i = 0; i < parts; ++i) {
    whole.total += weight(load(summaries.at(i, 2 * block_x())), whole.top);
    chosen += load(summaries.at(i, 2 * block_x() + 1));
  }
  row.finish(losses, whole, chosen, grad_scale.value());
}

// Calls start<n>(the launch's shape, the Part).
template <class Start>
void with_part(const View& logits, const View& targets, int64_t first_id, float cap, Start start) {
  // Two rows on a multiprocessor hide each other's barriers, but long ones would push each other from the
  // cache.
  const int most = logits.cols * size_of(logits.dtype) > (128 << 10) ? max_threads : max_threads / 2;
  with_type(logits.dtype, [&]<class T>(T) {
    const int n = are_aligned(vector_size<T>, logits) ? vector_size<T> : 1;
    const int threads = whole_warps(ceil_div(logits.cols / n, batch), most);
    const Launch shape{logits.rows, 1, threads, team_shared_bytes};
    const auto start_with = [&]<bool capped>(Cap<capped> known) {
      const Part<T, capped> part{
          logits, targets.row<int32_t>(0), static_cast<int>(logits.cols), static_cast<int>(first_id), threads,
          known};
      if (n == 1) return start.template operator()<1>(shape, part);
      start.template operator()<vector_size<T>>(shape, part);
    };
    cap == 0 ? start_with(Cap<false>{}) : start_with(Cap<true>{cap, 1 / cap});
  });
}

}  // namespace

void OwnBackend::cross_entropy(View losses, View logits, View targets, float grad_scale, float cap) {
  with_part(logits, targets, 0, cap,
            [&]<int n, class T, bool capped>(const Launch& shape, const Part<T, capped>& whole) {
              launch<row_losses<T, n, capped>>(queue_, shape, whole, losses.row<float>(0),
                                               GradScale{grad_scale, late_loss_scale});
            });
}

void OwnBackend::summarize_logits(View summary, View logits, View targets, int64_t first_id, float cap) {
  with_part(logits, targets, first_id, cap,
            [&]<int n, class T, bool capped>(const Launch& shape, const Part<T, capped>& part) {
              launch<row_summaries<T, n, capped>>(queue_, shape, part, summary.row<float>(0));
            });
}

void OwnBackend::cross_entropy_of_part(View losses, View logits, View summaries, View targets,
                                       int64_t first_id, float grad_scale, float cap) {
  with_part(logits, targets, first_id, cap,
            [&]<int n, class T, bool capped>(const Launch& shape, const Part<T, capped>& part) {
              launch<row_losses_of_part<T, n, capped>>(
                  queue_, shape, part, losses.row<float>(0), Rows<float>(summaries),
                  static_cast<int>(summaries.rows), GradScale{grad_scale, late_loss_scale});
            });
}

}  // namespace yoke::gpu
