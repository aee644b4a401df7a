#include "base/shared_files.h"

#include <fcntl.h>

#include <random>

#include "base/error.h"
#include "base/log.h"

namespace yoke {

// NFS remembers that a name was missing, until the folder that holds it is opened again.
bool exists_afresh(const Path& file) {
  std::error_code ignored;
  Path folder;
  for (const Path& name : fs::absolute(file).parent_path()) {
    const fs::directory_iterator opened(folder /= name, ignored);
  }
  return fs::exists(file, ignored);
}

File open_to_update(const Path& path) {
  File file = File::append(path);
  YOKE_CHECK(fcntl(file.descriptor(), F_SETFL, 0) == 0);  // O_APPEND would overrule every offset.
  return file;
}

FileLock lock_or_wait(const Path& path, std::string_view doing) {
  if (std::optional<FileLock> lock = FileLock::try_take(path)) return std::move(*lock);
  log_info("Waiting for another process that is {}", doing);
  return FileLock::wait_for(path);
}

std::string unique_mark() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}", source(), source());
}

}  // namespace yoke
