#include <memory>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/plan_report.h"
#include "engine/rehearsal.h"
#include "kernels/cpu/cpu_device.h"
#include "train/adapter_settings.h"
#include "train/fitted_note.h"
#include "train/plan/local_hardware.h"
#include "train/plan/shortage.h"
#include "train/run_length.h"
#include "train/setup.h"

namespace yoke {
namespace {

constexpr int64_t most_devices = 1 << 20;
constexpr int64_t most_layouts = 100;

struct Arguments {
  std::vector<std::string> words;
  int64_t devices = 1;
  std::string hardware = "local";
  int64_t top = usual_layouts_shown;
  bool json = false;
};

// What `parallel=auto` chose for a run's ranks does not bind a plan from its run.yaml.
Settings settings_to_plan(const std::vector<std::string>& words) {
  Settings settings = load_settings(words);
  if (!settings.parallel.is_auto) return settings;
  for (const std::string& word : words) forget_fitted_values(settings, word, nullptr);
  return settings;
}

Hardware named_hardware(const std::string& name, const Settings& settings) {
  std::optional<Hardware> hardware = built_in_hardware(name);
  std::error_code ignored;
  if (!hardware && !fs::is_regular_file(name, ignored)) {
    refuse("--hardware {}: there is no such hardware or file. Give local, {}, or a YAML file.", name,
           join(built_in_hardware_names()));
  }
  if (!hardware) hardware = read_hardware(name);
  if (settings.given("device") && settings.device != hardware->kind) {
    log_warning("{} = {} is not what this plan is for: {} is {}.", settings.place("device"), settings.device,
                hardware->name, hardware->kind);
  }
  return *hardware;
}

// The default batch suits one machine. On more devices, a plan for it would only show them waiting.
bool widen_default_batch(Settings& settings, int64_t devices) {
  if (settings.given("batch.global") || settings.batch.ramp || devices <= settings.batch.global) return false;
  const int64_t rows = std::min(devices, INT32_MAX / settings.data.seq_len.value());
  log_warning(
      "batch.global is not set, and its default of {} rows is too few for {} devices. This plan is for "
      "batch.global={}; give the run's own, because the best layout depends on it.",
      settings.batch.global, devices, rows);
  settings.batch.global = rows;
  return true;
}

// Nothing where the length depends on the data.
std::optional<RunSize> size_of_run(Settings settings) {
  if (!settings.steps && !settings.rows && !settings.tokens) return std::nullopt;
  resolve_steps(settings, {}, 0);
  return RunSize{settings.steps.value(), rows_to_come(settings, {})};
}

void warn_about_the_best(const PlanRequest& request, const Candidate& best) {
  const int64_t rows = request.settings.batch.global;
  const Layout& layout = best.step.layout;
  if (rows < layout.data) {
    log_warning(
        "{} = {} is too small for {} devices: {} of the {} data ranks have no row. Raise it, or take fewer.",
        request.settings.place("batch.global"), rows, request.devices, layout.data - rows, layout.data);
  } else if (best.prediction.time.bubble > best.prediction.time.compute) {
    log_warning(
        "{} = {} is too small to fill a pipeline of {} stages, which mostly wait. Raise it, or take fewer "
        "devices.",
        request.settings.place("batch.global"), rows, layout.pipeline);
  }
  if (best.uneven_excess > 0)
    log_warning(
        "the step fits only while the experts' loads are near level, which at first they seldom are.");
}

int run_plan(const Arguments& a) {
  if (a.devices < 1 || a.devices > most_devices)
    refuse("--devices {}: give the number of ranks, from 1 to {}.", a.devices, most_devices);
  if (a.top < 1 || a.top > most_layouts)
    refuse("--top {}: give the number of layouts to show, from 1 to {}.", a.top, most_layouts);
  const auto devices = static_cast<int>(a.devices);
  Settings settings = settings_to_plan(a.words);
  const bool is_local = a.hardware == "local";
  LocalHardware machine;
  if (!is_local) machine.hardware = named_hardware(a.hardware, settings);
  require_model(settings);
  ModelSource source(settings.model);
  resolve_adapter(settings, source);
  resolve_for_model(settings, source.model());
  const bool chose_batch = widen_default_batch(settings, devices);
  const std::optional<RunSize> size = size_of_run(settings);

  if (is_local) machine = measure_local_hardware(settings, devices, source.model().shape().heads.dim);
  const Hardware& hardware = machine.hardware;
  const bool fast_bf16 =
      is_local ? machine.device->info().fast_bf16 : hardware.bf16_flops > hardware.fp32_flops;
  settings.precision = settings.precision.value_or(fast_bf16 ? DType::bf16 : DType::f32);

  const PlanRequest request{settings, source, hardware, devices};
  const std::unique_ptr<Predictor> predictor =
      make_predictor(source.config(), hardware, machine.device.get());
  const Plan plan = make_plan(request, *predictor, static_cast<int>(a.top));
  if (!plan.nearest) warn_about_the_best(request, plan.layouts.front());
  const double flops =
      model_flops_per_token(source.config(), *make_cpu_device(1), settings.data.seq_len.value());
  print_plan({request, plan, flops, size, chose_batch}, a.json);
  if (plan.nearest) {
    refuse("{}{}", explain_shortage(request, *plan.nearest, *predictor),
           is_local ? "\nThis plan is for this machine; --hardware names another." : "");
  }
  return 0;
}

}  // namespace

Command plan_command() {
  const auto a = std::make_shared<Arguments>();
  return {.name = "plan",
          .summary = "Predict a run's memory and speed, and rank the layouts that fit.",
          .example = "yoke plan recipes/llama-3.1-8b.yaml --devices 64 --hardware h100",
          .options = {{"SETTINGS", "[RUN.yaml] [key=value ...]; what they give stays fixed", &a->words},
                      {"--devices", "The number of ranks", &a->devices},
                      {"--hardware",
                       fmt::format("{}, a YAML file, or local, which measures this machine",
                                   join(built_in_hardware_names())),
                       &a->hardware},
                      {"--top", "The most layouts to show", &a->top},
                      {"--json", "Print the figures as one JSON object", &a->json}},
          .run = [a](const Job&) { return run_plan(*a); },
          .takes_settings = true};
}

}  // namespace yoke
