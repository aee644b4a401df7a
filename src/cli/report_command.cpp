#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/report.h"
#include "report/page.h"
#include "train/stored_format.h"

namespace yoke {
namespace {

struct Arguments {
  std::vector<std::string> runs;
  std::string out;
  bool json = false;
};

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json figures_of(const RunSummary& run) {
  const StepLog& log = run.log;
  Json figures = {{"name", run.name},
                  {"path", run.folder.native()},
                  {"step", log.last.step},
                  {"tokens", or_null(log.figure("tokens").last)},
                  {"loss", or_null(log.figure("loss").last)},
                  {"valid_loss", or_null(log.figure("valid_loss").last)},
                  {"best_valid_loss", or_null(log.figure("valid_loss").least)},
                  {"tokens_per_second", or_null(log.tokens_per_second)},
                  {"peak_memory_bytes", or_null(log.figure("peak_memory_bytes").most)},
                  {"skipped_steps", log.skipped.count},
                  {"loss_spikes", log.spikes.count},
                  {"training_seconds", run.time.steps}};
  for (const char* key : {"tokens", "peak_memory_bytes"}) {
    Json& count = figures[key];
    if (count.is_number() && std::abs(count.get<double>()) < 1e18) count = count.get<int64_t>();
  }
  const std::string ending = run.launches.empty() ? "" : run.launches.back().ending;
  figures["ending"] = ending.empty() ? Json() : Json(ending);
  for (const auto& [key, value] : {std::pair<const char*, Json>("restarts", run.restarts),
                                   {"repeated_steps", run.repeated_steps},
                                   {"total_seconds", run.time.total()},
                                   {"lost_seconds", run.time.lost()},
                                   {"repeated_seconds", run.time.repeated},
                                   {"startup_seconds", run.time.startup},
                                   {"waiting_seconds", run.time.waiting}}) {
    figures[key] = run.launches.empty() ? Json() : value;
  }
  return figures;
}

// No file of a run has such a name, and a link is replaced, not followed.
void check_out(const Path& out) {
  if (out.extension() != ".html" && out.extension() != ".htm")
    refuse("--out: \"{}\" does not end in .html. Name a page, such as report.html.", out);
  std::error_code absent;
  if (fs::is_directory(out, absent)) refuse("--out: {} is a folder. Name a page, such as report.html.", out);
}

int run_report(const Arguments& a) {
  const Path out = a.out;
  check_out(out);
  for (const std::string& run : a.runs) check_run_format(run);
  const std::vector<RunSummary> runs = read_runs(a.runs);
  const std::string page = report_page(runs);
  make_folders(out.parent_path());
  write_file_atomically(out, page);
  log_info("wrote {} ({})", out, format_bytes(std::ssize(page)));
  if (a.json) {
    Json figures = Json::array();
    for (const RunSummary& run : runs) figures.push_back(figures_of(run));
    Report report;
    report.text("out", a.out);
    report.structure("runs", figures, "");
    report.texts("differing_settings", compare_settings(runs).differing);
    report.print(true);
  }
  return 0;
}

}  // namespace

Command report_command() {
  const auto a = std::make_shared<Arguments>();
  return {.name = "report",
          .summary = "Plot one run or several on a page that needs no network.",
          .example = "yoke report runs/first runs/second --out report.html",
          .options = {{"RUN", "Run folders, finished or still training", &a->runs, true},
                      {"--out", "The page to write: FILE.html", &a->out, true},
                      {"--json", "Print each run's summary figures as one JSON object", &a->json}},
          .run = [a](const Job&) { return run_report(*a); }};
}

}  // namespace yoke
