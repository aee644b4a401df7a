#include <cmath>

#include "cli/workspace.h"

namespace yoke {
namespace {

using Commands = Workspace;

TEST_F(Commands, EachHasHelpWithAnExample) {
  const Outcome overview = yoke({"--help"});
  EXPECT_TRUE(ends(overview, 0));
  for (const std::string name :
       {"train", "eval", "generate", "tokenize", "prepare", "export", "inspect", "bench"}) {
    EXPECT_TRUE(mentions(overview.out, {name}));
    const Outcome help = yoke({name, "--help"});
    EXPECT_TRUE(ends(help, 0));
    EXPECT_TRUE(mentions(help.out, {"Example:\n  yoke " + name + " ", "--json"}));
  }
  EXPECT_TRUE(mentions(yoke({"train", "--help"}).out, {"optimizer.lr=3e-4"}));
}

TEST_F(Commands, WrongUseEndsWithStatus2AndPrintsNoFigures) {
  for (const Words& words : std::vector<Words>{{},
                                               {"fly"},
                                               {"train"},
                                               {"train", "run.yaml", "--steps", "3"},
                                               {"eval", "run.yaml", "--json"},
                                               {"generate", "gpt2.json"},
                                               {"tokenize", "text.txt"},
                                               {"export", "gpt2.json", "--to", "onnx", "--out", "exported"},
                                               {"inspect", "./absent"}}) {
    const Outcome outcome = yoke(words);
    EXPECT_TRUE(ends(outcome, 2)) << testing::PrintToString(words);
    EXPECT_EQ(outcome.out, "");
    EXPECT_NE(outcome.err, "");
  }
}

TEST_F(Commands, EvalGivesTheRunsValidationLossAndSoDoesItsExport) {
  dir.write("valid.txt", sample_text(2, 100).substr(0, 160));
  for (const std::string model : {"gpt2", "llama"}) {
    ASSERT_TRUE(ends(
        train({"model=" + model + ".json", "out=" + model, "data.valid=valid.txt", "precision=fp32"}), 0));
    ASSERT_TRUE(ends(yoke({"export", model, "--to", "hf", "--out", model + "-hf"}), 0));
    const auto loss = metrics(model).back()["valid_loss"].as<double>();

    for (const std::string& source : {model, model + "/checkpoints/step-20", model + "-hf"}) {
      const JsonValue result = figures({"eval", "model=" + source, "data.valid=valid.txt", "data.seq_len=16",
                                        "batch.global=4", "precision=fp32"});
      EXPECT_EQ(result["loss"].as<double>(), loss) << source;
      EXPECT_DOUBLE_EQ(result["perplexity"].as<double>(), std::exp(loss));
      EXPECT_EQ(result["tokens"].as<int64_t>(), 160);
    }
  }
}

TEST_F(Commands, GenerateContinuesATextThatTheModelHasLearnt) {
  std::string text;
  for (int i = 0; i < 100; ++i) text += "abcdefg";
  dir.write("text.txt", text);
  ASSERT_TRUE(ends(train({"model=llama.json", "steps=60"}), 0));

  const Words command = {"generate", "out", "--prompt", "abc", "--max-tokens", "6", "--temperature", "0"};
  const JsonValue result = figures(command);
  EXPECT_EQ(result["text"].as<std::string>(), "defgab");
  EXPECT_EQ(to_text(result["token_ids"].json()), "[100,101,102,103,97,98]");
  EXPECT_EQ(yoke(command).out, "abcdefgab\n");
}

TEST_F(Commands, TrainingOnATokenStoreEqualsTrainingOnItsText) {
  const JsonValue written = figures({"tokenize", "--tokenizer", "bytes", "--out", "store", "text.txt"});
  EXPECT_EQ(written["tokens"].as<int64_t>(), fs::file_size(dir / "text.txt") + 1);
  EXPECT_EQ(figures({"inspect", "store"})["tokens"].as<int64_t>(), written["tokens"].as<int64_t>());

  ASSERT_TRUE(ends(train(), 0));
  ASSERT_TRUE(ends(train({"data.train=store", "tokenizer=null", "out=stored"}), 0));
  expect_same_run("stored", "out");
}

TEST_F(Commands, InspectTellsModelsRunsCheckpointsAndRunFilesApart) {
  ASSERT_TRUE(ends(train(), 0));
  // Token and position embeddings, two blocks of 12 d^2 + 13 d, and the last norm.
  constexpr int64_t parameters = (257 + 32) * 32 + 2 * (12 * 32 * 32 + 13 * 32) + 2 * 32;
  for (const auto& [path, kind] :
       std::map<std::string, std::string>{{"gpt2.json", "model"},
                                          {"out", "run"},
                                          {"out/checkpoints/step-20", "checkpoint"},
                                          {"run.yaml", "settings"}}) {
    const JsonValue description = figures({"inspect", path});
    EXPECT_EQ(description["kind"].as<std::string>(), kind);
    EXPECT_EQ(description["parameters"].as<int64_t>(), parameters);
  }
  const std::string text = read_file(dir / "text.txt");
  EXPECT_TRUE(mentions(yoke({"inspect", "run.yaml", "data.order=sequential"}).out,
                       {text.substr(0, 1) + "⟦" + text.substr(1, 1)}));
}

TEST_F(Commands, BenchNeedsNoDataAndLeavesNoRun) {
  const JsonValue result = figures({"bench", "model=llama.json", "steps=2", "out=out"});
  for (const char* key : {"tokens_per_second", "tflops", "cpu_peak_tflops", "peak_memory_bytes"})
    EXPECT_GT(result[key].as<double>(), 0);
  EXPECT_FALSE(fs::exists(dir / "out"));
}

TEST_F(Commands, CompletionOffersEachNameOfAFlag) {
  EXPECT_EQ(yoke({"complete", "tokenize", "--ru"}).out, "--rules\n");
  EXPECT_EQ(yoke({"complete", "tokenize", "--tokenizer-s"}).out, "--tokenizer-size\n");
}

}  // namespace
}  // namespace yoke
