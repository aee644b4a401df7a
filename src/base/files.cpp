#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/staged_file.h"

namespace yoke {
namespace {

[[noreturn]] void cannot_read(const Path& path) {
  const int code = errno;
  const std::string message = fmt::format("{}: cannot read: {}.", path, system_message(code));
  if (code == ENOENT) throw InputError(message);
  throw AccessError(message);
}

[[noreturn]] void cannot_write(const Path& path) {
  const int code = errno;
  const bool full = code == ENOSPC || code == EDQUOT;
  fail("{}: cannot write: {}.{}", path, system_message(code), full ? " Free some space and run again." : "");
}

// Repeats a read or write until `size` bytes have moved or it moves none. Returns the count, or -1.
template <class Transfer>
int64_t transfer_all(int64_t size, Transfer transfer) {
  int64_t done = 0;
  while (done < size) {
    const ssize_t moved = transfer(done);
    if (moved == 0) break;
    if (moved < 0 && errno != EINTR) return -1;
    if (moved > 0) done += moved;
  }
  return done;
}

void sync_folder(const Path& folder) {
  const File file = File::open(folder.empty() ? "." : folder);
  // Some network file systems cannot sync a folder; there a rename is durable by itself.
  if (fsync(file.descriptor()) != 0 && errno != EINVAL) cannot_write(folder);
}

}  // namespace

File::File(Path path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0) return;
  if (flags == O_RDONLY) cannot_read(path_);
  cannot_write(path_);
}

File File::open(const Path& path) { return {path, O_RDONLY}; }
File File::create(const Path& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC}; }
File File::append(const Path& path) { return {path, O_WRONLY | O_CREAT | O_APPEND}; }

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t File::size() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) cannot_read(path_);
  return status.st_size;
}

int64_t File::read(void* out, int64_t size) {
  const int64_t got = transfer_all(
      size, [&](int64_t done) { return ::read(descriptor_, static_cast<char*>(out) + done, size - done); });
  if (got < 0) cannot_read(path_);
  return got;
}

void File::read_at(int64_t offset, void* out, int64_t size) const {
  const int64_t got = transfer_all(size, [&](int64_t done) {
    return pread(descriptor_, static_cast<char*>(out) + done, size - done, offset + done);
  });
  if (got < 0) cannot_read(path_);
  if (got < size) {
    refuse("{}: the file is cut off: it ends before byte {}. Copy or download it again.", path_,
           offset + size);
  }
}

void File::write(const void* data, int64_t size) {
  const int64_t put = transfer_all(size, [&](int64_t done) {
    return ::write(descriptor_, static_cast<const char*>(data) + done, size - done);
  });
  if (put != size) cannot_write(path_);
}

void File::write_at(int64_t offset, const void* data, int64_t size) {
  const int64_t put = transfer_all(size, [&](int64_t done) {
    return pwrite(descriptor_, static_cast<const char*>(data) + done, size - done, offset + done);
  });
  if (put != size) cannot_write(path_);
}

void File::truncate(int64_t size) {
  if (ftruncate(descriptor_, size) != 0) cannot_write(path_);
}

void File::sync() {
  if (fsync(descriptor_) != 0) cannot_write(path_);
}

MappedFile::MappedFile(const Path& path) {
  const File file = File::open(path);
  const auto size = static_cast<size_t>(file.size());
  if (size == 0) return;
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (data == MAP_FAILED) cannot_read(path);
  bytes_ = {static_cast<const char*>(data), size};
}

MappedFile::MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

FileLock FileLock::wait_for(const Path& path) { return take(path, LOCK_EX).value(); }

std::optional<FileLock> FileLock::try_take(const Path& path) { return take(path, LOCK_EX | LOCK_NB); }

std::optional<FileLock> FileLock::take(const Path& path, int operation) {
  File file = File::append(path);
  while (flock(file.descriptor(), operation) != 0) {
    if (errno == EWOULDBLOCK) return std::nullopt;
    if (errno == EINTR) continue;
    // Lustre without its `flock` mount option, for one.
    log_warning(
        "{}: this file system has no locks ({}), so yoke cannot tell whether another process is here.", path,
        system_message(errno));
    break;
  }
  return FileLock(std::move(file));
}

StagedFolder::StagedFolder(Path target) : target_(std::move(target)) {
  if (!target_.has_filename()) target_ = target_.parent_path();
  staging_ = partial_path(target_);
  make_folders(target_.parent_path());
  std::error_code error;
  fs::remove_all(staging_, error);
  fs::create_directories(staging_, error);
  if (error) fail("{}: cannot make the folder: {}.", staging_, error.message());
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
}

void StagedFolder::commit() {
  sync_folder(staging_);
  rename_durably(staging_, target_);
}

std::string read_file(const Path& path) {
  File file = File::open(path);
  // Pipes and /proc report no size, so read until the end.
  std::string content;
  for (int64_t room = file.size() + 4096;; room *= 2) {
    const int64_t had = std::ssize(content);
    content.resize(had + room);
    const int64_t got = file.read(content.data() + had, room);
    content.resize(had + got);
    if (got < room) return content;
  }
}

void write_file_atomically(const Path& path, std::string_view content) {
  StagedFile staged(path);
  staged.file().write(content);
  staged.commit();
}

void rename_durably(const Path& from, const Path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) cannot_write(to);
  sync_folder(to.parent_path());
}

void make_folders(const Path& path) {
  std::error_code error;
  if (!path.empty()) fs::create_directories(path, error);
  if (error) refuse("{}: cannot make the folder: {}. Choose another place.", path, error.message());
}

Path partial_path(const Path& target) {
  return target.parent_path() / ("." + target.filename().string() + ".partial");
}

}  // namespace yoke
