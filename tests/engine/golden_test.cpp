// Every family against what transformers computed; scripts/make_goldens.py wrote the files.
#include "engine/generator.h"
#include "engine/hf_export.h"
#include "engine/hf_weights.h"
#include "engine/rig.h"
#include "engine/stored_box.h"

namespace yoke {
namespace {

class Golden : public testing::TestWithParam<std::string> {
 protected:
  std::vector<float> expected(const std::string& name) const {
    const StoredTensor& tensor = file_.tensors().at(name);
    std::vector<float> values(tensor.bytes / 4);
    file_.read_floats(values.data(), tensor, 0, std::ssize(values));
    return values;
  }

  Rows rows() const {
    const std::vector<float> tokens = expected("tokens");
    const auto middle = tokens.begin() + std::ssize(tokens) / 2;
    return {{tokens.begin(), middle}, {middle, tokens.end()}};
  }

  Values expected_gradients(const Model& model) const {
    Values values;
    for (const Parameter& parameter : model.params()) {
      const ParamSpec& spec = parameter.spec;
      if (spec.is_buffer) continue;
      values[spec.name].resize(spec.size());
      int64_t row = 0;
      for (const HfPart& part : spec.hf_parts) {
        const StoredBox stored{&file_,
                               &file_.tensors().at("grad." + part.name),
                               {row, 0, part.rows, spec.cols},
                               spec.hf_transposed};
        stored.read_overlap({0, 0, spec.rows, spec.cols}, values[spec.name].data());
        row += part.rows;
      }
    }
    return values;
  }

  Path folder = golden(GetParam());

 private:
  SafetensorsReader file_{folder / "expected.safetensors"};
};

TEST_P(Golden, LossAndEveryGradientMatch) {
  Rig rig(folder);
  EXPECT_NEAR(rig.train(input_of(rows(), 2)).loss, expected("loss")[0], 1e-5);
  EXPECT_TRUE(all_close(rig.gradients(), expected_gradients(rig.executor.model()), 1e-4));
}

TEST_P(Golden, AdamWFollowsPyTorchWithAccumulation) {
  Rig rig(folder);
  StepInput input = input_of(rows(), 1);
  for (const float loss : expected("adamw_losses")) {
    EXPECT_NEAR(rig.executor.train(input).loss, loss, 1e-4) << "step " << input.update_number;
    ++input.update_number;
  }
}

// These models are sharp on purpose: PyTorch's own autocast is 6% off on their gradients.
TEST_P(Golden, Bf16FollowsFp32) {
  Rig narrow(folder, {.precision = DType::bf16, .optimizer = test_adamw});
  Rig wide(folder);
  StepInput input = input_of(rows(), 1);
  for (input.lr = 1e-3; input.update_number <= 20; ++input.update_number) {
    const double loss = wide.executor.train(input).loss;
    EXPECT_NEAR(narrow.train(input).loss, loss, 0.02 * loss) << "step " << input.update_number;
    // Rounding sends a token near a tie to another expert.
    if (input.update_number > 1 || wide.executor.model().mixture().layers > 0) continue;
    EXPECT_TRUE(all_close(narrow.gradients(), expected_gradients(narrow.executor.model()), 0.12));
  }
}

TEST_P(Golden, TheKeyValueCacheGivesTheLogitsAtEveryPosition) {
  const Rig rig(folder, {});
  const std::vector<int32_t> row = rows()[0];
  const std::vector<float> logits = expected("logits");
  const int64_t vocab = rig.executor.model().shape().vocab;
  Generator generator(rig.executor.model(), 32);
  // One token, then five at once, then the rest one by one.
  for (int64_t done = 0, count = 1; done < 32; done += count) {
    count = done == 1 ? 5 : 1;
    const auto wanted = logits.begin() + (done + count - 1) * vocab;
    EXPECT_TRUE(all_close({{"logits", generator.next_logits(std::span(row).subspan(done, count))}},
                          {{"logits", {wanted, wanted + vocab}}}, 2e-5))
        << done;
  }
}

TEST_P(Golden, AnExportHoldsTheTensorsThatTransformersSaved) {
  const TempDir dir;
  const ModelSource source(folder);
  export_hf(source, *source.weights(0), nullptr, DType::f32, dir / "out");
  const auto tensors_of = [](const Path& model) {
    const SafetensorsReader file(model / "model.safetensors");
    const std::string bytes = read_file(model / "model.safetensors");
    std::map<std::string, std::pair<std::vector<int64_t>, std::string>> tensors;
    for (const auto& [name, tensor] : file.tensors())
      tensors[name] = {tensor.shape, bytes.substr(tensor.offset, tensor.bytes)};
    return tensors;
  };
  EXPECT_TRUE(tensors_of(dir / "out") == tensors_of(folder));
}

TEST_P(Golden, ShardsReadBackAsOneModel) {
  const TempDir dir;
  const ModelSource source(folder);
  write_hf_weights(dir.path(), source.model(), *source.weights(0), DType::f32, 4000);
  EXPECT_FALSE(fs::exists(dir / "model.safetensors"));
  EXPECT_EQ(read_all(source.model(), *open_hf_weights(Repository(dir.path()), source.model())),
            read_all(source.model(), *source.weights(0)));
}

INSTANTIATE_TEST_SUITE_P(Families, Golden, testing::ValuesIn(golden_names()));

TEST(HfWeights, WeightsOfAnotherConfigAreRefusedByTensor) {
  const auto open_with = [](const std::string& weights, const std::string& from, const std::string& to) {
    const TempDir dir;
    std::string config = read_file(golden("llama") / "config.json");
    dir.write("config.json", config.replace(config.find(from), from.size(), to));
    dir.write("model.safetensors", weights);
    ModelSource(dir.path()).weights(0);
  };
  const std::string weights = read_file(golden("llama") / "model.safetensors");
  EXPECT_TRUE(
      refuses([&] { open_with(weights, R"(layers": 2)", R"(layers": 3)"); }, {"lack", "model.layers.2."}));
  EXPECT_TRUE(refuses([&] { open_with(weights, R"(layers": 2)", R"(layers": 1)"); },
                      {"no place", "model.layers.1."}));
  EXPECT_TRUE(refuses([&] { open_with(weights, R"(size": 61)", R"(size": 64)"); },
                      {"embed_tokens", "[61, 24]", "[64, 24]"}));
  EXPECT_TRUE(refuses([&] { open_with(weights, R"(embeddings": false)", R"(embeddings": true)"); },
                      {"tie_word_embeddings"}));
  EXPECT_TRUE(refuses([&] { open_with(weights.substr(0, weights.size() - 1), "{", "{"); },
                      {"model.safetensors", "cut off"}));
}

}  // namespace
}  // namespace yoke
