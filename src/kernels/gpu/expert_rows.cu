// The kernels of a layer of experts that weigh and add whole rows.
#include "kernels/gpu/activations.h"
#include "kernels/gpu/each_element.h"
#include "kernels/gpu/own_experts.h"

namespace yoke::gpu {
namespace {

template <int n>
YOKE_DEVICE float dot(const Floats<n>& a, const Floats<n>& b) {
  float sum = 0;
  YOKE_UNROLL
  for (int i = 0; i < n; ++i) sum += a[i] * b[i];
  return sum;
}

constexpr int row_threads = 256;

// As each_vector, with a team for each row. The Op's `run` returns a term, and its `finish` gets the row's
// sum.
template <class Op, int n>
YOKE_KERNEL(row_threads)
void each_row(Op op, int64_t rows, int64_t cols, int team) {
  const int64_t row = block_x() * (row_threads / team) + thread_index() / team;
  const int member = thread_index() % team;
  float sum = 0;
  for (int64_t col = int64_t{member} * n; row < rows && col < cols; col += int64_t{team} * n)
    sum += op.template run<n>(row, col);
  sum = team_sum(sum, team);
  if (row < rows && member == 0) op.finish(row, sum);
}

template <int n, class Op>
void launch_rows(Queue queue, int64_t rows, int64_t cols, const Op& op) {
  const int team = team_of(cols / n, row_threads);
  const int teams = row_threads / team;
  launch<each_row<Op, n>>(queue, {ceil_div(rows, teams), 1, teams * team, team_shared_bytes}, op, rows, cols,
                          team);
}

template <int n, class Op>
void for_each_row(Queue queue, int64_t rows, int64_t cols, bool aligned, const Op& op) {
  if (aligned && cols % n == 0) return launch_rows<n>(queue, rows, cols, op);
  launch_rows<1>(queue, rows, cols, op);
}

template <class T>
struct Combine {
  Rows<T> y;
  Rows<T> parts;
  Rows<int32_t> slots;
  Rows<T> addend;
  int picks;

  template <int n>
  YOKE_DEVICE void run(int64_t token, int64_t col) const {
    Floats<n> sum{};
    if (addend) sum = load_floats<n>(addend.at(token, col));
    for (int j = 0; j < picks; ++j) sum = sum + load_floats<n>(parts.at(load(slots.at(token, j)), col));
    store_floats(y.at(token, col), sum);
  }
};

template <class T>
struct ActivateWeighted {
  Rows<T> y;
  Rows<T> x;
  Rows<T> up;
  Rows<float> weights;
  Activation f;

  template <int n>
  YOKE_DEVICE void run(int64_t slot, int64_t col) const {
    const float weight = load(weights.at(slot, 0));
    const Packed<T, n> in = load_packed<n>(x.at(slot, col));
    Packed<T, n> factor{};
    if (up) factor = load_packed<n>(up.at(slot, col));
    Floats<n> values = activations(f, unpack(in)).value;
    if (up) values = values * unpack(factor);
    store_floats(y.at(slot, col), values * weight);
  }
};

template <class T>
struct ActivateWeightedBackward {
  Rows<T> dx;
  Rows<T> dup;
  Rows<float> dweights;
  Rows<T> dy;
  Rows<T> x;
  Rows<T> up;
  Rows<float> weights;
  Activation f;

  template <int n>
  YOKE_DEVICE float run(int64_t slot, int64_t col) const {
    const float weight = load(weights.at(slot, 0));
    const Packed<T, n> in = load_packed<n>(x.at(slot, col));
    const Floats<n> grad = load_floats<n>(dy.at(slot, col));
    Packed<T, n> factor{};
    if (up) factor = load_packed<n>(up.at(slot, col));
    ValueAndSlope<Floats<n>> activated = activations(f, unpack(in));
    if (up) {
      store_floats(dup.at(slot, col), grad * weight * activated.value);
      activated = {activated.value * unpack(factor), activated.slope * unpack(factor)};
    }
    store_floats(dx.at(slot, col), grad * weight * activated.slope);
    store_floats(dy.at(slot, col), activated.value * weight);
    return dot(grad, activated.value);
  }

  YOKE_DEVICE void finish(int64_t slot, float sum) const { store(dweights.at(slot, 0), sum); }
};

template <class T>
YOKE_DEVICE ValueAndSlope<float> opening_of(const Rows<T>& gate, int64_t token) {
  return sigmoid(to_float(load(gate.at(token, 0))));
}

template <class T>
struct GateRows {
  Rows<T> y;
  Rows<T> x;
  Rows<T> gate;
  Rows<T> addend;

  template <int n>
  YOKE_DEVICE void run(int64_t token, int64_t col) const {
    Floats<n> values = load_floats<n>(x.at(token, col)) * opening_of(gate, token).value;
    if (addend) values = values + load_floats<n>(addend.at(token, col));
    store_floats(y.at(token, col), values);
  }
};

template <class T>
struct GateRowsBackward {
  Rows<T> dx;
  Rows<T> dgate;
  Rows<T> dy;
  Rows<T> x;
  Rows<T> gate;

  template <int n>
  YOKE_DEVICE float run(int64_t token, int64_t col) const {
    const Floats<n> grad = load_floats<n>(dy.at(token, col));
    const Floats<n> in = load_floats<n>(x.at(token, col));
    store_floats(dx.at(token, col), grad * opening_of(gate, token).value);
    return dot(grad, in);
  }

  YOKE_DEVICE void finish(int64_t token, float sum) const {
    store_floats(dgate.at(token, 0), Floats<1>{{sum * opening_of(gate, token).slope}});
  }
};

}  // namespace

void OwnExperts::combine(View y, View parts, View slots, View addend) {
  with_type(y.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    for_each_element<n>(queue_, y.rows, y.cols, are_aligned(n, y, parts, addend),
                        Combine<T>{y, parts, slots, addend, static_cast<int>(slots.cols)});
  });
}

void OwnExperts::activate_weighted(View y, View x, View weights, Activation f) {
  const View up = up_half(x, y.cols);
  with_type(y.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    for_each_element<n>(queue_, y.rows, y.cols, are_aligned(n, y, x, up),
                        ActivateWeighted<T>{y, x, up, weights, f});
  });
}

void OwnExperts::activate_weighted_backward(View dx, View dweights, View dy, View x, View weights,
                                            Activation f) {
  const View up = up_half(x, dy.cols);
  const View dup = up_half(dx, dy.cols);
  with_type(dy.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    for_each_row<n>(queue_, dy.rows, dy.cols, are_aligned(n, dx, dup, dy, x, up),
                    ActivateWeightedBackward<T>{dx, dup, dweights, dy, x, up, weights, f});
  });
}

void OwnExperts::gate_rows(View y, View x, View gate, View addend) {
  with_type(y.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    for_each_element<n>(queue_, y.rows, y.cols, are_aligned(n, y, x, addend),
                        GateRows<T>{y, x, gate, addend});
  });
}

void OwnExperts::gate_rows_backward(View dx, View dgate, View dy, View x, View gate) {
  with_type(x.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    for_each_row<n>(queue_, x.rows, x.cols, are_aligned(n, dx, dy, x),
                    GateRowsBackward<T>{dx, dgate, dy, x, gate});
  });
}

}  // namespace yoke::gpu
