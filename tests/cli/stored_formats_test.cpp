// What an earlier release wrote must keep opening. tests/stored has a sample of each format that
// docs/training.md lists. Its runs stopped at step 3 of 6, and have the metrics of the same run unbroken.
// Those files are never made again.
#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "cli/workspace.h"

namespace yoke {
namespace {

class StoredFormats : public Workspace {
 protected:
  void take(const std::string& folder) const {
    fs::remove_all(dir / "stored");
    fs::copy(source_path("tests/stored") / folder, dir / "stored", fs::copy_options::recursive);
  }

  // In one process, whatever wrote it. Returns the log of the resume.
  std::string expect_opens(const Words& flags = {}) const {
    EXPECT_EQ(figures(Words{"inspect", "stored/run"} + flags)["format_version"].as<int64_t>(), 1);
    EXPECT_TRUE(ends(yoke({"report", "stored/run", "--out", "page.html"}), 0));
    EXPECT_TRUE(ends(yoke(Words{"generate", "stored/run", "--prompt", "A", "--max-tokens", "2"} + flags), 0));
    fs::remove_all(dir / "export");
    EXPECT_TRUE(ends(yoke(Words{"export", "stored/run", "--to", "hf", "--out", "export"} + flags), 0));
    const Outcome outcome = yoke({"train", "stored/run.yaml"});
    EXPECT_TRUE(ends(outcome, 0, {"step-3"}));
    const std::vector<JsonValue> resumed = metrics("stored/run");
    const std::vector<JsonValue> unbroken = metrics("stored/unbroken");
    EXPECT_EQ(resumed.size(), 6U);
    for (size_t i = 0; i < resumed.size(); ++i) {
      EXPECT_NEAR(resumed[i]["loss"].as<double>(), unbroken.at(i)["loss"].as<double>(), 1e-5) << i;
    }
    return outcome.err;
  }

  void expect_refused_untouched(const Words& words, std::string_view place) const {
    const auto before = contents("stored/run");
    EXPECT_TRUE(ends(yoke(words), 2, {place, "format 2", "Use a newer yoke"})) << words[0];
    EXPECT_EQ(contents("stored/run"), before) << words[0];
  }
};

TEST_F(StoredFormats, ARunOfFormat1Opens) {
  take("format-1");
  expect_opens();
}

TEST_F(StoredFormats, ARunOfFormat1FromTwoTensorByTwoDataRanksOpens) {
  take("format-1/four-ranks");
  expect_opens();
}

TEST_F(StoredFormats, AnAdapterOfFormat1OpensOnItsMovedBase) {
  take("adapter-1");
  expect_opens({"--base", "stored/base"});
}

// Each is of another family, since a checkpoint also depends on the names and shapes of its parameters.
TEST_F(StoredFormats, EachOptimizersStateOfFormat1Resumes) {
  for (const char* folder : {"sgd-1", "adamw8bit-1", "muon-1"}) {
    SCOPED_TRACE(folder);
    take(folder);
    expect_opens();
  }
}

// Its second launch took step 4 and has no checkpoint of it.
TEST_F(StoredFormats, ARunFolderOfFormat1KeepsItsScoresAndItsHistory) {
  take("run-1");
  const JsonValue scores = figures({"eval", "stored/run.yaml", "model=stored/run"});
  EXPECT_NEAR(scores["loss"].as<double>(), metrics("stored/run").at(2)["valid_loss"].as<double>(), 1e-5);

  const auto events = contents("stored/run/tensorboard");
  EXPECT_EQ(occurrences(expect_opens(), "scoring the pairs"), 0);
  const auto later = contents("stored/run/tensorboard");
  EXPECT_EQ(later.at(events.begin()->first), events.begin()->second);
  EXPECT_NE(later.at(events.rbegin()->first), events.rbegin()->second);

  const JsonValue run = figures({"report", "stored/run", "--out", "page.html"})["runs"].items().at(0);
  EXPECT_EQ(run["restarts"].as<int64_t>(), 2);
  EXPECT_EQ(run["repeated_steps"].as<int64_t>(), 1);
}

TEST_F(StoredFormats, CachedTokensAndExamplesAreFoundAndGiveTheSameRows) {
  take("cache-2");
  const auto before = contents("stored/cache");
  for (const auto& [task, file] : {std::pair<std::string, std::string>("pretrain", "stored/text.txt"),
                                   {"sft", "stored/pairs.jsonl"},
                                   {"dpo", "stored/pairs.jsonl"}}) {
    // An entry's name depends on the file's time, which git does not keep.
    const std::array<timespec, 2> times{};
    ASSERT_EQ(utimensat(AT_FDCWD, (dir / file).c_str(), times.data(), 0), 0);
    const auto rows = [&, words = Words{"inspect", "stored/run.yaml", "task=" + task, "data.train=" + file}](
                          const std::string& cache) {
      return figures(words + Words{"data.cache=" + cache})["samples"].json();
    };
    EXPECT_EQ(rows("stored/cache"), rows("fresh")) << task;
  }
  EXPECT_EQ(contents("stored/cache"), before);
}

TEST_F(StoredFormats, ATokenStoreAndAHardwareFileOfFormat1Open) {
  EXPECT_EQ(figures({"inspect", source_path("tests/stored/store-1/text.idx")})["tokens"].as<int64_t>(), 106);
  const JsonValue plan =
      figures({"plan", "run.yaml", "--hardware", source_path("tests/stored/hardware-1/ours.yaml")});
  EXPECT_EQ(plan["hardware"]["memory_bytes"].as<int64_t>(), int64_t{40} << 30);
  EXPECT_EQ(plan["hardware"]["between_nodes"]["bytes_per_second"].as<double>(), 12.5e9);
}

TEST_F(StoredFormats, ANewerCheckpointIsRefusedAndNotTakenForDamaged) {
  take("format-1");
  const Path path = "stored/run/checkpoints/step-3/manifest.json";
  Json manifest = JsonValue::read(dir / path).json();
  manifest["format_version"] = 2;
  manifest.erase("checksum");
  manifest["checksum"] = to_hex(hash_of(to_text(manifest)));
  dir.write(path, to_text(manifest));
  expect_refused_untouched({"train", "stored/run.yaml"}, "step-3");
  expect_refused_untouched({"generate", "stored/run", "--prompt", "A"}, "step-3");
}

TEST_F(StoredFormats, NewerFilesOfARunAreRefusedAndStayAsTheyAre) {
  const Words resume = {"train", "stored/run.yaml"};
  const Words report = {"report", "stored/run", "--out", "page.html"};
  take("run-1");
  replace_in("stored/run/reference.bin", "ref 1", "ref 2");
  expect_refused_untouched(resume, "reference.bin");
  replace_in("stored/run/launches.jsonl", R"("version":1)", R"("version":2)");
  expect_refused_untouched(report, "launches.jsonl:1");
  replace_in("stored/run/run.yaml", "format 1", "format 2");
  for (const Words& words : {resume, report, Words{"inspect", "stored/run"}})
    expect_refused_untouched(words, "run/run.yaml");
}

TEST_F(StoredFormats, ASettingThatIsNewerThanARunCannotChangeItsCourse) {
  take("format-1");
  EXPECT_TRUE(
      ends(yoke({"train", "stored/run.yaml", "batch.ramp=[1,1,20]"}), 2, {"batch.ramp", "but was off"}));
}

}  // namespace
}  // namespace yoke
