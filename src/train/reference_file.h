// reference.bin: a mark with the format's version, a checksum of what the scores are of, and then for each
// pair its key, two doubles and a checksum of those.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.h"
#include "engine/preferences.h"

namespace yoke {

inline Path reference_path(const Path& run) { return run / "reference.bin"; }

std::string reference_header(uint64_t scope);
std::string to_entries(const PairScores& scores);
// Scores that are there already stay. It passes over an entry that is torn or damaged.
void add_entries(PairScores& scores, std::string_view entries);
// Nothing if the file is missing or of another scope. Refuses a newer one, which would be overwritten.
std::string read_entries(const Path& path, uint64_t scope);

}  // namespace yoke
