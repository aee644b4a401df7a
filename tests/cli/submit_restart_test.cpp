// When the batch script of `yoke submit` has a run launched again.
#include "cli/slurm_workspace.h"

namespace yoke {
namespace {

using Restart = SlurmWorkspace;

std::string saves(int step) { return "mkdir -p out/checkpoints/step-" + std::to_string(step) + "\n"; }

// Slurm gives the job this state and signals the script. The ranks save once it passes the signal on.
std::string signalled(const std::string& signal, const std::string& facts,
                      const std::string& then = "exit 75") {
  return "trap 'stop=yes' USR1\necho " + facts + " > $MOCK/job-$SLURM_JOB_ID\nkill -" + signal +
         " $PPID\nuntil [[ $stop ]]; do /bin/sleep 0.01; done\n" + then;
}

const char* const cancelled = "COMPLETING None 0 1 None";
const char* const dies_hard = "kill -KILL $PPID";

TEST_F(Restart, TheWarningReachesTheRanksAndTheJobIsRequeuedOnceTheyHaveSaved) {
  ASSERT_TRUE(ends(submit(), 0));
  for (const char* signal : {"USR1", "TERM"}) {
    const std::string saving = "/bin/sleep 0.1; echo saved >> $MOCK/calls; exit 75";
    EXPECT_TRUE(ends(launch({.step = signalled(signal, "RUNNING None 0 1 None", saving)}), 75));
    EXPECT_EQ(count("<requeue>"), 1);
    EXPECT_LT(calls().find("saved"), calls().find("<requeue>"));
  }
}

TEST_F(Restart, AJobThatSlurmEndsIsRequeuedWithoutWaitingForItsRanks) {
  ASSERT_TRUE(ends(submit({"submit.tries=9"}), 0));
  const std::string stalls = "until grep -q '<requeue>' $MOCK/calls; do /bin/sleep 0.01; done; exit 137";
  int restarts = 0;
  for (const auto& [reason, preempted] :
       {std::pair{"TimeLimit", "None"}, {"NodeDown", "None"}, {"None", "2030-01-01T00:00:00"}}) {
    const std::string facts = fmt::format("COMPLETING {} {} 1 {}", reason, restarts++, preempted);
    EXPECT_TRUE(ends(launch({.step = signalled("TERM", facts, stalls)}), 137));
    EXPECT_EQ(count("<requeue> <101>"), 1);
    EXPECT_EQ(count("<requeue>"), 1);
  }
}

TEST_F(Restart, AJobThatSlurmHasRequeuedIsLeftAloneUnlessTheRunEnds) {
  ASSERT_TRUE(ends(submit(), 0));
  EXPECT_TRUE(ends(launch({.step = signalled("TERM", "COMPLETING None 1 1 None")}), 75));
  EXPECT_EQ(count("<requeue>") + count("scancel"), 0);
  EXPECT_TRUE(ends(launch({.step = signalled("TERM", "COMPLETING None 2 1 None", "exit 2")}), 2));
  EXPECT_EQ(count("scancel <101>"), 1);
  EXPECT_TRUE(ends(launch({}), 0, {"the run has ended"}));
  EXPECT_EQ(count("srun"), 0);
}

TEST_F(Restart, TheStatus0ThatSrunGivesForALostNodeDoesNotEndTheRun) {
  ASSERT_TRUE(ends(submit(), 0));
  EXPECT_TRUE(ends(launch({.step = "echo COMPLETING NodeDown 0 1 None > $MOCK/job-101"}), 1, {"requeued"}));
  // A wrapper that never starts yoke leaves no run.yaml.
  EXPECT_TRUE(ends(launch({.step = "exit 0"}), 1, {"requeued"}));
  // With --no-kill, the job outlives its node.
  ASSERT_TRUE(ends(train({"stop.at_step=3"}), 75));
  EXPECT_TRUE(ends(launch({.step = "exit 0"}), 1, {"requeued"}));
}

TEST_F(Restart, NeverAfterScancelOrStatus2) {
  const std::string before_the_signal = fmt::format("echo {} > $MOCK/job-101; exit 75", cancelled);
  for (const std::string& step : {signalled("TERM", cancelled), before_the_signal, std::string("exit 2")}) {
    for (const std::string restart : {"auto", "chain"}) {
      fs::remove(dir / "mock/queue");
      ASSERT_TRUE(ends(submit({"submit.restart=" + restart}), 0));
      EXPECT_TRUE(mentions(launch({.step = step}).err, {step == "exit 2" ? "refused" : "cancelled"}));
      EXPECT_EQ(count("<requeue>"), 0);
      EXPECT_EQ(count("scancel <102>"), restart == "chain" ? 1 : 0);
    }
  }
}

TEST_F(Restart, NeverPastStopAtStepUntilTheRunIsSubmittedAgain) {
  ASSERT_TRUE(ends(submit({"stop.at_step=7"}), 0));
  EXPECT_TRUE(ends(launch({}), 75, {"reached stop.at_step"}));
  EXPECT_EQ(count("<requeue>"), 0);
  fs::remove(dir / "mock/queue");
  ASSERT_TRUE(ends(submit({"stop.at_step=7"}), 0));
  EXPECT_TRUE(ends(launch({.job = "102"}), 0, {"the run is done"}));

  fs::remove_all(dir / "out");
  fs::remove(dir / "mock/queue");
  ASSERT_TRUE(ends(submit({"stop.at_step=7"}), 0));
  EXPECT_TRUE(ends(launch({.step = saves(7) + dies_hard}), 137));
  EXPECT_TRUE(ends(launch({}), 0, {"reached stop.at_step"}));
  EXPECT_EQ(count("srun"), 0);
}

TEST_F(Restart, CrashesAreRetriedUntilSeveralInARowSaveNothing) {
  ASSERT_TRUE(ends(submit({"submit.tries=2"}), 0));
  for (const std::string& progress : {std::string(), saves(9), std::string(), saves(10), std::string()}) {
    EXPECT_TRUE(ends(launch({.step = progress + "exit 1"}), 1, {"requeued"}));
  }
  EXPECT_TRUE(ends(launch({.step = "exit 1"}), 1, {"giving up at step 10: 2 launches"}));
  EXPECT_EQ(count("<requeue>"), 0);
}

TEST_F(Restart, LaunchesThatOnlyScoreTheReferenceOfDpoAreOfUse) {
  ASSERT_TRUE(ends(submit({"submit.tries=2"}), 0));
  const std::string scores =
      signalled("USR1", "RUNNING None 0 1 None", "echo 1 >> out/reference.bin; exit 75");
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(ends(launch({.step = scores}), 75, {"requeued"}));
  EXPECT_TRUE(ends(launch({.step = "exit 75"}), 75, {"requeued"}));
  EXPECT_TRUE(ends(launch({.step = "exit 75"}), 75, {"giving up at step 0"}));
}

TEST_F(Restart, LaunchesThatDieWithoutALastWordCountToo) {
  ASSERT_TRUE(ends(submit({"submit.tries=2", "submit.restart=chain"}), 0));
  EXPECT_TRUE(ends(launch({.step = dies_hard}), 137));
  EXPECT_TRUE(ends(launch({.step = dies_hard, .job = "201", .predecessor = "101"}), 137));
  EXPECT_EQ(count("<--dependency=afterany:201>"), 1);
  EXPECT_TRUE(ends(launch({.job = "202", .predecessor = "201"}), 1, {"giving up"}));
  EXPECT_EQ(count("srun") + count("sbatch <"), 0);
}

TEST_F(Restart, WhereJobsCannotBeRequeuedTheNextWaitsFromTheStart) {
  ASSERT_TRUE(ends(submit({"--", "--hold", "-d", "afterok:5", "--begin=now+60", "-p", "gpu"}), 0));
  EXPECT_TRUE(mentions(calls(), {"<--hold> <-d> <afterok:5> <--begin=now+60>"}));
  EXPECT_TRUE(ends(launch({.step = "exit 75", .may_requeue = "0"}), 75, {"job 102 will follow"}));
  EXPECT_TRUE(mentions(calls(), {"<-p> <gpu>", "<--dependency=afterany:101>", "/job.sh> <101>"}));
  EXPECT_LT(calls().find("afterany"), calls().find("srun"));
  EXPECT_EQ(count("sbatch <"), 1);
  EXPECT_EQ(count("<requeue>") + count("--hold") + count("afterok") + count("--begin"), 0);
  // An administrator starts it again, and its successor still waits.
  launch({.step = "exit 75", .may_requeue = "0"});
  EXPECT_EQ(count("sbatch <"), 0);

  dir.write("mock/job-101", "CANCELLED None 0 0 None\n");
  EXPECT_TRUE(ends(launch({.job = "102", .predecessor = "101"}), 0, {"job 101 was cancelled"}));
  EXPECT_EQ(count("srun"), 0);
}

TEST_F(Restart, ARefusedRequeueBecomesAChainUnlessThatIsRuledOut) {
  dir.write("mock/refuse-requeue", "");
  ASSERT_TRUE(ends(submit(), 0));
  EXPECT_TRUE(ends(launch({.step = "exit 75"}), 75, {"job 102 will follow"}));
  fs::remove(dir / "mock/queue");
  ASSERT_TRUE(ends(submit({"submit.restart=requeue"}), 0));
  EXPECT_TRUE(ends(launch({.step = "exit 75"}), 1, {"Slurm takes no further launch"}));
  EXPECT_EQ(count("sbatch <"), 0);
}

TEST_F(Restart, AControllerThatIsAwayIsWaitedFor) {
  ASSERT_TRUE(ends(submit(), 0));
  EXPECT_TRUE(ends(launch({.step = "touch $MOCK/refuse-{scontrol,sbatch}; exit 75"}), 75, {"requeued"}));
  EXPECT_EQ(count("sleep"), 1);
}

}  // namespace
}  // namespace yoke
