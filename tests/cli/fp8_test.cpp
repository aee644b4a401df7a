#include "cli/job_workspace.h"

namespace yoke {
namespace {

using Fp8Runs = Workspace;
using Fp8Jobs = JobWorkspace;

TEST_F(Fp8Runs, AResumedRunKeepsFp8AndMemorySaversChangeNoBit) {
  ASSERT_TRUE(ends(train({"precision=fp8", "out=whole"}), 0, {"fp8 on cpu"}));
  ASSERT_TRUE(ends(train({"precision=fp8", "recompute=selective", "stop.at_step=5"}), 75));
  ASSERT_TRUE(ends(train({"precision=auto", "recompute=full", "offload=all"}), 0, {"fp8 on cpu"}));
  expect_same_run("out", "whole");
  EXPECT_TRUE(ends(yoke({"generate", "out", "--prompt", "A", "--max-tokens", "2", "--precision", "fp8"}), 0));
}

TEST_F(Fp8Runs, AnAdapterLearnsOnABaseThatMultipliesInFp8) {
  ASSERT_TRUE(ends(train({"model=llama.json", "out=source", "stop.at_step=5"}), 75));
  const auto last_loss = [&](const std::string& precision) {
    EXPECT_TRUE(
        ends(train({"model=source", "lora.rank=2", "precision=" + precision, "out=" + precision}), 0));
    return figures({"eval", "model=" + precision, "data.valid=text.txt", "precision=fp32"})["loss"]
        .as<double>();
  };
  const double loss = last_loss("fp8");
  const double expected = last_loss("bf16");
  EXPECT_NEAR(loss, expected, 0.01 * expected);
  EXPECT_NE(loss, expected);
}

TEST_F(Fp8Runs, APlanUsesTheFp8PeakWhereThereIsOne) {
  const auto plan = [&](const std::string& hardware) {
    return yoke({"plan", "run.yaml", "precision=fp8", "--hardware", hardware, "--devices", "1"}).out;
  };
  EXPECT_TRUE(mentions(plan("h100"), {"1979", "precision=fp8"}));
  EXPECT_TRUE(mentions(plan("a100"), {"312", "precision=fp8"}));
}

// Stages see the same microbatches, and so the same scales. Tensor ranks are in the engine's tests.
TEST_F(Fp8Jobs, APipelineGivesTheOneProcessResult) {
  const Words settings = {"precision=fp8", "steps=4"};
  ASSERT_TRUE(ends(train(settings + Words{"out=alone"}), 0));
  ASSERT_TRUE(ends(train(settings + Words{"parallel.pipeline=2", "out=stages"}, on(2)), 0));
  expect_same_curve("stages", "alone");
}

}  // namespace
}  // namespace yoke
