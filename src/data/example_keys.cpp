#include "data/example_keys.h"

#include <algorithm>
#include <iterator>

#include "base/words.h"

namespace yoke {
namespace {

constexpr std::string_view marking_keys[] = {"messages", "conversations", "completion", "output", "chosen"};
constexpr std::string_view other_keys[] = {"prompt",   "instruction", "input", "history",
                                           "question", "rejected",    "tools", "chat_template_kwargs",
                                           "system"};

}  // namespace

bool marks_examples(std::string_view key) {
  return std::ranges::find(marking_keys, in_lower_case(key)) != std::end(marking_keys);
}

bool is_example_key(std::string_view key) {
  return marks_examples(key) || std::ranges::find(other_keys, in_lower_case(key)) != std::end(other_keys);
}

std::string_view task_for_keys(const std::vector<std::string>& keys) {
  const auto has = [&](std::string_view key) {
    return std::ranges::find(keys, key, in_lower_case) != keys.end();
  };
  if (has("chosen") && has("rejected")) return "dpo";
  const bool is_example = has("messages") || has("conversations") || (has("prompt") && has("completion")) ||
                          (has("instruction") && has("output"));
  return is_example ? "sft" : "";
}

}  // namespace yoke
