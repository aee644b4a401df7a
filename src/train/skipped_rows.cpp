#include "train/skipped_rows.h"

#include <algorithm>

#include "engine/checkpoint_series.h"
#include "train/run_folder.h"
#include "train/setting_types.h"

namespace yoke {
namespace {

using Ranges = std::vector<NumberRange>;
using setting_types::ranges_text;
using setting_types::shell_word;

class WithoutRows final : public Dataset {
 public:
  WithoutRows(std::unique_ptr<Dataset> all, Ranges skip) : all_(std::move(all)), skip_(std::move(skip)) {}

  int64_t token_count() const override { return all_->token_count(); }
  int64_t row_count() const override { return all_->row_count(); }
  uint64_t fingerprint() const override { return all_->fingerprint(); }
  uint64_t shuffle_key() const override { return all_->shuffle_key(); }

  std::vector<std::string> describe(int64_t rows) const override {
    return all_->describe(row_number(skip_, rows - 1) + 1);
  }

  DataRow read_row(int64_t number) const override { return all_->read_row(row_number(skip_, number)); }

 private:
  std::unique_ptr<Dataset> all_;
  Ranges skip_;
};

// -1 before the first.
int64_t last_row_read(const RunRecord& record) {
  return row_number(skip_of(record), record.position.rows - 1);
}

// Among those of `start`'s run. Empty if there is none.
Path newest_checkpoint_without(const Ranges& rows, const Checkpoint& start) {
  const CheckpointSeries series(start.folder().parent_path().parent_path());
  const std::vector<int64_t> steps = series.steps();
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (*step >= start.step()) continue;
    try {
      const Checkpoint earlier(series.path_of(*step));
      if (!first_trained(RunRecord::from_json(earlier.run()), rows)) return earlier.folder();
    } catch (const DamagedCheckpoint&) {
      continue;
    }
  }
  return {};
}

[[noreturn]] void refuse_trained_row(const Settings& settings, const Checkpoint& start, int64_t row) {
  const RunRecord record = RunRecord::from_json(start.run());
  const Path earlier = newest_checkpoint_without(settings.data.skip, start);
  const bool began_there = start.folder().parent_path().parent_path() != settings.out;
  refuse("{} holds row {}, which {} has trained on already; its next row is {}. Nothing was touched. {}",
         settings.place("data.skip"), row, start.folder(), row_number(skip_of(record), record.position.rows),
         earlier.empty() && began_there
             ? "Set resume.from to an earlier checkpoint, or skip only later rows."
             : fmt::format("{}, add: {}",
                           earlier.empty() ? "No checkpoint from before that row is left. To begin again"
                                           : "To go back to before that row",
                           words_to_go_back(settings, earlier, settings.data.skip)));
}

Path free_folder_beside(const Path& out) {
  for (int number = 2;; ++number) {
    Path folder = fmt::format("{}-{}", out, number);
    std::error_code ignored;
    if (!fs::exists(folder, ignored)) return folder;
  }
}

}  // namespace

int64_t row_number(const Ranges& skip, int64_t read) {
  int64_t number = read;
  for (const auto& [first, last] : skip) {
    if (first > number) break;
    number += last - first + 1;
  }
  return number;
}

int64_t rows_read_before(const Ranges& skip, int64_t number) {
  int64_t read = number;
  for (const auto& [first, last] : skip) read -= std::max<int64_t>(std::min(last + 1, number) - first, 0);
  return read;
}

std::unique_ptr<Dataset> without_rows(std::unique_ptr<Dataset> data, Ranges skip) {
  if (skip.empty()) return data;
  return std::make_unique<WithoutRows>(std::move(data), std::move(skip));
}

Ranges skip_of(const RunRecord& record) {
  const auto text = record.settings.find("data.skip");
  return text == record.settings.end() ? Ranges() : load_settings({"data.skip=" + text->second}).data.skip;
}

std::optional<int64_t> first_trained(const RunRecord& record, const Ranges& rows) {
  const Ranges skipped = skip_of(record);
  for (const auto& [first, last] : rows) {
    const int64_t read = rows_read_before(skipped, first);
    const int64_t number = row_number(skipped, read);
    if (read < record.position.rows && number <= last) return number;
  }
  return std::nullopt;
}

void carry_skip_over(Settings& settings, const Checkpoint& start, const Ranks& ranks) {
  const RunRecord record = RunRecord::from_json(start.run());
  Ranges& skip = settings.data.skip;
  const int64_t reached = last_row_read(record);
  for (const NumberRange& range : skip_of(record)) {
    if (range.last < reached || !settings.given("data.skip")) skip.push_back(range);
  }
  skip = setting_types::merged(skip);
  if (const std::optional<int64_t> row = first_trained(record, skip))
    ranks.on_first([&] { refuse_trained_row(settings, start, *row); });
}

std::string words_to_go_back(const Settings& settings, const Path& checkpoint, const Ranges& skip) {
  const bool from_flags = settings.given("out") && settings.origins.at("out") == "--save";
  std::string words;
  const auto add = [&](const char* key, const char* flag, const std::string& value) {
    words += words.empty() ? "" : " ";
    words += (from_flags ? flag : key) + shell_word(value);
  };
  std::error_code ignored;
  if (!writes_nothing(settings) && fs::exists(CheckpointSeries(settings.out).folder(), ignored))
    add("out=", "--save ", free_folder_beside(settings.out));
  if (!checkpoint.empty()) add("resume.from=", "--load ", checkpoint);
  add("data.skip=", "--set data.skip=", ranges_text(skip));
  return words;
}

}  // namespace yoke
