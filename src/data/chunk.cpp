#include "data/chunk.h"

#include <simdjson.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/byte_stream.h"
#include "data/example_keys.h"
#include "tokenizer/unicode.h"

namespace yoke {
namespace {

std::string listed(const std::vector<std::string>& names) {
  constexpr size_t most_listed = 100;
  std::vector<std::string> words;
  for (const std::string& name : names) {
    if (words.size() < most_listed) words.push_back(fmt::format("{:?}", name.substr(0, 60)));
  }
  if (names.size() > most_listed) words.push_back(fmt::format("and {} more", names.size() - most_listed));
  return words.empty() ? "none" : join(words);
}

}  // namespace

std::string Chunk::place(const Record& record) const {
  const int64_t number = records_before + (&record - records.data()) + 1;
  if (file->format == TextFormat::parquet) return fmt::format("{}: row {}", file->path, number);

  int64_t line = 1 + lines_before + count_lines(std::string_view(text).substr(0, record.at));
  if (counted_from > 0) {
    const std::unique_ptr<ByteStream> before = open_bytes(*file, 0, counted_from);
    std::string block;
    for (bool more = true; more; block.clear()) {
      more = before->append_to(block, chunk_bytes);
      line += count_lines(block);
    }
  }
  // An array may be all on one line.
  if (file->format == TextFormat::json) return fmt::format("{}:{}: record {}", file->path, line, number);
  return fmt::format("{}:{}", file->path, line);
}

int64_t count_lines(std::string_view text) {
  int64_t lines = 0;
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) ++lines;
  return lines;
}

std::string with_single_quotes(std::string_view text) {
  std::string single;
  single.reserve(text.size());
  for (size_t quote = 0; (quote = text.find('"')) != std::string_view::npos; text.remove_prefix(quote + 2)) {
    single += text.substr(0, quote + 1);
  }
  single += text;
  return single;
}

std::optional<size_t> find_bad_utf8(std::string_view text) {
  if (simdjson::validate_utf8(text.data(), text.size())) return std::nullopt;
  const size_t valid = valid_utf8_size(text);
  return valid < text.size() ? std::optional(valid) : std::nullopt;
}

Fault utf8_fault(char byte) {
  return {
      fmt::format("the byte 0x{:02X} is not UTF-8 here. Convert the file from its encoding, for example with "
                  "`iconv -f WINDOWS-1252 -t UTF-8`.",
                  static_cast<uint8_t>(byte))};
}

Fault missing_field_fault(std::string_view field, std::string_view holder,
                          const std::vector<std::string>& names) {
  const std::string_view task = task_for_keys(names);
  return {fmt::format(
      "there is no field {:?}; the {} has {}. Name the text's field with data.field (or --field).{}", field,
      holder, listed(names),
      task.empty() ? "" : fmt::format(" To fine-tune on records like these, set task={}.", task))};
}

Fault unknown_form_fault(Task task, std::string_view holder, const std::vector<std::string>& names) {
  const std::string_view own = task == Task::dpo ? "dpo" : "sft";
  std::string_view meant = task_for_keys(names);
  if (meant.empty() && std::ranges::count(names, "text") > 0) meant = "pretrain";
  return {fmt::format(
      "the {} has {}, which is no known form for task={}. It takes {}.{}", holder, listed(names), own,
      task == Task::dpo ? "chosen and rejected, alone or with prompt, conversations, instruction or question"
                        : "messages, or conversations, or instruction and output, or prompt and completion",
      meant.empty() || meant == own ? "" : fmt::format(" For records like these, set task={}.", meant))};
}

}  // namespace yoke
