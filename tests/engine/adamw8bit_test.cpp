#include <algorithm>
#include <bit>
#include <cmath>

#include "base/random.h"
#include "comm/thread_ranks.h"
#include "engine/checkpoint_rig.h"
#include "engine/layouts_rig.h"
#include "engine/update.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/gpus.h"
#include "models/adapter_config.h"
#include "ops/common.h"
#include "optim/packed_moments.h"

namespace yoke {
namespace {

constexpr OptimizerSettings eight_bit{
    .name = OptimizerKind::adamw8bit, .betas = {0.9, 0.95}, .eps = 1e-8, .weight_decay = 0.1, .clip = 1};

std::unique_ptr<Device> device_for(int warp) {
  return warp == 0 ? make_cpu_device(2) : TestGpu{"emulated", warp}.open({.deterministic = true});
}

float mean_of(float wide) { return std::bit_cast<float>(std::bit_cast<uint32_t>(wide) & 0xffff0000U); }
float root_of(float wide) { return std::bit_cast<float>(std::bit_cast<uint32_t>(wide) << 16); }

// The kernel on one row of weights, at a rate of 1.
struct Pass {
  Pass(int warp, int64_t size)
      : device(device_for(warp)),
        weights(zeros(*device, 1, size, DType::f32)),
        grads(zeros(*device, 1, size, DType::f32)),
        records(zeros(*device, 1, state_words(moments_state, size), DType::i32)),
        norm(zeros(*device, 1, 1, DType::f64)) {}

  void step(const std::vector<float>& gradient, double beta2, double squared_norm = 1) {
    grads.upload(gradient.data());
    norm.upload(&squared_norm);
    device->kernels().adamw(
        {.weights = weights.view(), .grads = grads.view(), .squared_norm = norm.view(), .lr = 1},
        {records.view(), {}, 0.9, beta2, 1e-8F, ++steps});
  }
  std::vector<float> moments() const { return widen_moments(records.download<int32_t>()); }

  std::unique_ptr<Device> device;
  Tensor weights;
  Tensor grads;
  Tensor records;
  Tensor norm;
  int64_t steps = 0;
};

// Neighbours differ by up to a factor of a million, and some are zero.
std::vector<float> uneven_gradient(int64_t size, uint64_t key) {
  std::vector<float> gradient(size);
  fill_normal(gradient.data(), size, key, 0, 1);
  for (int64_t i = 0; i < size; ++i)
    gradient[i] *= i % 11 == 0 ? 0 : std::ldexp(1.0F, -static_cast<int>(i % 21));
  return gradient;
}

// The parameter is the emulator's warp, or 0 for the CPU.
class AdamW8BitKernel : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Devices, AdamW8BitKernel, testing::Values(0, 32, 64));

TEST_P(AdamW8BitKernel, IsAdamWFromTheStoredMomentsAndRoundsThemToANeighbouringLevel) {
  const int64_t size = GetParam() == 0 ? 16384 + 1280 : 1280;
  Pass pass(GetParam(), size);
  for (int step = 1; step <= 3; ++step) {
    const std::vector<float> before = pass.moments();
    const std::vector<float> from = pass.weights.download<float>();
    const std::vector<float> gradient = uneven_gradient(size, step);
    pass.step(gradient, 0.95);
    const std::vector<float> after = pass.moments();
    const std::vector<float> to = pass.weights.download<float>();
    for (int64_t i = 0; i < size; ++i) {
      const double mean = 0.9 * mean_of(before[i]) + 0.1 * gradient[i];
      const double root = std::hypot(std::sqrt(0.95) * root_of(before[i]), std::sqrt(0.05) * gradient[i]);
      const double deviation = root / std::sqrt(1 - std::pow(0.95, step));
      ASSERT_NEAR(from[i] - to[i], mean / (1 - std::pow(0.9, step)) / (deviation + 1e-8), 1e-5) << i;
      ASSERT_NEAR(root_of(after[i]), root, std::max(root / 8, root > 0 ? 0x1p-31 : 0)) << i;
      ASSERT_NEAR(mean_of(after[i]), mean, std::max({std::abs(mean) / 8, root / 1024, 0x1p-30})) << i;
    }
    EXPECT_EQ(pack_moments(after), pass.records.download<int32_t>());
  }
}

// Rounding to the nearest level would hold the root where it was.
TEST_P(AdamW8BitKernel, AMomentFollowsADecayFarSmallerThanALevel) {
  Pass pass(GetParam(), 256);
  pass.step(std::vector<float>(256, 10), 0.99);
  for (int step = 0; step < 200; ++step) pass.step(std::vector<float>(256, 0), 0.99);
  EXPECT_NEAR(root_of(pass.moments()[7]), std::pow(0.99, 100), 0.06);
  EXPECT_EQ(mean_of(pass.moments()[7]), 0);
}

TEST_P(AdamW8BitKernel, WhatIsOutOfRangeIsDroppedOrCapped) {
  Pass pass(GetParam(), 256);
  std::vector<float> gradient(256, 1e-12F);
  gradient[0] = 1;
  pass.step(gradient, 0);
  EXPECT_EQ(pass.moments()[1], 0);
  EXPECT_NEAR(root_of(pass.moments()[128]), 1e-12, 1e-12 / 8);
  gradient[0] = 0x1p-20F;
  pass.step(gradient, 0);
  EXPECT_EQ(mean_of(pass.moments()[0]), 0x1p-15F);
}

TEST_P(AdamW8BitKernel, ANonFiniteNormChangesNothing) {
  Pass pass(GetParam(), 256);
  pass.step(uneven_gradient(256, 1), 0.95);
  const std::vector<float> weights = pass.weights.download<float>();
  const std::vector<int32_t> records = pass.records.download<int32_t>();
  for (const float bad : {NAN, INFINITY}) pass.step(std::vector<float>(256, bad), 0.95, bad);
  EXPECT_EQ(pass.weights.download<float>(), weights);
  EXPECT_EQ(pass.records.download<int32_t>(), records);
}

// Tensor ranks divide its rows and columns unevenly, and shards end inside rows.
Path awkward_llama(const TempDir& dir) {
  return dir.write("llama.json",
                   R"({"model_type": "llama", "vocab_size": 61, "hidden_size": 20, "head_dim": 8,
      "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 27, "num_hidden_layers": 2,
      "tie_word_embeddings": true, "attention_bias": true})");
}

// Updates by gradients that follow from their places, and so have the same bits in every layout.
void update_by_marks(Rig& rig, int first, int last) {
  ParamStore& params = rig.executor.params();
  const Tensor norm = zeros(*rig.device, 1, 1, DType::f64);
  rig.zero_gradients();
  for (int step = first; step <= last; ++step) {
    for (const ParamStore::Slice& slice : params.slices()) {
      if (slice.spec->is_buffer) continue;
      std::vector<float> gradient(slice.box.size());
      Marked(std::to_string(step)).read(*slice.spec, slice.box, gradient.data());
      for (int64_t i = 0; i < slice.box.size(); ++i)
        gradient[i] = std::ldexp(gradient[i], -static_cast<int>((slice.box.col + i % slice.box.cols) % 13));
      params.gradient(slice).upload(gradient.data());
    }
    update_spans(params, *make_optimizer(eight_bit), {.squared_norm = norm.view(), .lr = 0.01F}, {0.01F},
                 step);
    rig.device->synchronize();
  }
}

void save(const Path& folder, const Path& model, const Layout& layout, int steps) {
  run_ranks(layout.ranks(), [&](const Job& job) {
    std::unique_ptr<Device> device = make_cpu_device(1);
    Mesh mesh = connect(job, *device, layout);
    Rig rig(model, {.optimizer = eight_bit}, std::move(device), std::move(mesh));
    update_by_marks(rig, 1, steps);
    Saver saver(job);
    saver.save(folder, rig.executor.params(), {steps, "{}", rig.source.side_files(nullptr)}, [] {});
    saver.finish();
  });
}

TEST(AdamW8Bit, EveryLayoutResumesAnotherAndGivesTheBitsOfOneProcess) {
  const TempDir dir;
  const Path model = awkward_llama(dir);
  Trial trial{.model = model, .options = {.optimizer = eight_bit}, .rows = random_rows(1, 4), .steps = 0};
  trial.after = [](Rig& rig) { update_by_marks(rig, 1, 4); };
  const Outcome unbroken = run(trial);

  save(dir / "saved", model, {.data = 3, .tensor = 2}, 2);
  const Checkpoint checkpoint(dir / "saved");
  checkpoint.verify(checkpoint.state_names());
  trial.after = [&](Rig& rig) {
    ParamStore& params = rig.executor.params();
    for (const std::string& state : params.state_names())
      params.load(state, *checkpoint.state(state, params.model()), 2);
    update_by_marks(rig, 3, 4);
  };
  for (const Layout& layout : std::vector<Layout>{{},
                                                  {.data = 3, .tensor = 2},
                                                  {.tensor = 4},
                                                  {.data = 2, .pipeline = 2, .shard = Shard::parameters}}) {
    trial.layout = layout;
    trial.options.offload = layout.tensor == 4 ? Offload::optimizer : Offload::none;
    EXPECT_TRUE(run(trial).states == unbroken.states) << layout;
  }
}

TEST(AdamW8Bit, ASaveWidensALongSliceRunByRunAndKeepsItFromLaterUpdates) {
  const TempDir dir;
  Rig rig(dir.write("wide.json", R"({"model_type": "llama", "vocab_size": 61, "hidden_size": 20,
      "num_attention_heads": 2, "intermediate_size": 26301, "num_hidden_layers": 1})"),
          {.optimizer = eight_bit});
  ParamStore& params = rig.executor.params();
  ASSERT_TRUE(std::ranges::any_of(
      params.slices(), [](const ParamStore::Slice& slice) { return slice.box.size() > transfer_elements; }));
  update_by_marks(rig, 1, 1);
  const auto before = rig.state(moments_state);

  Saver saver(Job::alone());
  saver.save(dir / "saved", params, {1, "{}", rig.source.side_files(nullptr)}, [] {});
  saver.return_state();
  update_by_marks(rig, 2, 2);
  saver.finish();
  EXPECT_EQ(rig.device->host().pool().peak_bytes(), 0);

  params.load(moments_state, *Checkpoint(dir / "saved").state(moments_state, params.model()), 1);
  EXPECT_TRUE(rig.state(moments_state) == before);
}

TEST(AdamW8Bit, TrainingFollowsAdamWOnExpertRanksAndOnAnOffloadingCard) {
  Trial trial{.model = golden("deepseek_v3"), .rows = random_rows(2, 8), .steps = 3};
  const Outcome wide = run(trial);
  const double learnt = wide.steps[0].loss - wide.final_loss;
  trial.options.optimizer = eight_bit;
  const Outcome alone = run(trial);
  EXPECT_NEAR(alone.final_loss, wide.final_loss, 0.02 * learnt);
  trial.layout = {.data = 2, .expert = 2};
  EXPECT_NEAR(run(trial).final_loss, alone.final_loss, 1e-4);

  trial = {
      .model = golden("llama"), .options = {.optimizer = eight_bit}, .rows = random_rows(1, 4), .steps = 2};
  const Outcome cpu = run(trial);
  trial.emulated_warp = 32;
  trial.options.offload = Offload::optimizer;
  EXPECT_NEAR(run(trial).final_loss, cpu.final_loss, 1e-4);
}

TEST(AdamW8Bit, AnAdapterResumesOnAnotherLayout) {
  const TempDir dir;
  const JsonValue config = with_adapter(JsonValue::read(awkward_llama(dir)), {.rank = 3, .alpha = 5});
  const Path model = dir.write("adapted.json", to_text(config.json()));
  Trial trial{.model = model, .options = {.optimizer = eight_bit}, .rows = random_rows(1, 4), .steps = 0};
  trial.after = [](Rig& rig) { update_by_marks(rig, 1, 2); };
  const Outcome unbroken = run(trial);

  save(dir / "saved", model, {}, 1);
  const Checkpoint checkpoint(dir / "saved");
  trial.layout = {.data = 2, .tensor = 2};
  trial.after = [&](Rig& rig) {
    ParamStore& params = rig.executor.params();
    params.load(moments_state, *checkpoint.state(moments_state, params.model()), 1);
    update_by_marks(rig, 2, 2);
  };
  EXPECT_TRUE(run(trial).states.at(moments_state) == unbroken.states.at(moments_state));
}

TEST(AdamW8Bit, ItsStateIsUnder2Point1BytesAWeight) {
  Rig rig(golden("llama"), {.optimizer = eight_bit});
  ASSERT_FALSE(rig.executor.params().spans().empty());
  for (const ParamStore::Span& span : rig.executor.params().spans()) {
    ASSERT_EQ(span.states.size(), 2U);
    EXPECT_LT(10 * span.states[1].bytes(), 21 * span.size);
  }
}

}  // namespace
}  // namespace yoke
