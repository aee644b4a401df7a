// All that `train` finds out and checks before it touches `out`.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "engine/checkpoint_writer.h"
#include "train/masks.h"
#include "train/reference.h"
#include "train/resume.h"
#include "train/run_folder.h"
#include "train/setup.h"
#include "train/start.h"

namespace yoke {

// One launch of a run, with every setting resolved. All the ranks make the same calls.
class Launch {
 public:
  Launch(const Settings& given, const Job& job);

  // Loads the starting weights, or the checkpoint's whole state, and then makes the folder. Only once.
  // Null if the launch had to stop while it scored the pairs of `dpo`.
  std::unique_ptr<Executor> begin();

  // Null with `out=off`.
  const RunFolder* folder() const { return folder_ ? &*folder_ : nullptr; }
  // Whether it goes on from a checkpoint in that folder.
  bool resumes() const { return resumes_; }
  const Setup& setup() const { return setup_; }
  const Datasets& data() const { return data_; }
  const Masks& masks() const { return masks_; }
  // The whole run's length, on a schedule's clock of rows.
  int64_t total_rows() const { return total_rows_; }
  // Where the run stands before this launch's first step.
  const Position& position() const { return position_; }
  // What a checkpoint at that position holds beside the tensors.
  CheckpointContents contents_at(const Position& position) const;

 private:
  void resolve_position();
  void resolve_evaluation();
  void resolve_skip();
  bool score_pairs(Executor& executor);
  void announce_skip() const;
  void warn_of_reshuffle() const;

  std::optional<RunFolder> folder_;
  std::optional<Start> start_;
  bool resumes_;
  Setup setup_;
  std::unique_ptr<WeightSource> weights_;
  std::optional<BaseRecord> base_;  // Of an adapter.
  Masks masks_;
  Datasets data_;
  std::map<std::string, std::string> side_files_;
  Fingerprints fingerprints_;
  std::optional<ReferenceOrigin> reference_;
  bool has_weights_ = false;  // Whether scoring the pairs left the run's first weights in the executor.
  Position position_;
  int64_t total_rows_ = 0;
};

}  // namespace yoke
