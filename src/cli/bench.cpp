#include <algorithm>

#include "base/host.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "cli/report.h"
#include "cli/settings_command.h"
#include "kernels/cpu/cpu_device.h"
#include "train/agreement.h"
#include "train/random_steps.h"
#include "train/setup.h"

namespace yoke {
namespace {

constexpr int64_t default_steps = 5;

// A run file's `steps` is the length of its run, not of a benchmark.
int64_t timed_steps(const Settings& settings) {
  const auto typed = [&](const char* key) {
    return settings.given(key) && settings.origins.at(key) == "command line";
  };
  if (typed("rows") || typed("tokens") || typed("epochs"))
    refuse("command line: bench counts in steps. Give steps=N.");
  return typed("steps") ? settings.steps.value_or(default_steps) : default_steps;
}

// The median, after one step that warms up the memory and the caches.
double time_steps(const Setup& setup, Executor& executor) {
  const Settings& settings = setup.settings;
  RandomSteps steps(setup, executor);
  std::vector<double> seconds;
  for (int64_t step = 0; step <= timed_steps(settings); ++step) {
    set_status_line(fmt::format("step {} of {}", step, timed_steps(settings)));
    const Stopwatch clock;
    steps.take_one();
    if (step > 0) seconds.push_back(clock.seconds());
  }
  set_status_line("");
  std::ranges::sort(seconds);
  return (seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2;
}

double median_step_seconds(const Setup& setup) {
  std::unique_ptr<Executor> executor;  // It ends after the alarm.
  double seconds = 0;
  const auto work = [&] {
    executor = setup.make_executor();
    seconds = time_steps(setup, *executor);
  };
  setup.job.alarm_on_failure([&] { setup.explain_out_of_memory(work); });
  return seconds;
}

// The ranks measure at the same time, because they share cores, caches and a power budget when they train.
double cpu_peak_flops(const Setup& setup) {
  setup.job.ranks.barrier();
  return sum_over(setup.job.ranks, measure_cpu_peak_flops(setup.threads(), setup.settings.precision.value()));
}

int run_bench(const Job& job, const Settings& given, bool as_json) {
  Setup setup(given, job);
  setup.fit_to_devices(true);
  log_info("{}; {} x {} random tokens a step", setup.describe(), setup.settings.batch.global,
           setup.seq_len());
  // Before and after: a busy neighbour lowers the peak, and that would flatter the share of it.
  const bool on_cpu = setup.device->info().kind == "cpu";
  const double peak_before = on_cpu ? cpu_peak_flops(setup) : 0;
  const double seconds = median_step_seconds(setup);
  const double tokens_per_second = static_cast<double>(setup.step_tokens()) / seconds;

  Report report;
  report.number("tokens_per_second", tokens_per_second);
  const double flops = tokens_per_second * setup.flops_per_token();
  report.number("tflops", flops / 1e12);
  if (on_cpu) report.number("cpu_peak_tflops", std::max(peak_before, cpu_peak_flops(setup)) / 1e12);
  if (const std::optional<double> peak = setup.peak_flops()) report.number("utilisation", flops / *peak);
  report.number("step_seconds", seconds);
  report.bytes("peak_memory_bytes", job.ranks.largest(setup.device->pool().peak_bytes()));
  report.bytes("reserved_memory_bytes", job.ranks.largest(setup.device->pool().reserved_bytes()));
  report.bytes("peak_resident_bytes", job.ranks.largest(peak_resident_bytes()));
  report.count("ranks", job.ranks.size());
  report.count("parameters", setup.source.model().parameter_count());
  report.text("precision", std::string(name_of(setup.settings.precision.value())));
  report.text("device", setup.device->info().description);
  report.flag("fast_bf16", setup.device->info().fast_bf16);
  report.print(as_json);
  return 0;
}

}  // namespace

Command bench_command() {
  return settings_command(
      "bench", "Time whole training steps on random tokens: five, unless steps=N is on the command line.",
      "yoke bench model=config.json data.seq_len=1024 batch.global=1 --json", run_bench);
}

}  // namespace yoke
