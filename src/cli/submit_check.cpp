#include "cli/submit_check.h"

#include "base/error.h"
#include "train/assumed_layout.h"
#include "train/data_request.h"
#include "train/fitted_note.h"
#include "train/layouts.h"
#include "train/resume.h"
#include "train/run_folder.h"
#include "train/setup.h"
#include "train/skipped_rows.h"
#include "train/start.h"

namespace yoke {
namespace {

// Only manifests are read. The job checks the shards, and warns of damage.
std::optional<Checkpoint> newest_in(const Path& run) {
  const CheckpointSeries series(run);
  for (std::vector<int64_t> steps = series.steps(); !steps.empty(); steps.pop_back()) {
    try {
      return Checkpoint(series.path_of(steps.back()));
    } catch (const DamagedCheckpoint&) {
      if (steps.size() == 1) throw;
    }
  }
  return std::nullopt;
}

std::optional<Checkpoint> borrowed_start(const Settings& settings) {
  const Path& path = settings.resume.from;
  if (path.empty()) return std::nullopt;
  std::optional<Checkpoint> start = Checkpoint::is_one(path) ? Checkpoint(path) : newest_in(path);
  if (!start) {
    refuse("{}: there is no checkpoint in {}. Name a run's folder or one of its checkpoints.",
           settings.place("resume.from"), path);
  }
  return start;
}

// On this machine's CPU, whatever the job will have.
Setup setup_here(Settings settings, const std::optional<Checkpoint>& resumed) {
  settings.device = "cpu";
  settings.parallel = {};
  if (!resumed) return Setup(settings);
  const RunRecord record = RunRecord::from_json(resumed->run());
  keep_assumed_layout(settings, record);
  keep_precision(settings, record);
  if (to_values(settings).at("model") != record.settings.at("model")) return Setup(settings);
  ModelSource source(*resumed, moved_base(settings, record));
  return {std::move(settings), std::move(source), Job::alone()};
}

}  // namespace

void check_before_queueing(const Settings& settings, std::optional<int> ranks) {
  if (!has_training_data(settings)) {
    refuse("data.train is not set. Give yoke submit the settings that yoke train would get.");
  }
  const RunFolder folder(settings, Ranks());
  const std::optional<Checkpoint> resumed = newest_in(settings.out);
  const std::optional<Checkpoint> start = resumed ? resumed : borrowed_start(settings);
  Setup setup = setup_here(settings, resumed);
  if (resumed) check_same_settings(setup.settings, setup.source, *resumed);
  if (start) check_steps_left(settings, *start, resumed.has_value());
  // Whether a borrowed start's rows are still the same ones shows only once the data is read.
  if (resumed) carry_skip_over(setup.settings, *resumed, Ranks());
  if (ranks && !settings.parallel.is_auto) layout_for(settings, setup.source.model(), *ranks);

  std::unique_ptr<Tokenizer> tokenizer = open_tokenizer(setup.settings, setup.source);
  if (!tokenizer && start) tokenizer = find_tokenizer(start->folder());
  if (start && !resumed) check_same_architecture(setup.settings, setup.source, tokenizer.get(), *start);
  const std::unique_ptr<ChatFormat> chat = open_chat(setup.settings, tokenizer.get());
  find_run_sources(data_request(setup.settings, setup.source, tokenizer.get(), chat.get()));
}

Settings for_another_machine(Settings settings) {
  const std::optional<Checkpoint> newest = newest_in(settings.out);
  const RunRecord record = newest ? RunRecord::from_json(newest->run()) : RunRecord();
  forget_fitted_values(settings, settings.out / "run.yaml", &record);
  return settings;
}

}  // namespace yoke
