#include "engine/update.h"

#include <algorithm>
#include <utility>

#include "optim/packed_moments.h"

namespace yoke {
namespace {

constexpr int64_t offloaded_piece = int64_t{4} << 20;

// Part of a span, and the visit of its offloaded states to the device.
class Piece {
 public:
  Piece(const ParamStore::Span& span, int64_t first, int64_t size)
      : span_(span), first_(first), size_(size) {}

  void start_in() {
    for (const Tensor& state : span_.states) {
      const Tensor own = part(state);
      states_.push_back(is_offloaded(state) ? Tensor::empty(device(), 1, own.size(), own.dtype()) : own);
      if (!is_offloaded(state)) continue;
      copies_.push_back(device().copy_in(states_.back().view().data, own.view().data, own.bytes()));
    }
  }

  void apply(const Optimizer& optimizer, Update update, const EmbeddingRate& embedding, int64_t number) {
    await_copies();
    update.weights = states_.front().view();
    update.grads = part(span_.grads()).view();
    if (span_.rounded) update.rounded = part(span_.rounded).view();
    if (!span_.treatment.decays) update.weight_decay = 0;
    if (span_.treatment.has_embedding_lr) {
      update.lr = embedding.lr;
      update.late_rates = embedding.late_rates;
    }
    std::vector<View> own_states;
    for (size_t i = 1; i < states_.size(); ++i) own_states.push_back(states_[i].view());
    optimizer.apply(device().kernels(), update, own_states, number);
  }

  void start_out() {
    for (size_t i = 0; i < states_.size(); ++i) {
      if (!is_offloaded(span_.states[i])) continue;
      copies_.push_back(
          device().copy_out(part(span_.states[i]).view().data, states_[i].view().data, states_[i].bytes()));
    }
  }

  void finish_out() {
    await_copies();
    states_.clear();
  }

 private:
  Device& device() const { return span_.bucket->own_values().device(); }
  bool is_offloaded(const Tensor& state) const { return &state.device() != &device(); }
  Tensor part(const Tensor& whole) const { return state_part(whole, first_, size_); }
  void await_copies() {
    for (const Device::Copy copy : std::exchange(copies_, {})) device().await(copy);
  }

  const ParamStore::Span& span_;
  int64_t first_;
  int64_t size_;
  std::vector<Tensor> states_;  // On the device.
  std::vector<Device::Copy> copies_;
};

}  // namespace

void update_spans(const ParamStore& params, const Optimizer& optimizer, const Update& common,
                  const EmbeddingRate& embedding, int64_t number) {
  std::vector<Piece> pieces;
  for (const ParamStore::Span& span : params.spans()) {
    const int64_t size = span.size;
    const int64_t most = &span.states.back().device() == &params.device() ? size : offloaded_piece;
    for (int64_t first = 0; first < size; first += most)
      pieces.emplace_back(span, first, std::min(most, size - first));
  }
  if (pieces.empty()) return;

  pieces.front().start_in();
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (i + 1 < pieces.size()) pieces[i + 1].start_in();
    pieces[i].apply(optimizer, common, embedding, number);
    pieces[i].start_out();
    if (i > 0) pieces[i - 1].finish_out();
  }
  pieces.back().finish_out();
}

}  // namespace yoke
