// Kernels in which no output depends on more than a few inputs.
#include <algorithm>

#include "kernels/cpu/vector/activations.h"
#include "kernels/cpu/vector/adamw8bit.h"
#include "kernels/cpu/vector/largest.h"
#include "kernels/cpu/vector/vector_kernels.h"

namespace yoke::cpu::YOKE_ISA {
namespace {

template <Activation f>
void activate_with(Workers& workers, const View& y, const View& x, const View& largest) {
  const View ups = up_half(x, y.cols);
  workers.for_pieces(y.rows, y.cols, [&](int64_t row, int64_t col, int64_t count) {
    const Row out(y, row, col);
    const Row in(x, row, col);
    const Row up(ups, row, col);
    Largest own(largest);
    for_vectors(count, [&](int64_t i, int64_t n) {
      const Vec value = activation<f>(in.load(i, n)).value;
      out.store(i, own.note(up ? value * up.load(i, n) : value, n), n);
    });
  });
}

template <Activation f>
void activate_backward_with(Workers& workers, const View& dx, const View& dy, const View& x,
                            const View& largest) {
  const View ups = up_half(x, dy.cols);
  const View dups = up_half(dx, dy.cols);
  workers.for_pieces(dy.rows, dy.cols, [&](int64_t row, int64_t col, int64_t count) {
    const Row din(dx, row, col);
    const Row dup(dups, row, col);
    const Row dout(dy, row, col);
    const Row in(x, row, col);
    const Row up(ups, row, col);
    Largest own(largest);
    for_vectors(count, [&](int64_t i, int64_t n) {
      const auto [value, slope] = activation<f>(in.load(i, n));
      const Vec grad = dout.load(i, n);
      din.store(i, own.note(up ? grad * slope * up.load(i, n) : grad * slope, n), n);
      if (up) dup.store(i, own.note(grad * value, n), n);
    });
  });
}

// out = a + b; b may be absent.
void add_rows(Row out, Row a, Row b, int64_t count) {
  for_vectors(count,
              [&](int64_t i, int64_t n) { out.store(i, b ? a.load(i, n) + b.load(i, n) : a.load(i, n), n); });
}

// out = scale * a + b; b may be absent.
void add_scaled(Row out, float scale, Row a, Row b, int64_t count) {
  for_vectors(count, [&](int64_t i, int64_t n) {
    const Vec scaled = a.load(i, n) * scale;
    out.store(i, b ? scaled + b.load(i, n) : scaled, n);
  });
}

// The part that optimizers share. `direction(i, n, gradient)` gives what the weights move against.
template <class Direction>
void update_weights(Workers& workers, const Update& update, Direction direction) {
  const double squared_norm = *update.squared_norm.row<double>(0);
  if (__builtin_isfinite(squared_norm) == 0) return;
  const double clipped = update.clip / (__builtin_sqrt(squared_norm) + 1e-6);
  const auto scale = static_cast<float>(update.clip > 0 ? std::min(1.0, clipped) : 1.0);
  const auto decay = static_cast<float>(1 - double{update.lr} * update.weight_decay);
  workers.for_pieces(1, update.weights.cols, [&](int64_t, int64_t col, int64_t count) {
    const Row weights(update.weights, 0);
    const Row rounded(update.rounded, 0);
    const Row grads(update.grads, 0);
    for_vectors(count, [=](int64_t offset, int64_t n) {
      const int64_t i = col + offset;
      const Vec moved = weights.load(i, n) * decay - direction(i, n, grads.load(i, n) * scale);
      weights.store(i, moved, n);
      if (rounded) rounded.store(i, moved, n);
    });
  });
}

void wide_adamw(Workers& workers, const Update& update, const AdamW& adamw) {
  const auto step = static_cast<double>(adamw.step);
  const auto rate = static_cast<float>(update.lr / (1 - __builtin_pow(adamw.beta1, step)));
  const auto unbias = static_cast<float>(1 / __builtin_sqrt(1 - __builtin_pow(adamw.beta2, step)));
  const auto mean_gain = static_cast<float>(1 - adamw.beta1);
  const auto variance_gain = static_cast<float>(1 - adamw.beta2);
  const auto beta2 = static_cast<float>(adamw.beta2);
  const float eps = adamw.eps;
  const Row means(adamw.mean, 0);
  const Row variances(adamw.variance, 0);
  update_weights(workers, update, [=](int64_t i, int64_t n, Vec grad) {
    const Vec old_mean = means.load(i, n);
    const Vec mean = old_mean + (grad - old_mean) * mean_gain;
    const Vec variance = variances.load(i, n) * beta2 + grad * grad * variance_gain;
    means.store(i, mean, n);
    variances.store(i, variance, n);
    return rate * mean / (sqrt(variance) * unbias + eps);
  });
}

}  // namespace

void VectorKernels::zero(View out) {
  const int64_t size = size_of(out.dtype);
  workers_.for_pieces(1, out.size(), [&](int64_t, int64_t first, int64_t count) {
    std::memset(static_cast<char*>(out.data) + first * size, 0, count * size);
  });
}

void VectorKernels::copy(View out, View in) {
  const int64_t size = size_of(out.dtype);
  workers_.for_pieces(out.rows, out.cols, [&](int64_t row, int64_t col, int64_t count) {
    if (out.dtype != in.dtype) return add_rows({out, row, col}, {in, row, col}, {View{}, 0}, count);
    std::memmove(static_cast<char*>(out.data) + (row * out.stride + col) * size,
                 static_cast<char*>(in.data) + (row * in.stride + col) * size, count * size);
  });
}

void VectorKernels::add(View out, View a, View b) {
  workers_.for_pieces(out.rows, out.cols, [&](int64_t row, int64_t col, int64_t count) {
    add_rows({out, row, col}, {a, row, col}, {b, row, col}, count);
  });
}

void VectorKernels::embed(View out, View table, View ids, View addend, int64_t first_id, float scale) {
  workers_.for_rows(out.rows, out.cols, [&](int64_t token) {
    const int64_t row = ids.row<int32_t>(0)[token] - first_id;
    if (row >= 0 && row < table.rows)
      return add_scaled({out, token}, scale, {table, row}, {addend, token}, out.cols);
    if (addend) return add_rows({out, token}, {addend, token}, {View{}, 0}, out.cols);
    const Row zeros(out, token);
    for_vectors(out.cols, [&](int64_t i, int64_t n) { zeros.store(i, Vec{}, n); });
  });
}

void VectorKernels::embed_backward(View dtable, View dy, View ids, int64_t first_id, void* /*workspace*/,
                                   float scale) {
  // Each row of the table belongs to one task, which adds its tokens in order.
  const int64_t tasks = std::clamp<int64_t>(dy.size() / Workers::grain, 1, workers_.size());
  workers_.run(tasks, [&](int64_t task, float*) {
    for (int64_t token = 0; token < dy.rows; ++token) {
      const int64_t row = ids.row<int32_t>(0)[token] - first_id;
      if (row >= 0 && row < dtable.rows && row % tasks == task)
        add_scaled({dtable, row}, scale, {dy, token}, {dtable, row}, dy.cols);
    }
  });
}

void VectorKernels::activate(View y, View x, Activation f, View largest) {
  with_activation(f, [&](auto known) { activate_with<known()>(workers_, y, x, largest); });
}

void VectorKernels::activate_backward(View dx, View dy, View x, Activation f, View largest) {
  with_activation(f, [&](auto known) { activate_backward_with<known()>(workers_, dx, dy, x, largest); });
}

void VectorKernels::rotate(View x, View table, View positions, bool inverse, View largest) {
  workers_.for_rows(x.rows, x.cols, [&](int64_t token) {
    const int64_t half = table.cols / 2;
    const float sign = inverse ? -1 : 1;
    const Row angles(table, positions.row<int32_t>(0)[token]);
    Largest own(largest);
    for (int64_t col = 0; col < x.cols; col += 2 * half) {
      const Row head(x, token, col);
      for_vectors(half, [&](int64_t i, int64_t n) {
        const Vec cosine = angles.load(i, n);
        const Vec sine = angles.load(half + i, n) * sign;
        const Vec first = head.load(i, n);
        const Vec second = head.load(half + i, n);
        head.store(i, own.note(first * cosine - second * sine, n), n);
        head.store(half + i, own.note(second * cosine + first * sine, n), n);
      });
    }
  });
}

void VectorKernels::dropout(View y, View x, View addend, const Dropout& dropout, View largest) {
  workers_.for_rows(y.rows, y.cols, [&](int64_t token) {
    const Row out(y, token);
    const Row in(x, token);
    const Row extra(addend, token);
    if (dropout.rate == 0 && dropout.gain == 1 && !largest) return add_rows(out, in, extra, y.cols);
    // At rate 0 the threshold keeps everything.
    const uint64_t key = dropout.rate > 0 ? dropout.row_key(dropout.places.row<int32_t>(0)[token], 0) : 0;
    const uint32_t threshold = dropout.threshold();
    const float kept = dropout.gain / (1 - dropout.rate);
    Largest own(largest);
    for_vectors(y.cols, [&](int64_t i, int64_t n) {
      const Bits bits = mask_bits(key, Bits(lane_numbers()) + static_cast<uint32_t>(dropout.first_col + i));
      const Vec masked = in.load(i, n) * dropout_factor(bits, threshold, kept);
      out.store(i, own.note(extra ? masked + extra.load(i, n) : masked, n), n);
    });
  });
}

void VectorKernels::adamw(const Update& update, const AdamW& adamw) {
  if (adamw.mean.dtype == DType::i32) return adamw8bit(workers_, update, adamw, wide_adamw);
  wide_adamw(workers_, update, adamw);
}

void VectorKernels::sgd(const Update& update, View velocity, float momentum) {
  const Row velocities(velocity, 0);
  update_weights(workers_, update, [=, lr = update.lr](int64_t i, int64_t n, Vec grad) {
    if (!velocities) return lr * grad;
    const Vec moving = velocities.load(i, n) * momentum + grad;
    velocities.store(i, moving, n);
    return lr * moving;
  });
}

}  // namespace yoke::cpu::YOKE_ISA
