#include "cli/inspect_examples.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace yoke {
namespace {

// Decodes as a template wrote the text: with the special tokens, which a tokenizer leaves out.
class Speller {
 public:
  explicit Speller(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
    const std::map<std::string, std::string> files = tokenizer.files();
    const auto found = files.find("tokenizer.json");
    if (found == files.end()) return;
    const JsonValue description = JsonValue::parse(found->second, found->first);
    if (!description.has("added_tokens")) return;
    for (const JsonValue& token : description["added_tokens"].items()) {
      if (token.get("special", false)) names_[token["id"].as<int64_t>()] = token["content"].as<std::string>();
    }
  }

  std::string spell(std::span<const TokenId> ids) const {
    std::string text;
    size_t begin = 0;
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto name = names_.find(ids[i]);
      if (name == names_.end() && !is_silent(ids[i])) continue;
      text += tokenizer_.decode(ids.subspan(begin, i - begin));
      text += name != names_.end() ? name->second : fmt::format("<{}>", ids[i]);
      begin = i + 1;
    }
    return escaped(text + tokenizer_.decode(ids.subspan(begin)));
  }

 private:
  // Twice, since a decoder may strip one leading space.
  bool is_silent(TokenId id) const { return tokenizer_.decode(std::vector{id, id}).empty(); }

  const Tokenizer& tokenizer_;
  std::map<int64_t, std::string> names_;
};

std::string marked(const Example& example, const Speller& speller) {
  const std::string all = speller.spell(example.ids);
  std::string text;
  size_t done = 0;
  bool inside = false;
  for (size_t i = 1; i < example.ids.size(); ++i) {
    if ((example.is_target[i] != 0) == inside) continue;
    // A token may end in the middle of a character.
    const std::string before = speller.spell(std::span(example.ids).first(i));
    auto end = static_cast<size_t>(std::ranges::mismatch(all, before).in1 - all.begin());
    while (end > done && (all[end] & 0xc0) == 0x80) --end;
    end = std::max(end, done);
    text += all.substr(done, end - done) + (inside ? "⟧" : "⟦");
    done = end;
    inside = !inside;
  }
  return text + all.substr(done) + (inside ? "⟧" : "");
}

}  // namespace

std::string escaped(const std::string& text) {
  std::string result;
  for (const unsigned char c : text) {
    result += c == '\n'               ? "\\n"
              : c < 0x20 || c == 0x7f ? fmt::format("\\x{:02x}", c)
                                      : std::string(1, static_cast<char>(c));
  }
  return result;
}

void describe_examples(Report& report, const Dataset& data, std::span<const int64_t> rows, Task task,
                       const Tokenizer& tokenizer) {
  const Speller speller(tokenizer);
  std::vector<std::string> samples;
  std::vector<int64_t> row_of_each;
  Json token_ids = Json::array();
  Json is_target = Json::array();
  for (const int64_t row : rows) {
    const auto examples = std::get<ExampleRow>(data.read_row(row));
    for (size_t i = 0; i < examples.size(); ++i) {
      const char* role = task != Task::dpo ? "" : (i == 0 ? "chosen: " : "rejected: ");
      samples.push_back(role + marked(examples[i], speller));
      row_of_each.push_back(row);
      token_ids.push_back(examples[i].ids);
      is_target.push_back(examples[i].is_target);
    }
  }
  report.structure("example_rows", row_of_each, "shown with --json");
  report.structure("token_ids", token_ids, "shown with --json");
  report.structure("is_target", is_target, "shown with --json");
  report.texts("samples", samples);
}

}  // namespace yoke
