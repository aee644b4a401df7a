#include "tokenizer/small_tokenizer.h"

#include <algorithm>

#include "base/random.h"
#include "base/text.h"
#include "tokenizer/unicode.h"

namespace yoke {
namespace {

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const uint8_t c : text) {
    const bool escaped = c < 0x20 || c == '"' || c == '\\';
    quoted += escaped ? fmt::format("\\u{:04x}", c) : std::string(1, static_cast<char>(c));
  }
  return quoted + "\"";
}

}  // namespace

std::string SmallTokenizer::json() const {
  Words vocab;
  for (int byte = 0; byte < 256; ++byte) {
    vocab.push_back(byte_level ? spell_bytes(std::string(1, static_cast<char>(byte)))
                               : fmt::format("<0x{:02X}>", byte));
  }
  const auto add = [&](const std::string& token) {
    if (std::ranges::find(vocab, token) == vocab.end()) vocab.push_back(token);
  };
  for (char c = '!'; c <= '~'; ++c) add(std::string(1, c));
  for (const std::string& token : tokens) add(token);
  Words rules;
  for (const std::string& merge : merges) {
    add(std::string(merge).erase(merge.find(' '), 1));
    rules.push_back(quote(merge));
  }
  for (size_t id = 0; id < vocab.size(); ++id) vocab[id] = fmt::format("{}: {}", quote(vocab[id]), id);
  return fmt::format(R"({{{}{} "model": {{"type": "BPE", {}{} "vocab": {{{}}}, "merges": [{}]}}}})", stages,
                     stages.empty() ? "" : ",", options, options.empty() ? "" : ",", join(vocab),
                     join(rules));
}

std::unique_ptr<Tokenizer> SmallTokenizer::load() const {
  const TempDir dir;
  return load_tokenizer(dir.write("tokenizer.json", json()));
}

std::string split_stage(std::string_view regex, std::string_view behaviour) {
  return fmt::format(R"({{"type": "Split", "pattern": {{"Regex": {}}}, "behavior": "{}"}})", quote(regex),
                     behaviour);
}

std::string byte_level_stages(const Words& splits) {
  Words stages = splits;
  stages.emplace_back(R"({"type": "ByteLevel", "add_prefix_space": false, "use_regex": false})");
  return R"("decoder": {"type": "ByteLevel"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [)" +
         join(stages) + "]}";
}

std::string small_sentencepiece_model(const std::string& kind) {
  constexpr std::string_view divider = "\n----\n";
  const std::string seed = read_file(source_path("tests/fuzz/seeds/sentencepiece/" + kind));
  const size_t begin = seed.find(divider) + divider.size();
  return seed.substr(begin, seed.rfind(divider) - begin);
}

Words tokens_of(const Tokenizer& tokenizer, std::string_view text) {
  Words tokens;
  for (const TokenId id : tokenizer.encode(text)) tokens.push_back(tokenizer.decode({&id, 1}));
  return tokens;
}

void expect_same_after_reload(const Tokenizer& tokenizer) {
  const TempDir dir;
  for (const auto& [name, content] : tokenizer.files()) dir.write(name, content);
  const auto copy = load_tokenizer(dir.path());
  EXPECT_EQ(copy->fingerprint(), tokenizer.fingerprint());
  EXPECT_EQ(copy->vocab_size(), tokenizer.vocab_size());
  EXPECT_EQ(copy->end_of_text(), tokenizer.end_of_text());
  EXPECT_EQ(copy->padding(), tokenizer.padding());
  EXPECT_EQ(copy->encode(tricky_text(3, 200)), tokenizer.encode(tricky_text(3, 200)));
  EXPECT_EQ(copy->encode("ab ab<|endoftext|>"), tokenizer.encode("ab ab<|endoftext|>"));
  EXPECT_EQ(copy->files(), tokenizer.files());
}

std::string tricky_text(uint64_t seed, int most) {
  static const Words pieces{" ",
                            " ",
                            "  ",
                            "\n",
                            "\r\n",
                            "\t",
                            "a",
                            "the",
                            "S",
                            "'",
                            "'s",
                            "'LL",
                            "'re",
                            "1",
                            "2345",
                            ".",
                            ",",
                            "/",
                            "<",
                            "<s>",
                            "</s>",
                            "<l>",
                            "<r>",
                            "solo",
                            "e",
                            "語",
                            "。",
                            "한",
                            "😀",
                            "\u0301",
                            "\u0338",
                            "\u1161",
                            "ſ",
                            "İ",
                            "ﬁ",
                            "\u00a0",
                            "\u180e",
                            "\u2028",
                            "\u2581",
                            "\uff9e",
                            "\u0663",
                            "a b",
                            "<|endoftext|>"};
  std::string text;
  const uint64_t count = 1 + random_bits(seed, 0) % most;
  for (uint64_t i = 1; i <= count; ++i) text += pieces[random_bits(seed, i) % pieces.size()];
  return text;
}

}  // namespace yoke
