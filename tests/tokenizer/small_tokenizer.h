// Small tokenizers, written as tokenizer.json files.
#pragma once

#include <string>
#include <vector>

#include "support/support.h"
#include "tokenizer/tokenizer.h"

namespace yoke {

using Ids = std::vector<TokenId>;
using Words = std::vector<std::string>;

struct SmallTokenizer {
  std::string stages;   // Members of the top level, as JSON.
  std::string options;  // Members of the model.
  Words merges;         // "a b". The vocabulary gains what they make,
  Words tokens;         // and these.
  // Ids 0 to 255 are the spelt bytes. Otherwise they are "<0x00>" and so on, and printable ASCII follows.
  bool byte_level = true;

  std::string json() const;
  std::unique_ptr<Tokenizer> load() const;
};

// JSON for the stages.
std::string split_stage(std::string_view regex, std::string_view behaviour = "Isolated");
// A "pre_tokenizer" that runs `splits` and then takes bytes, with its "decoder".
std::string byte_level_stages(const Words& splits);

// One that the library trained: "bpe", "unigram", "word" or "char". It replaces "\r\n" and a few characters.
std::string small_sentencepiece_model(const std::string& kind);

// Each token's text.
Words tokens_of(const Tokenizer& tokenizer, std::string_view text);
// Compares it with the tokenizer that its own files give.
void expect_same_after_reload(const Tokenizer& tokenizer);
// A text of up to `most` pieces that lie near the edges of rules and added tokens.
std::string tricky_text(uint64_t seed, int most);

}  // namespace yoke
