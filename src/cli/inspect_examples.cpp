#include "cli/inspect_examples.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/inspect_marks.h"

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
  return with_targets_marked(
      example.ids.size(), [&](size_t count) { return speller.spell(std::span(example.ids).first(count)); },
      [&](size_t i) { return example.is_target[i] != 0; });
}

}  // namespace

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
