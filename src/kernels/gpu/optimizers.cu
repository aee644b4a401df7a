// One pass clips the gradients, updates the state and the weights, and rounds the weights.
#include <cfloat>

#include "kernels/gpu/each_element.h"
#include "kernels/gpu/own_backend.h"
#include "kernels/update_rates.h"

namespace yoke::gpu {
namespace {

// A Rule updates its state from the clipped gradients, and gives what the weights move against.
template <class Rule>
struct Step {
  float* weights;
  BFloat16* rounded;
  const float* grads;
  const double* squared_norm;
  float clip;
  bool decays;
  UpdateRates given_rates;
  const UpdateRates* late_rates;
  Rule rule;

  template <int n>
  YOKE_DEVICE void run(int64_t /*row*/, int64_t col) const {
    const double squared = load(squared_norm);
    if (!(squared <= DBL_MAX)) return;
    Floats<n> values = load_floats<n>(weights + col);
    const Floats<n> grad = load_floats<n>(grads + col);
    const auto scale = static_cast<float>(clip > 0 ? fmin(1.0, clip / (sqrt(squared) + 1e-6)) : 1.0);
    UpdateRates rates = given_rates;
    if (late_rates != nullptr) rates = load(late_rates);
    const float decay = decays ? rates.decay : 1;
    const Floats<n> move = rule.move(col, grad, scale, rates);
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) values[i] = values[i] * decay - move[i];
    store_floats(weights + col, values);
    if (rounded != nullptr) store_floats(rounded + col, values);
  }
};

struct Adam {
  float mean_gain;
  float beta2;
  float variance_gain;
  float eps;

  YOKE_DEVICE float move(float& mean, float& variance, float grad, const UpdateRates& rates) const {
    mean += (grad - mean) * mean_gain;
    variance = variance * beta2 + grad * grad * variance_gain;
    return rates.adam_rate * mean / (sqrtf(variance) * rates.adam_unbias + eps);
  }
};

struct AdamRule {
  float* means;
  float* variances;
  Adam adam;

  template <int n>
  YOKE_DEVICE Floats<n> move(int64_t col, Floats<n> grads, float scale, const UpdateRates& rates) const {
    Floats<n> mean = load_floats<n>(means + col);
    Floats<n> variance = load_floats<n>(variances + col);
    Floats<n> moves;
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) moves[i] = adam.move(mean[i], variance[i], grads[i] * scale, rates);
    store_floats(means + col, mean);
    store_floats(variances + col, variance);
    return moves;
  }
};

// The threads of one record are neighbours in a warp. All have read its scale before they agree on the next.
struct Adam8Rule {
  int32_t* records;
  Adam adam;

  template <int n>
  YOKE_DEVICE Floats<n> move(int64_t col, Floats<n> grads, float scale, const UpdateRates& rates) const {
    static_assert(n % 2 == 0 && moments::block / n <= warp_size);
    int32_t* const record = records + col / moments::block * moments::record_words;
    int32_t* const words = record + col % moments::block / 2;
    const moments::Dither dither = rates.dither;
    const int32_t old_top = load(record + moments::code_words);
    Floats<n> means;
    Floats<n> moves;
    int32_t roots[n];
    int32_t top = 0;
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) {
      const int32_t code = load(words + i / 2) >> (i % 2 * 16);
      const auto root = std::bit_cast<float>(moments::root_bits(code, old_top));
      float variance = root * root;
      means[i] = std::bit_cast<float>(moments::mean_bits(code, old_top));
      moves[i] = adam.move(means[i], variance, grads[i] * scale, rates);
      roots[i] = moments::level_of(std::bit_cast<int32_t>(sqrtf(variance)), dither.root);
      top = roots[i] > top ? roots[i] : top;
    }
    top = team_reduce(top, moments::block / n, [](int32_t a, int32_t b) { return a > b ? a : b; });
    YOKE_UNROLL
    for (int i = 0; i < n; i += 2) {
      const int32_t low = moments::encode(std::bit_cast<int32_t>(means[i]), dither.mean, roots[i], top);
      const int32_t high =
          moments::encode(std::bit_cast<int32_t>(means[i + 1]), dither.mean, roots[i + 1], top);
      store(words + i / 2, low | high << 16);
    }
    if (words == record) store(record + moments::code_words, top);
    return moves;
  }
};

struct MomentumRule {
  float* velocities;  // Optional.
  float momentum;

  template <int n>
  YOKE_DEVICE Floats<n> move(int64_t col, Floats<n> grads, float scale, const UpdateRates& rates) const {
    Floats<n> velocity{};
    if (velocities != nullptr) velocity = load_floats<n>(velocities + col);
    Floats<n> moves;
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) {
      velocity[i] = velocity[i] * momentum + grads[i] * scale;
      moves[i] = rates.lr * velocity[i];
    }
    if (velocities != nullptr) store_floats(velocities + col, velocity);
    return moves;
  }
};

template <class Rule>
Step<Rule> step_of(const Update& update, const UpdateRates& rates, const Rule& rule) {
  return {.weights = update.weights.row<float>(0),
          .rounded = update.rounded.row<BFloat16>(0),
          .grads = update.grads.row<float>(0),
          .squared_norm = update.squared_norm.row<double>(0),
          .clip = update.clip,
          .decays = update.weight_decay != 0,
          .given_rates = rates,
          .late_rates = update.late_rates,
          .rule = rule};
}

template <class Rule, class... Views>
void take_step(Queue queue, const Update& update, const UpdateRates& rates, const Rule& rule,
               const Views&... states) {
  constexpr int n = vector_size<float>;
  const bool aligned = are_aligned(n, update.weights, update.rounded, update.grads, states...);
  for_each_element<n>(queue, 1, update.weights.cols, aligned, step_of(update, rates, rule));
}

}  // namespace

void OwnBackend::adamw(const Update& update, const AdamW& adamw) {
  const UpdateRates rates =
      UpdateRates::of(update.lr, update.weight_decay, adamw.beta1, adamw.beta2, adamw.step);
  const Adam adam{.mean_gain = static_cast<float>(1 - adamw.beta1),
                  .beta2 = static_cast<float>(adamw.beta2),
                  .variance_gain = static_cast<float>(1 - adamw.beta2),
                  .eps = adamw.eps};
  if (adamw.mean.dtype == DType::i32) {
    constexpr int n = vector_size<float>;
    const Adam8Rule rule{adamw.mean.row<int32_t>(0), adam};
    // Left to itself, launch_vectors could end a launch inside a record.
    constexpr int64_t most = int64_t{1} << 32;
    for (int64_t col = 0; col < update.weights.cols; col += most)
      launch_vectors<n>(queue_, step_of(update, rates, rule), 1, col,
                        std::min(most, update.weights.cols - col) / n);
    return;
  }
  const AdamRule rule{adamw.mean.row<float>(0), adamw.variance.row<float>(0), adam};
  take_step(queue_, update, rates, rule, adamw.mean, adamw.variance);
}

void OwnBackend::sgd(const Update& update, View velocity, float momentum) {
  take_step(queue_, update, UpdateRates::of(update.lr, update.weight_decay),
            MomentumRule{velocity.row<float>(0), momentum}, velocity);
}

}  // namespace yoke::gpu
