// The comment that ends a run's run.yaml, and tells the values that a launch chose from those that it was
// given. The newest checkpoint cannot tell: a later launch may have rewritten the file and saved nothing.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "train/run_record.h"
#include "train/settings.h"

namespace yoke {

// The settings that a launch fits to its ranks, where they are not given.
std::vector<std::string> keys_to_fit(const Settings& settings);

std::string fitted_note(const Settings& settings);

// Frees the settings that came from `file` and that its note lists, unless they have been edited since.
// `newest`, of the run's newest checkpoint, stands in for a note that is missing. It may be null.
void forget_fitted_values(Settings& settings, const Path& file, const RunRecord* newest);

}  // namespace yoke
