// For files that several hosts work on at once.
#pragma once

#include <string>

#include "base/files.h"

namespace yoke {

// Like fs::exists, for a file that another host may just have made.
bool exists_afresh(const Path& file);

// To write at any offset beside other writers. It is made if missing, and never emptied.
File open_to_update(const Path& path);

// If it has to wait, it logs that another process is `doing` something: "downloading config.json".
FileLock lock_or_wait(const Path& path, std::string_view doing);

// Sixteen digits that no other call gives, on any host. A rank that finds them in a folder shares that folder
// with their writer.
std::string unique_mark();

}  // namespace yoke
