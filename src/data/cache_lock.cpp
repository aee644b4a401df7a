#include "data/cache_lock.h"

#include <unistd.h>

#include <cerrno>

#include "base/error.h"

namespace yoke {

Path lock_file_of(const Path& entry, std::string_view what) {
  const Path cache = entry.parent_path();
  std::error_code error;
  fs::create_directories(cache, error);
  if (error || access(cache.c_str(), W_OK) != 0) {
    refuse(
        "{}: cannot keep {} here: {}. Set data.cache to a folder that you may write, or run `yoke prepare` "
        "with the same settings where you may.",
        cache, what, error ? error.message() : system_message(errno));
  }
  return entry.string() + ".lock";
}

}  // namespace yoke
