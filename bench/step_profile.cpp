// Where a training step's time goes on the CPU, and how near each kernel comes to its own limit, as Markdown.
//
//   step_profile model=config.json batch.global=8 data.seq_len=256 [steps=N] [KEY=VALUE ...]
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/stopwatch.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/kernels.h"
#include "tensor/tensor.h"
#include "timed_device.h"
#include "train/random_steps.h"

namespace yoke {
namespace {

struct Total {
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

// Bytes read and written a second by an update in place, of far more than any cache holds. A copy would come
// out lower, as its output is fetched before it is written.
double measure_bandwidth(Device& cpu) {
  // Rows that are a power of two apart would share cache sets and memory banks.
  const Tensor state = Tensor::empty(cpu, 3, 60'000'528, DType::f32);
  cpu.kernels().zero(state.view());
  const auto row = [&](int64_t i) { return state.view().slice_rows(i, 1); };
  double norm = 0;
  const Update update{.weights = row(0), .grads = row(1), .squared_norm = {&norm, DType::f64, 1, 1, 1}};
  double best = 0;
  for (int trial = 0; trial < 20; ++trial) {
    const Stopwatch clock;
    cpu.kernels().sgd(update, row(2), 0);
    best = std::max(best, bytes_in(state.view(), row(0), row(2)) / clock.seconds());
  }
  return best;
}

// The host's time between kernels comes last, as one more call.
std::vector<KernelCall> calls_of_a_step(RandomSteps& steps, std::vector<KernelCall>& calls) {
  calls.clear();
  const Stopwatch clock;
  steps.take_one();
  double between = clock.seconds();
  for (const KernelCall& call : calls) between -= call.seconds;
  calls.push_back({.name = "between kernels", .seconds = between});
  return calls;
}

void print(const std::vector<KernelCall>& calls, double peak, double bandwidth) {
  std::map<std::string_view, Total> totals;
  Total step;
  for (const KernelCall& call : calls) {
    for (Total* total : {&totals[call.name], &step}) {
      total->seconds += call.seconds;
      total->flops += call.work.flops;
      total->bytes += call.work.bytes;
    }
  }
  std::vector<std::pair<std::string_view, Total>> rows(totals.begin(), totals.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  rows.emplace_back("whole step", step);

  fmt::print("The limits are {:.0f} GFLOP/s and {:.0f} GB/s.\n\n", peak / 1e9, bandwidth / 1e9);
  fmt::print("| Kernel | ms | Of the step | Rate | Of its limit |\n| --- | --- | --- | --- | --- |\n");
  for (const auto& [name, total] : rows) {
    const bool multiplies = total.flops > 0;
    const double rate = (multiplies ? total.flops : total.bytes) / total.seconds;
    const std::string speed =
        rate == 0 ? "| "
                  : fmt::format("{:.0f} {} | {:.0f}% ", rate / 1e9, multiplies ? "GFLOP/s" : "GB/s",
                                100 * rate / (multiplies ? peak : bandwidth));
    fmt::print("| {} | {:.1f} | {:.1f}% | {}|\n", name, total.seconds * 1e3,
               100 * total.seconds / step.seconds, speed);
  }
}

void profile(std::vector<std::string> words) {
  words.insert(words.begin(), "device=cpu");
  Setup setup(load_settings(words, Job::alone().ranks));
  if (setup.device->info().kind != "cpu") refuse("step_profile times the CPU's kernels. Leave out `device`.");
  const double bandwidth = measure_bandwidth(*make_cpu_device(setup.threads()));
  std::vector<KernelCall> calls;
  setup.device = with_timed_kernels(std::move(setup.device), calls);
  setup.fit_to_devices(true);
  const std::unique_ptr<Executor> executor = setup.make_executor();
  RandomSteps steps(setup, *executor);
  steps.take_one();

  // Each call counts with its fastest time in any step, which is the one that other programs disturbed least.
  std::vector<KernelCall> fastest = calls_of_a_step(steps, calls);
  for (int64_t step = 1; step < setup.settings.steps.value_or(5); ++step) {
    const std::vector<KernelCall> next = calls_of_a_step(steps, calls);
    YOKE_CHECK(next.size() == fastest.size());
    for (size_t i = 0; i < next.size(); ++i)
      fastest[i].seconds = std::min(fastest[i].seconds, next[i].seconds);
  }
  print(fastest, measure_cpu_peak_flops(setup.threads(), setup.settings.precision.value()), bandwidth);
}

}  // namespace
}  // namespace yoke

int main(int argc, char** argv) {
  try {
    yoke::profile({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
