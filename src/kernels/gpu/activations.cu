// Activations, plain and gated. All of them pass a NaN on.
#include "kernels/gpu/activations.h"
#include "kernels/gpu/each_element.h"
#include "kernels/gpu/own_backend.h"

namespace yoke::gpu {
namespace {

template <class T>
struct Activate {
  Rows<T> y;
  Rows<T> x;
  Rows<T> up;
  Activation f;

  template <int n>
  YOKE_DEVICE Largest run(int64_t row, int64_t col) const {
    const Packed<T, n> in = load_packed<n>(x.at(row, col));
    Packed<T, n> factor{};
    if (up) factor = load_packed<n>(up.at(row, col));
    Floats<n> values = activations(f, unpack(in)).value;
    if (up) values = values * unpack(factor);
    return store_and_note(y.at(row, col), values);
  }
};

template <class T>
struct ActivateBackward {
  Rows<T> dx;
  Rows<T> dup;
  Rows<T> dy;
  Rows<T> x;
  Rows<T> up;
  Activation f;

  template <int n>
  YOKE_DEVICE Largest run(int64_t row, int64_t col) const {
    const Packed<T, n> in = load_packed<n>(x.at(row, col));
    const Packed<T, n> grad = load_packed<n>(dy.at(row, col));
    Packed<T, n> factor{};
    if (up) factor = load_packed<n>(up.at(row, col));
    const ValueAndSlope<Floats<n>> activated = activations(f, unpack(in));
    Floats<n> din = unpack(grad) * activated.slope;
    Largest of_dup;
    if (up) {
      din = din * unpack(factor);
      of_dup = store_and_note(dup.at(row, col), unpack(grad) * activated.value);
    }
    return store_and_note(dx.at(row, col), din, of_dup);
  }
};

}  // namespace

void OwnBackend::activate(View y, View x, Activation f, View largest) {
  const View up = up_half(x, y.cols);
  with_type(y.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    for_each_element<n>(queue_, y.rows, y.cols, are_aligned(n, y, x, up), Activate<T>{y, x, up, f}, largest);
  });
}

void OwnBackend::activate_backward(View dx, View dy, View x, Activation f, View largest) {
  const View up = up_half(x, dy.cols);
  const View dup = up_half(dx, dy.cols);
  with_type(dy.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    for_each_element<n>(queue_, dy.rows, dy.cols, are_aligned(n, dx, dup, dy, x, up),
                        ActivateBackward<T>{dx, dup, dy, x, up, f}, largest);
  });
}

}  // namespace yoke::gpu
