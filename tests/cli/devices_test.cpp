#include "cli/workspace.h"

namespace yoke {
namespace {

using Devices = Workspace;

const Words brief = {"steps=6", "batch.global=2", "precision=fp32", "checkpoint.every=1"};

TEST_F(Devices, ACheckpointMovesToTheEmulatorAndBack) {
  ASSERT_TRUE(ends(train(brief + Words{"device=cpu", "out=unbroken"}), 0));
  ASSERT_TRUE(ends(train(brief + Words{"device=cpu", "stop.at_step=2"}), 75));
  ASSERT_TRUE(ends(train(brief + Words{"device=emulated", "stop.at_step=4"}), 75,
                   {"emulated (warps of 32)", "step-4"}));
  ASSERT_TRUE(ends(train(brief + Words{"device=cpu"}), 0));
  const std::vector<JsonValue> moved = metrics("out");
  const std::vector<JsonValue> unbroken = metrics("unbroken");
  ASSERT_EQ(moved.size(), 6U);
  for (size_t i = 0; i < moved.size(); ++i)
    EXPECT_NEAR(moved[i]["loss"].as<double>(), unbroken[i]["loss"].as<double>(), 1e-4);
}

// The id of a space is the padding, so that rows weigh differently.
TEST_F(Devices, WeightedRowsAndCoupledDecayGiveTheCpusResult) {
  const Words settings = {"steps=3",
                          "batch.global=3",
                          "megatron.pad_token=32",
                          "megatron={loss_averaging: microbatches, micro_batch: 1}",
                          "optimizer={name: sgd, lr: 0.1, embedding_lr: 0.3, momentum: 0.9}",
                          "optimizer={weight_decay: 1, coupled_decay: true}"};
  ASSERT_TRUE(ends(train(settings + Words{"device=cpu", "out=cpu"}), 0));
  ASSERT_TRUE(ends(train(settings + Words{"device=emulated", "offload=optimizer"}), 0));
  for (const char* key : {"loss", "grad_norm"}) {
    EXPECT_NEAR(metrics("out").at(2)[key].as<double>(), metrics("cpu").at(2)[key].as<double>(), 1e-4) << key;
  }
}

TEST_F(Devices, ADeterministicResumeFromABackgroundSaveIsExact) {
  const Words settings = {"steps=4",         "batch.global=2",     "precision=bf16",
                          "device=emulated", "deterministic=true", "checkpoint.every=1"};
  ASSERT_TRUE(ends(train(settings + Words{"out=unbroken"}), 0));
  fs::copy(dir / "unbroken", dir / "out", fs::copy_options::recursive);
  for (const char* step : {"step-3", "step-4"}) fs::remove_all(dir / "out/checkpoints" / step);
  ASSERT_TRUE(ends(train(settings), 0, {"resuming", "step-2"}));
  expect_same_run("out", "unbroken", 4);
}

// The masks change each step's count of targets, and the ramp its rows.
TEST_F(Devices, AGraphChangesNoBitOfARunThatRampsSavesEvaluatesAndTraces) {
  const Words settings = {"steps=9",         "batch={global: 2, ramp: [1, 1, 3]}",
                          "data.seq_len=8",  "data.valid_fraction=0.002",
                          "eval.every=2",    "megatron.pad_token=32",
                          "device=emulated", "checkpoint.every=5",
                          "profile=8"};
  const Outcome eager = train(settings + Words{"graph=off", "out=eager"});
  ASSERT_TRUE(ends(eager, 0));
  EXPECT_FALSE(mentions(eager.err, {"graph:"}));
  ASSERT_TRUE(ends(train(settings + Words{"graph=on"}), 0,
                   {"replayed as one graph", "rows differ", "`profile` traces it"}));
  expect_same_run("out", "eager", 9);
}

TEST_F(Devices, WhereNoStepCanBeReplayedOnRefusesAndAutoSaysWhy) {
  EXPECT_TRUE(ends(train({"graph=on"}), 2, {"command line: graph = on", "only a GPU", "graph=auto"}));
  const Words offloading = {"device=emulated", "offload=optimizer", "steps=1", "batch.global=1"};
  EXPECT_TRUE(ends(train(offloading + Words{"graph=on"}), 2, {"offloaded"}));
  EXPECT_FALSE(fs::exists(dir / "out"));
  EXPECT_TRUE(ends(train(offloading), 0, {"steps run eagerly, because offloaded"}));
}

TEST_F(Devices, AFullDiskInABackgroundSaveFailsTheRunAndCostsNoCheckpoint) {
  const Words settings = brief + Words{"device=emulated", "checkpoint.keep=1"};
  ASSERT_TRUE(ends(train(settings + Words{"stop.at_step=1"}), 75));
  const Outcome outcome = train(settings, {.largest_file = 100'000});
  EXPECT_TRUE(ends(outcome, 1, {"rank-0.safetensors", "cannot write"}));
  EXPECT_FALSE(mentions(outcome.err, {"saved"}));
  EXPECT_EQ(checkpoints("out"), Words{"step-1"});
}

TEST_F(Devices, AutoSaysWhatItChoseAndAMissingDeviceSaysWhy) {
  EXPECT_TRUE(ends(train({"device=auto", "steps=1", "out=chosen"}), 0, {"device=auto chose"}));
  const char* missing = fs::exists("/dev/kfd") ? "device=cuda" : "device=hip";
  EXPECT_TRUE(ends(train({missing}), 2, {"command line: device", "driver"}));
  EXPECT_TRUE(ends(yoke({"doctor", missing}), 2, {"driver"}));
  EXPECT_FALSE(fs::exists(dir / "out"));
}

TEST_F(Devices, TheWarpsWidthComesFromTheEnvironment) {
  const Words settings = {"device=emulated", "steps=1", "batch.global=1"};
  EXPECT_TRUE(ends(train(settings, {.variables = {{"YOKE_EMULATED_WARP", "48"}}}), 2,
                   {"YOKE_EMULATED_WARP", "32 or 64"}));
  EXPECT_TRUE(ends(train(settings, {.variables = {{"YOKE_EMULATED_WARP", "64"}}}), 0, {"warps of 64"}));
}

TEST_F(Devices, AStepThatTheCardCannotHoldIsRefusedWithSettingsThatFit) {
  const Outcome outcome = train({"device=emulated", "batch.global=20000", "batch.micro=20000"},
                                {.variables = {{"YOKE_EMULATED_MEMORY", "400000000"}}});
  EXPECT_TRUE(ends(outcome, 2, {"It needs", "activations", "It fits with batch.micro="}));
  EXPECT_FALSE(fs::exists(dir / "out"));
}

TEST_F(Devices, DoctorChecksEveryKernelAndMeasures) {
  const JsonValue report = figures({"doctor", "device=emulated"});
  EXPECT_TRUE(report["ok"].as<bool>());
  std::string names;
  for (const JsonValue& check : report["checks"].items()) {
    EXPECT_TRUE(check["ok"].as<bool>());
    names += check["name"].as<std::string>() + ";";
  }
  EXPECT_TRUE(mentions(names, {"matrix products by", "attention by", "cross-entropy", "adamw"}));
  EXPECT_GT(report["bf16_tflops"].as<double>(), 0);
  EXPECT_GT(report["memory_gigabytes_per_second"].as<double>(), 0);
}

}  // namespace
}  // namespace yoke
