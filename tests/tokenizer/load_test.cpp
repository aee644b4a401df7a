#include "base/thread_pool.h"
#include "tokenizer/small_tokenizer.h"

namespace yoke {
namespace {

constexpr std::string_view vocab = R"({"a": 0, "b": 1, "ab": 2, "Ġ": 3, "Ġab": 4, "<|endoftext|>": 5})";
constexpr std::string_view merges = "#version: 0.2\na b\nĠ ab\n";

std::unique_ptr<Tokenizer> load_files(const std::map<std::string, std::string_view>& files) {
  const TempDir dir;
  for (const auto& [name, content] : files) dir.write(name, content);
  return load_tokenizer(dir.path());
}

TEST(Bytes, TakesAnyBytesAndNeverTheEndTokensName) {
  const auto bytes = load_tokenizer("bytes");
  EXPECT_EQ(bytes->encode(std::string("a\xff\0", 3)), (Ids{97, 255, 0}));
  EXPECT_EQ(bytes->encode("<|endoftext|>").size(), 13);
  EXPECT_EQ(bytes->decode(Ids{97, 256, 255, 300}), "a\xff");
  EXPECT_EQ(bytes->vocab_size(), 257);
  EXPECT_EQ(bytes->end_of_text(), 256);
  expect_same_after_reload(*bytes);
}

TEST(Published, Gpt2GivesItsKnownIds) {
  SKIP_WITHOUT_SHARED("tokenizers/gpt2-legacy");
  const auto gpt2 = load_tokenizer(shared_path("tokenizers/gpt2-legacy/vocab.json"));
  const Ids ids{15496, 11, 995, 0, 50256, 47249, 222};
  EXPECT_EQ(gpt2->encode("Hello, world!<|endoftext|>😀"), ids);
  EXPECT_EQ(gpt2->decode(ids), "Hello, world!😀");
  EXPECT_EQ(gpt2->decode(Ids{47249}), "\xf0\x9f\x98");
  EXPECT_EQ(gpt2->vocab_size(), 50257);
  EXPECT_EQ(gpt2->end_of_text(), 50256);
  expect_same_after_reload(*gpt2);
}

TEST(Published, Llama2GivesItsKnownIds) {
  SKIP_WITHOUT_SHARED("tokenizers/llama2");
  const auto llama = load_tokenizer(shared_path("tokenizers/llama2/tokenizer.json"));
  const Ids ids{1, 15043, 29892, 3186, 29991, 13, 243, 162, 155, 131};
  EXPECT_EQ(llama->encode("Hello, world!\n😀"), ids);
  EXPECT_EQ(llama->decode(ids), "Hello, world!\n😀");
  EXPECT_EQ(llama->encode(""), Ids{1});
  EXPECT_EQ(llama->end_of_text(), 2);
  expect_same_after_reload(*llama);
}

TEST(Load, MergesAsTextOrAsPairsAreOneTokenizer) {
  const auto with = [](const std::string& list) {
    const auto text = R"({"model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": )" + list + "}}";
    return load_files({{"tokenizer.json", text}});
  };
  EXPECT_EQ(with(R"(["a b"])")->encode("aab"), (Ids{0, 2}));
  EXPECT_EQ(with(R"([["a", "b"]])")->encode("aab"), (Ids{0, 2}));
  EXPECT_EQ(with(R"(["a b"])")->fingerprint(), with(R"([["a", "b"]])")->fingerprint());
  EXPECT_NE(with(R"(["a b"])")->fingerprint(), with("[]")->fingerprint());
  EXPECT_TRUE(refuses([&] { with(R"(["a b", "b a"])"); }, {"model.merges[1]", "\"ba\""}));
  EXPECT_TRUE(refuses([&] { with(R"(["ab"])"); }, {"model.merges[0]", "two tokens"}));
}

TEST(Load, UnknownPartsAreRefusedByName) {
  for (const std::string part : {"normalizer", "pre_tokenizer", "post_processor", "decoder"}) {
    const SmallTokenizer small{.stages = "\"" + part + R"(": {"type": "Novel"})"};
    EXPECT_TRUE(refuses([&] { small.load(); }, {"tokenizer.json", part, "Novel"}));
  }
  EXPECT_TRUE(refuses([] { SmallTokenizer{.options = R"("dropout": 0.1)"}.load(); }, {"model.dropout"}));
  EXPECT_TRUE(refuses([] { SmallTokenizer{.options = R"("end_of_word_suffix": "w")"}.load(); },
                      {"end_of_word_suffix"}));
  EXPECT_TRUE(refuses(
      [] {
        load_files({{"tokenizer.json", R"({"model": {"type": "Unigram"}})"}});
      },
      {"Unigram"}));
}

TEST(Load, EndlessStagesAreRefused) {
  const SmallTokenizer small{.stages = byte_level_stages(Words(300, R"({"type": "Digits"})"))};
  EXPECT_TRUE(refuses([&] { small.load(); }, {"pretokenizers[256]", "256 stages"}));
}

TEST(Load, MissingOrDamagedFilesAreRefused) {
  const TempDir dir;
  EXPECT_EQ(find_tokenizer(dir.path()), nullptr);
  EXPECT_TRUE(refuses([&] { load_tokenizer(dir.path()); }, {"no tokenizer.json"}));
  EXPECT_TRUE(refuses([&] { load_tokenizer(dir / "typo.json"); }, {"typo.json", "no such"}));
  EXPECT_TRUE(refuses(
      [] {
        load_files({{"tokenizer.json", "{\"model\": {"}});
      },
      {"tokenizer.json", "cut off"}));
  EXPECT_TRUE(refuses([] { load_files({{"vocab.json", vocab}}); }, {"no merges.txt"}));
  for (const char* line : {"a", "a b ab", "a c", "a \xff"}) {
    const std::string text = std::string("a b\r\n") + line;
    EXPECT_TRUE(refuses(
        [&] {
          load_files({{"vocab.json", vocab}, {"merges.txt", text}});
        },
        {"merges.txt:2"}));
  }
  for (const char* entries : {R"({"a": -1})", R"({"a": 4000000000})", R"({"a": 0, "b": 0})", "[]"}) {
    EXPECT_TRUE(refuses([&] { load_files({{"vocab.json", entries}, {"merges.txt", ""}}); }, {"vocab.json"}));
  }
}

TEST(VocabAndMerges, UntidyFilesGiveTheSameTokenizer) {
  const auto clean = load_files({{"vocab.json", vocab}, {"merges.txt", merges}});
  EXPECT_EQ(clean->encode("ab ab<|endoftext|>"), (Ids{2, 4, 5}));
  const std::string marked = "\ufeff" + std::string(vocab);
  for (const char* text : {"\ufeff#version: 0.2\r\na b\r\n\r\nĠ ab\r\n", "a b \nĠ ab"}) {
    EXPECT_EQ(load_files({{"vocab.json", marked}, {"merges.txt", text}})->fingerprint(),
              clean->fingerprint());
  }
}

TEST(VocabAndMerges, TheConfigsSettingsAreHonouredOrRefused) {
  const auto with = [](std::string_view config) {
    return load_files({{"vocab.json", vocab}, {"merges.txt", merges}, {"tokenizer_config.json", config}});
  };
  const auto tokenizer = with(R"({"add_bos_token": true, "add_prefix_space": true, "pad_token": "<pad>",
                                  "added_tokens_decoder": {"6": {"content": "<new>"}}})");
  EXPECT_EQ(tokenizer->encode("ab<new><pad>"), (Ids{5, 4, 6, 7}));
  EXPECT_EQ(tokenizer->decode(Ids{5, 2, 6, 7}), "ab<new>");
  expect_same_after_reload(*tokenizer);
  EXPECT_TRUE(refuses([&] { with(R"({"tokenizer_class": "CLIPTokenizer"})"); }, {"CLIPTokenizer"}));
}

TEST(EndOfText, ComesFromTheTokenizersFilesThenTheModelsThenItsName) {
  const std::string json =
      SmallTokenizer{.stages = byte_level_stages({}), .tokens = {"</s>", "<a>", "<b>"}}.json();
  std::map<std::string, std::string_view> files{{"tokenizer.json", json}};
  const auto expect_end = [&](const std::string& name, std::string_view content, TokenId id) {
    files[name] = content;
    const auto tokenizer = load_files(files);
    EXPECT_EQ(tokenizer->end_of_text(), id) << content;
    expect_same_after_reload(*tokenizer);
  };
  expect_end("config.json", R"({"eos_token_id": 50256})", 256);
  expect_end("config.json", R"({"eos_token_id": [257, 256]})", 257);
  expect_end("tokenizer_config.json", R"({"eos_token": "<b>"})", 258);
  expect_end("special_tokens_map.json", R"({"eos_token": {"content": "<a>"}})", 257);
  files["special_tokens_map.json"] = R"({"eos_token": "<c>"})";
  EXPECT_TRUE(refuses([&] { load_files(files); }, {"special_tokens_map.json", "<c>"}));
  EXPECT_EQ(SmallTokenizer{}.load()->end_of_text(), std::nullopt);
}

TEST(Files, CarryTheSideFilesUnchanged) {
  const std::string json = SmallTokenizer{.tokens = {"</s>"}}.json();
  const std::map<std::string, std::string_view> files{
      {"tokenizer.json", json},
      {"tokenizer_config.json", R"({"tokenizer_class":"LlamaTokenizer",  "eos_token":"</s>"})"},
      {"chat_template.jinja", "{{ messages }}\r\n"},
      {"additional_chat_templates/tools.jinja", "{{ tools }}"}};
  EXPECT_EQ(load_files(files)->files(), (std::map<std::string, std::string>(files.begin(), files.end())));
}

TEST(Encode, TextThatIsNotUtf8IsRefusedWithItsOffset) {
  const auto tokenizer = SmallTokenizer{.stages = byte_level_stages({})}.load();
  for (const char* bad : {"\xff", "\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\x80 more text"}) {
    EXPECT_TRUE(refuses([&] { tokenizer->encode(std::string("ten bytes ") + bad); }, {"UTF-8", "byte 10"}));
  }
}

TEST(Encode, ThreadsAndOtherTokenizersDoNotDisturbIt) {
  const auto joins =
      SmallTokenizer{.stages = byte_level_stages({split_stage(".{2}")}), .merges = {"a b"}}.load();
  const auto plain = SmallTokenizer{.stages = byte_level_stages({split_stage(".{2}")})}.load();
  ThreadPool(3).run(60, [&](int64_t, int) {
    EXPECT_EQ(joins->encode("abab"), (Ids{256, 256}));
    EXPECT_EQ(plain->encode("abab"), (Ids{'a', 'b', 'a', 'b'}));
  });
}

}  // namespace
}  // namespace yoke
