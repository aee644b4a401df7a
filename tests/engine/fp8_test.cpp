#include "kernels/fp8.h"

#include <cmath>

#include "base/random.h"
#include "engine/layouts_rig.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/dry/dry_device.h"
#include "kernels/gpus.h"
#include "ops/common.h"
#include "ops/largest.h"

namespace yoke {
namespace {

Tensor normal(Device& device, int64_t rows, int64_t cols, uint64_t key) {
  std::vector<float> values(rows * cols);
  fill_normal(values.data(), rows * cols, key, 0, 1);
  std::vector<BFloat16> stored(values.size());
  encode_floats(stored.data(), DType::bf16, values.data(), rows * cols);
  Tensor tensor = Tensor::empty(device, rows, cols, DType::bf16);
  tensor.upload(stored.data());
  return tensor;
}

// By the definition, with no kernel.
Tensor rounded(const Tensor& x, DType type) {
  const fp8::Format format = fp8::format_of(type);
  std::vector<BFloat16> values = x.download<BFloat16>();
  float largest = 0;
  for (const BFloat16 value : values) largest = std::max(largest, std::fabs(to_float(value)));
  const float scale = fp8::scale_for(std::bit_cast<uint32_t>(largest), format);
  for (BFloat16& value : values)
    value = to_bf16(fp8::decode(fp8::encode(to_float(value) / scale, format), format) * scale);
  Tensor result = empty_like(x);
  result.upload(values.data());
  return result;
}

std::vector<float> floats(const Tensor& tensor) {
  std::vector<float> values(tensor.size());
  decode_floats(values.data(), tensor.download<std::byte>().data(), tensor.dtype(), tensor.size());
  return values;
}

Values linear_pass(Tensor x, const Tensor& matrix, const Tensor& dy, bool in_fp8) {
  Param weight{.value = matrix,
               .grad = zeros(x.device(), matrix.rows(), matrix.cols(), DType::f32),
               .is_trained = true,
               .in_fp8 = in_fp8,
               .largest = Tensor::empty(x.device(), 1, 1, DType::f32)};
  x.node = std::make_shared<TapeNode>();
  Tape tape;
  const Tape::Recording recording(tape);
  const Tensor y = linear(x, {&weight});
  y.node->grad = dy;
  tape.backward();
  return {{"y", floats(y)}, {"dx", floats(x.node->grad)}, {"dw", floats(weight.grad)}};
}

TEST(Fp8, ALinearLayerIsTheBf16OneOnRoundedOperands) {
  const std::unique_ptr<Device> device = make_cpu_device(2);
  const Tensor x = normal(*device, 21, 40, 1);
  const Tensor w = normal(*device, 70, 40, 2);
  const Tensor dy = normal(*device, 21, 70, 3);
  const Values actual = linear_pass(x, w, dy, true);
  EXPECT_TRUE(all_close(
      actual, linear_pass(rounded(x, DType::e4m3), rounded(w, DType::e4m3), rounded(dy, DType::e5m2), false),
      1e-6));
  EXPECT_FALSE(all_close(actual, linear_pass(x, w, dy, false), 1e-2));
}

constexpr ExecutorOptions in_fp8{.precision = DType::e4m3, .optimizer = test_adamw};

double last_loss(Rig& rig) {
  StepInput input = input_of(random_rows(3, 21), 2);
  double loss = 0;
  for (input.lr = 1e-3; input.update_number <= 2; ++input.update_number)
    loss = rig.executor.train(input).loss;
  return loss;
}

TEST(Fp8, EveryFamilyStaysNearBf16) {
  for (const std::string& name : golden_names()) {
    Rig narrow(golden(name), in_fp8);
    Rig wide(golden(name), {.precision = DType::bf16, .optimizer = test_adamw});
    const double loss = last_loss(narrow);
    const double expected = last_loss(wide);
    EXPECT_NEAR(loss, expected, 0.02 * expected) << name;
    EXPECT_NE(loss, expected) << name;
  }
}

TEST(Fp8, GpusFollowTheCpu) {
  Rig cpu(golden("gpt2"), in_fp8);
  const double expected = last_loss(cpu);
  for (const TestGpu& gpu : test_gpus()) {
    Rig card(golden("gpt2"), in_fp8, gpu.open({.deterministic = true}));
    EXPECT_NEAR(last_loss(card), expected, 0.02 * expected) << gpu.name();
  }
}

// Two blocks, forward and backward. Without `noting`, every largest magnitude takes a pass of its own.
Values through_blocks(Rig& rig, bool noting) {
  Microbatch batch;
  batch.add_row(0, random_rows(1, 13).front());
  const Model& model = rig.executor.model();
  const Sequences tokens(*rig.device, batch, 1);
  for (Parameter& parameter : const_cast<Model&>(model).params())
    parameter.grad = zeros(*rig.device, parameter.value.rows(), parameter.value.cols(), DType::f32);
  Tensor x = normal(*rig.device, tokens.own_count(), model.shape().dim, 1);
  x.node = std::make_shared<TapeNode>();
  Tape tape;
  const Tape::Recording recording(tape);
  const NotingLargest scope(noting);
  const Tensor y = model.block(1, model.block(0, x, tokens), tokens);
  y.node->grad = normal(*rig.device, y.rows(), y.cols(), 2);
  tape.backward();
  EXPECT_EQ(x.node->grad.largest != nullptr, noting);
  Values values = {{"y", floats(y)}, {"dx", floats(x.node->grad)}};
  for (const Parameter& parameter : model.params()) {
    if (parameter.in_fp8) values[parameter.spec.name] = floats(parameter.grad);
  }
  return values;
}

TEST(Fp8, NotedMagnitudesGiveTheBitsOfSeparatePasses) {
  const auto check = [](const Path& model, std::unique_ptr<Device> device) {
    Rig rig(model, in_fp8, std::move(device));
    EXPECT_TRUE(all_close(through_blocks(rig, true), through_blocks(rig, false), 0)) << model;
  };
  const TempDir dir;
  for (const std::string& name : golden_names()) check(golden(name), make_cpu_device(2));
  for (const Path& model : {gpt2_with_dropout(dir), golden("qwen3")}) {
    check(model, make_cpu_device(2));
    check(model, test_gpus().front().open({.deterministic = true}));
  }
}

// A stale magnitude would no longer fit these weights, or would waste their range.
TEST(Fp8, AWeightsMagnitudeIsTakenAnewInEachStep) {
  Rig used(golden("llama"), in_fp8);
  Rig fresh(golden("llama"), in_fp8);
  const StepInput input = input_of(random_rows(2, 9), 1);
  const double before = used.executor.assess(input).loss;
  for (Rig* rig : {&used, &fresh}) {
    for (const Parameter& parameter : rig->executor.model().params()) {
      const View weights = parameter.value.view();
      if (parameter.in_fp8) rig->device->kernels().dropout(weights, weights, {}, {.gain = 4});
    }
  }
  const double after = used.executor.assess(input).loss;
  EXPECT_EQ(after, fresh.executor.assess(input).loss);
  EXPECT_NE(after, before);
}

int64_t searches_in_a_step(const Path& model, Device& real, int64_t microbatches) {
  DryDevice device(real);
  Executor executor(ModelSource(model).config(), device, Mesh::single_process(), in_fp8);
  int64_t searches = 0;
  device.set_listener(
      [&](const KernelWork& work) { searches += work.kind == KernelWork::Kind::search ? 1 : 0; });
  for (int step = 0; step < 2; ++step) {
    searches = 0;
    executor.train(input_of(random_rows(microbatches, 16), 1));
  }
  return searches;
}

TEST(Fp8, OnlyWeightsAndTheCpusAttentionTakeSeparatePasses) {
  const TempDir dir;
  const std::unique_ptr<Device> cpu = make_cpu_device(1);
  const std::unique_ptr<Device> card = test_gpus().front().open();
  for (const Path& model : {golden("llama"), golden("qwen3"), golden("gemma3"), gpt2_with_dropout(dir)}) {
    const int64_t layers = ModelSource(model).model().shape().layers;
    for (const int64_t microbatches : {1, 3}) {
      EXPECT_EQ(searches_in_a_step(model, *card, microbatches), 4 * layers) << model;
      EXPECT_EQ(searches_in_a_step(model, *cpu, microbatches), (4 + 2 * microbatches) * layers) << model;
    }
  }
}

// Of each matrix of the blocks: the norm of the difference over that of the exact gradient.
std::map<std::string, double> gradient_errors(const Values& actual, const Values& exact, const Model& model) {
  std::map<std::string, double> errors;
  for (const Parameter& parameter : model.params()) {
    const std::string& name = parameter.spec.name;
    if (parameter.spec.is_vector || !name.starts_with("blocks.")) continue;
    double off = 0;
    double whole = 0;
    for (size_t i = 0; i < exact.at(name).size(); ++i) {
      off += std::pow(actual.at(name).at(i) - exact.at(name)[i], 2);
      whole += std::pow(exact.at(name)[i], 2);
    }
    errors[name] = std::sqrt(off / whole);
  }
  return errors;
}

// Tensor ranks round other sums, so their errors are other ones, of the same size: 8% to 11% here.
TEST(Fp8, TensorRanksGradientsAreAsNearFp32sAsThoseOfOneProcess) {
  const TempDir dir;
  const Path model = dir.write("llama.json", R"({"model_type": "llama", "vocab_size": 61, "hidden_size": 32,
    "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2})");
  const ModelSource source(model);
  const auto gradients = [&](DType precision, int ranks) {
    return run({.model = model,
                .layout = {.tensor = ranks},
                .options = {.precision = precision, .optimizer = raw_sgd},
                .rows = random_rows(4, 24),
                .micro = 2})
        .states.at("velocity");
  };
  const Values exact = gradients(DType::f32, 1);
  const auto alone = gradient_errors(gradients(DType::e4m3, 1), exact, source.model());
  ASSERT_EQ(alone.size(), 8);
  for (const int ranks : {2, 4}) {
    for (const auto& [name, error] : gradient_errors(gradients(DType::e4m3, ranks), exact, source.model())) {
      EXPECT_NEAR(error, alone.at(name), 0.2 * alone.at(name)) << name << " on " << ranks;
      EXPECT_GT(alone.at(name), 0.02) << name;
      EXPECT_LT(alone.at(name), 0.15) << name;
    }
  }
}

}  // namespace
}  // namespace yoke
