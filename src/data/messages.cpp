#include "data/messages.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/words.h"

namespace yoke {
namespace {

constexpr int max_depth = 64;

struct RoleName {
  std::string_view name;
  std::string_view role;
};

// Many templates pass over a role that they do not know, so only the four that all know reach them.
constexpr RoleName role_names[] = {
    {"system", "system"},     {"developer", "system"},    {"user", "user"},
    {"human", "user"},        {"assistant", "assistant"}, {"gpt", "assistant"},
    {"chatgpt", "assistant"}, {"model", "assistant"},     {"function_call", "assistant"},
    {"tool", "tool"},         {"observation", "tool"},    {"function", "tool"},
    {"ipython", "tool"}};

std::string_view role_of(const std::string& name, const std::string& place) {
  const auto* found = std::ranges::find(role_names, in_lower_case(name), &RoleName::name);
  if (found != std::end(role_names)) return found->role;
  refuse(
      "{} has the unknown role {:?}. Use system, user, assistant or tool, or ShareGPT's human, gpt, "
      "function_call or observation.",
      place, name.substr(0, 60));
}

// Null counts as absent.
const OrderedJson* member_of(const OrderedJson& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

std::string joined_parts(const OrderedJson& parts, const std::string& place) {
  std::string text;
  for (const OrderedJson& part : parts) {
    const OrderedJson* piece = part.is_string() ? &part : member_of(part, "text");
    const OrderedJson* type = member_of(part, "type");
    if (piece == nullptr || (type != nullptr && !text_in(*type, place).ends_with("text"))) {
      refuse(
          R"({} has a part that is not text: {:.60}. Keep only parts like {{"type": "text", "text": ...}}.)",
          place, part.dump());
    }
    text += text_in(*piece, place);
  }
  return text;
}

OrderedJson read_tool_calls(const OrderedJson& value, const std::string& place) {
  OrderedJson calls = unwrapped(value, place);
  if (!calls.is_array()) calls = OrderedJson::array({std::move(calls)});
  for (OrderedJson& call : calls) {
    call = as_function(std::move(call));
    OrderedJson& function = call["function"];
    if (member_of(function, "name") == nullptr) {
      refuse("{} has a call without a name. Write each as an object with name and arguments.", place);
    }
    // OpenAI's are a string, which templates would quote a second time.
    OrderedJson& arguments = function["arguments"];
    arguments = arguments.is_null() || arguments == "" ? OrderedJson::object()
                                                       : unwrapped(arguments, place + ".arguments");
  }
  return calls;
}

OrderedJson read_message(const OrderedJson& given, const std::string& place) {
  const char* role_key = member_of(given, "role") != nullptr ? "role" : "from";
  const char* content_key =
      member_of(given, "value") != nullptr && !given.contains("content") ? "value" : "content";
  if (member_of(given, role_key) == nullptr) {
    refuse("{} has no role. A message is an object with role and content, or with from and value.", place);
  }
  const std::string name = text_in(given[role_key], place + "." + role_key);
  OrderedJson message = make_message(role_of(name, place), "");

  for (const auto& member : given.items()) {
    const std::string& key = member.key();
    const OrderedJson& value = member.value();
    if (value.is_null() || key == role_key || key == "role") continue;
    const std::string inner = place + "." + key;
    if (key == "tool_calls" || key == "function_call" ||
        (key == content_key && in_lower_case(name) == "function_call")) {
      if (value == "") continue;
      if (OrderedJson calls = read_tool_calls(value, inner); !calls.empty())
        message["tool_calls"] = std::move(calls);
    } else if (key != content_key) {
      message[key] = value;
    } else if (message["role"] == "tool" && value.is_object()) {
      message["content"] = value;  // Templates print a tool's result themselves.
    } else {
      message["content"] = value.is_array() ? joined_parts(value, inner) : text_in(value, inner);
    }
  }
  // A reply of null is an empty one, but a message with some other key for its text would be lost.
  const bool names_content = given.contains("content") || given.contains("value");
  if (!names_content && !message.contains("tool_calls") &&
      (message["role"] != "assistant" || given.size() > 1)) {
    refuse("{} has no content. Put its text under content, or under value.", place);
  }
  return message;
}

}  // namespace

OrderedJson parse_ordered(std::string_view text, const std::string& place) {
  // Copying and printing recurse, and the parser itself copies.
  const auto bound_depth = [&](int depth, OrderedJson::parse_event_t, OrderedJson&) {
    if (depth > max_depth) refuse("{} is nested more than {} levels deep.", place, max_depth);
    return true;
  };
  try {
    return OrderedJson::parse(text, bound_depth);
  } catch (const OrderedJson::exception& error) {
    if (text.starts_with("[{'") || text.starts_with("{'") || text.starts_with("[['")) {
      refuse("{} is written as Python prints it, which is not JSON. Write it with json.dumps.", place);
    }
    // The library's message opens with its own code in brackets, and may quote a very long token.
    const std::string_view cause = error.what();
    refuse("{} is not valid JSON: {}.", place, cause.substr(cause.find("] ") + 2, 240));
  }
}

OrderedJson unwrapped(OrderedJson value, const std::string& place) {
  if (value.is_string()) return parse_ordered(value.get_ref<const std::string&>(), place);
  return value;
}

std::string text_in(const OrderedJson& value, const std::string& place) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_number()) refuse("{} must be text, but is {:.60}.", place, value.dump());
  return value.dump();
}

OrderedJson make_message(std::string_view role, std::string content) {
  return {{"role", role}, {"content", std::move(content)}};
}

OrderedJson read_messages(const OrderedJson& value, const std::string& place) {
  if (value.is_object()) return OrderedJson::array({read_message(value, place)});
  if (!value.is_array()) refuse("{} must be a list of messages, but is {:.60}.", place, value.dump());
  OrderedJson messages = OrderedJson::array();
  for (const OrderedJson& message : value) {
    messages.push_back(read_message(message, fmt::format("{}[{}]", place, messages.size())));
  }
  return messages;
}

OrderedJson as_function(OrderedJson described) {
  if (member_of(described, "function") != nullptr) return described;
  return {{"type", "function"}, {"function", std::move(described)}};
}

}  // namespace yoke
