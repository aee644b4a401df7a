// Gemma 2 and 3: a norm on both sides of attention and of the MLP, and windows in most layers. Gemma 2 caps
// attention's scores. Gemma 3 normalises each query and key head instead, and turns them at two rates.
#include <cmath>

#include "base/error.h"
#include "models/config.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/rope_config.h"

namespace yoke {
namespace {

enum class Version : uint8_t { two, three };

// 0 for none, which a config writes as null.
float read_cap(const JsonValue& config, std::string_view key, double fallback) {
  if (config.has(key)) return static_cast<float>(read_positive(config, key));
  return config.is_null(key) ? 0 : static_cast<float>(fallback);
}

ModelShape read_shape(const JsonValue& config, Version version) {
  ModelShape shape =
      read_decoder_shape(config, {.default_max_positions = version == Version::two ? 8192 : 131072,
                                  .default_kv_heads = 4,
                                  .default_head_dim = 256});
  shape.logit_cap = read_cap(config, "final_logit_softcapping", version == Version::two ? 30 : 0);
  return shape;
}

// Without `layer_types`, the last layer of each period is the one that sees everything.
std::vector<int64_t> read_gemma_windows(const JsonValue& config, Version version, int64_t layers) {
  const int64_t window = read_window(config);
  std::vector<int64_t> windows = read_windows(config, {.window = window}, layers);
  if (config.has("layer_types")) return windows;
  if (window == 0) {
    refuse("{} has a null sliding_window. Give one, or list full_attention for each layer in layer_types.",
           config.place());
  }
  const int64_t period =
      version == Version::two ? 2 : read_size(config, "sliding_window_pattern", max_context, 6);
  for (int64_t layer = period - 1; layer < layers; layer += period) windows[layer] = 0;
  return windows;
}

class Gemma final : public Model {
 public:
  Gemma(const JsonValue& config, HfNames names, Version version)
      : Model(read_shape(config, version), std::move(names)),
        eps_(static_cast<float>(read_positive(config, "rms_norm_eps", 1e-6))),
        activation_(read_activation(config, "hidden_activation", Activation::gelu_tanh)),
        attention_scale_(
            static_cast<float>(1 / std::sqrt(read_size(config, "query_pre_attn_scalar", max_width, 256)))),
        attention_cap_(read_cap(config, "attn_logit_softcapping", version == Version::two ? 50 : 0)),
        attention_dropout_(read_rate(config, "attention_dropout", 0)),
        rotaries_(read_rotaries(config, shape().heads.dim, shape().max_positions)),
        windows_(read_gemma_windows(config, version, shape().layers)),
        padding_row_(config.has("pad_token_id") || config.is_null("pad_token_id")
                         ? read_padding_row(config, shape().vocab)
                         : 0) {
    refuse_other_parts(config, version);
    const int64_t dim = shape().dim;
    const int64_t hidden = read_size(config, "intermediate_size", 4 * max_width);
    const Heads& all = shape().heads;
    const bool bias = config.get("attention_bias", false);
    const bool norms_heads = version == Version::three;
    const auto deviation = static_cast<float>(read_positive(config, "initializer_range", 0.02));

    embedding_ =
        outer_table(embedding_unit)
            .matrix("embedding", {"embed_tokens", shape().vocab}, {dim, Split::vocabulary, deviation});
    for (int64_t layer = 0; layer < shape().layers; ++layer) {
      UnitTable t = block_table(layer, "layers");
      blocks_.push_back({
          .attn_norm = add_offsets(t, "attn_norm", "input_layernorm", dim),
          .qkv = add_qkv(t, shape(), deviation, bias),
          .q_norm = norms_heads ? add_offsets(t, "q_norm", "self_attn.q_norm", all.dim) : nullptr,
          .k_norm = norms_heads ? add_offsets(t, "k_norm", "self_attn.k_norm", all.dim) : nullptr,
          .out = t.linear("out", {{"self_attn.o_proj", dim}}, {all.q_cols(), Split::in, deviation, bias}),
          .out_norm = add_offsets(t, "out_norm", "post_attention_layernorm", dim),
          .mlp_norm = add_offsets(t, "mlp_norm", "pre_feedforward_layernorm", dim),
          .mlp = Mlp(t, "", "mlp", hidden, {dim, activation_, true, false, deviation, deviation}),
          .down_norm = add_offsets(t, "down_norm", "post_feedforward_layernorm", dim),
      });
    }
    final_norm_ = add_offsets(outer_table(head_unit()), "final_norm", "norm", dim);
    add_output(config.get("tie_word_embeddings", true) ? embedding_ : nullptr, deviation);
  }

  Tensor embed(const Sequences& tokens) const override {
    return embedding(tokens.ids(), *embedding_,
                     {.frozen_row = padding_row_, .scale = std::sqrt(static_cast<float>(shape().dim))});
  }

  Tensor run_block(int64_t layer, const Tensor& x, const Sequences& tokens) const override {
    const Block& w = blocks_[layer];
    const BlockMath math = block_math(layer);
    Tensor qkv = linear(rms_norm(x, one_plus(w.attn_norm), eps_), w.qkv);
    if (w.q_norm != nullptr) qkv = qk_norm(qkv, one_plus(w.q_norm), one_plus(w.k_norm), heads(), eps_);
    const Tensor mixed = attention(rope(std::move(qkv), tokens, heads(), *math.rotary), tokens, heads(),
                                   {.layer = layer,
                                    .window = math.window,
                                    .scale = math.attention_scale,
                                    .dropout = tokens.dropout(attention_dropout_, layer, 0),
                                    .soft_cap = math.attention_cap});
    const Tensor h = rms_norm(linear(mixed, w.out), one_plus(w.out_norm), eps_, /*residual=*/x);

    const Tensor down = w.mlp(rms_norm(h, one_plus(w.mlp_norm), eps_), {});
    return rms_norm(down, one_plus(w.down_norm), eps_, /*residual=*/h);
  }

  BlockMath block_math(int64_t layer) const override {
    const int64_t window = windows_[layer];
    return {.norm_eps = eps_,
            .activation = activation_,
            .attention_scale = attention_scale_,
            .window = window,
            .rotary = &rotaries_.of_layer(window),
            .attention_cap = attention_cap_};
  }

  Tensor final_norm(const Tensor& x) const override { return rms_norm(x, one_plus(final_norm_), eps_); }

 private:
  struct Block {
    Param* attn_norm;
    Linear qkv;
    Param* q_norm;
    Param* k_norm;
    Linear out;
    Param* out_norm;
    Param* mlp_norm;
    Mlp mlp;
    Param* down_norm;
  };

  // A gain is stored as its distance from 1. That is not what other families store, and so has its own name.
  static Param* add_offsets(UnitTable table, const std::string& name, const std::string& hf_module,
                            int64_t size) {
    return table.custom({.name = name + ".offset",
                         .rows = size,
                         .is_vector = true,
                         .hf_parts = {{hf_module + ".weight", size}}});
  }
  static Gain one_plus(Param* offsets) { return {*offsets, 1}; }

  void refuse_other_parts(const JsonValue& config, Version version) const {
    if (config.get("use_bidirectional_attention", false)) {
      refuse("{}: yoke has only causal attention. Remove the key.",
             config["use_bidirectional_attention"].place());
    }
    // transformers reads neither of these two, so an export would not be the model that was trained.
    if (version == Version::three && attention_cap_ != 0) {
      refuse("{}: Gemma 3 has no cap on attention's scores. Set it to null.",
             config["attn_logit_softcapping"].place());
    }
    if (read_activation(config, "hidden_act", activation_) != activation_) {
      refuse("{}: Gemma's activation is set by hidden_activation, which differs. Give only that key.",
             config["hidden_act"].place());
    }
  }

  float eps_;
  Activation activation_;
  float attention_scale_;
  float attention_cap_;
  float attention_dropout_;
  Rotaries rotaries_;
  std::vector<int64_t> windows_;
  int64_t padding_row_;
  Param* embedding_ = nullptr;
  std::vector<Block> blocks_;
  Param* final_norm_ = nullptr;
};

}  // namespace

std::unique_ptr<Model> make_gemma2(const JsonValue& config, HfNames names) {
  return std::make_unique<Gemma>(config, std::move(names), Version::two);
}

std::unique_ptr<Model> make_gemma3(const JsonValue& config, HfNames names) {
  return std::make_unique<Gemma>(config, std::move(names), Version::three);
}

}  // namespace yoke
