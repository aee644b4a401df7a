// RMS and layer norms. A team of threads takes a group: part of a warp for a head, several warps for a wide
// row. It holds the group in registers, and reads again only what is too wide for the largest team.
#include <stdexcept>

#include "kernels/gpu/divider.h"
#include "kernels/gpu/largest.h"
#include "kernels/gpu/own_backend.h"

namespace yoke::gpu {
namespace {

constexpr int max_team = 512;
constexpr int shared_block = 128;  // Smaller teams share a block of up to this many threads.
// Vectors that a thread holds. The backward pass needs five times the registers for each.
constexpr int forward_held = 4;
constexpr int backward_held = 2;

// How groups are dealt to threads.
struct Layout {
  int64_t groups;  // Of all tokens.
  Divider per_token;
  int width;
  int team;
  int teams;  // In a block.

  Layout(const Norm& norm, int per_thread)
      : groups(norm.x.size() / norm.gain.cols),
        per_token(norm.x.cols / norm.gain.cols),
        width(static_cast<int>(norm.gain.cols)),
        team(team_of(ceil_div(width, per_thread), max_team)),
        teams(std::max(1, shared_block / team)) {
    if (groups > Divider::limit) {
      throw std::runtime_error(
          "A norm on a GPU takes fewer than 2^31 rows or heads. Use a smaller microbatch.");
    }
  }

  int threads() const { return team * teams; }
};

// One thread's part of a group: n columns from `first`, and again after every `step`, up to `end`.
template <int n>
struct Part {
  int token;
  int group;
  int first;
  int step;
  int end;  // 0 beyond the last group, where a team only keeps the others company at barriers.

  YOKE_DEVICE Part(const Layout& layout, int64_t index)
      : token(layout.per_token.divide(index).quotient),
        group(layout.per_token.divide(index).remainder),
        first(thread_index() % layout.team * n),
        step(layout.team * n),
        end(index < layout.groups ? layout.width : 0) {}

  YOKE_DEVICE int col(int v) const { return first + v * step; }
  YOKE_DEVICE bool has(int v) const { return col(v) < end; }
  template <class T>
  YOKE_DEVICE T* at(const Rows<T>& rows, int v) const {
    return rows.at(token, int64_t{group} * end + col(v));
  }
};

template <class T>
struct Forward {
  Rows<T> y;
  Rows<T> x;
  const T* gain;
  const T* bias;
  Rows<T> residual;
  Rows<float> stats;
  bool centred;
  float eps;
  float gain_offset;
  uint32_t* largest;
};

template <class T, int n>
YOKE_KERNEL_OF(max_team, 2)
void normalize(Forward<T> a, Layout layout) {
  const Part<n> part(layout, block_x() * layout.teams + thread_index() / layout.team);
  Packed<T, n> held[forward_held] = {};
  YOKE_UNROLL
  for (int v = 0; v < forward_held; ++v) {
    if (part.has(v)) held[v] = load_packed<n>(part.at(a.x, v));
  }
  const auto for_vectors = [&](auto visit) {
    YOKE_UNROLL
    for (int v = 0; v < forward_held; ++v) {
      if (part.has(v)) visit(v, unpack(held[v]));
    }
    for (int v = forward_held; part.has(v); ++v) visit(v, load_floats<n>(part.at(a.x, v)));
  };
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for_vectors([&](int, const Floats<n>& x) {
      YOKE_UNROLL
      for (int i = 0; i < n; ++i) sum += term(x[i]);
    });
    return team_sum(sum, layout.team) / static_cast<float>(layout.width);
  };

  const float mean = a.centred ? mean_of([](float x) { return x; }) : 0;
  const float scale = 1 / sqrtf(mean_of([mean](float x) { return (x - mean) * (x - mean); }) + a.eps);
  if (part.first == 0 && part.has(0)) {
    store(a.stats.at(part.token, 2 * part.group), mean);
    store(a.stats.at(part.token, 2 * part.group + 1), scale);
  }
  Largest largest;
  for_vectors([&](int v, Floats<n> x) {
    const Floats<n> gain = load_floats<n>(a.gain + part.col(v));
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) x[i] = (x[i] - mean) * scale * (gain[i] + a.gain_offset);
    if (a.bias != nullptr) x = x + load_floats<n>(a.bias + part.col(v));
    if (a.residual) x = x + load_floats<n>(part.at(a.residual, v));
    largest = store_and_note(part.at(a.y, v), x, largest);
  });
  largest.raise(a.largest, layout.team * layout.teams);
}

template <class T>
struct Backward {
  Rows<T> dx;
  Rows<float> dgains;  // Optional. A row of partial sums for each block.
  Rows<float> dbiases;
  Rows<T> dy;
  Rows<T> addend;
  Rows<T> x;
  const T* gain;
  Rows<float> stats;
  bool centred;
  float gain_offset;
  uint32_t* largest;
};

// One vector of the backward pass.
template <class T, int n>
struct Inputs {
  Packed<T, n> x;
  Packed<T, n> dy;
  Packed<T, n> gain;
  Packed<T, n> addend;

  YOKE_DEVICE void read(const Backward<T>& a, const Part<n>& part, int v) {
    x = load_packed<n>(part.at(a.x, v));
    dy = load_packed<n>(part.at(a.dy, v));
    gain = load_packed<n>(a.gain + part.col(v));
    if (a.addend) addend = load_packed<n>(part.at(a.addend, v));
  }

  YOKE_DEVICE Floats<n> dy_times_gain(float gain_offset) const {
    Floats<n> g = unpack(gain);
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) g[i] += gain_offset;
    return unpack(dy) * g;
  }
};

// With g = dy * gain and normed = (x - mean) * scale:
// dx = (g - mean(g) - normed * mean(g * normed)) * scale, where only a centred norm has the second term.
struct GroupGradient {
  float gain_offset = 0;
  float mean = 0;
  float scale = 0;
  float shift = 0;  // The sum of g, and then its mean.
  float along = 0;  // The same for g * normed.

  template <class T, int n>
  YOKE_DEVICE void gather(const Inputs<T, n>& in, Floats<n>& dgain, Floats<n>& dbias) {
    const Floats<n> x = unpack(in.x);
    const Floats<n> dy = unpack(in.dy);
    const Floats<n> g = in.dy_times_gain(gain_offset);
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) {
      const float normed = (x[i] - mean) * scale;
      shift += g[i];
      along += g[i] * normed;
      dgain[i] += dy[i] * normed;
      dbias[i] += dy[i];
    }
  }

  YOKE_DEVICE void average(const Layout& layout, bool centred) {
    const float share = 1 / static_cast<float>(layout.width);
    shift = centred ? team_sum(shift, layout.team) * share : 0;
    along = team_sum(along, layout.team) * share;
  }

  template <class T, int n>
  YOKE_DEVICE Floats<n> dx(const Inputs<T, n>& in) const {
    const Floats<n> x = unpack(in.x);
    Floats<n> g = in.dy_times_gain(gain_offset);
    YOKE_UNROLL
    for (int i = 0; i < n; ++i) g[i] = (g[i] - shift - (x[i] - mean) * scale * along) * scale;
    return g + unpack(in.addend);
  }
};

// For columns that are not held. The block is then one team, so it can sum straight into its partial row.
template <int n>
YOKE_DEVICE void add_to_partials(Rows<float> partials, int col, const Floats<n>& terms, bool is_first) {
  if (!partials) return;
  float* sums = partials.at(block_x(), col);
  store_floats(sums, is_first ? terms : terms + load_floats<n>(sums));
}

// Adds up the sums that the block's teams hold, in order, into its partial row.
template <int n>
YOKE_DEVICE void write_partials(Rows<float> partials, const Floats<n> (&held)[backward_held],
                                const Layout& layout) {
  if (!partials) return;
  auto* all = reinterpret_cast<Packed<float, n>*>(shared_memory() + team_shared_bytes);
  const int per_team = layout.team * backward_held;
  const int own = thread_index() / layout.team * per_team + thread_index() % layout.team;
  YOKE_UNROLL
  for (int v = 0; v < backward_held; ++v) all[own + v * layout.team] = pack<float>(held[v]);
  barrier();
  for (int v = thread_index(); v < per_team && v * n < layout.width; v += layout.team * layout.teams) {
    Floats<n> sum = unpack(all[v]);
    for (int team = 1; team < layout.teams; ++team) sum = sum + unpack(all[team * per_team + v]);
    store_floats(partials.at(block_x(), v * n), sum);
  }
  barrier();
}

template <class T, int n>
YOKE_KERNEL_OF(max_team, 1)
void normalize_backward(Backward<T> a, Layout layout) {
  Floats<n> dgain[backward_held] = {};
  Floats<n> dbias[backward_held] = {};
  Largest largest;
  const int64_t start = block_x() * layout.teams;
  for (int64_t index = start; index < layout.groups; index += grid_x() * layout.teams) {
    const Part<n> part(layout, index + thread_index() / layout.team);
    GroupGradient group{a.gain_offset};
    if (part.has(0)) {
      group.mean = load(a.stats.at(part.token, 2 * part.group));
      group.scale = load(a.stats.at(part.token, 2 * part.group + 1));
    }
    Inputs<T, n> held[backward_held] = {};
    YOKE_UNROLL
    for (int v = 0; v < backward_held; ++v) {
      if (part.has(v)) held[v].read(a, part, v);
    }
    for (int v = backward_held; part.has(v); ++v) {
      Inputs<T, n> in{};
      in.read(a, part, v);
      Floats<n> gain_terms{};
      Floats<n> bias_terms{};
      group.gather(in, gain_terms, bias_terms);
      add_to_partials(a.dgains, part.col(v), gain_terms, index == start);
      add_to_partials(a.dbiases, part.col(v), bias_terms, index == start);
    }
    YOKE_UNROLL
    for (int v = 0; v < backward_held; ++v) {
      if (part.has(v)) group.gather(held[v], dgain[v], dbias[v]);
    }

    group.average(layout, a.centred);
    YOKE_UNROLL
    for (int v = 0; v < backward_held; ++v) {
      if (part.has(v)) largest = store_and_note(part.at(a.dx, v), group.dx(held[v]), largest);
    }
    for (int v = backward_held; part.has(v); ++v) {
      Inputs<T, n> in{};
      in.read(a, part, v);
      largest = store_and_note(part.at(a.dx, v), group.dx(in), largest);
    }
  }
  write_partials(a.dgains, dgain, layout);
  write_partials(a.dbiases, dbias, layout);
  largest.raise(a.largest, layout.team * layout.teams);
}

template <class T, int n>
void launch_forward(Queue queue, const View& y, const Norm& norm) {
  const Layout layout(norm, forward_held * n);
  const Forward<T> arguments{y,
                             norm.x,
                             norm.gain.row<T>(0),
                             norm.bias.row<T>(0),
                             norm.residual,
                             norm.stats,
                             norm.centred,
                             norm.eps,
                             norm.gain_offset,
                             norm.largest.row<uint32_t>(0)};
  const Launch shape{ceil_div(layout.groups, layout.teams), 1, layout.threads(), team_shared_bytes};
  launch<normalize<T, n>>(queue, shape, arguments, layout);
}

// As many blocks as the card's registers hold at once, and no more, since each leaves a row to be summed.
// The count is that of the vector form for both forms, because the workspace is sized without the gradients.
View partial_rows(const Norm& norm, const Card& card, void* workspace) {
  const Layout layout(norm, backward_held * 16 / static_cast<int>(size_of(norm.x.dtype)));
  const int64_t resident = int64_t{card.multiprocessors} * (16 * warp_size / layout.threads());
  const int64_t blocks = std::min(ceil_div(layout.groups, int64_t{2} * layout.teams), resident);
  return {workspace, DType::f32, blocks, 2 * norm.gain.cols, 2 * norm.gain.cols};
}

template <class T, int n>
void launch_backward(Queue queue, const Backward<T>& arguments, const Norm& norm, int64_t blocks) {
  const Layout layout(norm, backward_held * n);
  const int shared_bytes = team_shared_bytes + layout.threads() * backward_held * n * int{sizeof(float)};
  launch<normalize_backward<T, n>>(queue, {blocks, 1, layout.threads(), shared_bytes}, arguments, layout);
}

}  // namespace

void OwnBackend::norm(View y, const Norm& norm) {
  if (y.size() == 0) return;
  with_type(y.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    const bool aligned =
        norm.gain.cols % n == 0 && are_aligned(n, y, norm.x, norm.gain, norm.bias, norm.residual);
    aligned ? launch_forward<T, n>(queue_, y, norm) : launch_forward<T, 1>(queue_, y, norm);
  });
}

int64_t OwnBackend::norm_backward_workspace(const Norm& norm) const {
  if (norm.x.size() == 0) return 0;
  return partial_rows(norm, runtime().card(), nullptr).size() * size_of(DType::f32);
}

void OwnBackend::norm_backward(const NormGradients& grads, const Norm& norm, void* workspace) {
  if (norm.x.size() == 0) return;
  const int64_t width = norm.gain.cols;
  const View partials = partial_rows(norm, runtime().card(), workspace);
  const View dgains = grads.dgain ? partials.slice_cols(0, width) : View{};
  const View dbiases = grads.dbias ? partials.slice_cols(width, width) : View{};
  with_type(norm.x.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    const Backward<T> arguments{grads.dx,
                                dgains,
                                dbiases,
                                grads.dy,
                                grads.addend,
                                norm.x,
                                norm.gain.row<T>(0),
                                norm.stats,
                                norm.centred,
                                norm.gain_offset,
                                grads.largest.row<uint32_t>(0)};
    if (width % n == 0 && are_aligned(n, grads.dx, grads.dy, grads.addend, norm.x, norm.gain)) {
      return launch_backward<T, n>(queue_, arguments, norm, partials.rows);
    }
    launch_backward<T, 1>(queue_, arguments, norm, partials.rows);
  });
  if (dgains) add_partial_rows(grads.dgain, dgains);
  if (dbiases) add_partial_rows(grads.dbias, dbiases);
}

}  // namespace yoke::gpu
