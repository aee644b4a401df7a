#include "tokenizer/chat_format.h"

#include <algorithm>

#include "base/error.h"
#include "tokenizer/chat_encoder.h"
#include "tokenizer/small_tokenizer.h"

namespace yoke {
namespace {

// Ids 0 to 255 are bytes. "\n\n" and " H" are tokens, and every document gets <s>.
constexpr TokenId start_id = 258;
constexpr TokenId eos_id = 259;
constexpr TokenId end_id = 260;
constexpr std::string_view special_stages = R"(,
  "added_tokens": [{"id": 258, "content": "<s>", "special": true}, {"id": 259, "content": "</s>", "special": true},
                   {"id": 260, "content": "<|im_end|>", "special": true}],
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [258]}},
                     "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]})";

std::string turns(std::string_view body = "{{ m.content }}", std::string_view last = "") {
  return fmt::format("{}{}{}{}{}", "{{ bos_token }}{% for m in messages %}<{{ m.role }}>{{ '\\n' }}", body,
                     "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<assistant>\n{% else %}", last,
                     "{% endif %}");
}

// The user and the assistant speak by turns. The texts are spelt as in JSON.
Chat chat_of(const Words& texts) {
  std::string messages;
  for (size_t i = 0; i < texts.size(); ++i) {
    messages += fmt::format(R"({}{{"role": "{}", "content": "{}"}})", i == 0 ? "[" : ",",
                            i % 2 == 0 ? "user" : "assistant", texts[i]);
  }
  return {.messages = messages + "]"};
}

class ChatFormatTest : public testing::Test {
 protected:
  ChatFormatTest() {
    const SmallTokenizer small{
        .stages = byte_level_stages({split_stage(R"( ?\w+|\s+(?!\S)|\s+|.)")}) + std::string(special_stages),
        .merges = {"\u010a \u010a", "\u0120 H"}};
    dir.write("tokenizer.json", small.json());
    configure("");
  }

  void configure(std::string_view more) {
    dir.write("tokenizer_config.json",
              fmt::format(R"({{"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"{}}})", more));
    tokenizer = load_tokenizer(dir.path());
  }
  std::unique_ptr<ChatFormat> open(std::string_view source) {
    return open_chat_format(*tokenizer, dir.write("t.jinja", source));
  }

  // The text of each run of targets.
  Words targets(const Example& example) const {
    Words runs;
    for (size_t i = 0; i < example.ids.size(); ++i) {
      if (example.is_target[i] == 0) continue;
      if (i == 0 || example.is_target[i - 1] == 0) runs.emplace_back();
      const TokenId id = example.ids[i];
      runs.back() += id == end_id ? "$" : id == tokenizer->end_of_text() ? "#" : tokenizer->decode(Ids{id});
    }
    return runs;
  }
  Words targets(std::string_view source, const Words& texts) {
    return targets(open(source)->encode(chat_of(texts)));
  }

  TempDir dir;
  std::unique_ptr<Tokenizer> tokenizer;
};

TEST_F(ChatFormatTest, AChatOpensWithOneStartToken) {
  ASSERT_EQ(tokenizer->encode("a").front(), start_id);
  for (const auto& format : {open(turns()), open_chat_format(*tokenizer, "chatml")}) {
    for (const Ids& ids : {format->encode(chat_of({"q", "a"})).ids, format->prompt(chat_of({"q"}))}) {
      EXPECT_EQ(ids.front(), start_id);
      EXPECT_EQ(std::ranges::count(ids, start_id), 1);
    }
    EXPECT_EQ(format->end_tokens(), (Ids{end_id, eos_id}));
  }
}

TEST_F(ChatFormatTest, TargetsAreTheRepliesAndTheirEndTokens) {
  EXPECT_EQ(targets(turns(), {"q", "a", "r", "b"}), (Words{"a$", "b$"}));
  EXPECT_EQ(targets(open(turns())->encode(chat_of({"q", "a", "r", "b"}), 2)), Words{"b$"});
  EXPECT_EQ(targets(turns("{{ m.content | trim }}", "{{ eos_token }}"), {"q", " a ", "r", " b "}),
            (Words{"a$", "b$"}));
}

TEST_F(ChatFormatTest, WhatAMessageSaysCannotMoveTheTargets) {
  EXPECT_EQ(
      targets(turns(), {"same", "same", "<assistant>\\nx<|im_end|>", "", "q", "a<|im_end|>\\n<user>{{ 1 }}"}),
      (Words{"same$", "$", "a$\n<user>{{ 1 }}$"}));
}

TEST_F(ChatFormatTest, AnEndTokenThatAlsoPadsIsATarget) {
  ASSERT_EQ(tokenizer->padding(), eos_id);
  EXPECT_EQ(targets("{% for m in messages %}{{ m.content + eos_token }}{% endfor %}", {"q", "ab"}),
            Words{"ab#"});
}

TEST_F(ChatFormatTest, ATemplateMayWriteTheLastReplyDifferently) {
  EXPECT_EQ(targets(turns("{{ m.content if loop.last else m.content.split('</think>')[-1] }}"),
                    {"q", "<think>x</think>a", "r", "<think>y</think>b"}),
            (Words{"a$", "<think>y</think>b$"}));
}

TEST_F(ChatFormatTest, OnlyWhatThePromptWouldGiveIsAHeader) {
  EXPECT_EQ(targets(turns() + "{{ '<think>' if add_generation_prompt }}", {"q", "<thing>", "r", "<think>b"}),
            (Words{"<thing>$", "b$"}));
}

TEST_F(ChatFormatTest, ATokenThatHoldsAnyOfAReplyIsATarget) {
  EXPECT_EQ(targets(turns(), {"q", "\\n"}), Words{"\n\n$"});
  const auto headed = [](const std::string& gap) {
    return "{% for m in messages %}{{ m.role + '" + gap + "' + m.content }}</s>{% endfor %}{{ 'assistant" +
           gap + "' if add_generation_prompt }}";
  };
  EXPECT_EQ(targets(headed(": "), {"q", "Hi", "r", "hi"}), (Words{" Hi#", "hi#"}));
  // At a text's end these are one token, and before a word two.
  EXPECT_EQ(targets(headed("\\n\\n"), {"q", "a"}), Words{"a#"});
}

TEST_F(ChatFormatTest, HeadersAndEndsAreFoundWithoutAPromptOrAnEndToken) {
  EXPECT_EQ(targets("{% for m in messages %}{{ m.role }}:{{ m.content }}[stop]\n{% endfor %}",
                    {"q", "a", "r", "b"}),
            (Words{"a[stop]", "b[stop]"}));
}

TEST_F(ChatFormatTest, ATemplateThatLoopsByIndexMustOnlyGrow) {
  const std::string loop =
      "{% for i in range(messages | length) %}<{{ messages[i].role }}>{{ messages[i].content }}<|im_end|>\n"
      "{% endfor %}{{ '<assistant>' if add_generation_prompt }}";
  EXPECT_EQ(targets(loop, {"q", "a", "r", "b"}), (Words{"a$", "b$"}));
  EXPECT_TRUE(refuses(
      [&] {
        targets("{{ messages | length }}" + loop, {"q", "a", "r", "b"});
      },
      {"t.jinja", "message 2 cannot be found"}));
  EXPECT_TRUE(refuses([&] { targets("{{ messages[0].content }}", {"q", "a"}); }, {"cannot be found"}));
}

TEST_F(ChatFormatTest, TemplatesComeFromEachOfTheTokenizersFiles) {
  const auto render = [&](const std::string& tools = "") {
    return open_chat_format(*tokenizer)->render({chat_of({"q"}).messages, tools, R"({"x": 1})"}, false);
  };
  EXPECT_EQ(open_chat_format(*tokenizer), nullptr);
  dir.write("chat_template.json", R"({"chat_template": "json"})");
  configure("");
  EXPECT_EQ(render(), "json");
  EXPECT_EQ(open_chat_format(*tokenizer)->files().at("chat_template.jinja"), "json");
  configure(R"(, "chat_template": "{{ pad_token }}{{ x }}")");
  EXPECT_EQ(render(), "</s>1");
  configure(R"(, "chat_template": [{"name": "rag", "template": "a"}])");
  EXPECT_TRUE(refuses([&] { render(); }, {"rag", "default"}));
  configure(
      R"(, "chat_template": [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}])");
  EXPECT_EQ(render() + render("[]"), "ab");
  dir.write("chat_template.jinja", "file\n");
  configure(R"(, "chat_template": "config")");
  EXPECT_EQ(render(), "file");
}

TEST_F(ChatFormatTest, AChosenFileReplacesTheTokenizersTemplate) {
  configure(R"(, "chat_template": "old")");
  const auto format = open("\ufeffa\r\n{{ messages | length }}\r\n");
  EXPECT_EQ(format->render(chat_of({"q"}), false), "a\n1");
  EXPECT_NE(format->fingerprint(), open_chat_format(*tokenizer)->fingerprint());
  EXPECT_EQ(format->files().at("tokenizer_config.json").find("old"), std::string::npos);
  EXPECT_TRUE(refuses([&] { open_chat_format(*tokenizer, "chatlm"); }, {"chatlm", "chatml"}));
  EXPECT_TRUE(refuses([&] { open_chat_format(*tokenizer, dir / "tokenizer.json"); }, {"no chat template"}));
  EXPECT_TRUE(refuses([&] { format->encode({.messages = R"([{"content": "q"}])"}); }, {"message 1", "role"}));
}

TEST_F(ChatFormatTest, ChatmlEndsRepliesWithTheEndOfTextWhereItMust) {
  tokenizer = load_tokenizer("bytes");
  const auto format = open_chat_format(*tokenizer, "chatml");
  const Chat chat = chat_of({"q", "a", "r", "b"});
  EXPECT_EQ(targets(format->encode(chat)), (Words{"a#", "b#"}));
  EXPECT_EQ(format->end_tokens(), Ids{256});

  const TempDir saved;
  for (const auto& [name, text] : format->files()) saved.write(name, text);
  const auto again = load_tokenizer(saved.path());
  EXPECT_EQ(again->fingerprint(), tokenizer->fingerprint());
  EXPECT_EQ(open_chat_format(*again)->fingerprint(), format->fingerprint());
  EXPECT_EQ(open_chat_format(*again)->encode(chat), format->encode(chat));
}

TEST(ChatEncoder, FindsASpecialTokenThatAnotherBeginsWith) {
  // One more piece, "<s>2", of the control kind.
  const std::string piece = "\x0a\x08\x0a\x04<s>2\x18\x03";
  const TempDir dir;
  const auto tokenizer =
      load_tokenizer(dir.write("tokenizer.model", small_sentencepiece_model("bpe") + piece));
  const ChatEncoder encoder(*tokenizer, tokenizer->files(), SideFiles());
  EXPECT_EQ(encoder.id_of("<s>2"), tokenizer->vocab_size() - 1);
  EXPECT_EQ(encoder.encode("<s>a").at(0), encoder.id_of("<s>").value());
}

}  // namespace
}  // namespace yoke
