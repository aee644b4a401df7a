#include "megatron/translate.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "kernels/card/modules.h"
#include "megatron/parts.h"
#include "megatron/review.h"

namespace yoke::megatron {
namespace {

void refuse_missing_flags(const Flags& flags, bool needs_model) {
  std::vector<std::string> needed;
  if (needs_model) {
    needed = {flags.either("--num-layers", "--encoder-num-layers"), "--hidden-size", "--num-attention-heads",
              "--max-position-embeddings"};
  }
  needed.insert(needed.end(), {flags.either("--seq-length", "--encoder-seq-length"), "--micro-batch-size",
                               flags.either("--train-iters", "--train-samples"), "--lr"});
  std::erase_if(needed, [&](const std::string& flag) { return flags.peek(flag) != nullptr; });
  if (!needed.empty()) refuse("these flags have no default: {}. Add them.", join(needed));
}

int64_t size_of_axis(const Flags& flags, const std::string& flag) {
  constexpr int64_t most = 1 << 20;
  const int64_t size = flags.integer(flag);
  if (size > most) refuse("{} cannot be {}. It takes at most {}.", flag, size, most);
  return size;
}

std::pair<std::string, std::string> flag_and_shard(const Flags& flags) {
  if (flags.has("--use-torch-fsdp2")) return {"--use-torch-fsdp2", "parameters"};
  if (flags.has(flags.either("--use-megatron-fsdp", "--use-custom-fsdp"))) {
    const std::string flag = "--data-parallel-sharding-strategy";
    const std::string strategy =
        flags.choice(flag, {"no_shard", "optim", "optim_grads", "optim_grads_params"});
    if (strategy == "optim_grads_params") return {flag, "parameters"};
    if (strategy != "no_shard") return {flag, strategy == "optim" ? "optimizer" : "gradients"};
  }
  return {"--use-distributed-optimizer", flags.has("--use-distributed-optimizer") ? "optimizer" : "none"};
}

void translate_virtual_stages(const Flags& flags, int64_t pipeline, Draft& draft) {
  const std::string by_count = "--num-virtual-stages-per-pipeline-rank";
  const std::string by_layers = "--num-layers-per-virtual-pipeline-stage";
  flags.refuse_together(by_count, by_layers);
  const std::string flag = flags.either(by_count, by_layers);
  if (pipeline == 1 || !flags.has(flag)) return;
  int64_t chunks = flags.integer(flag);
  if (flag == by_layers) {
    const std::string depth = flags.either("--num-layers", "--encoder-num-layers");
    int64_t layers = read_integer(depth, flags.required(depth, flag), 1);
    for (const char* end :
         {"--account-for-embedding-in-pipeline-split", "--account-for-loss-in-pipeline-split"})
      layers += flags.has(end) ? 1 : 0;
    chunks = layers / pipeline / chunks;
  }
  if (chunks < 1) refuse("{} is more layers than a pipeline stage has. Lower it.", flag);
  if (chunks < 2) return;
  draft.set(flag, "parallel.schedule", "interleaved");
  draft.set(flag, "parallel.chunks", chunks);
}

// Returns the number of data ranks.
int64_t translate_layout(const Flags& flags, int ranks, Draft& draft) {
  const auto axis = [&](const std::string& flag, const std::string& key) {
    draft.set(flag, key, size_of_axis(flags, flag));
    return flags.integer(flag);
  };
  const int64_t tensor = axis("--tensor-model-parallel-size", "parallel.tensor");
  const int64_t pipeline = axis("--pipeline-model-parallel-size", "parallel.pipeline");
  const int64_t context = axis("--context-parallel-size", "parallel.context");
  const int64_t data = std::max<int64_t>(ranks / (tensor * pipeline * context), 1);
  translate_virtual_stages(flags, pipeline, draft);

  const auto [flag, shard] = flag_and_shard(flags);
  draft.set(flag, "parallel.shard", shard);
  const std::string copies = "--num-distributed-optimizer-instances";
  if (shard != "none" && data * context > 1 && flags.integer(copies) > 1) {
    if (data * context % flags.integer(copies) != 0)
      refuse("{} must divide the number of data and context ranks, which is {}.", copies, data * context);
    draft.set(copies, "parallel.shard_group", data * context / flags.integer(copies));
  }
  return data;
}

void translate_fp8(const Flags& flags, Draft& draft) {
  flags.choice("--fp8-format", {"hybrid"});
  for (const char* name : {"--no-fp8-wgrad", "--disable-fp8-wgrad", "--first-last-layers-bf16",
                           "--fp8-dot-product-attention", "--fp8-multi-head-attention"}) {
    if (flags.has(name))
      refuse(
          "{}: yoke's fp8 covers all three products of every block's linear layers, and nothing else. Remove "
          "the flag.",
          name);
  }
  if (flags.choice("--fp8-recipe", {"tensorwise", "delayed"}) == "delayed") {
    log_warning(
        "--fp8-format: yoke has no delayed scaling, and scales each tensor as --fp8-recipe tensorwise does.");
  }
  if (!flags.has("--bf16")) log_warning("--fp8-format: yoke computes the rest in bf16, as with --bf16.");
  draft.set("--fp8-format", "precision", "fp8");
}

void translate_precision(const Flags& flags, Draft& draft) {
  flags.refuse_together("--bf16", "--fp16");
  const std::string flag = flags.either("--bf16", "--fp16");
  if (flags.has("--fp8-format")) {
    translate_fp8(flags, draft);
  } else {
    draft.set(flag, "precision", flags.has(flag) ? "bf16" : "fp32");
  }
  if (flag == "--fp16")
    log_warning("--fp16: yoke has no fp16, and trains in bf16, which needs no loss scale.");
  draft.set("--deterministic-mode", "deterministic", flags.has("--deterministic-mode"));
}

// None of them means `on`: Megatron also captures single layers, where yoke can replay no whole step.
void translate_graphs(const Flags& flags, Draft& draft) {
  const std::string impl = "--cuda-graph-impl";
  if (const std::string older = flags.either("--enable-cuda-graph", "--external-cuda-graph");
      flags.has(older)) {
    draft.set(older, "graph", "auto");
  } else if (flags.has(impl)) {
    const bool none = flags.choice(impl, {"none", "local", "transformer_engine"}) == "none";
    draft.set(impl, "graph", none ? "off" : "auto");
  }
}

void translate_memory_savers(const Flags& flags, Draft& draft) {
  if (flags.has("--recompute-activations")) {
    draft.set("--recompute-activations", "recompute", "selective");
  } else if (const std::string flag = "--recompute-granularity"; flags.has(flag)) {
    draft.set(flag, "recompute", flags.choice(flag, {"full", "selective"}));
  } else if (flags.has("--moe-layer-recompute")) {
    draft.set("--moe-layer-recompute", "recompute", "selective");
  }
  const bool optimizer = flags.has("--optimizer-cpu-offload");
  if (optimizer) draft.set("--optimizer-cpu-offload", "offload", "optimizer");
  const std::string by_layer = "--cpu-offloading-num-layers";
  if (flags.integer(by_layer, 0) > 0 || flags.has("--fine-grained-activation-offloading")) {
    draft.set(flags.either(by_layer, "--fine-grained-activation-offloading"), "offload",
              optimizer ? "all" : "activations");
  }
}

void translate_evaluation(const Flags& flags, int64_t global_batch, bool has_data, Draft& draft) {
  const bool is_full = has_data && flags.has("--full-validation");
  const int64_t iterations = has_data && !is_full ? flags.integer("--eval-iters", INT32_MIN) : 0;
  if (iterations > INT64_MAX / global_batch) refuse("--eval-iters makes too many samples. Lower it.");
  if (!is_full) draft.set("--eval-iters", "eval.rows", std::max<int64_t>(iterations, 0) * global_batch);
  if (is_full || iterations > 0)
    draft.set("--eval-interval", "eval.every", flags.integer("--eval-interval", 0));
}

void translate_log_and_stops(const Flags& flags, Draft& draft) {
  draft.set("--log-interval", "log.every", flags.integer("--log-interval"));
  draft.set("--log-interval", "log.style", has_gpu_driver("hip") ? "megatron_rocm" : "megatron");
  draft.set("--log-throughput", "log.throughput", flags.has("--log-throughput"));
  const auto positive = [&](const char* flag) { return flags.has(flag) && flags.integer(flag, 0) > 0; };
  if (positive("--exit-interval"))
    draft.set("--exit-interval", "stop.every", flags.integer("--exit-interval"));
  if (const char* flag = "--exit-duration-in-mins"; positive(flag))
    draft.set(flag, "stop.after", fmt::format("{}m", flags.integer(flag)));
  if (const char* flag = "--distributed-timeout-minutes"; flags.has(flag))
    draft.set(flag, "stop.hang_after", fmt::format("{}m", flags.integer(flag)));
}

MixtureShape translate_loaded_model(const Flags& flags, const Loaded& loaded, Draft& draft) {
  if (flags.has("--tokenizer-type") || flags.has("--vocab-file")) {
    translate_tokenizer(flags, draft);
  } else if (loaded.earlier && loaded.earlier->settings.contains("megatron.pad_token")) {
    // The loaded model brings its tokenizer along.
    draft.set("--use-checkpoint-args", "megatron.pad_token",
              loaded.earlier->settings.at("megatron.pad_token"));
  }
  return translate_balancing(flags, loaded.model, draft);
}

}  // namespace

Settings translate(const Flags& flags, int ranks) {
  refuse_what_cannot_run(flags);
  for (const char* flag : {"--prepare", "--json"}) flags.refuse_together("--print-config", flag);
  Draft draft;
  const Loaded loaded = translate_folders(flags, draft);
  refuse_missing_flags(flags, !loaded.names_model);

  const int64_t data_ranks = translate_layout(flags, ranks, draft);
  const int64_t global_batch = translate_batch(flags, data_ranks, loaded.earlier, draft);
  translate_optimizer(flags, draft);
  translate_schedule(flags, global_batch, loaded.earlier, draft);
  translate_evaluation(flags, global_batch, translate_data(flags, draft), draft);
  translate_precision(flags, draft);
  translate_graphs(flags, draft);
  translate_memory_savers(flags, draft);
  translate_log_and_stops(flags, draft);
  translate_monitoring(flags, draft);
  const MixtureShape mixture =
      loaded.names_model ? translate_loaded_model(flags, loaded, draft)
                         : translate_model(flags, translate_tokenizer(flags, draft), loaded.earlier, draft);
  translate_expert_layout(flags, mixture, ranks, data_ranks, draft);

  Settings settings = draft.finish(flags.list("--set"));
  if (const std::string notice = notice_of_idle_flags(flags); !notice.empty()) log_line(notice);
  return settings;
}

}  // namespace yoke::megatron
