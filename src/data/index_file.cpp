#include "data/index_file.h"

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/shared_files.h"
#include "base/staged_file.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "data/cache_lock.h"

namespace yoke {
namespace {

constexpr int64_t block_bytes = 64 << 10;
constexpr int64_t blocks_checked_at_once = 4096;  // The others are checked when they are first read.

}  // namespace

IndexFile::IndexFile(Path path, int64_t bytes, const std::string& what, FunctionRef<void(File&)> fill)
    : path_(std::move(path)), bytes_(bytes) {
  // The file appears whole, so a hit needs no lock and works in a cache that is read-only.
  if (try_open()) return;
  const FileLock lock = lock_or_wait(lock_file_of(path_, what), "building " + what);
  if (try_open()) return;
  if (fs::exists(path_)) log_warning("{} was damaged, so it is built again.", path_);
  // A file stays until the new one replaces it: another process may be about to open it.
  if (!fs::is_regular_file(path_)) fs::remove_all(path_);
  constexpr int64_t takes_seconds = 256 << 20;
  if (bytes_ > takes_seconds)
    log_info("Building {}: {} in {}", what, format_bytes(bytes_), path_.parent_path());
  const Stopwatch stopwatch;
  build(fill);
  if (!try_open()) fail("{}: it does not read back as it was written. Check that disk.", path_);
  log_info("Built {}: {} in {}", what, format_bytes(bytes_), format_duration(stopwatch.seconds()));
}

bool IndexFile::try_open() {
  if (!is_file(path_)) return false;
  // This throws for a file that cannot be mapped or is not ours to read, which is no damaged one.
  file_.emplace(path_);
  const int64_t blocks = ceil_div(bytes_, block_bytes);
  if (std::ssize(file_->bytes()) != bytes_ + 8 * blocks) return false;
  known_sound_ = std::vector<std::atomic<bool>>(blocks);
  const int64_t step = blocks <= blocks_checked_at_once ? 1 : blocks / 64;
  for (int64_t block = blocks - 1; block >= 0; block -= step) {
    if (!is_sound(block)) return false;
  }
  return true;
}

void IndexFile::build(FunctionRef<void(File&)> fill) const {
  StagedFile staged(path_);
  File& file = staged.file();
  fill(file);
  file.truncate(bytes_);
  const File written = File::open(file.path());
  std::vector<uint64_t> checksums;
  std::string content;
  for (int64_t offset = 0; offset < bytes_; offset += block_bytes) {
    content.resize(std::min(block_bytes, bytes_ - offset));
    written.read_at(offset, content.data(), std::ssize(content));
    checksums.push_back(checksum_of(offset / block_bytes, content));
  }
  file.write_at(bytes_, checksums.data(), 8 * std::ssize(checksums));
  staged.commit();
}

// A block is sound only in its own place, and under its own name.
uint64_t IndexFile::checksum_of(int64_t block, std::string_view content) const {
  return random_bits(named_key(hash_of(content), path_.filename().native()), block);
}

bool IndexFile::is_sound(int64_t block) const {
  if (known_sound_[block]) return true;
  const std::string_view all = file_->bytes();
  uint64_t stored = 0;
  std::memcpy(&stored, all.data() + bytes_ + 8 * block, sizeof stored);
  const std::string_view content = all.substr(0, bytes_).substr(block * block_bytes, block_bytes);
  return known_sound_[block] = checksum_of(block, content) == stored;
}

const char* IndexFile::checked(int64_t offset) const {
  YOKE_CHECK(offset >= 0 && offset < bytes_);
  if (!is_sound(offset / block_bytes)) {
    fail("{}: the index is damaged near byte {}. Delete the file, and run again.", path_, offset);
  }
  return file_->bytes().data() + offset;
}

}  // namespace yoke
