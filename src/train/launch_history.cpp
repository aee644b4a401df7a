#include "train/launch_history.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/bounded_file.h"
#include "base/host.h"
#include "base/json.h"
#include "base/log.h"
#include "train/deadline.h"
#include "train/launch.h"
#include "train/layouts.h"
#include "train/metrics_lines.h"
#include "train/monitor.h"
#include "train/stored_format.h"

namespace yoke {
namespace {

constexpr int64_t format_version = 1;
constexpr int64_t largest_history = 256 << 20;

// In process_seconds(). A program that calls the library may make one launch after another.
double end_of_last_launch = 0;

// What a launch finds in metrics.jsonl.
struct Found {
  LoggedStep last;
  int64_t repeated_steps = 0;
  double repeated_seconds = 0;
};

Found find_in_metrics(const Path& path, int64_t kept_step) {
  Found found;
  visit_steps_backwards(path, [&](int64_t step, std::string_view line) {
    if (found.last.step == 0) found.last = {step, figure_in<double>(line, "time").value_or(0)};
    if (step <= kept_step) return false;
    ++found.repeated_steps;
    found.repeated_seconds += figure_in<double>(line, "step_seconds").value_or(0);
    return true;
  });
  return found;
}

const char* name_of(Ending ending) {
  switch (ending) {
    case Ending::finished:
      return "finished";
    case Ending::at_step:
      return "at_step";
    case Ending::out_of_time:
      return "out_of_time";
    case Ending::signalled:
      break;
  }
  return "signalled";
}

// Only the first rank has one.
class HistoryWriter : public Monitor {
 public:
  explicit HistoryWriter(const Launch& launch)
      : file_(File::append(launch_history_path(launch.setup().settings.out))), step_(launch.position().step) {
    file_.truncate(std::ssize(whole_lines(read_file(file_.path()))));
    const Found found = find_in_metrics(launch.folder()->metrics_path(), launch.resumes() ? step_ : 0);
    const Setup& setup = launch.setup();
    const int ranks = setup.job.ranks.size();
    const double startup = process_seconds() - end_of_last_launch;
    Json line = {
        {"event", "start"},
        {"time", seconds_since_1970() - startup},
        {"startup_seconds", startup},
        {"ranks", ranks},
        {"layout", ranks > 1 ? describe(layout_for(setup.settings, setup.source.model(), ranks)) : ""},
        {"found_step", found.last.step},
        {"found_time", found.last.time},
        {"repeated_steps", found.repeated_steps},
        {"repeated_seconds", found.repeated_seconds}};
    if (const std::string job = environment("SLURM_JOB_ID"); !job.empty()) line["slurm_job"] = job;
    append(line);
  }
  ~HistoryWriter() override { end("failed"); }

  void record(const StepMetrics& metrics) override { step_ = metrics.step; }
  void ended(int64_t /*step*/, Ending ending) override { end(name_of(ending)); }

 private:
  void append(Json& line) {
    line["version"] = format_version;
    line["step"] = step_;
    file_.write(to_text(line) + "\n");
    file_.sync();
  }

  // A full disk must neither hide the error that ends the launch, nor fail one whose checkpoint is safe.
  void end(const char* reason) {
    if (std::exchange(has_ended_, true)) return;
    end_of_last_launch = process_seconds();
    try {
      Json line = {{"event", "end"}, {"time", seconds_since_1970()}, {"reason", reason}};
      append(line);
    } catch (const Error& error) {
      log_warning("{} This launch will count as killed.", error.what());
    }
  }

  File file_;
  int64_t step_;
  bool has_ended_ = false;
};

int64_t count_in(const JsonValue& line, std::string_view key) {
  return line[key].integer_in(0, int64_t{1} << 53);
}

double seconds_in(const JsonValue& line, std::string_view key) {
  const auto seconds = line[key].as<double>();
  if (seconds < 0 || seconds > 1e11) refuse("{} is no time. Mend the line or delete it.", line[key].place());
  return seconds;
}

class HistoryReader {
 public:
  void read(const JsonValue& line) {
    check_format(line["version"].place(), count_in(line, "version"), format_version);
    const auto event = line["event"].as<std::string>();
    if (event == "start") return start(line);
    if (event != "end" || launches_.empty())
      refuse("{} is neither a start nor the end of one. Delete the line.", line["event"].place());
    launches_.back().end_time = seconds_in(line, "time");
    launches_.back().end_step = count_in(line, "step");
    launches_.back().ending = line["reason"].as<std::string>();
  }

  std::vector<PastLaunch> finish(const LoggedStep& last) {
    if (!launches_.empty() && launches_.back().ending.empty()) saw_alive(last);
    return std::move(launches_);
  }

 private:
  void saw_alive(const LoggedStep& last) {
    if (last == found_.last) return;  // That line was there before it began.
    PastLaunch& launch = launches_.back();
    launch.end_time = std::max(launch.end_time, last.time);
    launch.end_step = std::max(launch.end_step, last.step);
  }

  void start(const JsonValue& line) {
    const Found found{{count_in(line, "found_step"), seconds_in(line, "found_time")},
                      count_in(line, "repeated_steps"),
                      seconds_in(line, "repeated_seconds")};
    PastLaunch launch{.start_time = seconds_in(line, "time"),
                      .startup_seconds = seconds_in(line, "startup_seconds"),
                      .start_step = count_in(line, "step"),
                      .ranks = count_in(line, "ranks"),
                      .layout = line["layout"].as<std::string>(),
                      .slurm_job = line.get<std::string>("slurm_job", ""),
                      .is_restart = !launches_.empty() || found.last.step > 0};
    launch.end_time = launch.start_time + launch.startup_seconds;
    launch.end_step = launch.start_step;
    // A launch that was killed before it cut metrics.jsonl has counted the same lines.
    const Found counted = found.last == found_.last ? found_ : Found();
    launch.repeated_steps = std::max<int64_t>(found.repeated_steps - counted.repeated_steps, 0);
    launch.repeated_seconds = std::max(found.repeated_seconds - counted.repeated_seconds, 0.0);

    double idle_since = found.last.time;
    if (!launches_.empty()) {
      PastLaunch& before = launches_.back();
      if (before.ending.empty()) {
        saw_alive(found.last);
        before.ending = "killed";
      }
      idle_since = before.ending == "finished" ? 0 : before.end_time;
    }
    // The clocks of two hosts may disagree.
    if (idle_since > 0) launch.waited_seconds = std::max(launch.start_time - idle_since, 0.0);
    launches_.push_back(std::move(launch));
    found_ = found;
  }

  std::vector<PastLaunch> launches_;
  Found found_;  // By the last of them.
};

}  // namespace

std::unique_ptr<Monitor> make_launch_history(const Launch& launch) {
  std::unique_ptr<Monitor> writer;
  if (launch.folder() != nullptr)
    launch.setup().job.ranks.on_first([&] { writer = std::make_unique<HistoryWriter>(launch); });
  return writer;
}

std::vector<PastLaunch> read_launch_history(const Path& run, const LoggedStep& last) {
  const Path path = launch_history_path(run);
  if (!fs::exists(path)) return {};
  const std::string text = read_bounded_file(path, largest_history, "a history of launches");
  HistoryReader reader;
  int64_t number = 0;
  for (std::string_view rest = whole_lines(text); !rest.empty();) {
    const size_t end = rest.find('\n');
    reader.read(JsonValue::parse(rest.substr(0, end), fmt::format("{}:{}", path, ++number)));
    rest.remove_prefix(end + 1);
  }
  return reader.finish(last);
}

}  // namespace yoke
