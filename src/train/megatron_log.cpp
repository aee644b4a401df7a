#include "train/megatron_log.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <ctime>

#include "models/megatron_experts.h"
#include "train/deadline.h"
#include "train/rates.h"

namespace yoke {
namespace {

constexpr int64_t default_interval = 100;

std::string local_time(bool with_microseconds) {
  using namespace std::chrono;
  const int64_t now = duration_cast<microseconds>(system_clock::now().time_since_epoch()).count();
  const std::time_t whole = now / 1'000'000;
  std::tm parts{};
  localtime_r(&whole, &parts);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &parts);
  return with_microseconds ? fmt::format("{}.{:06}", text.data(), now % 1'000'000) : text.data();
}

double used_share_of_memory(const Device& device) {
  const int64_t free = std::max<int64_t>(device.available_memory() - device.pool().reserved_bytes(), 0);
  return 1 - static_cast<double>(free) / static_cast<double>(device.info().total_memory);
}

// Megatron has a field for each kind of balancing loss in use. Any other family's is that of each row.
std::vector<std::string> balancing_fields(const Setup& setup) {
  if (setup.settings.moe.aux_loss.value_or(0) == 0) return {};
  std::vector<std::string> types;
  if (setup.source.model().hf_names().model_type == "megatron")
    types = read_balancing_types(setup.source.config());
  std::vector<std::string> fields;
  for (const std::string prefix : {"", "seq_", "global_"}) {
    if (std::ranges::count(types, prefix + "aux_loss") > 0) fields.push_back(prefix + "load_balancing_loss");
  }
  if (fields.empty()) fields.emplace_back("seq_load_balancing_loss");
  return fields;
}

// The multiplications that Megatron counts for one token in one of a block's parameters.
int64_t products_in(const ParamSpec& spec, const MixtureShape& mixture) {
  if (spec.is_vector || spec.name.ends_with(".router.weight") || spec.name.ends_with(".shared.gate.weight"))
    return 0;
  // It counts a latent's norm, even where there is none.
  const bool takes_latent = spec.name.ends_with(".q_up.weight") || spec.name.ends_with(".kv_up.weight");
  return active_size(spec, mixture) + (takes_latent ? spec.cols : 0);
}

// The iterations that a line speaks for.
struct Tally {
  int64_t applied = 0;
  int64_t skipped = 0;
  int64_t without_loss = 0;  // Skipped ones whose loss was not finite either.
  float loss = 0;            // Of the applied ones. Megatron sums in fp32, and its last digit shows that.
  float aux_loss = 0;
  float z_loss = 0;
  double seconds = 0;

  void add(const StepMetrics& metrics) {
    seconds += metrics.step_seconds;
    if (std::isfinite(metrics.grad_norm)) {
      ++applied;
      loss += static_cast<float>(metrics.loss);
      aux_loss += static_cast<float>(metrics.aux_loss.value_or(0));
      z_loss += static_cast<float>(metrics.z_loss.value_or(0));
    } else {
      ++skipped;
      if (!std::isfinite(metrics.loss)) ++without_loss;
    }
  }
};

class MegatronLog final : public RunLog {
 public:
  MegatronLog(const Launch& launch, Output output)
      : launch_(launch),
        setup_(launch.setup()),
        settings_(setup_.settings),
        output_(std::move(output)),
        as_of_0_16_(settings_.log.style != LogStyle::megatron_0_15),
        flops_per_token_(megatron_flops_per_token(setup_.source.model(), setup_.seq_len())) {
    if (const int64_t step = launch.position().step; step > 0) {
      output_(fmt::format("  successfully loaded checkpoint from {} {} at iteration {}\n",
                          launch.resumes() ? settings_.out : settings_.resume.from, first_rank(), step));
    }
    announce("before the start of training step");
  }

  void updated(const StepMetrics& metrics, const Position& position) override {
    tally_.add(metrics);
    // 0.16 shows a launch's first iteration, and counts it again in its next line.
    const bool extra = as_of_0_16_ && metrics.step == launch_.position().step + 1;
    if (!extra && metrics.step % settings_.log.every.value_or(default_interval) != 0) return;
    output_(iteration_line(metrics, position));
    if (!extra) tally_ = {};
  }

  void evaluated(int64_t step, Occasion occasion, double loss) override {
    const char* which = occasion == Occasion::periodic_validation ? ""
                        : occasion == Occasion::test              ? " on test set"
                                                                  : " on validation set";
    const double shown = std::abs(static_cast<float>(loss));  // Python gives a NaN no sign.
    const std::string line =
        fmt::format(" validation loss at iteration {}{} | lm loss value: {:.6E} | lm loss PPL: {:.6E} | ",
                    step, which, shown, std::exp(std::min(20.0, shown)));
    output_(fmt::format("{0}\n{1}\n{0}\n", std::string(line.size() + 1, '-'), line));
  }

  void saving(int64_t step) const override {
    output_(fmt::format("{}saving checkpoint at iteration {:7} to {} in yoke format\n", stamp(), step,
                        settings_.out));
  }

  void saved(int64_t step) const override {
    output_(fmt::format("  {}successfully saved checkpoint from iteration {:7} to {} {}\n", stamp(), step,
                        settings_.out, first_rank()));
  }

  void ended(int64_t step, Ending ending) const override {
    announce(ending == Ending::finished    ? "after training is done"
             : ending == Ending::signalled ? "exiting program after receiving SIGTERM."
             : ending == Ending::at_step
                 ? fmt::format("exiting program at iteration {}", step)
                 : fmt::format("exiting program after {} minutes", process_seconds() / 60));
  }

 private:
  void announce(const std::string& event) const {
    output_(fmt::format("[{}] datetime: {} \n", event, local_time(as_of_0_16_)));
  }

  std::string stamp() const { return as_of_0_16_ ? fmt::format("[{}] ", local_time(true)) : ""; }

  std::string first_rank() const {
    return fmt::format("[ t 1/{}, p 1/{} ]", settings_.parallel.tensor, settings_.parallel.pipeline);
  }

  std::string iteration_line(const StepMetrics& metrics, const Position& position) const {
    const double seconds = tally_.seconds / static_cast<double>(tally_.applied + tally_.skipped);
    const double tokens = settings_.task == Task::pretrain
                              ? static_cast<double>(metrics.rows * setup_.seq_len())
                              : metrics.tokens_per_second * metrics.step_seconds;
    const double flops = flops_per_token_ * tokens;
    const Rates next = rates_at(settings_, metrics.step + 1, position.applied_rows, launch_.total_rows());

    std::string line = fmt::format(" [{}]", local_time(as_of_0_16_));
    const auto field = [&line](const std::string& text) { line += " " + text + " |"; };
    const auto loss_field = [&](const std::string& name, float sum) {
      if (sum > 0) field(fmt::format("{}: {:.6E}", name, sum / static_cast<double>(tally_.applied)));
    };
    field(fmt::format("iteration {:8}/{:8}", metrics.step, settings_.steps.value()));
    field(fmt::format("consumed samples: {:12}", position.consumed_rows));
    field(fmt::format("elapsed time per iteration (ms): {:.1f}", seconds * 1000));
    if (settings_.log.style == LogStyle::megatron_rocm)
      field(fmt::format("mem usages: {:.4f}", used_share_of_memory(*setup_.device)));
    if (settings_.log.throughput) {
      field(fmt::format("throughput per GPU (TFLOP/s/GPU): {:.1f}",
                        flops / (seconds * 1e12 * setup_.job.ranks.size())));
    }
    field(fmt::format("learning rate: {:.6E}", next.lr));
    if (!as_of_0_16_ && settings_.optimizer.embedding_lr)
      field(fmt::format("decoupled learning rate: {:.6E}", next.embedding_lr));
    field(fmt::format("global batch size: {:5}", metrics.rows));
    loss_field("lm loss", tally_.loss);
    if (settings_.moe.z_loss > 0) loss_field("z_loss", tally_.z_loss);
    for (const std::string& name : balancing_fields(setup_)) loss_field(name, tally_.aux_loss);
    field("loss scale: 1.0");
    field(fmt::format("grad norm: {:.3f}", std::abs(metrics.grad_norm)));
    field(fmt::format("number of skipped iterations: {:3}", tally_.skipped));
    field(fmt::format("number of nan iterations: {:3}", tally_.without_loss));
    return line + "\n";
  }

  const Launch& launch_;
  const Setup& setup_;
  const Settings& settings_;
  Output output_;
  bool as_of_0_16_;  // The ROCm fork follows that version.
  double flops_per_token_;
  Tally tally_;
};

}  // namespace

double megatron_flops_per_token(const Model& model, int64_t seq_len) {
  const ModelShape& shape = model.shape();
  int64_t products = shape.dim * shape.vocab;
  for (const Parameter& parameter : model.params()) {
    const ParamSpec& spec = parameter.spec;
    const bool in_block = spec.unit != Model::embedding_unit && spec.unit != model.head_unit();
    if (in_block) products += products_in(spec, model.mixture());
  }
  const int64_t attending =
      shape.recurrent ? 0 : shape.layers * (shape.heads.q_cols() + shape.heads.out_cols());
  return 6 * static_cast<double>(products) +
         3 * static_cast<double>(attending) * static_cast<double>(seq_len);
}

std::unique_ptr<RunLog> make_megatron_log(const Launch& launch, Output output) {
  return std::make_unique<MegatronLog>(launch, std::move(output));
}

}  // namespace yoke
