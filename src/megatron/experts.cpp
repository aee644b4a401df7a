// The flags for experts: their keys in the model's config, and their layout.
#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "engine/model_source.h"
#include "megatron/model_keys.h"
#include "megatron/parts.h"
#include "models/mixture.h"

namespace yoke::megatron {
namespace {

constexpr const char* types_flag = "--moe-router-load-balancing-type";
constexpr const char* weights_flag = "--moe-aux-loss-coeff";
constexpr const char* shared_flag = "--moe-shared-expert-intermediate-size";
constexpr const char* size_flag = "--expert-model-parallel-size";

struct BalancingLoss {
  std::string type;
  double weight = 0;
};

// Over a microbatch of one row, aux_loss is that row's loss.
void warn_unless_by_rows(const Flags& flags, const std::string& type) {
  if (type == "seq_aux_loss" || (type == "aux_loss" && flags.integer("--micro-batch-size") == 1)) return;
  log_warning(
      "{} {}: yoke takes the balancing loss for each row, as seq_aux_loss does, and not over the {}. That "
      "holds each row's loads level, which asks more.",
      types_flag, type, type == "aux_loss" ? "microbatch" : "global batch");
}

// Those that have a weight.
std::vector<BalancingLoss> balancing_losses(const Flags& flags) {
  const std::vector<std::string> types = flags.list_or_default(types_flag);
  const std::vector<std::string> weights = flags.list_or_default(weights_flag);
  if (weights.size() != types.size())
    refuse("{} needs one number for each value of {}, which has {}.", weights_flag, types_flag, types.size());
  std::vector<BalancingLoss> losses;
  for (size_t i = 0; i < types.size(); ++i) {
    check_choice(types_flag, types[i], {"aux_loss", "seq_aux_loss", "global_aux_loss", "none"});
    const double weight = read_number(weights_flag, weights[i]);
    if (types[i] == "none" || weight == 0) continue;
    warn_unless_by_rows(flags, types[i]);
    losses.push_back({types[i], weight});
  }
  return losses;
}

void put_balancing(const Flags& flags, ModelKeys& keys) {
  std::vector<std::string> types;
  std::vector<std::string> weights;
  for (const BalancingLoss& loss : balancing_losses(flags)) {
    types.push_back('"' + loss.type + '"');
    weights.push_back(fmt::format("{}", loss.weight));
  }
  if (!types.empty()) {
    keys.put(types_flag, types.size() == 1 ? types[0] : "[" + join(types) + "]");
    keys.put(weights_flag, types.size() == 1 ? weights[0] : "[" + join(weights) + "]");
  }
  keys.put_numbers({"--moe-z-loss-coeff"});
  keys.put_switches({"--moe-router-enable-expert-bias"});
  if (flags.has("--moe-router-enable-expert-bias")) keys.put_numbers({"--moe-router-bias-update-rate"});
}

void put_router(const Flags& flags, ModelKeys& keys) {
  const std::string scores = flags.choice("--moe-router-score-function", {"softmax", "sigmoid"});
  keys.put_word("--moe-router-score-function", scores);
  if (scores == "softmax") keys.put_switches({"--moe-router-pre-softmax"});
  keys.put_integers({"--moe-router-topk"});
  keys.put_numbers({"--moe-router-topk-scaling-factor"});
  if (flags.has("--moe-router-group-topk") && flags.integer("--moe-router-group-topk", 0) > 0)
    keys.put_integers({"--moe-router-num-groups", "--moe-router-group-topk"});
}

// The ROCm fork's scripts give the shared experts twice: by their width, and by their number.
void check_shared_count(const Flags& flags) {
  const std::string count = "--num-shared-experts";
  if (flags.has("--enable-shared-expert")) flags.required(shared_flag, "--enable-shared-expert");
  if (!flags.has(count) || flags.integer(count, 0) == 0) return;
  const int64_t width = read_integer(shared_flag, flags.required(shared_flag, count), 1);
  const std::string each = flags.either("--moe-ffn-hidden-size", "--ffn-hidden-size");
  flags.required(each, count);
  if (width % flags.integer(count) != 0 || width / flags.integer(count) != flags.integer(each))
    refuse("{} times {} is not {}. Keep only the last.", count, each, shared_flag);
}

// It reads no tensor.
std::unique_ptr<Model> model_at(const std::string& name) {
  std::unique_ptr<Model> saved = peek_at_saved_model(name);
  return saved ? std::move(saved) : make_model(ModelSource(name).config());
}

}  // namespace

void put_experts(const Flags& flags, ModelKeys& keys) {
  if (flags.integer("--num-experts", 0) == 0) return;
  keys.put_integers({"--num-experts", "--moe-ffn-hidden-size", shared_flag});
  if (const std::string layers = layer_pattern(flags, "--moe-layer-freq"); layers != "1")
    keys.put("--moe-layer-freq", layers);
  if (flags.has(shared_flag)) keys.put_switches({"--moe-shared-expert-gate"});
  check_shared_count(flags);
  put_router(flags, keys);
  put_balancing(flags, keys);
}

MixtureShape translate_balancing(const Flags& flags, const std::string& model_name, Draft& draft) {
  const auto is_given = [&](const char* flag) { return flags.peek(flag) != nullptr; };
  constexpr const char* z_flag = "--moe-z-loss-coeff";
  constexpr const char* rate_flag = "--moe-router-bias-update-rate";
  if (std::ranges::none_of(std::array{size_flag, types_flag, weights_flag, z_flag, rate_flag}, is_given))
    return {};
  const std::unique_ptr<Model> model = model_at(model_name);
  const MixtureShape mixture = model->mixture();
  if (mixture.layers == 0) return mixture;

  if (is_given(weights_flag) || flags.list(types_flag) == std::vector<std::string>{"none"}) {
    double weight = 0;
    for (const BalancingLoss& loss : balancing_losses(flags)) weight += loss.weight;
    draft.set(weights_flag, "moe.aux_loss", weight / mixture.aux_loss_unit);
  }
  if (is_given(z_flag)) draft.set(z_flag, "moe.z_loss", flags.number(z_flag));
  if (is_given(rate_flag) && !router_biases(*model).empty())
    draft.set(rate_flag, "moe.bias_rate", flags.number(rate_flag));
  return mixture;
}

void translate_expert_layout(const Flags& flags, const MixtureShape& mixture, int ranks, int64_t data_ranks,
                             Draft& draft) {
  if (flags.peek(size_flag) == nullptr) return;
  const int64_t wanted = flags.integer(size_flag);
  if (wanted == 1) return;
  if (mixture.layers == 0) refuse("{} {} needs a model with experts. Give --num-experts.", size_flag, wanted);
  if (mixture.experts % wanted != 0)
    refuse("{} {} does not divide the {} experts. Set it to a divisor.", size_flag, wanted, mixture.experts);
  // One rank that trains nothing may be a login node, and the run may have any number.
  const bool is_preview = ranks == 1 && (flags.has("--print-config") || flags.has("--prepare"));
  const int64_t size = is_preview ? wanted : std::gcd(wanted, data_ranks);
  draft.set(size_flag, "parallel.expert", size);
  if (size == wanted) return;
  const int64_t tensor = std::gcd(flags.integer("--tensor-model-parallel-size"), mixture.experts / size);
  log_warning(
      "{} {}: yoke's expert ranks must divide the data ranks, of which there are {}, so it takes {}{}. A "
      "rank then holds {} of a layer's {} experts. The result is the same.",
      size_flag, wanted, data_ranks, size,
      tensor > 1 ? fmt::format(", and {} tensor ranks divide the experts further", tensor) : "",
      mixture.experts / size / tensor, mixture.experts);
}

}  // namespace yoke::megatron
