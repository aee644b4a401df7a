#include "cli/train.h"

#include "base/log.h"
#include "cli/report.h"
#include "cli/settings_command.h"
#include "comm/signals.h"
#include "train/run.h"

namespace yoke {

int run_train(const Job& job, const Settings& settings, bool as_json) {
  catch_stop_signals();  // Again: some of MPI's network libraries take them as they load.
  const RunOutcome outcome = train(settings, job, as_json ? print_to_log : print_output);
  const bool goes_on = !outcome.finished() && outcome.resumable;
  if (goes_on)
    log_info("stopped at step {} of {}; the same command goes on from there.", outcome.step, outcome.steps);
  if (as_json) {
    Report report;
    report.flag("finished", outcome.finished());
    report.count("step", outcome.step);
    report.count("steps", outcome.steps);
    report.count("tokens", outcome.tokens);
    if (!outcome.checkpoint.empty()) report.text("checkpoint", outcome.checkpoint);
    if (outcome.last) report.number("loss", outcome.last->loss);
    if (outcome.last && outcome.last->valid_loss) report.number("valid_loss", *outcome.last->valid_loss);
    if (outcome.last && outcome.last->test_loss) report.number("test_loss", *outcome.last->test_loss);
    report.print(true);
  }
  return goes_on ? run_again_status : 0;
}

Command train_command() {
  return settings_command("train", "Train a model. The same command, run again, resumes.",
                          "yoke train model=openai-community/gpt2 data.train=my.txt steps=200 out=runs/mine",
                          run_train);
}

}  // namespace yoke
