#include <gmock/gmock.h>
#include <yoke/yoke.h>

#include <sstream>
#include <type_traits>

#include "support/support.h"

namespace yoke::v1 {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// Programs that were built against libyoke.so.1 depend on these sizes and types.
template <class... Members>
constexpr size_t size_of_all = (sizeof(Members) + ...);
static_assert(sizeof(Settings) == 2 * sizeof(void*) && sizeof(Job) == sizeof(Settings));
static_assert(sizeof(Generator) == sizeof(void*) && sizeof(InputError) == sizeof(std::runtime_error));
static_assert(sizeof(Outcome) == size_of_all<int64_t, int64_t, std::string, Figures>);
static_assert(sizeof(Generation) == size_of_all<std::string, std::vector<int64_t>, int64_t, Figures>);
static_assert(
    std::is_same_v<StepCallback, std::function<Next(int64_t, const std::map<std::string, double>&)>>);
static_assert(Next::go_on == Next{0} && Next::stop == Next{1});

class Api : public testing::Test {
 protected:
  Settings settings(const std::string& out, const std::vector<std::string>& more = {}) const {
    std::vector<std::string> words = {run_, "out=" + (dir / out).string()};
    words.insert(words.end(), more.begin(), more.end());
    return Settings::load(words);
  }

  TempDir dir;

 private:
  Path model_ = dir.write("model.json", R"({"model_type": "llama", "vocab_size": 257, "hidden_size": 32,
      "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 64})");
  Path text_ =
      dir.write("text.txt", "The quick brown fox jumps over the lazy dog, and then it does so again.");
  Path run_ =
      dir.write("run.yaml",
                "{model: model.json, tokenizer: bytes, steps: 4, device: cpu, threads: 1, batch.global: 2,"
                " data: {train: text.txt, valid: text.txt, cache: cache, seq_len: 16}}");
};

TEST_F(Api, SettingsAreCheckedAndReadBack) {
  const Settings given = settings("run", {"steps=2k"});
  EXPECT_EQ(given.get("steps"), "2000");
  EXPECT_EQ(Settings::load({dir.write("again.yaml", given.to_yaml())}).to_yaml(), given.to_yaml());
  EXPECT_THAT([&] { given.get("stepz"); }, ThrowsMessage<InputError>(HasSubstr("steps")));
  EXPECT_THAT([&] { settings("run", {"stepz=1"}); }, ThrowsMessage<InputError>(HasSubstr("steps")));
  EXPECT_THAT([&] { train(settings("run", {"data.train=nowhere"})); },
              ThrowsMessage<InputError>(HasSubstr("nowhere")));
}

TEST_F(Api, SettingsThatWereLeftFreeStaySoInTheirFile) {
  const Settings given = settings("run", {"parallel=auto", "recompute=none", "optimizer.name=muon"});
  EXPECT_TRUE(mentions(given.to_yaml(), {"\n# parallel.tensor: 1\n", "\nrecompute: none\n"}));
  EXPECT_EQ(Settings::load({dir.write("again.yaml", given.to_yaml())}).to_yaml(), given.to_yaml());
}

TEST_F(Api, ARunThatItsCallbackStoppedGoesOnAsIfUnbroken) {
  std::map<int64_t, double> whole;
  train(settings("whole"), [&](int64_t step, const Figures& figures) {
    whole[step] = figures.at("loss");
    return Next::go_on;
  });
  std::map<int64_t, double> broken;
  const auto stop_at_two = [&](int64_t step, const Figures& figures) {
    EXPECT_TRUE(broken.emplace(step, figures.at("loss")).second);
    return step == 2 ? Next::stop : Next::go_on;
  };
  const Outcome stopped = train(settings("broken"), stop_at_two);
  EXPECT_FALSE(stopped.finished);
  EXPECT_EQ(stopped.step, 2);
  EXPECT_EQ(stopped.figures.at("step"), 2);
  EXPECT_EQ(stopped.figures.at("steps"), 4);
  EXPECT_EQ(stopped.figures.at("loss"), whole.at(2));
  EXPECT_TRUE(fs::equivalent(stopped.checkpoint, dir / "broken/checkpoints/step-2"));
  EXPECT_TRUE(train(settings("broken"), stop_at_two).finished);
  EXPECT_EQ(broken.size(), 4);
  EXPECT_EQ(broken, whole);
  EXPECT_EQ(train(settings("broken")).figures, (Figures{{"steps", 4}, {"tokens", 128}}));

  // The second launch did not begin with the process, before the first had ended.
  std::istringstream launches(read_file(dir / "broken/launches.jsonl"));
  std::string line;
  for (int number = 1; number <= 3; ++number) std::getline(launches, line);
  EXPECT_GT(std::stod(line.substr(line.find(R"("time":)") + 7)), stopped.figures.at("time"));
}

TEST_F(Api, ACallbacksExceptionReachesTheCallerAndFreesTheRun) {
  EXPECT_THROW(
      train(settings("run"), [](int64_t, const Figures&) -> Next { throw std::domain_error("mine"); }),
      std::domain_error);
  EXPECT_THROW(train(settings("run"), [](int64_t, const Figures&) -> Next { throw 7; }), int);
  EXPECT_TRUE(train(settings("run")).finished);
}

TEST_F(Api, EvaluationRepeatsTheRunsOwn) {
  Figures last;
  const Outcome outcome = train(settings("run"), [&](int64_t, const Figures& figures) {
    last = figures;
    return Next::go_on;
  });
  const Figures scores = evaluate(settings("run", {"model=" + outcome.checkpoint}));
  EXPECT_NEAR(scores.at("loss"), last.at("valid_loss"), 1e-6);
  EXPECT_EQ(scores.at("tokens"), 64);
}

TEST_F(Api, AGeneratorHonoursItsOptionsAndFindsTheModules) {
  const std::string model = train(settings("run")).checkpoint;
  const auto greedy = [&](const char* device) {
    return Generator(model, {{"max-tokens", "3"}, {"temperature", "0"}, {"device", device}}).generate("The");
  };
  const Generation written = greedy("cpu");
  EXPECT_EQ(written.token_ids.size(), 3);
  EXPECT_EQ(greedy("emulated").token_ids, written.token_ids);
  EXPECT_THAT(Generator(model, {{"max-tokens", "1"}, {"top-k", "1"}}).generate("The").token_ids,
              ElementsAre(written.token_ids[0]));
  for (const Generator::Options& bad : std::vector<Generator::Options>{{{"max_tokens", "3"}},
                                                                       {{"max-tokens", "3.5"}},
                                                                       {{"top-p", "2"}},
                                                                       {{"chat", "maybe"}},
                                                                       {{"system", ""}}}) {
    EXPECT_THAT([&] { Generator(model, bad); }, ThrowsMessage<InputError>(HasSubstr(bad.begin()->first)));
  }
}

TEST_F(Api, ARefusedMessageIsNoPartOfTheConversation) {
  const Path model = dir.write("gpt2.json", R"({"model_type": "gpt2", "vocab_size": 257, "n_positions": 16,
      "n_embd": 8, "n_layer": 1, "n_head": 2})");
  const Path plain = dir.write("plain.jinja", "{% for m in messages %}{{ m.content }}.{% endfor %}");
  Generator chat(model, {{"tokenizer", "bytes"},
                         {"chat", "true"},
                         {"chat-template", plain},
                         {"max-tokens", "1"},
                         {"device", "cpu"}});
  EXPECT_THAT([&] { chat.generate(std::string(20, 'a')); }, ThrowsMessage<InputError>(HasSubstr("Shorten")));
  EXPECT_EQ(chat.generate("abc").figures.at("prompt_tokens"), 4);
}

TEST_F(Api, AJobTurnsBadInputIntoItsStatusAndRunsOnce) {
  EXPECT_EQ(
      run_job([&](const Job& job) -> int { return train(Settings::load({}), {}, job).finished ? 0 : 3; }), 2);
  EXPECT_THROW(run_job([](const Job&) { return 0; }), Error);
}

}  // namespace
}  // namespace yoke::v1
