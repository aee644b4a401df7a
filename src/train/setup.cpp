#include "train/setup.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/hash.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "comm/vendor_fabric.h"
#include "data/token_cache.h"
#include "engine/replayer.h"
#include "kernels/devices.h"
#include "models/mixture.h"
#include "train/adapter_settings.h"
#include "train/agreement.h"
#include "train/assumed_layout.h"
#include "train/data_request.h"
#include "train/layouts.h"
#include "train/plan/auto_layout.h"

namespace yoke {
namespace {

constexpr int64_t longest_default_row = 2048;

ModelSource open_model(const Settings& settings, const Ranks& ranks) {
  require_model(settings);
  check_layout_for_saved_model(settings, settings.model, ranks);
  return ModelSource(settings.model, settings.weights, ranks);
}

void resolve_seq_len(Settings& settings, const ModelShape& shape) {
  const int64_t seq_len = settings.data.seq_len.value_or(std::min(shape.max_positions, longest_default_row));
  settings.data.seq_len = seq_len;
  if (seq_len > shape.max_positions && shape.learned_positions) {
    refuse("{} = {} is beyond the {} positions that this model has weights for. Set it to {} or less.",
           settings.place("data.seq_len"), seq_len, shape.max_positions, shape.max_positions);
  }
  if (seq_len > shape.max_positions) {
    log_warning("data.seq_len = {} is beyond the model's max_position_embeddings, {}.", seq_len,
                shape.max_positions);
  }
  if (const int64_t row = sequences_a_row(settings.task) * seq_len; settings.batch.global > INT32_MAX / row) {
    refuse("{} = {} rows of {} tokens are more than the limit of {} tokens a step. Lower it or data.seq_len.",
           settings.place("batch.global"), settings.batch.global, row, INT32_MAX);
  }
}

// Fills in `moe.*` for a model that has experts.
void resolve_balancing(Settings& settings, const Model& model) {
  const MixtureShape& mixture = model.mixture();
  const auto resolve = [&](const char* key, std::optional<double>& setting, double own, bool applies,
                           const char* part) {
    if (!applies && setting > 0) {
      refuse("{}: this {} model has no {}. Remove the setting.", settings.place(key),
             model.hf_names().model_type, part);
    }
    if (applies && !setting) setting = own;
  };
  const auto [aux_loss, z_loss, bias_rate] = mixture.balancing;
  resolve("moe.aux_loss", settings.moe.aux_loss, aux_loss, mixture.layers > 0, "experts");
  resolve("moe.z_loss", settings.moe.z_loss, z_loss, mixture.layers > 0, "experts");
  const bool is_frozen = has_frozen_weights(model);
  resolve("moe.bias_rate", settings.moe.bias_rate, bias_rate, !is_frozen && !router_biases(model).empty(),
          is_frozen ? "router biases that move under an adapter" : "router biases");
}

std::unique_ptr<Device> device_for(const Settings& settings, const Model& model, const Job& job) {
  try {
    return open_device({.kind = settings.device,
                        .threads = static_cast<int>(settings.threads.value()),
                        .deterministic = settings.deterministic,
                        .head_dim = model.shape().heads.dim,
                        .for_experts = model.mixture().layers > 0,
                        .local_rank = job.local_rank,
                        .local_size = job.local_size,
                        .in_pipeline = settings.parallel.pipeline > 1 ||
                                       (settings.parallel.is_auto && job.ranks.size() > 1)});
  } catch (const InputError& error) {
    refuse("{} = {}: {}", settings.place("device"), settings.device, error.what());
  }
}

int ranks_on_device(const Job& job, Device& device) {
  auto* const card = dynamic_cast<GpuDevice*>(&device);
  return card != nullptr ? ranks_on_card(job.ranks, *card) : job.local_size;
}

// They are not refused, because one file has to serve a run on any number of ranks.
void warn_of_idle_settings(const Settings& settings, const Layout& layout) {
  if (settings.parallel.schedule != layout.schedule) {
    log_warning("{} changes nothing while parallel.pipeline is 1.", settings.place("parallel.schedule"));
  }
  if (layout.shard > Shard::optimizer && layout.shards() == 1) {
    log_warning("{} has only one rank to shard over, so it saves no memory.",
                settings.place("parallel.shard"));
  }
}

// Keys that say how to compute the model, not what it is.
void warn_of_unmet_keys(const Settings& settings, const ModelSource& source) {
  const JsonValue& config = source.config();
  if (source.model().shape().recurrent && settings.precision != DType::f32 &&
      config.get("residual_in_fp32", true))
    log_warning(
        "the model asks for residual_in_fp32, which only precision=fp32 gives. The residual is in bf16.");
  if (settings.precision == DType::e4m3 && source.model().mixture().layers > 0)
    log_warning("precision=fp8 leaves the routers and the routed experts in bf16.");
  if (settings.moe.aux_loss > 0 && !config.get("seq_aux", true))
    log_warning(
        "the model's seq_aux is false, but yoke takes the balancing loss for each row, so that no layout "
        "changes it.");
}

std::string digest_of(const std::unique_ptr<Dataset>& data) {
  return data ? to_hex(data->fingerprint()) : "";
}

}  // namespace

void require_model(const Settings& settings) {
  if (settings.model.empty()) {
    refuse(
        "model is not set. Give a Hugging Face id or folder, a run folder or a config.json, as in "
        "model=openai-community/gpt2.");
  }
}

void resolve_for_model(Settings& settings, const Model& model) {
  resolve_seq_len(settings, model.shape());
  resolve_balancing(settings, model);
}

ExecutorOptions executor_options(const Settings& settings, bool training) {
  return {.precision = settings.precision.value(),
          .recompute = settings.recompute,
          .optimizer = training ? std::optional(settings.optimizer) : std::nullopt,
          .offload = settings.offload,
          .seq_len = settings.data.seq_len.value(),
          .balancing = Balancing{settings.moe.aux_loss.value_or(0), settings.moe.z_loss.value_or(0),
                                 settings.moe.bias_rate.value_or(0)},
          .task = settings.task,
          .beta = settings.dpo.beta};
}

Setup::Setup(const Settings& given, const Job& its_job)
    : Setup(given, open_model(given, its_job.ranks), its_job) {}

Setup::Setup(Settings given, ModelSource model, Job its_job)
    : job(std::move(its_job)), settings(std::move(given)), batch_sizes(settings), source(std::move(model)) {
  const Ranks& ranks = job.ranks;
  agree_on(ranks, {{"the checksum of the model's config", to_hex(hash_of(to_text(source.config().json())))}},
           same_files_everywhere);
  resolve_adapter(settings, source);
  resolve_for_model(settings, source.model());
  settings.threads = settings.threads.value_or(job.cores);
  if (job.local_size > 1 && threads() > job.cores) {
    log_warning("{} = {} counts for each rank, which has only {} of the cores. Set threads=auto.",
                settings.place("threads"), threads(), job.cores);
  }
  ranks.together([&] { device = device_for(settings, source.model(), job); });
  device_was_auto_ = std::exchange(settings.device, device->info().kind) == "auto";
  agree_on(ranks, {{"the device", settings.device}}, "Give every rank a GPU of one kind, or set device=cpu.");
}

void Setup::fit_to_devices(bool training) {
  if (!settings.precision) {
    settings.precision = on_any(job.ranks, !device->info().fast_bf16) ? DType::f32 : DType::bf16;
  }
  if (settings.parallel.is_auto)
    choose_layout(settings, source, *device, ranks_on_device(job, *device), job, training);
  const Layout layout = layout_for(settings, source.model(), job.ranks.size());
  const ExecutorOptions options = executor_options(settings, training);
  // First, so that the fit sees what the fabric takes of the device's memory.
  mesh_ = connect(job, *device, layout);
  if (training && settings.graph == GraphUse::on) {
    const std::string obstacle = obstacle_to_replay(settings.graph, *device, source.model(), *mesh_, options);
    if (!obstacle.empty())
      refuse("{} = on: no step can be replayed, because {}. Set graph=auto.", settings.place("graph"),
             obstacle);
  }
  workload_.emplace(
      Workload{source.config(), *device, options, layout, mesh_->position(), ranks_on_device(job, *device)});
  fit_ = fit_microbatch(settings, *workload_, job);
  settings.batch.micro = settings.batch.micro.value_or(fit_.micro);
  if (training) assume_layout(settings, *settings.batch.micro, layout.data);
  // A CPU's gaps cost only addresses. A card's memory is taken now, so that no other program takes it later.
  // Pinning more in mid-step would stall the card.
  if (!device->info().on_host) {
    const auto with_gaps = [](int64_t bytes) { return bytes + bytes / 50; };
    device->reserve(with_gaps(fit_.needs.peak_bytes));
    device->host().reserve(with_gaps(fit_.needs.host_bytes));
  }
  warn_of_unmet_keys(settings, source);
  if (training) warn_of_idle_ranks();
  if (training) warn_of_idle_settings(settings, layout);
}

void Setup::warn_of_idle_ranks() const {
  const Layout& layout = workload_.value().layout;
  const int64_t global = settings.batch.global;
  if (global < layout.data) {
    log_warning(
        "batch.global = {} leaves {} of the {} data ranks without a row. Raise it, or put them to work with "
        "parallel.tensor, parallel.pipeline or parallel.context.",
        global, layout.data - global, layout.data);
  }
  if (const int64_t microbatches = row_split().microbatches(global); microbatches < layout.pipeline) {
    log_warning(
        "a step has fewer microbatches, {}, than the pipeline has stages, which will mostly wait. {}.",
        microbatches, fit_.micro > 1 ? "Lower batch.micro" : "Raise batch.global");
  }
}

// A vendor's library may wait for the whole card when it first meets a shape. In a pipeline, that includes
// messages which can only arrive once this rank has gone on.
void Setup::warm_up_pipeline() const {
  const Workload& work = workload_.value();
  if (work.layout.pipeline == 1 || (settings.device != "cuda" && settings.device != "hip")) return;
  warm_up(work.config, *device, work.options,
          {.rows = fit_.micro, .layout = work.layout, .position = work.position});
}

std::unique_ptr<Executor> Setup::make_executor() const {
  const Workload& work = workload_.value();
  const Mesh& mesh = mesh_.value();
  if (mesh.fabric() != nullptr) {
    const size_t nodes = std::set(job.hosts.begin(), job.hosts.end()).size();
    log_info("{} ranks on {} {}: {}; by {}", job.ranks.size(), nodes, nodes == 1 ? "node" : "nodes",
             yoke::describe(work.layout), mesh.fabric()->description());
  }
  warm_up_pipeline();
  auto executor = std::make_unique<Executor>(source.config(), *device, mesh, work.options);
  if (work.options.optimizer)
    executor->use_graphs(settings.graph, [ranks = job.ranks](int64_t own) { return ranks.smallest(own); });
  return executor;
}

Datasets Setup::open_data(const Tokenizer* tokenizer, const ChatFormat* chat) const {
  DataRequest request;
  RunSources sources;
  job.ranks.together([&] {
    request = data_request(settings, source, tokenizer, chat);
    sources = find_run_sources(request);
  });
  request.threads = threads();
  if (job.ranks.size() > 1) fill_cache(request, sources, job.ranks);

  // The first rank works while the others wait, so it may use the cores that it shares with them.
  const bool alone = job.ranks.is_first();
  if (alone && !settings.given("threads")) request.threads = host_cores();
  request.scan_stores = alone;
  Datasets datasets;
  first_then_the_rest(job.ranks, [&] { datasets = open_datasets(request, sources); });
  agree_on(job.ranks,
           {{"the checksum of the training tokens", digest_of(datasets.train)},
            {"the checksum of the validation tokens", digest_of(datasets.valid)},
            {"the checksum of the test tokens", digest_of(datasets.test)}},
           same_files_everywhere);
  return datasets;
}

std::optional<double> Setup::peak_flops() const {
  const double own = device->info().peak_bf16_flops;
  if (settings.precision == DType::f32 || on_any(job.ranks, own == 0)) return std::nullopt;
  return sum_over(job.ranks, own / workload_.value().ranks_on_device);
}

void Setup::explain_out_of_memory(FunctionRef<void()> work) const {
  try {
    work();
  } catch (const OutOfMemory& error) {
    fail("{} {}", error.what(), ways_to_need_less(settings, workload_.value(), fit_, job));
  }
}

double Setup::flops_per_token() const { return model_flops_per_token(source.config(), *device, seq_len()); }

RowSplit Setup::row_split() const {
  const Workload& work = workload_.value();
  return {fit_.micro, work.layout.data, work.layout.place_of(work.position).data};
}

std::string Setup::describe() const {
  const Model& model = source.model();
  const std::string active = format_count(static_cast<double>(model.active_parameter_count()));
  const std::string adapter =
      !settings.lora.rank ? ""
                          : fmt::format(", an adapter of rank {}{}", *settings.lora.rank,
                                        settings.lora.base == AdapterBase::nf4 ? " on an NF4 base" : "");
  return fmt::format("{}, {} parameters{}{}, {} on {}{}", model.hf_names().model_type,
                     format_count(static_cast<double>(model.parameter_count())),
                     model.mixture().layers > 0 ? fmt::format(" ({} active)", active) : "", adapter,
                     name_of(settings.precision.value()), device->info().description,
                     device_was_auto_ ? ", which device=auto chose" : "");
}

void check_layout_for_saved_model(const Settings& settings, const Path& path, const Ranks& ranks) {
  if (settings.parallel.is_auto) return;  // Its layout is not known yet.
  ranks.on_first([&] {
    if (const std::unique_ptr<Model> model = peek_at_saved_model(path))
      layout_for(settings, *model, ranks.size());
  });
}

Settings load_settings(const std::vector<std::string>& words, const Ranks& ranks) {
  Settings settings;
  ranks.together([&] { settings = load_settings(words); });
  agree_on_settings(ranks, settings);
  return settings;
}

}  // namespace yoke
