#include <yoke/yoke.h>

#include <charconv>
#include <variant>

#include "api/errors.h"
#include "base/error.h"
#include "base/text.h"
#include "train/writer.h"

namespace yoke::v1 {
namespace {

void read_option(const std::string& /*name*/, const std::string& text, std::string* value) { *value = text; }

void read_option(const std::string& name, const std::string& text, bool* value) {
  if (text != "true" && text != "false") refuse("{} is \"{}\". Give true or false.", name, text);
  *value = text == "true";
}

template <class Number>
void read_option(const std::string& name, const std::string& text, Number* value) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, *value);
  if (error != std::errc() || stop != end)
    refuse("{} is \"{}\". Give a {}number.", name, text, std::is_integral_v<Number> ? "whole " : "");
}

Writing writing_of(const std::string& model, const Generator::Options& options) {
  Writing w{.model = model, .has_system = options.contains("system")};
  const std::map<std::string, std::variant<bool*, int64_t*, double*, std::string*>> fields = {
      {"chat", &w.chat},
      {"system", &w.system},
      {"chat-template", &w.chat_template},
      {"max-tokens", &w.max_tokens},
      {"temperature", &w.temperature},
      {"top-k", &w.shortlist.top_k},
      {"top-p", &w.shortlist.top_p},
      {"seed", &w.seed},
      {"tokenizer", &w.tokenizer},
      {"base", &w.base},
      {"device", &w.device},
      {"precision", &w.precision},
      {"threads", &w.threads}};
  for (const auto& option : options) {
    const auto field = fields.find(option.first);
    if (field == fields.end()) {
      std::vector<std::string> names;
      for (const auto& known : fields) names.push_back(known.first);
      refuse("{} is no option of a Generator. They are {}.", option.first, join(names));
    }
    std::visit([&](auto* value) { read_option(option.first, option.second, value); }, field->second);
  }
  return w;
}

}  // namespace

struct Generator::State {
  std::unique_ptr<Writer> writer;
};

Generator::Generator(const std::string& model, const Options& options) : state_(std::make_unique<State>()) {
  with_public_errors([&] { state_->writer = Writer::open(writing_of(model, options), {}); });
}

Generator::~Generator() = default;
Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;

Generation Generator::generate(const std::string& prompt) {
  if (!state_) throw Error("this Generator was moved from. Call the one that it was moved to.");
  Written written;
  with_public_errors([&] { written = state_->writer->answer(prompt, "the prompt"); });
  return {std::move(written.text),
          std::move(written.token_ids),
          written.ended,
          {{"prompt_tokens", static_cast<double>(written.prompt_tokens)},
           {"cached_tokens", static_cast<double>(written.cached_tokens)}}};
}

}  // namespace yoke::v1
