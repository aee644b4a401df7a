#include "report/page.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "report/assets.h"
#include "report/markup.h"
#include "report/tables.h"

namespace yoke {
namespace {

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang=en>
<meta charset="utf-8">
<meta name=viewport content="width=device-width,initial-scale=1">
<meta http-equiv=Content-Security-Policy
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
)";

// Each point is [first step, mean], or [first step, mean, steps to its last, least, most].
std::string curve_data(const Curve& curve) {
  std::vector<std::string> points;
  points.reserve(curve.points().size());
  for (const Curve::Point& p : curve.points()) {
    points.push_back(p.count == 1 ? fmt::format("[{},{:.6g}]", p.first_step, p.mean)
                                  : fmt::format("[{},{:.6g},{},{:.6g},{:.6g}]", p.first_step, p.mean,
                                                p.last_step - p.first_step, p.least, p.most));
  }
  return "[" + join(points, ",") + "]";
}

std::string run_data(const RunSummary& run) {
  std::vector<std::string> curves;
  for (const LoggedFigure& figure : run.log.figures) {
    if (figure.key != "skipped_steps")
      curves.push_back(fmt::format("[{},{}]", script_text(figure.key), curve_data(figure.curve)));
  }
  std::vector<int64_t> restarts;
  for (const PastLaunch& launch : run.launches) {
    if (launch.is_restart) restarts.push_back(launch.start_step);
  }
  return fmt::format(R"({{"name":{},"restarts":[{}],"spikes":[{}],"skipped":[{}],"curves":[{}]}})",
                     script_text(run.name), fmt::join(restarts, ","), fmt::join(run.log.spikes.steps, ","),
                     fmt::join(run.log.skipped.steps, ","), join(curves, ",\n"));
}

}  // namespace

std::string report_page(const std::vector<RunSummary>& runs) {
  std::vector<std::string> data;
  data.reserve(runs.size());
  for (const RunSummary& run : runs) data.push_back(run_data(run));
  const std::string title = runs.size() == 1 ? html_text(runs[0].name) : fmt::format("{} runs", runs.size());
  return fmt::format(R"({0}<title>{1} &middot; yoke report</title>
<style>
{2}</style>
<header><h1>{1} <span class=faint>yoke report</span></h1><div id=controls></div></header>
<main>
{3}<noscript><p>The plots need JavaScript.</p></noscript>
<div id=plots class=plots></div>
<div class=pair>{4}{5}</div>
{6}<div id=more class=plots></div>
{7}</main>
<script id=data type=application/json>[{8}]</script>
<script>
{9}</script>
</html>
)",
                     head, title, page_style(), summary_section(runs), time_section(runs),
                     settings_section(runs), incidents_section(runs), launches_section(runs),
                     join(data, ",\n"), page_script());
}

}  // namespace yoke
