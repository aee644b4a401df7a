// What a path that a user gave turns out to be.
#pragma once

#include "base/error.h"
#include "base/files.h"

namespace yoke {

// A regular file, or a link to one. What cannot be examined is none.
inline bool is_file(const Path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

// `start` is the file's first bytes, and `wanted` what it should hold: "the weights".
inline void refuse_if_lfs_pointer(const Path& path, std::string_view start, std::string_view wanted) {
  if (!start.starts_with("version https://git-lfs")) return;
  refuse("{}: this is a Git LFS pointer, not {}. Run `git lfs pull` in its repository.", path, wanted);
}

}  // namespace yoke
