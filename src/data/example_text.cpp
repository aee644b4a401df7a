#include "data/example_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/words.h"
#include "data/example_keys.h"
#include "data/messages.h"

namespace yoke {
namespace {

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\r\n") == std::string_view::npos; }

bool is_one_of(std::string_view key, std::initializer_list<std::string_view> keys) {
  return std::ranges::find(keys, key) != keys.end();
}

// A cell has no type, and these columns may hold either text or messages.
bool holds_messages(std::string_view column, const std::string& text) {
  if (!is_one_of(column, {"prompt", "completion", "chosen", "rejected"})) return false;
  const size_t first = text.find_first_not_of("[ \t\n");
  if (first == std::string::npos || text[first] != '{') return false;
  const auto names = [&](std::string_view key) {
    return text.find(fmt::format("\"{}\":", key)) != std::string::npos ||
           text.find(fmt::format("'{}':", key)) != std::string::npos;
  };
  return (names("role") && (names("content") || names("tool_calls"))) || (names("from") && names("value"));
}

// The members that some form reads, without those that are null.
OrderedJson record_of(const std::vector<Member>& members) {
  OrderedJson record = OrderedJson::object();
  for (const Member& member : members) {
    if (!is_example_key(member.key)) continue;
    const std::string key = in_lower_case(member.key);
    OrderedJson value = member.is_json || holds_messages(key, member.value) ? parse_ordered(member.value, key)
                                                                            : OrderedJson(member.value);
    if (is_one_of(key, {"messages", "conversations", "history", "tools", "chat_template_kwargs"})) {
      if (value == "") continue;
      value = unwrapped(std::move(value), key);
    }
    if (value.is_null()) continue;
    if (record.contains(key)) refuse("two keys are named {:?}, whatever their case. Rename one.", key);
    record[key] = std::move(value);
  }
  return record;
}

std::string text_under(const OrderedJson& record, const char* key) {
  return record.contains(key) ? text_in(record[key], key) : "";
}

// Text is one message of this role.
OrderedJson messages_under(const OrderedJson& record, const char* key, std::string_view role) {
  if (record.contains(key) && record[key].is_structured()) return read_messages(record[key], key);
  return OrderedJson::array({make_message(role, text_under(record, key))});
}

OrderedJson joined(OrderedJson first, const OrderedJson& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

const char* conversation_key(const OrderedJson& record) {
  if (record.contains("messages")) return "messages";
  return record.contains("conversations") ? "conversations" : nullptr;
}

bool is_alpaca(const OrderedJson& record) {
  return record.contains("instruction") || record.contains("question") ||
         (record.contains("input") && !record.contains("prompt"));
}

OrderedJson alpaca_prompt(const OrderedJson& record) {
  OrderedJson messages = OrderedJson::array();
  for (const OrderedJson& turn : record.value("history", OrderedJson::array())) {
    if (!turn.is_array() || turn.size() != 2) {
      refuse("history must be a list of [question, answer] pairs, but has {:.60}.", turn.dump());
    }
    messages.push_back(make_message("user", text_in(turn[0], "a question of history")));
    messages.push_back(make_message("assistant", text_in(turn[1], "an answer of history")));
  }
  std::string question = text_under(record, record.contains("instruction") ? "instruction" : "question");
  if (const std::string input = text_under(record, "input"); !is_blank(input)) {
    question += question.empty() ? input : '\n' + input;
  }
  messages.push_back(make_message("user", question));
  return messages;
}

std::string tools_of(const OrderedJson& record) {
  OrderedJson tools = record.value("tools", OrderedJson::array());
  if (!tools.is_array()) refuse("tools must be a list, but is {:.60}.", tools.dump());
  for (OrderedJson& tool : tools) {
    tool = unwrapped(std::move(tool), "tools");
    // ShareGPT lists bare functions.
    if (record.contains("conversations")) tool = as_function(std::move(tool));
  }
  return tools.empty() ? "" : tools.dump();
}

std::string variables_of(const OrderedJson& record) {
  const OrderedJson variables = record.value("chat_template_kwargs", OrderedJson::object());
  if (!variables.is_object())
    refuse("chat_template_kwargs must be an object, but is {:.60}.", variables.dump());
  return variables.empty() ? "" : variables.dump();
}

// OpenAI's way to keep a reply as context alone.
bool is_untrained(const OrderedJson& message) {
  const OrderedJson weight = message.value("weight", OrderedJson(1));
  if (weight != 0 && weight != 1) refuse("a reply's weight must be 0 or 1, but is {:.60}.", weight.dump());
  return weight == 0;
}

// A missing column would otherwise train replies to nothing.
bool has_only_blank_questions(const OrderedJson& messages) {
  bool has_question = false;
  for (const OrderedJson& message : messages) {
    if (message["role"] != "user") continue;
    if (!is_blank(message["content"].get_ref<const std::string&>())) return false;
    has_question = true;
  }
  return has_question;
}

// The first `prompt_size` messages of each of `wholes` are the same, and are not trained.
ExampleText chat_text(const OrderedJson& record, std::vector<OrderedJson> wholes, int64_t prompt_size) {
  const std::string system = text_under(record, "system");
  if (!system.empty() && (wholes[0].empty() || wholes[0][0]["role"] != "system")) {
    for (OrderedJson& whole : wholes) whole.insert(whole.begin(), make_message("system", system));
    ++prompt_size;
  }
  ExampleText text{.prompt = OrderedJson(wholes[0].cbegin(), wholes[0].cbegin() + prompt_size).dump(),
                   .tools = tools_of(record),
                   .variables = variables_of(record),
                   .first_trained = prompt_size};
  for (const OrderedJson& whole : wholes) {
    bool has_answer = false;
    for (int64_t i = prompt_size; i < std::ssize(whole); ++i) {
      const OrderedJson& message = whole[i];
      if (message["role"] != "assistant") continue;
      if (wholes.size() == 1 && is_untrained(message)) {
        text.untrained.push_back(i);
      } else if (message.contains("tool_calls") ||
                 !is_blank(message["content"].get_ref<const std::string&>())) {
        has_answer = true;
      }
    }
    if (!has_answer || has_only_blank_questions(whole)) text.is_empty = true;
    text.wholes.push_back(whole.dump());
  }
  return text;
}

ExampleText plain_text(const std::string& prompt, const std::vector<std::string>& answers) {
  ExampleText text{.is_plain = true, .prompt = prompt, .is_empty = std::ranges::any_of(answers, is_blank)};
  for (const std::string& answer : answers) text.wholes.push_back(prompt + answer);
  return text;
}

// A system prompt and tools have no place but in a template.
bool is_plain(const OrderedJson& record, std::initializer_list<const char*> keys) {
  return !record.contains("system") && !record.contains("tools") &&
         std::ranges::none_of(
             keys, [&](const char* key) { return record.contains(key) && record[key].is_structured(); });
}

[[noreturn]] void refuse_form(const std::vector<Member>& members, Task task) {
  std::vector<std::string> keys;
  keys.reserve(members.size());
  for (const Member& member : members) {
    const bool lacks_value = is_example_key(member.key) && is_one_of(member.value, {"", "\"\"", "null"});
    keys.push_back(lacks_value ? member.key + " (no value)" : member.key);
  }
  refuse("{}", unknown_form_fault(task, "record", keys).cause);
}

ExampleText read_sft(const OrderedJson& record, const std::vector<Member>& members) {
  if (record.contains("prompt") && record.contains("completion")) {
    if (is_plain(record, {"prompt", "completion"})) {
      return plain_text(text_under(record, "prompt"), {text_under(record, "completion")});
    }
    const OrderedJson prompt = messages_under(record, "prompt", "user");
    return chat_text(record,
                     std::vector(1, joined(prompt, messages_under(record, "completion", "assistant"))),
                     std::ssize(prompt));
  }
  if (const char* key = conversation_key(record)) {
    const OrderedJson messages = read_messages(record[key], key);
    const bool is_answered = !messages.empty() && messages.back()["role"] == "assistant";
    if (record.contains("chosen") && !is_answered) refuse_form(members, Task::sft);
    return chat_text(record, std::vector(1, messages), 0);
  }
  if (!is_alpaca(record) || !record.contains("output")) refuse_form(members, Task::sft);
  OrderedJson messages = alpaca_prompt(record);
  messages.push_back(make_message("assistant", text_under(record, "output")));
  return chat_text(record, std::vector(1, messages), 0);
}

[[noreturn]] void refuse_no_prompt() {
  refuse(
      "the pair has no prompt, and chosen and rejected do not begin alike. Put the prompt under prompt, "
      "conversations, instruction or question.");
}

// The prompt ends where trl ends it: before the first character that differs, and before a space ahead of it.
ExampleText with_implicit_prompt(const std::string& chosen, const std::string& rejected) {
  if (is_blank(chosen) || is_blank(rejected)) return plain_text("", {chosen, rejected});
  size_t size = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  const bool differs = size < std::min(chosen.size(), rejected.size());
  if (!differs) --size;
  while (size > 0 && (chosen[size] & 0xC0) == 0x80) --size;
  if (differs && size > 0 && chosen[size - 1] == ' ') --size;
  if (size == 0) refuse_no_prompt();
  return plain_text(chosen.substr(0, size), {chosen.substr(size), rejected.substr(size)});
}

OrderedJson pair_prompt(const OrderedJson& record) {
  if (record.contains("prompt")) return messages_under(record, "prompt", "user");
  if (const char* key = conversation_key(record)) return read_messages(record[key], key);
  return is_alpaca(record) ? alpaca_prompt(record) : OrderedJson::array();
}

ExampleText read_pair(const OrderedJson& record, const std::vector<Member>& members) {
  if (!record.contains("chosen") || !record.contains("rejected")) refuse_form(members, Task::dpo);
  if (is_plain(record, {"prompt", "chosen", "rejected"})) {
    const std::string chosen = text_under(record, "chosen");
    const std::string rejected = text_under(record, "rejected");
    if (record.contains("prompt")) return plain_text(text_under(record, "prompt"), {chosen, rejected});
    if (conversation_key(record) == nullptr && !is_alpaca(record))
      return with_implicit_prompt(chosen, rejected);
  }
  const OrderedJson chosen = messages_under(record, "chosen", "assistant");
  const OrderedJson rejected = messages_under(record, "rejected", "assistant");
  // Whole conversations hold their prompt, whatever the record repeats of it beside them.
  if (!chosen.empty() && chosen[0]["role"] != "assistant") {
    int64_t size = 0;
    while (size + 1 < std::min(std::ssize(chosen), std::ssize(rejected)) && chosen[size] == rejected[size])
      ++size;
    if (size == 0 && chosen.size() > 1 && rejected.size() > 1) refuse_no_prompt();
    return chat_text(record, {chosen, rejected}, size);
  }
  const OrderedJson prompt = pair_prompt(record);
  if (prompt.empty()) refuse_no_prompt();
  return chat_text(record, {joined(prompt, chosen), joined(prompt, rejected)}, std::ssize(prompt));
}

}  // namespace

ExampleText read_example(const std::vector<Member>& members, Task task) {
  const OrderedJson record = record_of(members);
  return task == Task::dpo ? read_pair(record, members) : read_sft(record, members);
}

}  // namespace yoke
