#include "train/run_folder.h"

#include "base/shared_files.h"
#include "train/fitted_note.h"
#include "train/run_length.h"
#include "train/stored_format.h"

namespace yoke {
namespace {

constexpr const char* lock_name = ".lock";

}  // namespace

RunFolder::RunFolder(const Settings& settings, Ranks ranks)
    : path_(settings.out),
      ranks_(std::move(ranks)),
      checkpoints_(path_),
      milestones_every_(settings.checkpoint.keep_every) {
  ranks_.on_first([&] { claim(settings); });
}

void RunFolder::claim(const Settings& settings) {
  if (path_.empty())
    refuse(
        "out is not set. Give the folder that the run is to be kept in, as in out=runs/first, or out=off to "
        "keep nothing.");
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (!fs::status_known(status))
    refuse("{}: {}: {}. Choose another place.", settings.place("out"), path_, error.message());
  if (fs::exists(status) && !fs::is_directory(status)) {
    refuse("{}: {} is a file. Name a folder, or a path that is free.", settings.place("out"), path_);
  }
  check_run_format(path_);
  // `begin` makes the lock's file first, so the files below without it are someone else's.
  if (fs::exists(path_ / lock_name) || !checkpoints_.steps().empty()) {
    lock();
    return;
  }
  const Path megatrons_mark = path_ / "latest_checkpointed_iteration.txt";
  for (const Path& file : {settings_path(), metrics_path(), path_ / "config.json", megatrons_mark}) {
    if (fs::exists(file)) {
      refuse("{}: {} is no run, and holds a {} of its own. Choose another folder.", settings.place("out"),
             path_, file.filename());
    }
  }
}

void RunFolder::lock() {
  lock_ = FileLock::try_take(path_ / lock_name);
  if (!lock_)
    refuse("{}: another yoke is running in this folder. Wait for it to end, or choose another `out`.", path_);
}

void RunFolder::begin(const Settings& settings, int64_t step) {
  ranks_.on_first([&] { prepare(settings, step); });
  // The first save would find this out too, but only after its steps were spent.
  ranks_.together([&] {
    if (!exists_afresh(settings_path())) {
      fail(
          "{}: this rank does not see the folder that the first has made. Set out to one that all the hosts "
          "share.",
          path_);
    }
  });
}

void RunFolder::prune(const Position& saved, int64_t keep) const {
  for (const int64_t step : checkpoints_.steps()) {
    if (milestones_every_ && step % *milestones_every_ == 0) checkpoints_.pin(step);
  }
  // Weights that may have gone bad must not push the good checkpoints out.
  if (saved.skips_in_a_row == 0) checkpoints_.keep_newest(keep);
}

void RunFolder::prepare(const Settings& settings, int64_t step) {
  make_folders(checkpoints_.folder());
  if (!lock_) {
    lock();
    if (!checkpoints_.steps().empty()) {
      refuse(
          "{}: another yoke began a run here meanwhile. Run the command again to resume it, or choose "
          "another `out`.",
          path_);
    }
  }
  checkpoints_.tidy_after(step);
  Settings written = with_one_length(settings);
  written.out = ".";  // The file then follows its folder when that is moved or copied.
  write_file_atomically(settings_path(), run_format_note() + to_yaml(written) + fitted_note(written));
}

}  // namespace yoke
