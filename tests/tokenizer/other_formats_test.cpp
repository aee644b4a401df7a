// SentencePiece models and tiktoken's rank files. tests/interop compares their ids with the libraries'.
#include "tokenizer/small_tokenizer.h"

namespace yoke {
namespace {

std::unique_ptr<Tokenizer> load_content(std::string_view content, const TokenizerOptions& options = {}) {
  const TempDir dir;
  return load_tokenizer(dir.write("tokenizer.model", content), options);
}

TEST(SentencePiece, EachKindNormalizesAndSurvivesItsOwnFiles) {
  for (const char* kind : {"bpe", "unigram", "word", "char"}) {
    SCOPED_TRACE(kind);
    const auto tokenizer = load_content(small_sentencepiece_model(kind));
    EXPECT_EQ(tokenizer->decode(tokenizer->encode("  the\u00a0 tea\r\n\ufb01rst ")), "the tea first");
    EXPECT_EQ(tokenizer->encode(" "), Ids{});
    EXPECT_EQ(tokenizer->end_of_text(), 2);
    EXPECT_EQ(tokenizer->padding(), 3);
    EXPECT_TRUE(refuses([&] { tokenizer->encode("tea \xff"); }, {"UTF-8", "byte 4"}));
    expect_same_after_reload(*tokenizer);
  }
}

TEST(SentencePiece, OnlyAFolderTakesSettingsFromTheConfig) {
  const TempDir dir;
  const Path model = dir.write("tokenizer.model", small_sentencepiece_model("bpe"));
  dir.write("tokenizer_config.json", R"({"add_bos_token": true, "eos_token": "<l>"})");
  Ids ids = load_tokenizer(model)->encode("the tea");
  ids.insert(ids.begin(), 1);
  const auto tokenizer = load_tokenizer(dir.path());
  EXPECT_EQ(tokenizer->encode("the tea"), ids);
  EXPECT_EQ(tokenizer->end_of_text(), 4);
  expect_same_after_reload(*tokenizer);
}

TEST(SentencePiece, ACutOffModelIsRefused) {
  const std::string model = small_sentencepiece_model("bpe");
  for (size_t size = 16; size < model.size(); size += 7) {
    EXPECT_TRUE(refuses([&] { load_content(model.substr(0, size)); }, {"tokenizer.model", "cut off"}))
        << size;
  }
  EXPECT_TRUE(
      refuses([&] { load_content(model + "\x0a\xff\xff\xff\xff\xff\x7f"); }, {"claims 4398046511103"}));
}

// Ranks 256 to 258 are "ab", "bc" and "abc".
std::string small_ranks(std::string_view form = "{} {}\n") {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  Words tokens;
  for (int byte = 0; byte < 256; ++byte)
    tokens.push_back({digits[byte / 4], digits[byte % 4 * 16], '=', '='});
  tokens.insert(tokens.end(), {"YWI=", "YmM=", "YWJj"});
  std::string text;
  for (size_t rank = 0; rank < tokens.size(); ++rank)
    text += fmt::format(fmt::runtime(form), tokens[rank], rank);
  return text;
}

TEST(Tiktoken, EachSetOfRulesHasItsSpecialTokensAndSurvivesItsOwnFiles) {
  struct Case {
    std::string rules;
    TokenId end;
    int64_t size;
    TokenId abc = 258;
  };
  for (const Case& known :
       {Case{"gpt2", 259, 260}, Case{"cl100k", 260, 280}, Case{"o200k", 260, 280}, Case{"llama3", 260, 515},
        Case{"qwen", 259, 467}, Case{"megatron-v1", 2, 1259, 1258}, Case{"megatron-v2", 2, 1259, 1258}}) {
    SCOPED_TRACE(known.rules);
    const auto tokenizer = load_content(small_ranks(), {known.rules});
    EXPECT_EQ(tokenizer->encode("abcabc"), (Ids{known.abc, known.abc}));
    EXPECT_EQ(tokenizer->end_of_text(), known.end);
    EXPECT_EQ(tokenizer->vocab_size(), known.size);
    expect_same_after_reload(*tokenizer);
  }
}

TEST(Tiktoken, MegatronsListIsCutToTheSize) {
  std::string list = "[" + small_ranks(R"({{"token_bytes": "{}", "rank": {}, "token_str": null}},)");
  list.back() = ']';
  const auto tokenizer = load_content(list, {"megatron-v2", 1257});
  EXPECT_EQ(tokenizer->encode("abc</s>"), (Ids{1256, 1000 + 'c', 2}));
  EXPECT_EQ(tokenizer->padding(), 4);
  EXPECT_TRUE(refuses([&] { load_content(list, {"megatron-v2", 1260}); }, {"tokenizer_size", "to 1259"}));
}

TEST(Tiktoken, UntidyFilesGiveTheSameTokenizer) {
  EXPECT_EQ(load_content("\ufeff\r\n" + small_ranks("{}\t{} \r\n\r\n"), {"gpt2"})->fingerprint(),
            load_content(small_ranks(), {"gpt2"})->fingerprint());
}

TEST(Tiktoken, ABadLineIsRefusedWithItsNumber) {
  const std::string long_token = std::string(2000, 'A') + " 259";
  for (const char* line : {"YQ", "Y!== 259", "eHk= -1", "eHk= 7", "eHk= 99999999999", long_token.c_str()}) {
    EXPECT_TRUE(refuses([&] { load_content(small_ranks() + line, {"gpt2"}); }, {"tokenizer.model:260"}))
        << line;
  }
  EXPECT_TRUE(refuses([] { load_content(small_ranks() + "YWI= 259", {"gpt2"}); }, {"two ids"}));
  EXPECT_TRUE(refuses([] { load_content("AA== 0\n", {"gpt2"}); }, {"byte 0x01"}));
}

TEST(TokenizerOptions, AreHonouredOrRefused) {
  EXPECT_TRUE(refuses([] { load_content(small_ranks()); }, {"tokenizer_rules", "cl100k"}));
  EXPECT_TRUE(refuses([] { load_content(small_ranks(), {"novel"}); }, {"novel", "cl100k"}));
  EXPECT_TRUE(refuses([] { load_content(small_ranks(), {"gpt2", 258}); }, {"tokenizer_size"}));
  EXPECT_TRUE(refuses([] { load_tokenizer("bytes", {"gpt2"}); }, {"tokenizer_rules"}));
  EXPECT_TRUE(refuses([] { load_content(SmallTokenizer{}.json(), {"", 300}); }, {"tokenizer_size"}));
  EXPECT_TRUE(refuses([] { load_content(small_sentencepiece_model("bpe"), {"gpt2"}); }, {"tokenizer_rules"}));
}

TEST(Load, VocabAndMergesMayLieApart) {
  const TempDir dir;
  const std::string vocab = dir.write("a,b/words", R"({"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3})");
  const auto tokenizer = load_tokenizer(vocab + "," + dir.write("c/pairs", "a b\n").string());
  EXPECT_EQ(tokenizer->encode("aab"), (Ids{0, 2}));
  EXPECT_EQ(tokenizer->end_of_text(), 3);
  expect_same_after_reload(*tokenizer);
  EXPECT_TRUE(refuses([&] { load_tokenizer(vocab + ",typo.txt"); }, {"typo.txt"}));
}

TEST(Load, AFileOrAnIdOfAbsurdSizeIsRefusedAtOnce) {
  const TempDir dir;
  File::create(dir / "large.json").truncate(int64_t{1} << 36);
  EXPECT_TRUE(refuses([&] { load_tokenizer(dir / "large.json"); }, {"large.json", "256"}));
  EXPECT_TRUE(refuses([] { load_content(R"({"model": {"vocab": {"a": 16000000}, "merges": []}})"); },
                      {"vocab.a", "16000000"}));
  EXPECT_TRUE(
      refuses([] { load_content("version https://git-lfs.github.com/spec/v1\n"); }, {"git lfs pull"}));
}

}  // namespace
}  // namespace yoke
