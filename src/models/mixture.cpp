#include "models/mixture.h"

#include <algorithm>

#include "base/error.h"
#include "models/config.h"

namespace yoke {
namespace {

const std::string bias_name = "router.bias";

// Each expert's rows are those of its `matrices` in turn. transformers 5 keeps them all as one tensor.
Param* add_stack(UnitTable& table, const MixtureSpec& spec, const std::string& name,
                 const std::vector<std::string>& matrices, int64_t rows, int64_t cols, float deviation) {
  const int64_t each = rows * std::ssize(matrices);
  ParamSpec stack{
      .name = fmt::format("experts.{}.weight", name),
      .rows = spec.experts * each,
      .cols = cols,
      .split = Split::experts,
      .sections = {{spec.experts * each, spec.experts}},
      .deviation = deviation,
      .hf_whole = {
          fmt::format("mlp.experts.{}_proj", name), spec.experts * each, {spec.experts, each, cols}}};
  for (int64_t expert = 0; expert < spec.experts; ++expert) {
    for (const std::string& matrix : matrices)
      stack.hf_parts.push_back(
          {fmt::format("{}.experts.{}.{}.weight", spec.hf.module, expert, matrix), rows});
  }
  return table.custom(std::move(stack));
}

Router add_router(UnitTable& table, const MixtureSpec& spec, int64_t layer, const MlpStyle& style) {
  ParamSpec weight{.name = "router.weight",
                   .rows = spec.experts,
                   .cols = style.dim,
                   .deviation = style.deviation,
                   .hf_parts = {{spec.hf.module + ".gate.weight", spec.experts}}};
  if (spec.hf.module != "mlp") weight.hf_whole = {"mlp.gate.weight", spec.experts};
  Router router{.weight = table.custom(std::move(weight)),
                .rule = spec.rule,
                .number = std::count(spec.sparse.begin(), spec.sparse.begin() + layer, true)};
  if (!spec.router_bias) return router;
  router.bias = table.custom({.name = bias_name,
                              .rows = spec.experts,
                              .is_vector = true,
                              .hf_parts = {{"mlp.gate.e_score_correction_bias", spec.experts}},
                              .is_buffer = true});
  return router;
}

}  // namespace

Mlp::Mlp(UnitTable& table, const std::string& prefix, const std::string& hf_module, int64_t width,
         const MlpStyle& style)
    : activation_(style.activation), gated_(style.gated) {
  const LinearSpec widening{style.dim, Split::out, style.deviation, style.bias};
  const HfPart up{hf_module + ".up_proj", width};
  up_ = gated_ ? table.linear(prefix + "gate_up", {{hf_module + ".gate_proj", width}, up}, widening)
               : table.linear(prefix + "up", {up}, widening);
  down_ = table.linear(prefix + "down", {{hf_module + ".down_proj", style.dim}},
                       {width, Split::in, style.down_deviation, style.bias});
}

Tensor Mlp::operator()(const Tensor& x, const LinearOptions& options) const {
  const Tensor up = linear(x, up_);
  return linear(gated_ ? gated(up, activation_) : activate(up, activation_), down_, options);
}

// transformers' loss is the picks times ours, and is taken once for all layers.
MixtureShape MixtureSpec::shape() const {
  const int64_t layers = std::count(sparse.begin(), sparse.end(), true);
  if (layers == 0) return {};
  return {layers, experts, rule.picks, balancing,
          pools_layers ? static_cast<double>(rule.picks) / static_cast<double>(layers) : 1};
}

MixtureSpec read_experts(const JsonValue& config, const std::vector<std::string>& keys,
                         int64_t default_experts, std::optional<int64_t> default_picks) {
  if (config.get("router_jitter_noise", 0.0) != 0)
    refuse("{}: yoke has no router jitter. Set it to 0.", config["router_jitter_noise"].place());
  const auto given = std::ranges::find_if(keys, [&](const std::string& key) { return config.has(key); });
  const std::string& key = given != keys.end() ? *given : keys.front();
  MixtureSpec spec{.experts = read_size_unless_null(config, key, RoutingRule::max_experts, default_experts)};
  for (const std::string& other : keys) {
    if (config.get(other, spec.experts) != spec.experts)
      refuse("{} contradicts {} = {}. Keep one of them.", config[other].place(), key, spec.experts);
  }
  spec.rule.picks = read_size(config, "num_experts_per_tok", RoutingRule::max_picks, default_picks);
  if (spec.rule.picks > spec.experts) {
    refuse("{}: a token cannot pick {} of {} experts. Lower num_experts_per_tok, or raise {}.",
           config.place(), spec.rule.picks, spec.experts, key);
  }
  return spec;
}

void check_groups(const MixtureSpec& spec, const std::string& place) {
  const RoutingRule& rule = spec.rule;
  const int64_t each = spec.experts / rule.groups;
  if (spec.experts % rule.groups != 0 || each < rule.group_best) {
    refuse("{}: {} experts do not make {} equal groups of at least {}. Change the number of groups.", place,
           spec.experts, rule.groups, rule.group_best);
  }
  if (rule.kept_groups > rule.groups || rule.kept_groups * each < rule.picks) {
    refuse("{}: a token cannot pick {} experts from {} of {} groups of {}. Change the groups that it keeps.",
           place, rule.picks, rule.kept_groups, rule.groups, each);
  }
}

double read_weight(const JsonValue& config, std::string_view key, double fallback) {
  const double weight = config.get(key, fallback);
  if (weight < 0) refuse("{} must be at least 0, but is {}.", config[key].place(), weight);
  return weight;
}

Mixture::Mixture(UnitTable& table, const MixtureSpec& spec, int64_t layer, const MlpStyle& style)
    : router_(add_router(table, spec, layer, style)) {
  const MixtureNames& hf = spec.hf;
  experts_ = {style.gated ? add_stack(table, spec, "gate_up", {hf.gate, hf.up}, spec.width, style.dim,
                                      style.deviation)
                          : add_stack(table, spec, "up", {hf.up}, spec.width, style.dim, style.deviation),
              add_stack(table, spec, "down", {hf.down}, style.dim, spec.width, style.down_deviation),
              style.activation};
  if (spec.shared_width == 0) return;
  shared_.emplace(table, "shared.", "mlp." + hf.shared, spec.shared_width, style);
  if (spec.shared_gate) {
    shared_gate_ = table.linear("shared.gate", {{"mlp.shared_expert_gate", 1}},
                                {style.dim, Split::none, style.deviation});
  }
}

Tensor Mixture::operator()(const Tensor& x, const Sequences& tokens, const Tensor& residual) const {
  return mix_experts(x, tokens, router_, experts_, [&] {
    if (!shared_) return residual;
    if (shared_gate_.weight == nullptr) return (*shared_)(x, {.residual = residual});
    const Tensor gate = linear(x, shared_gate_);
    return gate_rows((*shared_)(x, {}), gate, residual);
  });
}

int64_t active_size(const ParamSpec& spec, const MixtureShape& mixture) {
  return spec.split == Split::experts ? spec.size() / mixture.experts * mixture.picks : spec.size();
}

std::vector<const Param*> router_biases(const Model& model) {
  std::vector<const Param*> biases;
  for (const Parameter& parameter : model.params()) {
    if (parameter.spec.name.ends_with(bias_name)) biases.push_back(&parameter);
  }
  return biases;
}

}  // namespace yoke
