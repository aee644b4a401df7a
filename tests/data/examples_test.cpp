#include <gmock/gmock.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/random.h"
#include "base/text.h"
#include "comm/thread_ranks.h"
#include "data/corpus_support.h"
#include "data/packing.h"
#include "data/token_cache.h"

namespace yoke {
namespace {

// A message is its role's initial, a colon, its content, the end token and a full stop.
class FakeFormat final : public ChatFormat {
 public:
  std::string render(const Chat& /*chat*/, bool /*add_generation_prompt*/) const override { return ""; }

  std::vector<TokenId> prompt(const Chat& chat) const override {
    std::vector<TokenId> ids = encode(chat, 0).ids;
    ids.insert(ids.end(), {'a', ':'});
    return ids;
  }

  Example encode(const Chat& chat, int64_t first_trained) const override {
    if (seen != nullptr) *seen = chat;
    ++calls;
    Example example;
    const auto add = [&](const std::vector<TokenId>& ids, bool trained) {
      example.ids.insert(example.ids.end(), ids.begin(), ids.end());
      example.is_target.resize(example.ids.size(), trained ? 1 : 0);
    };
    for (const JsonValue& message : JsonValue::parse(chat.messages, "messages").items()) {
      const std::string role = message["role"].as<std::string>();
      const std::string content = message["content"].as<std::string>();
      if (content == "raise") refuse("line 3 of the template: roles must alternate.");
      const bool trained = first_trained-- <= 0 && role == "assistant";
      add({role[0], ':'}, false);
      for (const char letter : content) add({static_cast<uint8_t>(letter)}, trained);
      add({256}, trained);
      add({'.'}, false);
    }
    return example;
  }

  std::vector<TokenId> end_tokens() const override { return {256}; }
  const std::string& source() const override { return name; }
  uint64_t fingerprint() const override { return name.size(); }
  std::map<std::string, std::string> files() const override { return {}; }

  std::string name;
  Chat* seen = nullptr;
  mutable std::atomic<int> calls = 0;
};

// With brackets round the targets.
std::string marked(const Example& example) {
  std::string text;
  for (size_t i = 0; i < example.ids.size(); ++i) {
    const bool trained = example.is_target[i] != 0;
    if (trained && (i == 0 || example.is_target[i - 1] == 0)) text += '[';
    text += spell({example.ids[i]});
    if (trained && (i + 1 == example.ids.size() || example.is_target[i + 1] == 0)) text += ']';
  }
  return text;
}

Texts rows_of(const Dataset& dataset, int64_t epoch = 0) {
  Texts rows;
  for (int64_t row = 0; row < dataset.row_count(); ++row) {
    Texts examples;
    const auto read = std::get<ExampleRow>(dataset.read_row(epoch * dataset.row_count() + row));
    for (const Example& example : read) {
      examples.push_back(marked(example));
    }
    rows.push_back(join(examples, " | "));
  }
  return rows;
}

std::string plain_line(const std::string& prompt, const std::string& completion) {
  return fmt::format("{{\"prompt\": {:?}, \"completion\": {:?}}}\n", prompt, completion);
}

std::string numbered_lines(int count, const std::string& prompt = "q") {
  std::string lines;
  for (int i = 0; i < count; ++i) lines += plain_line(prompt, std::to_string(i));
  return lines;
}

class Examples : public DataTest {
 protected:
  Examples() {
    request_.task = Task::sft;
    request_.chat = &format_;
    request_.seq_len = 100;
    request_.pack = false;
  }

  void use(std::string_view content, const Path& name = "a.jsonl") {
    request_.train = {{dir_.write(name, content)}};
  }
  Texts read(std::string_view content, const Path& name = "a.jsonl") {
    use(content, name);
    return rows_of(*open_train());
  }
  std::string one(std::string_view record) { return join(read(record), " || "); }
  Chat chat_of(std::string_view record) {
    Chat chat;
    format_.seen = &chat;
    read(record);
    format_.seen = nullptr;
    return chat;
  }
  testing::AssertionResult is_refused(std::string_view content, std::initializer_list<std::string_view> words,
                                      const Path& name = "a.jsonl") {
    return refuses([&] { read(content, name); }, words);
  }

  FakeFormat format_;
};

TEST_F(Examples, EachFormTrainsItsRepliesAndTheirEndTokens) {
  const std::string both = "s:S$.u:Q$.a:[A$].u:R$.a:[B$].";
  EXPECT_EQ(one(R"({"id": NaN, "tools": null, "messages": [{"role": "system", "content": "S"},)"
                R"({"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"},)"
                R"({"role": "user", "content": [{"type": "text", "text": "R"}]},)"
                R"({"role": "assistant", "content": "B", "tool_calls": null}]})"),
            both);
  EXPECT_EQ(
      one(R"({"system": "S", "tools": "", "conversations": [{"from": "human", "value": "Q"},)"
          R"({"from": "gpt", "value": "A"}, {"from": "Human", "value": "R"}, {"from": "gpt", "value": "B"}]})"),
      both);
  EXPECT_EQ(
      one(R"({"system": "S", "history": [["Q", "A"]], "instruction": "R", "input": NaN, "output": "B"})"),
      both);
  EXPECT_EQ(one(R"({"instruction": "Add", "input": "1 2", "output": 3})"), "u:Add\n1 2$.a:[3$].");
  EXPECT_EQ(
      one(R"({"prompt": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"},)"
          R"({"role": "user", "content": "R"}], "completion": [{"role": "assistant", "content": "B"}]})"),
      "u:Q$.a:A$.u:R$.a:[B$].");
  EXPECT_EQ(one(R"({"messages": [{"role": "assistant", "content": "A", "weight": 0},)"
                R"({"role": "user", "content": "R"}, {"role": "assistant", "content": "B", "weight": 1}]})"),
            "a:A$.u:R$.a:[B$].");
}

TEST_F(Examples, PlainPromptsTakeNoTemplateAndOneStartToken) {
  request_.chat = nullptr;
  EXPECT_EQ(one(plain_line("", "blue")), "b[lue$]");
  tokenizer_.adds_start = true;
  EXPECT_EQ(one(plain_line("Sky:", " blue")), "^Sky:[ blue$]");
  request_.skip_bad = true;
  EXPECT_TRUE(
      is_refused(R"({"instruction": "Q", "output": "A"})", {"a.jsonl:1", "data.chat_template=chatml"}));
  tokenizer_.end.reset();
  EXPECT_TRUE(is_refused(plain_line("Q", "A"), {"a.jsonl:1", "eos_token"}));
}

TEST_F(Examples, ToolsAndCallsReachTheTemplateAsObjectsInTheirOwnOrder) {
  const std::string messages =
      R"([{"role":"assistant","content":"","tool_calls":[{"type":"function","function":{"name":"f","arguments":{"z":1.0,"a":null}}}]},)"
      R"({"role":"tool","content":"7"}])";
  const std::string tools = R"([{"type":"function","function":{"name":"f","description":"d"}}])";
  const Chat open_ai = chat_of(
      R"({"messages": [{"content": null, "role": "assistant", "tool_calls": [{"type": "function", "function":)"
      R"({"name": "f", "arguments": "{\"z\": 1.0, \"a\": null}"}}]}, {"role": "tool", "content": "7", "tool_calls": []}],)"
      R"("chat_template_kwargs": {"enable_thinking": false}, "tools": )" +
      tools + "}");
  EXPECT_EQ(open_ai.messages, messages);
  EXPECT_EQ(open_ai.tools, tools);
  EXPECT_EQ(open_ai.variables, R"({"enable_thinking":false})");

  const Chat share_gpt = chat_of(
      R"({"conversations": [{"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"z\": 1.0, \"a\": null}}"},)"
      R"({"from": "observation", "value": "7"}], "tools": "[{\"name\": \"f\", \"description\": \"d\"}]"})");
  EXPECT_EQ(share_gpt.messages, messages);
  EXPECT_EQ(share_gpt.tools, tools);
  EXPECT_EQ(chat_of(R"({"instruction": "Q", "output": "A", "tools": []})").tools, "");
}

TEST_F(Examples, PairsTrainAllThatFollowsTheirPrompt) {
  request_.task = Task::dpo;
  request_.pack = true;
  const std::string pair = "u:Q$.a:[Y$.] | u:Q$.a:[N$.]";
  const std::string question = R"({"role": "user", "content": "Q"})";
  const std::string yes = R"({"role": "assistant", "content": "Y"})";
  const std::string no = R"({"role": "assistant", "content": "N"})";
  EXPECT_EQ(one(fmt::format(R"({{"prompt": [{}], "chosen": [{}], "rejected": [{}]}})", question, yes, no)),
            pair);
  EXPECT_EQ(one(fmt::format(R"({{"prompt": "Q", "chosen": [{0}, {1}], "rejected": [{0}, {2}]}})", question,
                            yes, no)),
            pair);
  EXPECT_EQ(one(fmt::format(R"({{"chosen": [{0}, {2}, {0}, {1}], "rejected": [{0}, {2}, {0}, {2}]}})",
                            question, yes, no)),
            "u:Q$.a:N$.u:Q$.a:[Y$.] | u:Q$.a:N$.u:Q$.a:[N$.]");
  EXPECT_EQ(
      one(R"({"conversations": [{"from": "human", "value": "Q"}], "chosen": {"from": "gpt", "value": "Y"},)"
          R"("rejected": {"from": "gpt", "value": "N"}})"),
      pair);
  EXPECT_EQ(one(R"({"instruction": "Q", "input": "", "chosen": "Y", "rejected": "N"})"), pair);
  EXPECT_EQ(one(R"({"system": "S", "question": "Q", "chosen": "Y", "rejected": "N"})"),
            "s:S$.u:Q$.a:[Y$.] | s:S$.u:Q$.a:[N$.]");
  EXPECT_EQ(one(R"({"prompt": "It is", "chosen": " blue", "rejected": " black"})"),
            "It is[ blue$] | It is[ black$]");
  EXPECT_EQ(one(R"({"chosen": "It is é", "rejected": "It is è"})"), "It is[ é$] | It is[ è$]");
  EXPECT_TRUE(is_refused(R"({"query": "Q", "chosen": "Y", "rejected": "N"})", {"a.jsonl:1", "no prompt"}));
}

TEST_F(Examples, ArraysAndTablesHoldThemToo) {
  const Texts expected = {"u:Q, \"R\"$.a:[A\nB$]."};
  EXPECT_EQ(read(R"([{"instruction": "Q, \"R\"", "output": "A\nB"}])", "a.json"), expected);
  EXPECT_EQ(read("Title\r\nid;Instruction;INPUT;output\r\n1;\"Q, \"\"R\"\"\"; ;\"A\r\nB\"\r\n\r\n", "a.csv"),
            expected);
  const std::string question = R"({"role": "user", "content": "Q, \"R\""})";
  const std::string answer = R"({"role": "assistant", "content": "A\nB"})";
  EXPECT_EQ(read(fmt::format("messages\ttools\n[{}, {}]\t\n", question, answer), "a.tsv"), expected);
  EXPECT_EQ(read(fmt::format("prompt\tcompletion\n[{}]\t[{}]\n", question, answer), "a.tsv"), expected);
  EXPECT_EQ(read("prompt\tcompletion\nQ\t{\"a\": 1}\n", "a.tsv"), Texts{"Q[{\"a\": 1}$]"});
  EXPECT_TRUE(is_refused("prompt\tcompletion\n[{'role': 'user', 'content': 'Q'}]\tA\n",
                         {"a.tsv:2", "json.dumps"}, "a.tsv"));
  EXPECT_TRUE(is_refused("prompt,completion\nQ,\xE9\n", {"a.csv:2", "0xE9"}, "a.csv"));
  EXPECT_TRUE(is_refused("prompt,prompt,completion\n", {"a.csv:1", "2 columns"}, "a.csv"));
}

// pyarrow wrote these rows, in groups of two, with a column of pictures beside them.
TEST_F(Examples, ParquetsListsAndStructsLoseTheirNullMembers) {
#ifndef YOKE_HAS_PARQUET
  GTEST_SKIP() << "needs Apache Arrow";
#endif
  request_.train = {{source_path("tests/data/chats.parquet")}};
  request_.threads = 1;
  EXPECT_TRUE(refuses([&] { open_train(); }, {"chats.parquet: row 3", "messages (no value)"}));
  request_.skip_bad = true;
  Chat last;
  format_.seen = &last;
  Texts rows;
  EXPECT_TRUE(
      mentions(log_of([&] { rows = rows_of(*open_train()); }), {"1 bad record", "1 dropped as empty"}));
  EXPECT_EQ(rows, (Texts{"u:\"é\\\n$.a:[A$].", "s:S$.a:[$].", "u:Q$.a:[$].t:7$.a:[B$]."}));
  EXPECT_EQ(last.messages,
            R"([{"role":"user","content":"Q"},{"role":"assistant","content":"","tool_calls":[)"
            R"({"type":"function","function":{"name":"f","arguments":{"z":2.0,"grid":[[1,2],[],[null]]}}},)"
            R"({"type":"function","function":{"name":"g","arguments":{"a":true}}}]},)"
            R"({"role":"tool","content":"7"},{"role":"assistant","content":"B"}])");
  EXPECT_EQ(last.tools, R"([{"z":null,"a":1}])");
  EXPECT_EQ(last.variables, R"({"b":1,"a":2})");
  request_.train = {{source_path("tests/data/table.parquet")}};
  EXPECT_TRUE(refuses([&] { open_train(); }, {"table.parquet", "set task=pretrain"}));
}

TEST_F(Examples, ABadRecordIsNamedOrElseSkippedAndCounted) {
  const std::string good = plain_line("Q", "A");
  const std::pair<std::string, std::string_view> cases[] = {
      {R"({"query": "Q", "reply": "A"})", R"(has "query", "reply", which is no known form)"},
      {R"({"instruction": "Q", "output": null})", "output (no value)"},
      {R"({"messages": [{"role": "narrator", "content": "x"}]})",
       R"(messages[0] has the unknown role "narrator")"},
      {R"({"messages": [{"role": "user", "text": "x"}]})", "messages[0] has no content"},
      {R"({"messages": ["x"]})", "messages[0] has no role"},
      {R"({"messages": 3})", "must be a list of messages"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "not text"},
      {R"({"messages": [{"role": "assistant", "tool_calls": [3]}]})", "without a name"},
      {R"({"instruction": "Q", "output": "A", "history": ["x"]})", "[question, answer]"},
      {R"({"instruction": "raise", "output": "A"})", "line 3 of the template"},
      {R"({"messages": )" + std::string(500, '[') + std::string(500, ']') + "}", "64 levels"},
      {R"({"messages": [)", "not valid JSONL"}};
  std::string all = good;
  for (const auto& [record, cause] : cases) {
    EXPECT_TRUE(is_refused(good + record, {"a.jsonl:2: ", cause, "data.skip_bad"}));
    all += record + "\n";
  }
  request_.skip_bad = true;
  use(all);
  for (int run = 0; run < 2; ++run) {
    EXPECT_TRUE(
        mentions(log_of([&] { EXPECT_EQ(rows_of(*open_train()), Texts{"Q[A$]"}); }), {"12 bad records"}));
  }
}

TEST_F(Examples, DataOfAnotherTaskGetsAHint) {
  EXPECT_TRUE(is_refused(R"({"text": "x"})", {"a.jsonl:1", "set task=pretrain"}));
  EXPECT_TRUE(is_refused("text\nx\n", {"a.csv:1", "set task=pretrain"}, "a.csv"));
  EXPECT_TRUE(is_refused("x", {"a.txt", "task=pretrain"}, "a.txt"));
  EXPECT_TRUE(is_refused(R"({"conversations": [], "chosen": "Y", "rejected": "N"})", {"set task=dpo"}));
  documents_of(dir_ / "a.txt");
  request_.train = {{dir_ / "out"}};
  EXPECT_TRUE(refuses([&] { open_train(); }, {"token store"}));
  request_.task = Task::dpo;
  EXPECT_TRUE(is_refused(plain_line("Q", "A"), {"set task=sft"}));
  request_.task = Task::pretrain;
  EXPECT_TRUE(is_refused(R"({"messages": []})", {"set task=sft"}));
  EXPECT_TRUE(is_refused("Prompt,Completion\nQ,A\n", {"set task=sft"}, "a.csv"));
  request_.task = Task::sft;
  request_.order = Order::megatron;
  EXPECT_TRUE(is_refused(plain_line("Q", "A"), {"data.order=megatron"}));
}

TEST_F(Examples, APromptThatFillsTheRowIsDroppedAndCounted) {
  request_.seq_len = 32;
  const std::string long_prompt = plain_line(std::string(40, 'p'), "A");
  const std::string fits(31, 'p');
  use(long_prompt + plain_line(fits, "A") + plain_line(fits + "p", "AB") + plain_line(fits + "pp", "A") +
      plain_line("Q", " ") + R"({"input": "", "output": "A"})" + "\n" +
      R"({"messages": [{"role": "user", "content": "Q"}]})");
  for (int run = 0; run < 2; ++run) {
    EXPECT_TRUE(mentions(log_of([&] {
                           EXPECT_EQ(rows_of(*open_train()), (Texts{fits + "[A$]", fits + "p[A]"}));
                         }),
                         {"of 7 examples, 1 cut", "2 dropped as too long", "3 dropped as empty"}));
  }
  EXPECT_TRUE(is_refused(long_prompt, {"no example left", "1 dropped as too long", "Raise data.seq_len"}));
  EXPECT_TRUE(is_refused("\n", {"a.jsonl", "no examples"}));

  request_.task = Task::dpo;
  request_.seq_len = 4;
  use(R"({"prompt": "Q", "chosen": "Y", "rejected": "Never"})"
      "\n"
      R"({"prompt": "Query", "chosen": "Y", "rejected": "N"})"
      "\n"
      R"({"prompt": "Q", "chosen": "Y", "rejected": ""})");
  EXPECT_TRUE(mentions(log_of([&] { EXPECT_EQ(rows_of(*open_train()), Texts{"Q[Y$] | Q[Neve]"}); }),
                       {"of 3 pairs, 1 cut", "1 dropped as too long", "1 dropped as empty"}));
}

TEST_F(Examples, EveryLengthComesBackFromTheCache) {
  std::string lines;
  Texts expected;
  for (size_t size = 1; size < 40; ++size) {
    lines += plain_line(std::string(size, 'p'), "ab");
    expected.push_back(std::string(size, 'p') + "[ab$]");
  }
  EXPECT_EQ(read(lines), expected);
  request_.vocab_size = 256;
  EXPECT_TRUE(is_refused(lines, {"a.jsonl", "id 256", "vocabulary of 256"}));
}

TEST_F(Examples, SequentialPackingKeepsTheFilesOrderAndWrapsAround) {
  request_.pack = true;
  request_.seq_len = 6;
  use(plain_line("q", "a") + plain_line("q", "bbb") + plain_line("q", "cccc") + plain_line("q", "dd") +
      plain_line("q", "e"));
  const auto rows = open_train();
  EXPECT_EQ(rows_of(*rows), (Texts{"q[a$] | q[bbb$]", "q[cccc$]", "q[dd$] | q[e$]"}));
  EXPECT_EQ(rows_of(*rows, 1), rows_of(*rows));
  EXPECT_EQ(rows->token_count(), 16);
  EXPECT_TRUE(mentions(rows->describe(3).at(0), {"5 examples", "3 rows", "88.9% full"}));
}

TEST_F(Examples, ShuffledRowsVisitEachExampleOnceAnEpoch) {
  const Texts all = read(numbered_lines(200));
  request_.order = Order::shuffled;
  request_.seq_len = 16;
  for (const bool pack : {false, true}) {
    request_.pack = pack;
    const auto rows = open_train();
    Texts seen;
    for (int64_t row = rows->row_count(); row < 2 * rows->row_count(); ++row) {
      const auto examples = std::get<ExampleRow>(rows->read_row(row));
      for (const Example& example : examples) seen.push_back(marked(example));
    }
    EXPECT_THAT(seen, testing::UnorderedElementsAreArray(all));
    EXPECT_NE(rows_of(*rows), rows_of(*rows, 1));
    EXPECT_EQ(rows_of(*rows), rows_of(*open_train()));
    ++request_.seed;
    EXPECT_NE(rows_of(*rows), rows_of(*open_train()));
  }
}

TEST(Packing, ShuffledRowsAreNearlyFullAndNeverOverfull) {
  constexpr int64_t count = 70'000;
  const auto size_of = [](int64_t example) {
    return 1 + static_cast<int64_t>(random_bits(1, example) % 700);
  };
  const Packing packing = pack_shuffled(count, size_of, 1024, 5);
  std::vector<int> visits(count);
  int64_t total = 0;
  for (int64_t row = 0; row < packing.row_count(); ++row) {
    int64_t filled = 0;
    for (int64_t i = packing.row_starts[row]; i < packing.row_starts[row + 1]; ++i) {
      filled += size_of(packing.examples[i]);
      ++visits[packing.examples[i]];
    }
    ASSERT_TRUE(filled > 0 && filled <= 1024);
    total += filled;
  }
  EXPECT_EQ(std::ranges::count(visits, 1), count);
  EXPECT_GT(100 * total, 98 * packing.row_count() * 1024);
}

TEST_F(Examples, TheLastShareIsHeldOutInOrder) {
  use(numbered_lines(10));
  request_.order = Order::shuffled;
  request_.valid_fraction = 0.3;
  const Datasets sets = open_datasets(request_);
  EXPECT_EQ(rows_of(*sets.valid), (Texts{"q[7$]", "q[8$]", "q[9$]"}));
  EXPECT_EQ(sets.train->row_count(), 7);
  EXPECT_THAT(rows_of(*sets.train), testing::Each(testing::Lt("q[7")));
  EXPECT_NE(sets.train->fingerprint(), sets.valid->fingerprint());
  request_.valid_fraction = 0.01;
  EXPECT_TRUE(refuses([&] { open_train(); }, {"10 examples", "validation gets none"}));
  request_.valid_fraction = 0.99;
  EXPECT_TRUE(refuses([&] { open_train(); }, {"training keeps none"}));
}

TEST_F(Examples, SourcesAreJoinedOrBlended) {
  const Path a = dir_.write("a.jsonl", numbered_lines(2, "a"));
  const Path b = dir_.write("b.csv", "prompt,completion\nb,0\nb,1\n");
  request_.train = {{a}, {dir_.write("none.jsonl", "")}, {b}};
  EXPECT_EQ(rows_of(*open_train()), (Texts{"a[0$]", "a[1$]", "b[0$]", "b[1$]"}));
  request_.train = {{a, 3}, {b, 1}};
  const auto blend = open_train();
  EXPECT_THAT(rows_of(*blend), testing::UnorderedElementsAre("a[0$]", "a[1$]", "a[0$]", "b[0$]"));
  EXPECT_TRUE(mentions(join(blend->describe(4)), {"75% of the rows", "b.csv: 2 examples"}));
}

TEST_F(Examples, RanksShareTheEncodingAndARestartRepeatsNone) {
  std::string lines = R"({"instruction": "Q", "output": ""})"
                      "\n";
  for (int i = 0; i < 30; ++i) lines += fmt::format("{{\"instruction\": \"Q\", \"output\": \"{}\"}}\n", i);
  const Texts alone = read(lines);
  const uint64_t fingerprint = open_train()->fingerprint();
  EXPECT_EQ(format_.calls, 30);

  request_.cache = dir_ / "shared";
  const RunSources sources = find_run_sources(request_);
  run_ranks(3, [&](const Job& job) { fill_cache(request_, sources, job.ranks); });
  EXPECT_TRUE(mentions(log_of([&] { EXPECT_EQ(rows_of(*open_train()), alone); }), {"1 dropped as empty"}));
  EXPECT_EQ(open_train()->fingerprint(), fingerprint);
  EXPECT_EQ(format_.calls, 60);

  format_.name = "another";
  open_train();
  EXPECT_EQ(format_.calls, 90);
}

}  // namespace
}  // namespace yoke
