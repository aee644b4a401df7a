// The gated norm. A team sums one token's group. In the backward pass, a thread then goes down a band of
// tokens, so that the gain's gradient stays in its registers.
#include "kernels/gpu/activations.h"
#include "kernels/gpu/elements.h"
#include "kernels/gpu/own_scans.h"
#include "kernels/gpu/teams.h"

namespace yoke::gpu {
namespace {

constexpr int most_threads = 256;
constexpr int band_tokens = 16;

struct Sums {
  float squares = 0;
  float projection = 0;
};

template <class T>
struct Job {
  Rows<T> x;
  Rows<T> gate;
  Rows<T> dy;  // Absent in the forward pass.
  const T* gain;
  Rows<float> sums;
  int parts;
  int64_t tokens;
  int groups;
  int width;
  float eps;
  float inverse_count;  // Of a whole group.

  Job(const GatedNorm& norm, const View& dout)
      : x(norm.x),
        gate(norm.gate),
        dy(dout),
        gain(norm.gain.row<T>(0)),
        sums(norm.sums),
        parts(static_cast<int>(norm.sums.rows)),
        tokens(norm.x.rows),
        groups(static_cast<int>(norm.groups)),
        width(static_cast<int>(norm.x.cols / norm.groups)),
        eps(norm.eps),
        inverse_count(1 / static_cast<float>(width * std::max(parts, 1))) {}

  template <int n>
  YOKE_DEVICE Floats<n> gated(int64_t token, int col) const {
    Floats<n> v = load_floats<n>(x.at(token, col));
    const Floats<n> z = load_floats<n>(gate.at(token, col));
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) v[i] *= activation<Activation::silu>(z[i]).value;
    return v;
  }

  YOKE_DEVICE Sums given_sums(int64_t run) const {
    Sums total;
    for (int part = 0; part < parts; ++part) {
      total.squares += load(sums.at(part, 2 * run));
      if (dy) total.projection += load(sums.at(part, 2 * run + 1));
    }
    return total;
  }

  YOKE_DEVICE float scale(const Sums& total) const { return fast_rsqrt(total.squares * inverse_count + eps); }
};

// Writes the sums, or else y.
template <class T, int n>
YOKE_KERNEL(most_threads)
void norm_runs(Rows<T> y, float* sums, Job<T> job, int team) {
  const int64_t run = block_x() * (most_threads / team) + thread_index() / team;
  const bool is_busy = run < job.tokens * job.groups;
  const int64_t token = run / job.groups;
  const int group = static_cast<int>(run - token * job.groups);
  const int first = group * job.width + thread_index() % team * n;
  const int end = is_busy ? (group + 1) * job.width : 0;

  Sums total;
  if (y && job.parts > 0) {
    if (is_busy) total = job.given_sums(run);
  } else {
    for (int col = first; col < end; col += team * n) {
      const Floats<n> v = job.template gated<n>(token, col);
      Floats<n> dnormed{};
      if (job.dy) dnormed = load_floats<n>(job.dy.at(token, col)) * load_floats<n>(job.gain + col);
      YOKE_UNROLL
      for (int i = 0; i < n; ++i) {
        total.squares += v[i] * v[i];
        total.projection += v[i] * dnormed[i];
      }
    }
    total.squares = team_sum(total.squares, team);
    total.projection = job.dy ? team_sum(total.projection, team) : 0;
  }
  if (!y) {
    if (!is_busy || thread_index() % team != 0) return;
    store(sums + 2 * run, total.squares);
    store(sums + 2 * run + 1, total.projection);
    return;
  }
  const float scale = job.scale(total);
  for (int col = first; col < end; col += team * n) {
    const Floats<n> v = job.template gated<n>(token, col) * load_floats<n>(job.gain + col);
    store_floats(y.at(token, col), v * scale);
  }
}

template <class T, int n>
YOKE_KERNEL_OF(most_threads, 2)
void norm_band_backward(Rows<T> dx, Rows<T> dgate, Rows<float> partials, Job<T> job, int threads) {
  const int col = (static_cast<int>(block_y()) * threads + thread_index()) * n;
  if (col >= job.groups * job.width) return;
  const int group = col / job.width;
  const Floats<n> gain = load_floats<n>(job.gain + col);
  Floats<n> dgain{};
  for (int64_t t = block_x() * band_tokens; t < job.tokens && t < (block_x() + 1) * band_tokens; ++t) {
    Floats<n> x = load_floats<n>(job.x.at(t, col));
    Floats<n> z = load_floats<n>(job.gate.at(t, col));
    const Floats<n> dy = load_floats<n>(job.dy.at(t, col));
    const Sums total = job.given_sums(t * job.groups + group);
    const float scale = job.scale(total);
    const float along = total.projection * job.inverse_count * scale * scale;
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) {
      const ValueAndSlope<float> gate = activation<Activation::silu>(z[i]);
      const float v = x[i] * gate.value;
      const float dv = (dy[i] * gain[i] - v * along) * scale;
      dgain[i] += dy[i] * v * scale;
      z[i] = dv * x[i] * gate.slope;
      x[i] = dv * gate.value;
    }
    store_floats(dx.at(t, col), x);
    store_floats(dgate.at(t, col), z);
  }
  store_floats(partials.at(block_x(), col), dgain);
}

// Calls body with the type, and with how many elements can move at once.
template <class Body, class... Views>
void with_vectors(const GatedNorm& norm, Body body, const Views&... others) {
  with_type(norm.x.dtype, [&]<class T>(T type) {
    constexpr int n = vector_size<T>;
    if (norm.x.cols / norm.groups % n == 0 && are_aligned(n, norm.x, norm.gate, norm.gain, others...))
      return body(type, std::integral_constant<int, n>{});
    body(type, std::integral_constant<int, 1>{});
  });
}

void launch_runs(Queue queue, const View& y, const View& sums, const GatedNorm& norm, const View& dy) {
  if (norm.x.size() == 0) return;
  const auto body = [&]<class T, int n>(T, std::integral_constant<int, n>) {
    const Job<T> job(norm, dy);
    const int team = team_of(job.width / n, most_threads);
    const int teams = most_threads / team;
    const Launch shape{ceil_div(job.tokens * job.groups, teams), 1, teams * team, team_shared_bytes};
    launch<norm_runs<T, n>>(queue, shape, Rows<T>(y), sums.row<float>(0), job, team);
  };
  with_vectors(norm, body, y, dy);
}

View partials_of(const GatedNorm& norm, void* workspace) {
  return {workspace, DType::f32, ceil_div(norm.x.rows, band_tokens), norm.x.cols, norm.x.cols};
}

int64_t sums_count(const GatedNorm& norm) { return 2 * norm.x.rows * norm.groups; }

}  // namespace

void OwnScans::gated_sums(View sums, const GatedNorm& norm, View dy) {
  launch_runs(queue_, {}, sums, norm, dy);
}

void OwnScans::gated_norm(View y, const GatedNorm& norm) { launch_runs(queue_, y, {}, norm, {}); }

int64_t OwnScans::gated_norm_backward_workspace(const GatedNorm& norm) const {
  return partials_workspace(partials_of(norm, nullptr)) + sums_count(norm) * size_of(DType::f32);
}

void OwnScans::gated_norm_backward(const GatedNormGradients& grads, const GatedNorm& norm, void* workspace) {
  if (norm.x.size() == 0) return;
  const View partials = partials_of(norm, workspace);
  GatedNorm summed = norm;
  if (!norm.sums) {
    summed.sums = {static_cast<std::byte*>(workspace) + partials_workspace(partials), DType::f32, 1,
                   sums_count(norm), sums_count(norm)};
    gated_sums(summed.sums, norm, grads.dy);
  }
  const auto body = [&]<class T, int n>(T, std::integral_constant<int, n>) {
    const int threads = whole_warps(norm.x.cols / n, most_threads);
    launch<norm_band_backward<T, n>>(queue_, {partials.rows, ceil_div(norm.x.cols / n, threads), threads},
                                     Rows<T>(grads.dx), Rows<T>(grads.dgate), Rows<float>(partials),
                                     Job<T>(summed, grads.dy), threads);
  };
  with_vectors(norm, body, grads.dx, grads.dgate, grads.dy);
  add_partials(grads.dgain, partials, 0);
}

}  // namespace yoke::gpu
