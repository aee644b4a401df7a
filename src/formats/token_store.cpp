#include "formats/token_store.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/function_ref.h"
#include "base/hash.h"
#include "formats/token_index.h"

namespace yoke {
namespace {

constexpr int64_t samples = 64;
constexpr int64_t sample_bytes = 4096;
constexpr int64_t max_fully_checked_sequences = 1 << 16;

// The index's arrays are not aligned.
template <class T>
T load(const char* array, int64_t i) {
  T value;
  std::memcpy(&value, array + i * sizeof(T), sizeof(T));
  return value;
}

// Mapped pages count as the process's memory until they are given back. They stay in the system's cache.
void release(std::string_view mapped) {
  const size_t lead = reinterpret_cast<uintptr_t>(mapped.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(mapped.data()) - lead, mapped.size() + lead, MADV_DONTNEED);
}

// Visits all of a mapped array in blocks or, if it has over `budget` bytes, evenly spread samples from its
// start to its end. Blocks hold whole elements of `width` bytes.
void visit_blocks(std::string_view array, int64_t width, int64_t budget,
                  FunctionRef<void(int64_t first, std::string_view block)> visit) {
  const auto visit_at = [&](int64_t offset, int64_t size) {
    visit(offset / width, array.substr(offset, size));
    release(array.substr(offset, size));
  };
  const int64_t size = std::ssize(array);
  if (size <= std::max(budget, samples * sample_bytes)) {
    constexpr int64_t block_bytes = 4 << 20;
    for (int64_t offset = 0; offset < size; offset += block_bytes) visit_at(offset, block_bytes);
    return;
  }
  const int64_t last = (size - sample_bytes) / width;
  for (int64_t i = 0; i < samples; ++i) visit_at(last * i / (samples - 1) * width, sample_bytes);
}

}  // namespace

std::optional<Path> TokenStore::prefix_of(const Path& path) {
  Path prefix = path;
  if (path.extension() == ".bin" || path.extension() == ".idx") {
    if (!is_file(index_path(path))) prefix.replace_extension();
  } else if (is_file(path)) {
    return std::nullopt;  // "corpus" is the text from which "corpus.bin" was made.
  }
  return is_file(index_path(prefix)) ? std::optional(prefix) : std::nullopt;
}

TokenStore::TokenStore(const Path& prefix)
    : prefix_(prefix_of(prefix).value_or(prefix)),
      index_(index_path(prefix_)),
      tokens_(tokens_path(prefix_)) {
  read_header();
  check_index();
}

void TokenStore::read_header() {
  const Path path = index_path(prefix_);
  const std::string_view index = index_.bytes();
  TokenIndexHeader header;
  if (index.size() < sizeof header) refuse("{}: the index is cut off in its header. Copy it again.", path);
  std::memcpy(&header, index.data(), sizeof header);
  if (header.magic != token_index_magic || header.version != 1) {
    refuse("{}: not a Megatron index of the mmap kind, version 1. Make the store with `yoke tokenize`.",
           path);
  }
  if (header.type < 1 || header.type > 8 || header.type == 6 || header.type == 7) {
    refuse("{}: the type code {} is not one of whole numbers, so these are no token ids. Tokenize again.",
           path, int{header.type});
  }
  type_ = static_cast<TokenType>(header.type);
  width_ = width_of(type_);

  // Multimodal stores end with one more byte for each sequence.
  const uint64_t sequences = header.sequences;
  const uint64_t bounds = header.document_bounds;
  const uint64_t size = sizeof header + 12 * sequences + 8 * bounds;
  if (std::max(sequences, bounds) > index.size() ||
      (index.size() != size && index.size() != size + sequences)) {
    refuse(
        "{}: its {} bytes do not fit the {} sequences in its header: it is cut off or damaged. Copy it "
        "again.",
        path, index.size(), sequences);
  }
  sequence_count_ = static_cast<int64_t>(sequences);
  token_count_ = std::ssize(tokens_.bytes()) / width_;
}

void TokenStore::check_index() const {
  const int64_t last = sequence_count_ - 1;
  // Unsigned, because a damaged entry may overflow.
  const uint64_t described = last < 0 ? 0 : static_cast<uint64_t>(offset_of(last)) + length_of(last) * width_;
  if (const uint64_t size = tokens_.bytes().size(); size != described) {
    refuse("{}: the file has {} bytes, but {} describes {}: {}. Copy both again.", tokens_path(prefix_), size,
           index_path(prefix_), described,
           size < described ? "it is cut off" : "they do not belong together");
  }
  const int64_t step = sequence_count_ <= max_fully_checked_sequences ? 1 : sequence_count_ / samples;
  for (int64_t sequence = 0; sequence <= last; sequence += step) check_sequence(sequence);
}

void TokenStore::check_sequence(int64_t sequence) const {
  const int64_t offset = offset_of(sequence);
  const int64_t length = length_of(sequence);
  const int64_t next = sequence + 1 < sequence_count_ ? offset_of(sequence + 1) : byte_count();
  const bool inside = offset >= 0 && offset <= next && next <= byte_count() && offset % width_ == 0;
  if (!inside || next - offset != length * width_ || (sequence == 0 && offset != 0)) {
    refuse(
        "{}: sequence {} has {} tokens from byte {}, but the next starts at byte {}. Sequences must lie end "
        "to end, so the index is damaged. Copy it again, or tokenize again.",
        index_path(prefix_), sequence, length, offset, next);
  }
}

int64_t TokenStore::length_of(int64_t sequence) const {
  return load<int32_t>(index_.bytes().data() + TokenIndexLayout::length_at(0), sequence);
}

int64_t TokenStore::offset_of(int64_t sequence) const {
  return load<int64_t>(index_.bytes().data() + TokenIndexLayout{sequence_count_}.offset_at(0), sequence);
}

std::string_view TokenStore::type_name() const {
  constexpr std::string_view names[] = {"", "uint8", "int8", "int16", "int32", "int64", "", "", "uint16"};
  return names[static_cast<int>(type_)];
}

int64_t TokenStore::start_of(int64_t sequence) const {
  YOKE_CHECK(sequence >= 0 && sequence <= sequence_count_);
  return sequence == sequence_count_ ? token_count_ : offset_of(sequence) / width_;
}

int64_t TokenStore::sequence_at(int64_t position) const {
  YOKE_CHECK(position >= 0 && position < token_count_);
  // Always start_of(low) <= position < start_of(high).
  int64_t low = 0;
  for (int64_t high = sequence_count_; high - low > 1;) {
    const int64_t middle = low + (high - low) / 2;
    (start_of(middle) <= position ? low : high) = middle;
  }
  return low;
}

int64_t TokenStore::token_at(int64_t position) const {
  YOKE_CHECK(position >= 0 && position < token_count_);
  return with_type(type_, [&]<class T>() -> int64_t { return load<T>(tokens_.bytes().data(), position); });
}

void TokenStore::read(int32_t* out, int64_t first, int64_t count) const {
  YOKE_CHECK(first >= 0 && count >= 0 && count <= token_count_ - first);
  const char* tokens = tokens_.bytes().data();
  with_type(type_, [&]<class T>() {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 token is a number.
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<int32_t>(load<T>(tokens, first + i));
  });
}

void TokenStore::mark_starts(uint8_t* out, int64_t first, int64_t count) const {
  YOKE_CHECK(first >= 0 && count >= 0 && count <= token_count_ - first);
  if (count == 0) return;
  std::fill_n(out, count, 0);
  for (int64_t sequence = sequence_at(first); start_of(sequence) < first + count; ++sequence) {
    check_sequence(sequence);  // Opening a large store checked only a few.
    if (const int64_t start = start_of(sequence); start >= first) out[start - first] = 1;
  }
}

std::optional<int64_t> TokenStore::find_outside(int64_t vocab_size, int64_t first, int64_t count) const {
  YOKE_CHECK(first >= 0 && count >= 0 && count <= token_count_ - first);
  const char* tokens = tokens_.bytes().data();
  return with_type(type_, [&]<class T>() -> std::optional<int64_t> {
    if (std::is_unsigned_v<T> && vocab_size > int64_t{std::numeric_limits<T>::max()}) return std::nullopt;
    for (int64_t i = first; i < first + count; ++i) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 token is a number.
      if (const int64_t id = load<T>(tokens, i); id < 0 || id >= vocab_size) return i;
    }
    return std::nullopt;
  });
}

std::optional<int64_t> TokenStore::scan_for_outside(int64_t vocab_size, int64_t budget) const {
  std::optional<int64_t> found;
  visit_blocks(tokens_.bytes(), width_, budget, [&](int64_t first, std::string_view block) {
    if (!found) found = find_outside(vocab_size, first, std::ssize(block) / width_);
  });
  return found;
}

uint64_t TokenStore::checksum(int64_t budget) const {
  Hasher hasher;
  hasher.add_number(token_count_);
  hasher.add_number(sequence_count_);
  const auto add = [&](int64_t /*first*/, std::string_view block) {
    hasher.add(block.data(), std::ssize(block));
  };
  const std::string_view arrays = index_.bytes().substr(token_index_header_bytes);
  visit_blocks(tokens_.bytes(), width_, budget, add);
  visit_blocks(arrays.substr(0, 4 * sequence_count_), 4, budget, add);
  visit_blocks(arrays.substr(4 * sequence_count_, 8 * sequence_count_), 8, budget, add);
  return hasher.digest();
}

}  // namespace yoke
