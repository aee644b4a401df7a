#include <cmath>

#include "ops/common.h"
#include "ops/largest.h"
#include "ops/ops.h"

namespace yoke {
namespace {

Tensor rotated(Tensor qkv, const Heads& heads, const Tensor& table, View positions, bool inverse) {
  if (!qkv.is_exclusive()) {
    Tensor copy = empty_like(qkv);
    kernels_of(qkv).copy(copy.view(), qkv.view());
    qkv = std::move(copy);
  }
  const View queries_and_keys = qkv.view().slice_cols(0, heads.q_cols() + heads.kv_cols());
  kernels_of(qkv).rotate(queries_and_keys, table.view(), positions, inverse, note_largest_again(qkv));
  return qkv;
}

}  // namespace

Tensor Rotary::table(Device& device, const Sequences& tokens) const {
  const int64_t positions = tokens.cache() != nullptr ? tokens.cache()->capacity : tokens.longest_document();
  if (table_.rows() >= positions) return table_;
  const int64_t pairs = std::ssize(frequencies_);
  table_ = Tensor::empty(device, positions, 2 * pairs, DType::f32);
  if (!device.info().holds_data) return table_;

  std::vector<float> values(table_.size());
  for (int64_t position = 0; position < positions; ++position) {
    float* row = &values[position * 2 * pairs];
    for (int64_t j = 0; j < pairs; ++j) {
      // Rounded to fp32, because that is the angle that published models were trained with.
      const double angle = static_cast<float>(position) * frequencies_[j];
      row[j] = static_cast<float>(std::cos(angle)) * scale_;
      row[pairs + j] = static_cast<float>(std::sin(angle)) * scale_;
    }
  }
  table_.upload(values.data());
  return table_;
}

Tensor rope(Tensor qkv, const Sequences& tokens, const Heads& heads, const Rotary& rotary) {
  YOKE_CHECK(qkv.cols() == heads.joined_cols() && heads.dim == 2 * std::ssize(rotary.frequencies()));
  const Tensor table = rotary.table(qkv.device(), tokens);
  const View positions = tokens.positions();
  const NodeRef input = qkv.node;
  Tensor y = rotated(std::move(qkv), heads, table, positions, false);

  if (Tape::current() == nullptr) return y;
  Tape::current()->record(y, [input, heads, table, positions](Tensor dy, Tape&) {
    add_gradient(input, rotated(std::move(dy), heads, table, positions, true));
  });
  return y;
}

}  // namespace yoke
