// Whether a command continues the run that a checkpoint belongs to, and how far it goes.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/model_source.h"
#include "train/run_record.h"
#include "train/settings.h"

namespace yoke {

using Fingerprints = std::map<std::string, std::string>;

// Where `resume.from` starts: at the checkpoint's step, and at its row if the rows are still the same ones.
Position position_under_new_settings(const RunRecord& earlier, const Settings& settings,
                                     const Fingerprints& now);

// When a rerun changes `steps`, a warm-up or decay that came from the old number stays as it was.
void keep_derived_lengths(Settings& settings, const RunRecord& earlier);

// Says what a new length does to the learning rate. `total_rows` is as in rates.h.
void announce_new_length(const Settings& settings, const RunRecord& earlier, int64_t total_rows);

// Whether `checkpoint.keep_every` asked for this checkpoint to stay.
bool is_milestone(const RunRecord& record);

// Refuses a `resume.from` whose weights belong to another architecture or tokenizer.
void check_same_architecture(const Settings& settings, const ModelSource& source, const Tokenizer* tokenizer,
                             const Checkpoint& checkpoint);

// Refuses `steps` that end before `start`, or with it if a new run begins there.
void check_steps_left(const Settings& settings, const Checkpoint& start, bool resumes);

// Refuses a rerun that differs from its checkpoint, naming every setting that changed. The first form needs
// no data, so it can come before hours of tokenizing.
void check_same_settings(const Settings& settings, const ModelSource& source, const Checkpoint& checkpoint);
void check_same_run(const Settings& settings, const ModelSource& source, const Fingerprints& now,
                    const Checkpoint& checkpoint);

// With `precision=auto`, a run keeps its first choice.
void keep_precision(Settings& settings, const RunRecord& record);

}  // namespace yoke
