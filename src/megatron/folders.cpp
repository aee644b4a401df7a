// --save and --load: where the run is kept, and what it starts from.
#include "base/error.h"
#include "base/log.h"
#include "engine/checkpoint_series.h"
#include "megatron/parts.h"
#include "train/run_record.h"

namespace yoke::megatron {
namespace {

bool is_megatron_checkpoint(const Path& path) {
  const std::string name = path.filename();
  if (name == "latest_checkpointed_iteration.txt" || name == "common.pt" || name.ends_with(".distcp"))
    return true;
  const bool is_iteration =
      name.starts_with("iter_") && name.find_first_not_of("0123456789", 5) == std::string::npos;
  return (is_iteration || name == "release" || name.starts_with("mp_rank_")) && fs::is_directory(path);
}

// The folder that a flag names, or nothing.
Path folder_of(const Flags& flags, const std::string& flag) {
  Path folder = flags.text(flag);
  std::error_code ignored;
  if (fs::is_regular_file(folder, ignored)) refuse("{}: {} is a file. Name a folder.", flag, folder);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (!is_megatron_checkpoint(entry.path())) continue;
    refuse(
        "{0}: {1} holds Megatron's own checkpoints ({2}), which yoke neither reads nor overwrites. Nothing "
        "was touched. To go on from their weights:\n"
        "  1. Convert them to the Hugging Face format, with Megatron Bridge (NVIDIA-NeMo/Megatron-Bridge):\n"
        "     python examples/conversion/convert_checkpoints.py export --hf-model ARCHITECTURE "
        "--megatron-path {1} --hf-path HF_FOLDER\n"
        "  2. Run this command again with --load HF_FOLDER and a new folder for --save.\n"
        "The optimizer's state and the iteration do not come along. To start afresh, name another folder.",
        flag, folder, entry.path().filename());
  }
  return folder;
}

// The checkpoints of a run, newest first, or the one that the folder is.
std::vector<Path> checkpoints_in(const Path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) return {};
  if (Checkpoint::is_one(folder)) return {folder};
  std::vector<Path> paths;
  const CheckpointSeries series(folder);
  for (const int64_t step : series.steps()) paths.insert(paths.begin(), series.path_of(step));
  return paths;
}

// It reads no tensor. What is damaged is for the launch to report.
std::optional<EarlierRun> earlier_run_in(const Path& folder) {
  for (const Path& path : checkpoints_in(folder)) {
    try {
      const Checkpoint checkpoint(path);
      return EarlierRun{RunRecord::from_json(checkpoint.run()).settings,
                        checkpoint.config().get<int64_t>("vocab_size", 0)};
    } catch (const DamagedCheckpoint&) {
      continue;
    }
  }
  return std::nullopt;
}

// What a run starts from, other than its own folder.
struct Source {
  std::string flag;
  std::string name;
  bool only_weights = true;
};

// The first launch ran with them, and the same command must go on.
void warn_of_fresh_start_flags(const Flags& flags, const Path& save) {
  for (const char* flag : {"--finetune", "--no-load-optim"}) {
    if (flags.has(flag)) {
      log_warning("{}: the run in {} resumes whole, with its iteration and its optimizer's state.", flag,
                  save);
    }
  }
}

std::optional<Source> find_source(const Flags& flags, const Path& save, bool has_own) {
  const Path load = folder_of(flags, "--load");
  const Path pretrained = folder_of(flags, "--pretrained-checkpoint");
  std::error_code ignored;
  const bool is_own = fs::equivalent(load, save, ignored);

  const int64_t step = flags.has("--ckpt-step") ? flags.integer("--ckpt-step", 0) : 0;
  if (!checkpoints_in(load).empty()) {
    const Path chosen = step > 0 ? CheckpointSeries(load).path_of(step) : load;
    if (!fs::is_directory(chosen)) refuse("--ckpt-step: there is no {}. Name a step that was saved.", chosen);
    if (is_own && (step == 0 || fs::equivalent(chosen, checkpoints_in(load).front()))) {
      warn_of_fresh_start_flags(flags, save);
      return std::nullopt;
    }
    if (is_own) refuse("--ckpt-step {}: {} has later checkpoints. Give a new folder for --save.", step, save);
    if (flags.has("--no-load-optim") && !flags.has("--finetune")) {
      refuse(
          "--no-load-optim: yoke cannot go on from the iteration of {} without its optimizer's state. Drop "
          "the flag, or add --finetune to take only the weights and start at iteration 0.",
          chosen);
    }
    return Source{"--load", chosen, flags.has("--finetune")};
  }
  if (step > 0) refuse("--ckpt-step {}: --load names no folder with checkpoints. Name one.", step);
  if (!load.empty() && !is_own && fs::exists(load / "config.json", ignored)) return Source{"--load", load};
  if (has_own) return std::nullopt;
  if (!pretrained.empty()) return Source{"--pretrained-checkpoint", pretrained};
  if (!load.empty() && flags.has("--exit-on-missing-checkpoint")) {
    refuse("--load: {} holds no checkpoint. Name one, or drop --exit-on-missing-checkpoint to start afresh.",
           load);
  }
  if (!load.empty() && !is_own && load != save)
    log_warning("--load: {} holds no checkpoint, so the run starts from fresh weights.", load);
  return std::nullopt;
}

void translate_saving(const Flags& flags, const Path& save, Draft& draft) {
  if (save.empty()) return draft.set("--save", "out", "off");
  draft.set_path("--save", "out", save);
  const std::string flag = flags.either("--save-interval", "--persistent-save-interval");
  draft.set(flag, "checkpoint.every", flags.has(flag) ? flags.integer(flag) : 0);
  const char* const retain = "--save-retain-interval";
  draft.set("--save", "checkpoint.keep", flags.has(retain) ? "1" : "1B");
  if (flags.has(retain)) draft.set(retain, "checkpoint.keep_every", flags.integer(retain));
}

}  // namespace

Loaded translate_folders(const Flags& flags, Draft& draft) {
  const Path save = folder_of(flags, "--save");
  translate_saving(flags, save, draft);
  Loaded loaded{.earlier = earlier_run_in(save)};
  const std::optional<Source> source = find_source(flags, save, loaded.earlier.has_value());
  loaded.names_model = (source || loaded.earlier) && flags.has("--use-checkpoint-args");
  loaded.model = source ? source->name : save.string();

  if (source) {
    if (loaded.names_model) draft.set_path(source->flag, "model", source->name);
    if (source->only_weights && !loaded.names_model) draft.set_path(source->flag, "weights", source->name);
    if (!source->only_weights) draft.set_path(source->flag, "resume.from", source->name);
    if (!source->only_weights && !loaded.earlier) loaded.earlier = earlier_run_in(source->name);
  } else if (loaded.earlier) {
    // A script points --load at the run's own folder once that has a checkpoint. It is still the same run.
    const auto& settings = loaded.earlier->settings;
    if (settings.contains("weights")) draft.set("--save", "weights", settings.at("weights"));
    if (loaded.names_model) draft.set("--save", "model", settings.at("model"));
  }
  return loaded;
}

}  // namespace yoke::megatron
