// The versions of a run's own files. docs/training.md lists every format.
#pragma once

#include <cstdint>
#include <string>

#include "base/files.h"

namespace yoke {

// Refuses what a later yoke wrote at `place`.
void check_format(const std::string& place, int64_t found, int64_t known);

// The comment that opens a run's run.yaml. It speaks for metrics.jsonl too, whose lines are all steps.
std::string run_format_note();
// A folder without that comment is of the first format.
void check_run_format(const Path& run);

}  // namespace yoke
