// Kernels that sum along rows or down columns.
#include <algorithm>

#include "base/numbers.h"
#include "kernels/cpu/vector/functions.h"
#include "kernels/cpu/vector/largest.h"
#include "kernels/cpu/vector/vector_kernels.h"

namespace yoke::cpu::YOKE_ISA {
namespace {

constexpr int64_t max_parts = 256;

template <class Term>
YOKE_INLINE float mean_of(int64_t count, Term term) {
  return static_cast<float>(sum_terms(count, term) / static_cast<double>(count));
}

// Sums down columns: each task sums a band of rows into partial rows of the workspace, and those are then
// added in order.
struct Bands {
  int64_t rows;
  int64_t count;
  int64_t stride;  // Of the partial rows.

  Bands(const View& x, int64_t width)
      : rows(std::max(std::max<int64_t>(32, ceil_div(x.rows, max_parts)), Workers::grain / (x.cols + 1))),
        count(ceil_div(x.rows, rows)),
        stride(round_up(width, cache_line / sizeof(float))) {}

  int64_t size() const { return count * stride; }

  void add_up(Workers& workers, const View& total, const float* partials) const {
    if (!total) return;
    constexpr int64_t piece = 256;
    workers.for_rows(ceil_div(total.cols, piece), count * piece, [&](int64_t index) {
      const int64_t col = index * piece;
      const Row out(total, 0, col);
      for_vectors(std::min(piece, total.cols - col), [&](int64_t i, int64_t n) {
        Vec sum{};
        for (int64_t band = 0; band < count; ++band) sum += load(partials + band * stride + col + i);
        out.store(i, out.load(i, n) + sum, n);
      });
    });
  }
};

void norm_group(const View& y, const Norm& norm, int64_t token, int64_t group) {
  const int64_t width = norm.gain.cols;
  const Row out(y, token, group * width);
  const Row x(norm.x, token, group * width);
  const Row gain(norm.gain, 0);
  const Row bias(norm.bias, 0);
  const Row residual(norm.residual, token, group * width);
  const float offset = norm.gain_offset;
  const float mean = norm.centred ? mean_of(width, [&](int64_t i, int64_t n) { return x.load(i, n); }) : 0;
  const float variance = mean_of(width, [&](int64_t i, int64_t n) {
    const Vec centred = x.load(i, n) - mean;
    return centred * centred;
  });
  const float scale = 1 / __builtin_sqrtf(variance + norm.eps);
  norm.stats.row<float>(token)[2 * group] = mean;
  norm.stats.row<float>(token)[2 * group + 1] = scale;
  Largest largest(norm.largest);
  for_vectors(width, [&](int64_t i, int64_t n) {
    Vec value = (x.load(i, n) - mean) * scale * (gain.load(i, n) + offset);
    if (bias) value += bias.load(i, n);
    if (residual) value += residual.load(i, n);
    out.store(i, largest.note(value, n), n);
  });
}

void norm_group_backward(const NormGradients& grads, const Norm& norm, int64_t token, int64_t group,
                         float* dgain, float* dbias) {
  const int64_t width = norm.gain.cols;
  const Row x(norm.x, token, group * width);
  const Row dx(grads.dx, token, group * width);
  const Row dy(grads.dy, token, group * width);
  const Row addend(grads.addend, token, group * width);
  const Row gain(norm.gain, 0);
  const float offset = norm.gain_offset;
  const float mean = norm.stats.row<float>(token)[2 * group];
  const float scale = norm.stats.row<float>(token)[2 * group + 1];
  Vec sum{};
  Vec projection{};
  for_vectors(width, [&](int64_t i, int64_t n) {
    const Vec normed = (x.load(i, n) - mean) * scale;
    const Vec grad = dy.load(i, n);
    const Vec dnormed = grad * (gain.load(i, n) + offset);
    sum += dnormed;
    projection += dnormed * normed;
    store(dgain + i, load(dgain + i) + grad * normed);
    store(dbias + i, load(dbias + i) + grad);
  });
  const float shift = norm.centred ? sum_lanes(sum) / static_cast<float>(width) : 0;
  const float along = sum_lanes(projection) / static_cast<float>(width) * scale;
  Largest largest(grads.largest);
  for_vectors(width, [&](int64_t i, int64_t n) {
    const Vec dnormed = dy.load(i, n) * (gain.load(i, n) + offset);
    const Vec grad = (dnormed - shift - (x.load(i, n) - mean) * along) * scale;
    dx.store(i, largest.note(addend ? grad + addend.load(i, n) : grad, n), n);
  });
}

}  // namespace

void VectorKernels::sum(View total, View x) {
  double sum = 0;
  for (int64_t i = 0; i < x.cols; ++i) sum += x.row<float>(0)[i];
  *total.row<double>(0) += sum;
}

void VectorKernels::sum_squares(View total, View x) {
  const int64_t each = round_up(x.cols / max_parts + 1, 2 * Workers::grain);
  const int64_t parts = ceil_div(x.cols, each);
  double partials[max_parts];
  workers_.run(parts, [&](int64_t part, float*) {
    const Row values(x, 0, part * each);
    partials[part] = sum_terms(std::min(each, x.cols - part * each), [&](int64_t i, int64_t n) {
      const Vec value = values.load(i, n);
      return value * value;
    });
  });
  for (int64_t part = 0; part < parts; ++part) *total.row<double>(0) += partials[part];
}

int64_t VectorKernels::sum_rows_workspace(View x) const {
  return Bands(x, x.cols).size() * size_of(DType::f32);
}

void VectorKernels::sum_rows(View sums, View x, void* workspace) {
  if (x.size() == 0) return;
  const Bands bands(x, x.cols);
  auto* partials = static_cast<float*>(workspace);
  workers_.run(bands.count, [&](int64_t band, float*) {
    float* partial = partials + band * bands.stride;
    std::memset(partial, 0, bands.stride * sizeof(float));
    for (int64_t row = band * bands.rows; row < std::min(x.rows, (band + 1) * bands.rows); ++row) {
      const Row in(x, row);
      for_vectors(x.cols,
                  [&](int64_t i, int64_t n) { store(partial + i, load(partial + i) + in.load(i, n)); });
    }
  });
  bands.add_up(workers_, sums, partials);
}

void VectorKernels::norm(View y, const Norm& norm) {
  workers_.for_rows(y.rows, y.cols, [&](int64_t token) {
    for (int64_t group = 0; group * norm.gain.cols < y.cols; ++group) norm_group(y, norm, token, group);
  });
}

int64_t VectorKernels::norm_backward_workspace(const Norm& norm) const {
  return 2 * Bands(norm.x, norm.gain.cols).size() * size_of(DType::f32);
}

void VectorKernels::norm_backward(const NormGradients& grads, const Norm& norm, void* workspace) {
  if (norm.x.size() == 0) return;
  const Bands bands(norm.x, norm.gain.cols);
  auto* dgains = static_cast<float*>(workspace);
  float* dbiases = dgains + bands.size();
  workers_.run(bands.count, [&](int64_t band, float*) {
    float* dgain = dgains + band * bands.stride;
    float* dbias = dbiases + band * bands.stride;
    std::memset(dgain, 0, bands.stride * sizeof(float));
    std::memset(dbias, 0, bands.stride * sizeof(float));
    for (int64_t token = band * bands.rows; token < std::min(norm.x.rows, (band + 1) * bands.rows); ++token) {
      for (int64_t group = 0; group * norm.gain.cols < norm.x.cols; ++group) {
        norm_group_backward(grads, norm, token, group, dgain, dbias);
      }
    }
  });
  bands.add_up(workers_, grads.dgain, dgains);
  bands.add_up(workers_, grads.dbias, dbiases);
}

}  // namespace yoke::cpu::YOKE_ISA
