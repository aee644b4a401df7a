#include "train/plan/prediction.h"

#include <algorithm>
#include <cmath>

#include "base/numbers.h"
#include "engine/rehearsal.h"
#include "engine/unit_costs.h"
#include "kernels/card/card_sizes.h"
#include "kernels/cpu/cpu_device.h"
#include "train/plan/prediction_step.h"
#include "train/row_split.h"

namespace yoke {
namespace {

// A pipeline of up to this many stages is rehearsed on all of them, and a longer one on the fullest few.
constexpr int short_pipeline = 4;
constexpr int fullest_stages = 2;

std::unique_ptr<Device> stand_in_for(const Hardware& hardware) {
  if (hardware.kind == "cpu") return make_cpu_device(1);
  return std::make_unique<DryDevice>(DeviceInfo{.kind = hardware.kind,
                                                .description = hardware.name,
                                                .total_memory = hardware.memory_bytes,
                                                .fast_bf16 = true,
                                                .saturating_tokens = card_saturating_tokens,
                                                .loss_chunk_rows = card_loss_chunk_rows,
                                                .thinnest_piece = card_thinnest_piece,
                                                .peak_bf16_flops = hardware.bf16_flops},
                                     hardware.fp8_flops > 0);
}

int64_t rank_rows(const PlannedStep& step) { return ceil_div(step.global_rows, step.layout.data); }

PlannedStep under_load(PlannedStep step, int load) {
  step.micro_rows = std::min(step.micro_rows, rank_rows(step));
  step.options.assumed_load = load;
  return step;
}

struct StageMemory {
  int stage = 0;
  MemoryPrediction memory;
};

class RehearsingPredictor final : public Predictor {
 public:
  RehearsingPredictor(const JsonValue& config, const Hardware& hardware, Device* real)
      : config_(config),
        stand_in_(real != nullptr ? nullptr : stand_in_for(hardware)),
        device_(real != nullptr ? *real : *stand_in_),
        prices_(hardware),
        units_(config, device_, prices_) {}

  Prediction estimate(const PlannedStep& step) override {
    const PricedStep level = price(under_load(step, 1));
    Prediction prediction{fullest_first(level).front().memory, estimate_time(level)};
    if (step.layout.divides_experts()) {
      const PricedStep worst = price(under_load(step, worst_load(step.layout)));
      prediction.memory.worst_peak = fullest_first(worst).front().memory.peak;
    }
    return prediction;
  }

  Prediction predict(const PlannedStep& step) override {
    const PlannedStep level = under_load(step, 1);
    Prediction prediction{rehearsed_memory(level), play_step(price(level))};
    if (step.layout.divides_experts())
      prediction.memory.worst_peak = rehearsed_memory(under_load(step, worst_load(step.layout))).peak;
    return prediction;
  }

 private:
  // A token picks an expert only once, so a rank with few experts cannot get all the picks.
  int worst_load(const Layout& layout) const {
    const MixtureShape& mixture = units_.model().mixture();
    return std::min(layout.expert * layout.expert_tensor,
                    static_cast<int>(ceil_div(mixture.experts, mixture.picks)));
  }

  PricedStep price(const PlannedStep& step) {
    const ExecutorOptions& options = step.options;
    Stages& stages = stages_[{step.layout.pipeline, step.layout.chunks, options.seq_len, options.recompute}];
    if (stages.bounds.empty())
      stages = balance_stages(unit_costs(units_.model(), options.seq_len, options.recompute), step.layout);
    return price_step(step, stages, units_, prices_);
  }

  static std::vector<StageMemory> fullest_first(const PricedStep& step) {
    std::vector<StageMemory> stages;
    for (int stage = 0; stage < step.shape.layout.pipeline; ++stage)
      stages.push_back({stage, estimate_memory(step, stage)});
    std::ranges::stable_sort(stages, std::greater(), [](const StageMemory& s) { return s.memory.peak; });
    return stages;
  }

  // The first data rank has the most rows, and the last tensor rank the largest shares.
  MemoryPrediction rehearsed_memory(const PlannedStep& step) {
    const Layout& layout = step.layout;
    const PricedStep priced = price(step);
    std::vector<StageMemory> stages = fullest_first(priced);
    if (layout.pipeline > short_pipeline) stages.resize(fullest_stages);
    MemoryPrediction most;
    int64_t host = 0;
    for (const auto& [stage, estimated] : stages) {
      const Rehearsal needs = rehearse(
          config_, device_, step.options,
          {.rows = step.micro_rows,
           .microbatches = priced.trains ? priced.shape.microbatches : evaluation_microbatches(layout),
           .layout = layout,
           .position = layout.position_of({.tensor = layout.tensor - 1, .stage = stage}),
           .rows_short = priced.trains ? priced.shape.microbatches * step.micro_rows - rank_rows(step) : 0});
      host = std::max(host, needs.host_bytes);
      if (needs.peak_bytes <= most.peak) continue;
      most = estimated;
      most.worst_peak = most.peak = needs.peak_bytes;
    }
    const int64_t passing = most.peak - most.weights - most.gradients - most.optimizer;
    // The pool does not know what a tensor is for, so these two share out the rest as their estimates do.
    most.buffers = std::llround(static_cast<double>(passing) * static_cast<double>(most.buffers) /
                                static_cast<double>(most.buffers + most.activations));
    most.activations = passing - most.buffers;
    most.host = host;
    return most;
  }

  JsonValue config_;
  std::unique_ptr<Device> stand_in_;
  Device& device_;
  Prices prices_;
  UnitRehearsals units_;
  std::map<std::tuple<int, int, int64_t, Recompute>, Stages> stages_;
};

}  // namespace

std::unique_ptr<Predictor> make_predictor(const JsonValue& config, const Hardware& hardware, Device* real) {
  return std::make_unique<RehearsingPredictor>(config, hardware, real);
}

}  // namespace yoke
