#include "train/run.h"

#include "base/log.h"
#include "comm/pulse.h"
#include "train/introduction.h"
#include "train/launch.h"
#include "train/loop.h"

namespace yoke {
namespace {

std::optional<StepMetrics> take_steps(Launch& launch, const Output& output, const StepCallback& on_step) {
  const Setup& setup = launch.setup();
  // These end after the alarm, because they may wait for the disk or the device.
  std::unique_ptr<Executor> executor;
  std::optional<Loop> loop;
  std::optional<StepMetrics> last;
  const auto work = [&] {
    executor = launch.begin();
    if (!executor) return;
    try {
      introduce(launch);
      last = loop.emplace(launch, *executor, output).run(on_step);
    } catch (const InputError& error) {
      throw Error(error.what());  // Status 2 promises that training never began.
    }
  };
  setup.job.alarm_on_failure([&] { setup.explain_out_of_memory(work); });
  return last;
}

// Megatron's flag, where one gave the run's length.
std::string length_name(const Settings& settings) {
  for (const char* key : {"steps", "rows"}) {
    if (settings.given(key) && settings.origins.at(key).starts_with("--")) return settings.origins.at(key);
  }
  return "`steps`";
}

}  // namespace

void print_to_log(const std::string& lines) { log_line(std::string_view(lines).substr(0, lines.size() - 1)); }

RunOutcome train(const Settings& given, const Job& job, const Output& output, const StepCallback& on_step) {
  set_hang_limit(given.stop.hang_after);
  Launch launch(given, job);
  const Settings& settings = launch.setup().settings;
  const RunFolder* folder = launch.folder();
  RunOutcome outcome{
      .step = launch.position().step, .steps = settings.steps.value(), .tokens = launch.position().tokens};
  if (outcome.finished()) {
    log_info("{} is finished already, at step {}. Raise {} to train on.", settings.out, outcome.steps,
             length_name(given));
    job.ranks.on_first([&] {
      folder->checkpoints().tidy_after(outcome.step);
      folder->prune(launch.position(), settings.checkpoint.keep);
    });
  } else {
    outcome.last = take_steps(launch, output, on_step);
  }
  if (outcome.last) {
    outcome.step = outcome.last->step;
    outcome.tokens = outcome.last->tokens;
  }
  outcome.resumable = folder != nullptr;
  if (folder != nullptr && (outcome.last || launch.resumes()))
    outcome.checkpoint = folder->checkpoints().path_of(outcome.step);
  return outcome;
}

}  // namespace yoke
