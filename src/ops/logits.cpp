#include "ops/logits.h"

#include <algorithm>

#include "base/function_ref.h"
#include "base/numbers.h"
#include "comm/group.h"
#include "ops/common.h"

namespace yoke {
namespace {

// Rows of logits start on cache lines, whatever the vocabulary's size.
constexpr int64_t row_alignment = 32;

// The factor on the gradients of a chunk's tokens, which start at the microbatch's `first`.
struct GradScale {
  float common = 0;
  std::span<const WeightedRun> runs;
  int64_t first = 0;

  // A kernel takes one factor. Runs are whole rows of the batch, so each still gives it enough to do.
  void each_run(int64_t tokens, FunctionRef<void(int64_t begin, int64_t count, float scale)> visit) const {
    int64_t begin = 0;
    float weight = 1;
    for (const WeightedRun& run : runs) {
      const int64_t end = run.first - first;
      if (end >= tokens) break;
      if (end > begin) visit(begin, end - begin, common * weight);
      begin = std::max(begin, end);
      weight = run.weight;
    }
    visit(begin, tokens - begin, common * weight);
  }
};

// Ranks that divide the vocabulary exchange two numbers a token, and no logits.
void cross_entropy(Device& device, View losses, View logits, View targets, const Division& division,
                   const GradScale& grad_scale, float cap) {
  Kernels& kernels = device.kernels();
  Group* const parts = division.ranks;
  if (parts == nullptr) {
    return grad_scale.each_run(logits.rows, [&](int64_t begin, int64_t count, float scale) {
      kernels.cross_entropy(losses.slice_cols(begin, count), logits.slice_rows(begin, count),
                            targets.slice_cols(begin, count), scale, cap);
    });
  }
  const Tensor summaries = Tensor::empty(device, parts->size(), 2 * logits.rows, DType::f32);
  const View own = summaries.view().slice_rows(parts->rank(), 1);
  kernels.summarize_logits(own, logits, targets, division.first_row, cap);
  parts->wait(parts->all_gather(summaries.view(), own));
  grad_scale.each_run(logits.rows, [&](int64_t begin, int64_t count, float scale) {
    kernels.cross_entropy_of_part(losses.slice_cols(begin, count), logits.slice_rows(begin, count),
                                  summaries.view().slice_cols(2 * begin, 2 * count),
                                  targets.slice_cols(begin, count), division.first_row, scale, cap);
  });
}

}  // namespace

int64_t even_chunk_rows(const Device& device, int64_t tokens) {
  return ceil_div(tokens, ceil_div(tokens, device.info().loss_chunk_rows));
}

Tensor room_for_logits(const Param& weight, int64_t rows) {
  const Tensor& w = weight.value;
  return Tensor::empty(w.device(), rows, round_up(w.rows(), row_alignment), w.dtype());
}

// A chunk's gradients are taken while its logits exist, in the forward pass. Waiting for the backward pass
// would mean keeping all the logits or forming them twice.
void pass_over_logits(const LogitPass& pass, Param& weight, const Tensor& room) {
  Device& device = room.device();
  const View w = weight.value.view();
  const int64_t chunk = even_chunk_rows(device, pass.x.rows);
  YOKE_CHECK(pass.x.cols == w.cols && pass.x.rows == pass.targets.cols && chunk <= room.rows());
  for (int64_t first = 0; first < pass.x.rows; first += chunk) {
    const int64_t rows = std::min(chunk, pass.x.rows - first);
    const View inputs = pass.x.slice_rows(first, rows);
    const View logits = room.view().slice_rows(0, rows).slice_cols(0, w.rows);
    run_matmul(device, {.out = logits, .a = inputs, .b = w, .transpose_b = true});
    cross_entropy(device, pass.losses.slice_cols(first, rows), logits, pass.targets.slice_cols(first, rows),
                  weight.division, {pass.grad_scale, pass.runs, first}, pass.cap);
    if (pass.grad_scale == 0) continue;
    if (weight.is_trained) add_weight_gradient(weight, logits, inputs);
    if (pass.dx) run_matmul(device, {.out = pass.dx.slice_rows(first, rows), .a = logits, .b = w});
  }
}

}  // namespace yoke
