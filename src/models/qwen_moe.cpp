// The Qwen families with experts. Qwen2's also have a shared one behind a gate.
#include "models/config.h"
#include "models/decoder.h"
#include "models/families.h"

namespace yoke {
namespace {

MixtureSpec read_mixture(const JsonValue& config, int64_t experts, int64_t picks, int64_t width) {
  MixtureSpec mixture = read_experts(config, {"num_experts", "num_local_experts"}, experts, picks);
  const int64_t layers = read_size(config, "num_hidden_layers", max_layers);
  const int64_t step = read_size(config, "decoder_sparse_step", max_layers, 1);
  for (int64_t layer = 1; layer <= layers; ++layer) mixture.sparse.push_back(layer % step == 0);
  if (config.has("mlp_only_layers")) {
    for (const JsonValue& layer : config["mlp_only_layers"].items())
      mixture.sparse[layer.integer_in(0, layers - 1)] = false;
  }
  mixture.width = read_size(config, "moe_intermediate_size", max_expert_width, width);
  mixture.rule.normalize = config.get("norm_topk_prob", false);
  mixture.balancing.aux_loss = read_weight(config, "router_aux_loss_coef", 0.001);
  mixture.pools_layers = true;
  return mixture;
}

}  // namespace

std::unique_ptr<Model> make_qwen2_moe(const JsonValue& config, HfNames names) {
  MixtureSpec mixture = read_mixture(config, 60, 4, 1408);
  mixture.shared_width = read_size(config, "shared_expert_intermediate_size", 4 * max_width, 5632);
  mixture.shared_gate = true;
  mixture.hf.shared = "shared_expert";
  return make_decoder(config, std::move(names),
                      {.default_max_positions = 32768,
                       .default_kv_heads = 16,
                       .qkv_bias = config.get("qkv_bias", true),
                       .window = read_used_window(config),
                       .window_layers_end = config.get<int64_t>("max_window_layers", 28),
                       .window_step = 2,
                       .mixture = mixture});
}

std::unique_ptr<Model> make_qwen3_moe(const JsonValue& config, HfNames names) {
  const bool bias = config.get("attention_bias", false);
  return make_decoder(config, std::move(names),
                      {.default_max_positions = 32768,
                       .default_kv_heads = 4,
                       .qkv_bias = bias,
                       .out_bias = bias,
                       .qk_norm = true,
                       .window = read_used_window(config),
                       .mixture = read_mixture(config, 128, 8, 768)});
}

}  // namespace yoke
