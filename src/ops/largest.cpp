#include "ops/largest.h"

#include "ops/common.h"
#include "ops/token_collectives.h"

namespace yoke {
namespace {

constexpr int64_t parts_of_heads = 2;

thread_local bool noting = false;

View note_parts(Tensor& y, int64_t parts, bool wanted) {
  y.largest = wanted ? std::make_shared<Tensor>(zeros(y.device(), 1, parts, DType::f32)) : nullptr;
  return wanted ? y.largest->view() : View{};
}

Tensor searched(const Tensor& x) {
  Tensor largest = zeros(x.device(), 1, 1, DType::f32);
  kernels_of(x).find_largest(largest.view(), x.view());
  return largest;
}

}  // namespace

NotingLargest::NotingLargest(bool on) {
  YOKE_CHECK(!noting);
  noting = on;
}

NotingLargest::~NotingLargest() { noting = false; }

bool NotingLargest::is_on() { return noting; }

View note_largest(Tensor& y, bool wanted) { return note_parts(y, 1, wanted); }

View note_largest_of_heads(Tensor& dqkv, bool wanted) { return note_parts(dqkv, parts_of_heads, wanted); }

View note_largest_again(Tensor& dqkv) {
  if (!dqkv.largest || dqkv.largest->cols() != parts_of_heads) return note_largest(dqkv, false);
  const View of_queries_and_keys = dqkv.largest->view().slice_cols(0, 1);
  kernels_of(dqkv).zero(of_queries_and_keys);
  return of_queries_and_keys;
}

Tensor largest_of(const Tensor& x, Group* ranks) {
  return gather_tokens(x.largest ? *x.largest : searched(x), ranks);
}

Tensor largest_of(Param& weight, const Tensor& matrix) {
  if (!std::exchange(weight.largest_is_known, true)) {
    kernels_of(matrix).zero(weight.largest.view());
    kernels_of(matrix).find_largest(weight.largest.view(), matrix.view());
  }
  return weight.largest;
}

}  // namespace yoke
