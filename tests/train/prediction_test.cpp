#include "train/plan/prediction.h"

#include <random>

#include "engine/rehearsal.h"
#include "kernels/cpu/cpu_device.h"
#include "models/adapter_config.h"
#include "support/support.h"
#include "train/plan/prediction_prices.h"

namespace yoke {
namespace {

const Hardware card{.name = "card",
                    .kind = "cuda",
                    .memory_bytes = int64_t{80} << 30,
                    .fp32_flops = 2e13,
                    .bf16_flops = 3e14,
                    .memory_bytes_per_second = 2e12,
                    .node_size = 8,
                    .within_node = {3e11, 5e-6},
                    .between_nodes = {2.5e10, 1e-5},
                    .to_host = {3e10, 1e-5}};

constexpr const char* llama = R"({"model_type": "llama", "vocab_size": 32000, "hidden_size": 4096,
  "intermediate_size": 11008, "num_hidden_layers": 14, "num_attention_heads": 32})";
constexpr const char* mixtral = R"({"model_type": "mixtral", "vocab_size": 8000, "hidden_size": 1024,
  "intermediate_size": 2048, "num_hidden_layers": 4, "num_attention_heads": 8, "num_local_experts": 8})";

class Predictions : public testing::Test {
 protected:
  void use(const char* text, const Hardware& hardware = card, Device* real = nullptr) {
    config = JsonValue::parse(text, "config");
    predictor = make_predictor(config, hardware, real);
  }
  void SetUp() override { use(llama); }

  static PlannedStep step_in(const Layout& layout, int64_t rank_rows = 1, Offload offload = Offload::none) {
    return {.layout = layout,
            .options = {.precision = DType::bf16,
                        .optimizer = OptimizerSettings{},
                        .offload = offload,
                        .seq_len = 2048},
            .global_rows = rank_rows * layout.data};
  }
  TimePrediction time_in(const Layout& layout, int64_t rank_rows = 1) const {
    return predictor->predict(step_in(layout, rank_rows)).time;
  }

  static PlannedStep random_step(std::mt19937& random) {
    const auto below = [&](unsigned count) { return static_cast<int>(random() % count); };
    Layout layout{.data = 1 + below(2),
                  .tensor = 1 + below(2),
                  .pipeline = 1 + below(3),
                  .context = 1 + below(2),
                  .shard = static_cast<Shard>(below(4))};
    if (layout.pipeline > 1) layout.schedule = static_cast<PipelineSchedule>(below(3));
    if (layout.schedule == PipelineSchedule::interleaved) layout.chunks = 2;
    PlannedStep step = step_in(layout, 2 + below(9), static_cast<Offload>(below(4)));
    step.options.recompute = static_cast<Recompute>(below(3));
    step.micro_rows = 1 + below(2);
    return step;
  }

  std::unique_ptr<Device> cpu = make_cpu_device(1);
  JsonValue config = JsonValue::parse("{}", "config");
  std::unique_ptr<Predictor> predictor;
};

TEST_F(Predictions, ThePeakIsThatOfTheFullestRank) {
  use(R"({"model_type": "gpt2", "vocab_size": 999, "n_embd": 32, "n_head": 2, "n_layer": 4})", card,
      cpu.get());
  std::mt19937 random(1);
  for (int number = 0; number < 10; ++number) {
    PlannedStep step = random_step(random);
    step.options.seq_len = 13;
    const int64_t rows = step.global_rows / step.layout.data;
    const int64_t microbatches = (rows + step.micro_rows - 1) / step.micro_rows;
    int64_t most = 0;
    for (int position = 0; position < step.layout.ranks(); ++position) {
      const RehearsedStep own{step.micro_rows, microbatches, step.layout, position,
                              microbatches * step.micro_rows - rows};
      most = std::max(most, rehearse(config, *cpu, step.options, own).peak_bytes);
    }
    const MemoryPrediction memory = predictor->predict(step).memory;
    EXPECT_NEAR(memory.peak, most, static_cast<double>(most) / 50) << number;
    EXPECT_EQ(memory.weights + memory.gradients + memory.optimizer + memory.activations + memory.buffers,
              memory.peak);
    EXPECT_GT(memory.activations, 0);
    EXPECT_EQ(memory.worst_peak, memory.peak);
  }
}

TEST_F(Predictions, EstimatesAreNearThePredictions) {
  std::mt19937 random(2);
  for (int number = 0; number < 20; ++number) {
    const PlannedStep step = random_step(random);
    const Prediction estimate = predictor->estimate(step);
    const Prediction whole = predictor->predict(step);
    EXPECT_NEAR(estimate.memory.peak, whole.memory.peak, static_cast<double>(whole.memory.peak) / 10)
        << number;
    EXPECT_NEAR(estimate.time.step(), whole.time.step(), 0.15 * whole.time.step()) << number;
  }
}

TEST_F(Predictions, MuonCostsItsProductsWhichShardRanksDivide) {
  const auto with_muon = [&](const Layout& layout) {
    PlannedStep step = step_in(layout);
    step.options.seq_len = 16;
    const double before = predictor->predict(step).time.compute;
    step.options.optimizer = {.name = OptimizerKind::muon};
    const Prediction whole = predictor->predict(step);
    EXPECT_NEAR(predictor->estimate(step).memory.peak, whole.memory.peak,
                static_cast<double>(whole.memory.peak) / 100);
    return whole.time.compute - before;
  };
  // Five iterations on 4 square and 3 wide matrices in each of 14 layers.
  const double at_peak =
      5 * 14 * 4096.0 * 4096 * (4 * 6 * 4096 + 3 * (4 * 11008 + 2 * 4096)) / card.bf16_flops;
  const double alone = with_muon({});
  EXPECT_GT(alone, at_peak);
  EXPECT_LT(alone, 3 * at_peak);
  EXPECT_NEAR(with_muon({.data = 4}), alone / 4, alone / 100);
}

TEST_F(Predictions, EightBitMomentsTakeJustOverTwoBytesAParameter) {
  PlannedStep step = step_in({});
  step.options.optimizer = {.name = OptimizerKind::adamw8bit};
  const auto parameters = static_cast<double>(make_model(config)->parameter_count());
  // Beside the four of the master weights.
  EXPECT_NEAR(static_cast<double>(predictor->predict(step).memory.optimizer) / parameters, 4 + 2.03, 0.01);
}

TEST_F(Predictions, StateTakesEighteenBytesAParameterUntilItIsShardedOrOffloaded) {
  const int64_t parameters = make_model(config)->parameter_count();
  const MemoryPrediction alone = predictor->predict(step_in({})).memory;
  EXPECT_EQ(alone.weights, 2 * parameters);
  EXPECT_EQ(alone.gradients, 4 * parameters);
  EXPECT_EQ(alone.optimizer, 12 * parameters);
  EXPECT_EQ(alone.buffers + alone.host, 0);

  const MemoryPrediction sharded =
      predictor->predict(step_in({.data = 4, .shard = Shard::parameters})).memory;
  EXPECT_EQ(sharded.weights + sharded.gradients + sharded.optimizer, 18 * parameters / 4);
  EXPECT_GT(sharded.buffers, 0);

  const MemoryPrediction offloaded = predictor->predict(step_in({}, 1, Offload::optimizer)).memory;
  EXPECT_EQ(offloaded.optimizer, 0);
  EXPECT_EQ(offloaded.host, 12 * parameters);
}

TEST_F(Predictions, FrozenWeightsHaveNoStateAndMoveOnlyIfParametersAreSharded) {
  const JsonValue base = config;
  const int64_t frozen = make_model(base)->parameter_count();
  const int64_t matrices = int64_t{14} * 4096 * (4 * 4096 + 3 * 11008);
  const double full_traffic = time_in({.data = 8}).communication;
  for (const AdapterBase held : {AdapterBase::full, AdapterBase::nf4}) {
    config = with_adapter(base, {.rank = 16, .alpha = 32, .base = held});
    predictor = make_predictor(config, card, nullptr);
    const int64_t trained = int64_t{14} * 16 * (8 * 4096 + 3 * (4096 + 11008));
    const int64_t weights =
        2 * (frozen + trained) - (held == AdapterBase::nf4 ? matrices / 64 * (128 - 36) : 0);
    const MemoryPrediction alone = predictor->predict(step_in({})).memory;
    EXPECT_EQ(alone.weights, weights);
    EXPECT_EQ(alone.gradients, 4 * trained);
    EXPECT_EQ(alone.optimizer, 12 * trained);
    EXPECT_EQ(predictor->predict(step_in({.data = 4, .shard = Shard::gradients})).memory.weights, weights);
    EXPECT_EQ(predictor->predict(step_in({.data = 4, .shard = Shard::parameters})).memory.weights,
              weights / 4);
    EXPECT_LT(time_in({.data = 8}).communication, full_traffic / 20);

    std::mt19937 random(3);
    for (int number = 0; number < 4; ++number) {
      const PlannedStep step = random_step(random);
      const Prediction estimate = predictor->estimate(step);
      const Prediction whole = predictor->predict(step);
      EXPECT_NEAR(estimate.memory.peak, whole.memory.peak, static_cast<double>(whole.memory.peak) / 10);
      EXPECT_NEAR(estimate.time.step(), whole.time.step(), 0.15 * whole.time.step());
    }
  }
}

TEST_F(Predictions, OneCardComputesBelowItsPeakAndWaitsForNothing) {
  const TimePrediction time = time_in({}, 16);
  const double at_peak = 16 * 2048 * model_flops_per_token(config, *cpu, 2048) / card.bf16_flops;
  EXPECT_GT(time.compute, at_peak);
  EXPECT_LT(time.compute, 2 * at_peak);
  EXPECT_EQ(time.communication + time.bubble, 0);
  EXPECT_GT(predictor->predict(step_in({}, 1, Offload::all)).time.communication, 0);
}

TEST_F(Predictions, TheBubbleFollowsTheSchedule) {
  const TimePrediction plain = time_in({.pipeline = 4}, 8);
  // Three microbatches in eight, less what the lighter stages save.
  EXPECT_NEAR(plain.bubble / plain.compute, 0.3, 0.08);
  EXPECT_LT(time_in({.pipeline = 4, .schedule = PipelineSchedule::interleaved, .chunks = 2}, 8).bubble,
            0.7 * plain.bubble);
  EXPECT_LT(time_in({.pipeline = 4, .schedule = PipelineSchedule::zero_bubble}, 8).bubble,
            0.7 * plain.bubble);

  // Long steps are extrapolated.
  const TimePrediction played = time_in({.pipeline = 4}, 16);
  const TimePrediction longer = time_in({.pipeline = 4}, 800);
  EXPECT_NEAR(longer.step(), played.step() + 98 * (played.step() - plain.step()), longer.step() / 100);
}

TEST_F(Predictions, ProductsHideSomeOfTheTensorRanksTraffic) {
  const auto exposed_on = [&](const char* kind) {
    Hardware hardware = card;
    hardware.kind = kind;
    use(llama, hardware);
    PlannedStep step = step_in({.tensor = 8}, 4);
    step.micro_rows = 4;
    return predictor->predict(step).time.communication;
  };
  // AMD's cards gather without a ring.
  const double on_amd = exposed_on("hip");
  EXPECT_LT(exposed_on("cuda"), 0.8 * on_amd);
  EXPECT_LT(on_amd, 0.7 * exposed_on("cpu"));
}

TEST_F(Predictions, ComputingHidesMoreOfDataRanksTrafficThanOfTensorRanks) {
  const Layout sharded{.data = 8, .shard = Shard::parameters};
  const double hidden = time_in(sharded).communication;
  EXPECT_GT(time_in({.tensor = 8}, 8).communication, 2 * hidden);
  EXPECT_GT(time_in({.tensor = 16}).communication, 1.3 * time_in({.tensor = 8}).communication);

  Hardware without_overlap = card;
  without_overlap.kind = "cpu";
  use(llama, without_overlap);
  EXPECT_GT(time_in(sharded).communication, 4 * hidden);
}

TEST_F(Predictions, AnEvaluationHasOnlyWeightsAndAForwardPass) {
  PlannedStep step = step_in({.data = 2, .pipeline = 2, .shard = Shard::parameters}, 8);
  const TimePrediction training = predictor->predict(step).time;
  step.options.optimizer.reset();
  const auto [memory, time] = predictor->predict(step);
  EXPECT_EQ(memory.gradients + memory.optimizer, 0);
  EXPECT_NEAR(time.compute / training.compute, 0.33, 0.04);
  const Prediction estimate = predictor->estimate(step);
  EXPECT_NEAR(estimate.memory.peak, memory.peak, static_cast<double>(memory.peak) / 10);
  EXPECT_NEAR(estimate.time.step(), time.step(), time.step() / 10);
}

TEST_F(Predictions, ExpertRanksHaveAWorstCase) {
  use(mixtral);
  const PlannedStep divided = step_in({.data = 8, .expert = 8, .expert_tensor = 1});
  const MemoryPrediction memory = predictor->predict(divided).memory;
  EXPECT_GT(memory.worst_peak, 1.2 * memory.peak);
  EXPECT_NEAR(predictor->estimate(divided).memory.worst_peak, memory.worst_peak,
              static_cast<double>(memory.worst_peak) / 10);

  const MemoryPrediction local = predictor->predict(step_in({.data = 8, .expert_tensor = 1})).memory;
  EXPECT_EQ(local.worst_peak, local.peak);
}

TEST(Prices, ThinProductsAndWideGroupsCostMore) {
  const Prices prices(card);
  const auto product = [&](int64_t m, int64_t n) {
    return prices.kernel(
        {.kind = KernelWork::Kind::product, .flops = 1e12, .type = DType::bf16, .sides = {m, n, 4096}});
  };
  EXPECT_GT(product(1 << 18, 64), 2 * product(4096, 4096));
  EXPECT_EQ(prices.spread_of(std::vector{0, 4, 8, 12, 16, 20}).nodes, 3);
  // Eight ranks of a node have eight adapters.
  EXPECT_GT(prices.gather({16, 16}, 1e9), 7 * prices.gather({16, 2}, 1e9));
  EXPECT_NEAR(prices.all_reduce({8, 1}, 1e9), 2 * prices.gather({8, 1}, 1e9), 1e-9);
}

}  // namespace
}  // namespace yoke
