// An adapter's base, whole and in NF4.
#include <algorithm>
#include <cmath>

#include "engine/generator.h"
#include "engine/layouts_rig.h"
#include "engine/nf4.h"
#include "formats/safetensors.h"
#include "kernels/cpu/cpu_device.h"
#include "models/adapter_config.h"
#include "models/mixture.h"

namespace yoke {
namespace {

class WholeMatrix final : public WeightSource {
 public:
  explicit WholeMatrix(std::vector<float> values) : values_(std::move(values)) {}

  void read(const ParamSpec& param, const Box& box, float* out) const override {
    for (int64_t i = 0; i < box.size(); ++i)
      out[i] = values_.at((box.row + i / box.cols) * param.cols + box.col + i % box.cols);
  }

 private:
  std::vector<float> values_;
};

std::vector<float> read_box(const WeightSource& source, const ParamSpec& spec, const Box& box) {
  std::vector<float> values(box.size());
  source.read(spec, box, values.data());
  return values;
}

// Two tensors that one parameter joins.
struct Golden {
  explicit Golden(const std::string& name) {
    const SafetensorsReader file(source_path("tests/engine/nf4_golden.safetensors"));
    for (const std::string& part : {name + ".0", name + ".1"}) {
      const StoredTensor& tensor = file.tensors().at(part);
      const int64_t first = spec.size();
      spec.hf_parts.push_back({part, tensor.shape[0]});
      spec.sections.push_back({tensor.shape[0]});
      spec.rows += tensor.shape[0];
      spec.cols = tensor.shape[1];
      exact.resize(spec.size());
      rounded.resize(spec.size());
      file.read_floats(exact.data() + first, tensor, 0, spec.size() - first);
      file.read_floats(rounded.data() + first, file.tensors().at(part + ".nf4"), 0, spec.size() - first);
    }
  }

  ParamSpec spec{.is_frozen = true, .is_nf4 = true};
  std::vector<float> exact;
  std::vector<float> rounded;  // By bitsandbytes.
};

TEST(Nf4, AnyBoxHasTheValuesOfBitsandbytes) {
  for (const char* name : {"even", "odd"}) {
    const Golden golden(name);
    const ParamSpec& spec = golden.spec;
    const WholeMatrix exact(golden.exact);
    for (const Box& box : {Box{0, 0, spec.rows, spec.cols}, Box{1, 13, spec.rows - 1, 30},
                           Box{spec.rows - 1, spec.cols - 1, 1, 1}}) {
      EXPECT_EQ(read_box(*nf4_rounded(exact), spec, box), read_box(WholeMatrix(golden.rounded), spec, box))
          << name;
    }
  }
}

TEST(Nf4, EveryTensorRanksShareHasTheValuesOfBitsandbytes) {
  const auto cpu = make_cpu_device(1);
  const auto check = [&](const Golden& golden, Split split, int rank, int ranks) {
    Parameter parameter;
    parameter.spec = golden.spec;
    parameter.spec.split = split;
    const BucketPlan::Member member = plan_bucket({&parameter}, {rank, ranks}, false).members.front();
    parameter.packed =
        Tensor::empty(*cpu, member.size / member.record_words, member.record_words, DType::i32);
    parameter.packed.upload(
        nf4_records(WholeMatrix(golden.exact), member, 0, parameter.packed.rows()).data());
    parameter.value = Tensor::shape_only(1, member.elements(), DType::f32);
    std::vector<float> expected;
    for (const BucketPlan::Piece& piece : member.pieces) {
      for (const float value : read_box(WholeMatrix(golden.rounded), golden.spec, piece.box))
        expected.push_back(value);
    }
    EXPECT_EQ(parameter.dense().download<float>(), expected) << rank << " of " << ranks;
  };
  for (const char* name : {"even", "odd"}) {
    const Golden golden(name);
    for (int rank = 0; rank < 2; ++rank) check(golden, Split::out, rank, 2);
    for (int ranks = 1; ranks <= 5; ++ranks) {
      for (int rank = 0; rank < ranks; ++rank) check(golden, Split::in, rank, ranks);
    }
  }
}

TEST(Nf4, ANanIsNotRoundedAway) {
  const ParamSpec spec{.rows = 1, .cols = 3, .is_frozen = true, .is_nf4 = true};
  const WholeMatrix exact({1, std::nanf(""), 2});
  EXPECT_TRUE(std::isnan(read_box(*nf4_rounded(exact), spec, {0, 1, 1, 1}).front()));
}

// Fresh weights, but with a B that is not zero, so that A has a gradient. It can round the base beforehand.
class Started final : public WeightSource {
 public:
  explicit Started(const Model* nf4_model = nullptr) : nf4_model_(nf4_model) {}

  void read(const ParamSpec& param, const Box& box, float* out) const override {
    ParamSpec spec = nf4_model_ == nullptr ? param : same_in(*nf4_model_, param);
    if (spec.is_adapter_out) spec.deviation = 0.2F;
    (nf4_model_ == nullptr ? fresh_ : rounded_)->read(spec, box, out);
  }

 private:
  static const ParamSpec& same_in(const Model& model, const ParamSpec& param) {
    return std::ranges::find(model.params(), param.name, [](const Parameter& p) { return p.spec.name; })
        ->spec;
  }

  const Model* nf4_model_;
  std::unique_ptr<WeightSource> fresh_ = fresh_weights(1);
  std::unique_ptr<WeightSource> rounded_ = nf4_rounded(*fresh_);
};

void start(Rig& rig) { rig.executor.params().load(weights_state, Started(), 2); }

// Adds up the bytes of the collectives that have peers.
class CountingGroup final : public Group {
 public:
  CountingGroup(int size, int64_t& bytes) : size_(size), bytes_(bytes) {}

  int rank() const override { return 0; }
  int size() const override { return size_; }
  Ticket all_reduce(View values) override { return count(values); }
  Ticket reduce_scatter(View, View whole) override { return count(whole); }
  Ticket all_gather(View whole, View) override { return count(whole); }
  Ticket exchange(std::span<const Message>, std::span<const Message>) override { return nothing_pending; }
  void wait(Ticket) override {}

 private:
  Ticket count(View view) {
    if (size_ > 1) bytes_ += view.size() * size_of(view.dtype);
    return nothing_pending;
  }

  int size_;
  int64_t& bytes_;
};

struct CountingFabric final : Fabric {
  std::string description() const override { return "a count"; }
  std::shared_ptr<Group> make_group(std::span<const int> members, Peers) override {
    return std::make_shared<CountingGroup>(static_cast<int>(members.size()), bytes);
  }

  int64_t bytes = 0;
};

class Frozen : public testing::Test {
 protected:
  Path adapted(const JsonValue& config, AdapterBase base) {
    const JsonValue with = with_adapter(config, {.rank = 2, .alpha = 4, .base = base});
    return dir.write(fmt::format("{}.json", ++files), to_text(with.json()));
  }
  Path family(const std::string& name, AdapterBase base = AdapterBase::nf4) {
    return adapted(JsonValue::read(golden(name) / "config.json"), base);
  }
  // Tied, with one key-value head.
  Path llama(AdapterBase base, int dim = 24, int hidden = 75, int layers = 3) {
    return adapted(
        JsonValue::parse(fmt::format(R"({{"model_type": "llama", "vocab_size": 61, "hidden_size": {},
        "intermediate_size": {}, "num_hidden_layers": {}, "num_attention_heads": 2, "num_key_value_heads": 1,
        "tie_word_embeddings": true, "initializer_range": 0.2}})",
                                     dim, hidden, layers),
                         "llama"),
        base);
  }

  TempDir dir;
  int files = 0;
};

TEST_F(Frozen, OnlyTheAdapterHasGradientsSlicesAndFp32Masters) {
  Rig rig(family("deepseek_v3"), {.precision = DType::bf16, .optimizer = test_adamw});
  const Model& model = rig.executor.model();
  const Values before = rig.state();
  const std::vector<float> bias = router_biases(model).back()->value.download<float>();
  StepInput input = input_of(random_rows(2, 9), 1);
  for (; input.update_number <= 2; ++input.update_number) rig.train(input);
  const Values after = rig.state();
  for (const Parameter& parameter : model.params()) {
    const ParamSpec& spec = parameter.spec;
    EXPECT_EQ(parameter.is_trained, spec.is_adapter) << spec.name;
    EXPECT_EQ(rig.gradients().contains(spec.name), spec.is_adapter) << spec.name;
    EXPECT_EQ(static_cast<bool>(parameter.value), !spec.is_nf4) << spec.name;
    ASSERT_EQ(after.contains(spec.name), spec.is_adapter) << spec.name;
    if (!spec.is_adapter) continue;
    EXPECT_EQ(std::ssize(after.at(spec.name)), spec.size());
    EXPECT_NE(after.at(spec.name), before.at(spec.name)) << spec.name;
  }
  EXPECT_EQ(router_biases(model).back()->value.download<float>(), bias);
}

TEST_F(Frozen, TheBaseMovesOnlyIfParametersAreShardedAndThenAsPackedBytes) {
  const auto traffic = [&](AdapterBase base, Shard shard) {
    const auto fabric = std::make_shared<CountingFabric>();
    Rig rig(llama(base, 128, 256, 1), {.optimizer = test_adamw}, 1,
            Mesh::over(fabric, {.data = 2, .shard = shard}, std::vector{0, 1}, 0));
    fabric->bytes = 0;
    rig.executor.train(input_of(random_rows(1, 3), 1));
    return fabric->bytes;
  };
  const int64_t matrices = int64_t{4} * 128 * (3 * 128 + 3 * 256);
  for (const Shard shard : {Shard::none, Shard::optimizer, Shard::gradients})
    EXPECT_LT(traffic(AdapterBase::full, shard), matrices / 10);
  EXPECT_GT(traffic(AdapterBase::full, Shard::parameters), matrices);
  EXPECT_LT(traffic(AdapterBase::nf4, Shard::parameters), traffic(AdapterBase::full, Shard::parameters) / 3);
}

TEST_F(Frozen, QloraIsLoraOnTheRoundedBaseInEveryFamily) {
  for (const std::string& name : golden_names()) {
    for (const DType precision : {DType::f32, DType::bf16}) {
      Rig packed(family(name), {.precision = precision, .optimizer = raw_sgd}, 1);
      Rig whole(family(name, AdapterBase::full), {.precision = precision, .optimizer = raw_sgd}, 1);
      start(packed);
      whole.executor.params().load(weights_state, Started(&packed.executor.model()), 1);
      const StepInput input = input_of(random_rows(1, 9), 1);
      EXPECT_EQ(packed.executor.train(input).loss, whole.executor.train(input).loss) << name;
      EXPECT_EQ(packed.state("velocity"), whole.state("velocity")) << name;
    }
  }
}

// Its widest matrix is loaded in several pieces.
TEST_F(Frozen, AForwardOnlyStoreGeneratesFromTheRoundedBase) {
  Rig packed(llama(AdapterBase::nf4, 132, 1001, 1), {});
  Rig whole(llama(AdapterBase::full, 132, 1001, 1), {});
  start(packed);
  whole.executor.params().load(weights_state, Started(&packed.executor.model()), 2);
  const std::vector<int32_t> prompt = {3, 1, 4};
  EXPECT_EQ(Generator(packed.executor.model(), 8).next_logits(prompt),
            Generator(whole.executor.model(), 8).next_logits(prompt));
}

TEST_F(Frozen, QloraInEachLayoutGivesTheOneProcessResult) {
  const Path model = llama(AdapterBase::nf4);
  for (const Layout& layout :
       {Layout{.data = 2, .shard = Shard::none}, Layout{.data = 2, .shard = Shard::optimizer},
        Layout{.data = 2, .shard = Shard::gradients}, Layout{.data = 3, .shard = Shard::parameters},
        Layout{.tensor = 2}, Layout{.context = 2}, Layout{.pipeline = 3},
        Layout{.data = 2,
        .pipeline = 2,
        .shard = Shard::parameters,
        .schedule = PipelineSchedule::zero_bubble}}) {
    expect_the_one_process_result({.model = model, .layout = layout, .steps = 2, .before = start});
  }
  expect_the_one_process_result(
      {.model = model,
       .layout = {.data = 2, .tensor = 2, .pipeline = 2, .shard = Shard::parameters},
       .options = {.recompute = Recompute::full, .offload = Offload::all, .seq_len = 19},
       .before = start});
}

TEST_F(Frozen, ExpertsInNf4GiveTheOneProcessResult) {
  for (const int expert : {1, 2}) {
    expect_the_one_process_result({.model = family("qwen2_moe"),
                                   .layout = {.data = 2, .shard = Shard::parameters, .expert = expert},
                                   .before = start});
  }
}

TEST_F(Frozen, QloraOnTheEmulatorGivesTheOneProcessResult) {
  const Path model = llama(AdapterBase::nf4, 24, 75, 2);
  for (const auto& [warp, layout] :
       {std::pair(32, Layout{.data = 2, .tensor = 2, .shard = Shard::parameters}),
        std::pair(64, Layout{.pipeline = 2, .context = 2})}) {
    expect_the_one_process_result({.model = model,
                                   .layout = layout,
                                   .rows = random_rows(2, 8),
                                   .emulated_warp = warp,
                                   .before = start});
  }
}

}  // namespace
}  // namespace yoke
