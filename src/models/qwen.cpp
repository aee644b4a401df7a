// Qwen2 gives queries, keys and values a bias. Qwen3 normalises each query and key head instead.
#include "models/decoder.h"
#include "models/families.h"

namespace yoke {
namespace {

DecoderTraits qwen_traits(const JsonValue& config) {
  return {.default_max_positions = 32768,
          .default_kv_heads = 32,
          .window = read_used_window(config),
          .first_window_layer = config.get<int64_t>("max_window_layers", 28)};
}

}  // namespace

std::unique_ptr<Model> make_qwen2(const JsonValue& config, HfNames names) {
  DecoderTraits traits = qwen_traits(config);
  traits.qkv_bias = true;
  return make_decoder(config, std::move(names), traits);
}

std::unique_ptr<Model> make_qwen3(const JsonValue& config, HfNames names) {
  DecoderTraits traits = qwen_traits(config);
  traits.default_head_dim = 128;
  traits.qkv_bias = traits.out_bias = config.get("attention_bias", false);
  traits.qk_norm = true;
  return make_decoder(config, std::move(names), traits);
}

}  // namespace yoke
