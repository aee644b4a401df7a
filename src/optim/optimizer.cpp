#include "optim/optimizer.h"

#include "optim/muon.h"
#include "optim/packed_moments.h"

namespace yoke {
namespace {

class AdamWRule final : public Optimizer {
 public:
  explicit AdamWRule(const OptimizerSettings& settings) : settings_(settings) {}

  std::vector<std::string> state_names() const override {
    if (settings_.name == OptimizerKind::adamw8bit) return {moments_state};
    return {"mean", "variance"};
  }

  void apply(Kernels& kernels, const Update& update, std::span<const View> states,
             int64_t number) const override {
    kernels.adamw(update, {.mean = states[0],
                           .variance = states.size() > 1 ? states[1] : View{},
                           .beta1 = settings_.betas[0],
                           .beta2 = settings_.betas[1],
                           .eps = static_cast<float>(settings_.eps),
                           .step = number});
  }

 private:
  OptimizerSettings settings_;
};

class SgdRule final : public Optimizer {
 public:
  explicit SgdRule(const OptimizerSettings& settings)
      : momentum_(static_cast<float>(settings.momentum)), coupled_decay_(settings.coupled_decay) {}

  std::vector<std::string> state_names() const override {
    return momentum_ > 0 ? std::vector<std::string>{"velocity"} : std::vector<std::string>{};
  }

  void apply(Kernels& kernels, const Update& update, std::span<const View> states, int64_t) const override {
    // Without momentum, the two kinds of decay are the same.
    if (states.empty()) return kernels.sgd(update, {}, 0);
    Update rest = update;
    if (coupled_decay_ && update.weight_decay > 0) {
      add_decay_to(states[0], kernels, update);
      rest.weight_decay = 0;
    }
    kernels.sgd(rest, states[0], momentum_);
  }

 private:
  // velocity += weight_decay / momentum * weights, which the update's own pass multiplies by the momentum.
  // Plain descent is such a sum, and is skipped along with the update.
  void add_decay_to(View velocity, Kernels& kernels, const Update& update) const {
    kernels.sgd({.weights = velocity,
                 .grads = update.weights,
                 .squared_norm = update.squared_norm,
                 .lr = -update.weight_decay / momentum_},
                {}, 0);
  }

  float momentum_;
  bool coupled_decay_;
};

// What is left of Muon once engine/muon.h has put its update in the gradients' place.
class MuonRule final : public Optimizer {
 public:
  explicit MuonRule(const OptimizerSettings& settings) : adamw_(settings) {}

  // AdamW keeps its mean in the first. Muon's own matrices lack the second.
  std::vector<std::string> state_names() const override { return {muon_momentum_state, "variance"}; }

  void apply(Kernels& kernels, const Update& update, std::span<const View> states,
             int64_t number) const override {
    if (!states.empty()) return adamw_.apply(kernels, update, states, number);
    Update clipped_before = update;
    clipped_before.clip = 0;
    kernels.sgd(clipped_before, {}, 0);
  }

 private:
  AdamWRule adamw_;
};

}  // namespace

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSettings& settings) {
  if (settings.name == OptimizerKind::sgd) return std::make_unique<SgdRule>(settings);
  if (settings.name == OptimizerKind::muon) return std::make_unique<MuonRule>(settings);
  return std::make_unique<AdamWRule>(settings);
}

}  // namespace yoke
