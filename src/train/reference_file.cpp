#include "train/reference_file.h"

#include <charconv>
#include <cstddef>
#include <cstring>

#include "base/hash.h"
#include "train/stored_format.h"

namespace yoke {
namespace {

constexpr std::string_view mark = "yoke-dpo-ref ";
constexpr int64_t reference_format = 1;

struct Entry {
  uint64_t key = 0;
  PairScore score;
  uint64_t checksum = 0;

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof(Entry)}; }
  uint64_t due_checksum() const { return hash_of(bytes().substr(0, offsetof(Entry, checksum))); }
};

}  // namespace

std::string reference_header(uint64_t scope) {
  return fmt::format("{}{} {}\n", mark, reference_format, to_hex(scope));
}

std::string to_entries(const PairScores& scores) {
  std::string entries;
  for (const auto& [key, score] : scores) {
    Entry entry{key, score};
    entry.checksum = entry.due_checksum();
    entries += entry.bytes();
  }
  return entries;
}

void add_entries(PairScores& scores, std::string_view entries) {
  for (; entries.size() >= sizeof(Entry); entries.remove_prefix(sizeof(Entry))) {
    Entry entry;
    std::memcpy(static_cast<void*>(&entry), entries.data(), sizeof(Entry));
    if (entry.checksum == entry.due_checksum()) scores.emplace(entry.key, entry.score);
  }
}

std::string read_entries(const Path& path, uint64_t scope) {
  if (!fs::exists(path)) return {};
  const std::string content = read_file(path);
  int64_t format = 0;
  if (content.starts_with(mark))
    std::from_chars(&content[mark.size()], content.data() + content.size(), format);
  check_format(path, format, reference_format);
  const std::string header = reference_header(scope);
  return content.starts_with(header) ? content.substr(header.size()) : std::string();
}

}  // namespace yoke
