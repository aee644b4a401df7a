// What follows attention in a block: one MLP, or a mixture of experts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/model.h"
#include "ops/experts.h"

namespace yoke {

// What all of a model's MLPs and experts have in common.
struct MlpStyle {
  int64_t dim = 0;
  Activation activation{};
  bool gated = true;
  bool bias = false;  // Experts that a router picks never have one.
  float deviation = 0;
  float down_deviation = 0;
};

class Mlp {
 public:
  // `prefix` opens the names of its parameters.
  Mlp(UnitTable& table, const std::string& prefix, const std::string& hf_module, int64_t width,
      const MlpStyle& style);

  Tensor operator()(const Tensor& x, const LinearOptions& options) const;

 private:
  Activation activation_;
  bool gated_;
  Linear up_;
  Linear down_;
};

struct MixtureNames {
  std::string module = "mlp";
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
  std::string shared = "shared_experts";
};

struct MixtureSpec {
  std::vector<bool> sparse;  // For each layer, whether it has experts.
  int64_t experts = 0;
  int64_t width = 0;
  RoutingRule rule;
  bool router_bias = false;
  int64_t shared_width = 0;  // 0 for no shared expert.
  bool shared_gate = false;
  Balancing balancing;
  // Whether the family's coefficient weighs one loss over all layers' tokens, as in transformers. Otherwise
  // it weighs each layer's.
  bool pools_layers = false;
  MixtureNames hf;

  MixtureShape shape() const;
};

// Reads the number of experts, under the first of `keys` that the config has, and num_experts_per_tok.
MixtureSpec read_experts(const JsonValue& config, const std::vector<std::string>& keys,
                         int64_t default_experts, std::optional<int64_t> default_picks);
// Refuses groups that do not divide the experts or leave too few. `place` opens the message.
void check_groups(const MixtureSpec& spec, const std::string& place);
// A coefficient: 0 or more.
double read_weight(const JsonValue& config, std::string_view key, double fallback);

class Mixture {
 public:
  Mixture(UnitTable& table, const MixtureSpec& spec, int64_t layer, const MlpStyle& style);

  // `residual` is optional.
  Tensor operator()(const Tensor& x, const Sequences& tokens, const Tensor& residual) const;

 private:
  Router router_;
  Experts experts_;
  std::optional<Mlp> shared_;
  Linear shared_gate_;
};

// The elements of a parameter that one token meets: of a stack of experts, only those that it picks.
int64_t active_size(const ParamSpec& spec, const MixtureShape& mixture);

// The routers' biases, by the number of their layer of experts. Empty for a family without them.
std::vector<const Param*> router_biases(const Model& model);

}  // namespace yoke
