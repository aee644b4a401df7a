#include "models/decoder.h"

#include <cmath>

#include "base/error.h"
#include "models/config.h"
#include "models/rope_config.h"

namespace yoke {
namespace {

Heads read_heads(const JsonValue& config, const DecoderTraits& traits, int64_t dim) {
  constexpr std::string_view heads_key = "num_attention_heads";
  constexpr std::string_view kv_key = "num_key_value_heads";
  Heads heads{.query = read_size(config, heads_key, max_width / Attention::max_head_dim)};
  heads.key_value =
      read_size(config, kv_key, max_width,
                config.is_null(kv_key) ? heads.query : traits.default_kv_heads.value_or(heads.query));
  heads.dim = config.has("head_dim") || traits.default_head_dim
                  ? read_size(config, "head_dim", Attention::max_head_dim, traits.default_head_dim)
                  : read_head_dim(config, heads_key, dim);
  if (heads.query % heads.key_value != 0) {
    refuse("{} = {} is no multiple of the {} key-value heads. Set {} to a divisor of it.",
           config[heads_key].place(), heads.query, heads.key_value, kv_key);
  }
  if (heads.dim % 2 != 0) {
    refuse("{} = {} goes with heads of size {}, but rotary positions need an even size. Set head_dim.",
           config[heads_key].place(), heads.query, heads.dim);
  }
  return heads;
}

}  // namespace

ModelShape read_decoder_shape(const JsonValue& config, const DecoderTraits& traits) {
  const int64_t dim = read_size(config, "hidden_size", max_width);
  return {.vocab = read_size(config, "vocab_size", max_vocab),
          .layers = read_size(config, "num_hidden_layers", max_layers),
          .dim = dim,
          .heads = traits.latent ? traits.latent->all_heads() : read_heads(config, traits, dim),
          .max_positions =
              read_size(config, "max_position_embeddings", max_context, traits.default_max_positions)};
}

std::vector<int64_t> read_windows(const JsonValue& config, const DecoderTraits& traits, int64_t layers) {
  std::vector<int64_t> windows;
  if (!config.has("layer_types")) {
    for (int64_t layer = 0; layer < layers; ++layer) {
      const bool among = layer >= traits.first_window_layer && layer < traits.window_layers_end;
      windows.push_back(among && layer % traits.window_step == 0 ? traits.window : 0);
    }
    return windows;
  }
  for (const JsonValue& entry : config["layer_types"].items()) {
    const auto type = entry.as<std::string>();
    if (type != "full_attention" && (type != "sliding_attention" || traits.window == 0)) {
      refuse(
          "{}: \"{}\" is not available. Use full_attention, or sliding_attention in a model whose "
          "sliding_window is on.",
          entry.place(), type);
    }
    windows.push_back(type == "full_attention" ? 0 : traits.window);
  }
  if (std::ssize(windows) != layers) {
    refuse("{} has {} entries for {} layers. Give one for each.", config["layer_types"].place(),
           windows.size(), layers);
  }
  return windows;
}

int64_t read_padding_row(const JsonValue& config, int64_t vocab) {
  return config.has("pad_token_id") ? (config["pad_token_id"].integer_in(-vocab, vocab - 1) + vocab) % vocab
                                    : -1;
}

namespace {

class Decoder final : public Model {
 public:
  Decoder(const JsonValue& config, HfNames names, const DecoderTraits& traits)
      : Model(read_decoder_shape(config, traits), std::move(names)),
        eps_(static_cast<float>(read_positive(config, "rms_norm_eps", traits.default_norm_eps))),
        activation_(read_activation(config, "hidden_act", Activation::silu)),
        attention_dropout_(read_rate(config, "attention_dropout", 0)),
        attention_scale_(static_cast<float>(traits.attention_gain) /
                         std::sqrt(static_cast<float>(shape().heads.dim))),
        rotary_(read_rotary(config, traits.latent ? traits.latent->rope_dim : shape().heads.dim,
                            shape().max_positions)),
        windows_(read_windows(config, traits, shape().layers)),
        padding_row_(read_padding_row(config, shape().vocab)),
        latent_(traits.latent),
        routing_(traits.mixture ? traits.mixture->rule : RoutingRule{}) {
    const int64_t dim = shape().dim;
    const Heads& all = shape().heads;
    const auto deviation = static_cast<float>(read_positive(config, "initializer_range", 0.02));

    const MlpStyle style{dim, activation_, true, traits.mlp_bias, deviation, deviation};
    if (traits.mixture) set_mixture(traits.mixture->shape());
    embedding_ =
        outer_table(embedding_unit)
            .matrix("embedding", {"embed_tokens", shape().vocab}, {dim, Split::vocabulary, deviation});
    for (int64_t layer = 0; layer < shape().layers; ++layer) {
      UnitTable t = block_table(layer, "layers");
      Block& w = blocks_.emplace_back(Block{.attn_norm = t.gain("attn_norm", "input_layernorm", dim)});
      if (traits.latent) {
        w.latent.emplace(t, *traits.latent);
      } else {
        w.qkv = add_qkv(t, shape(), deviation, traits.qkv_bias);
      }
      if (traits.qk_norm) {
        w.q_norm = t.gain("q_norm", "self_attn.q_norm", all.dim);
        w.k_norm = t.gain("k_norm", "self_attn.k_norm", all.dim);
      }
      w.out = t.linear("out", {{"self_attn.o_proj", dim}},
                       {all.out_cols(), Split::in, deviation, traits.out_bias});
      w.mlp_norm = t.gain("mlp_norm", "post_attention_layernorm", dim);
      if (traits.mixture && traits.mixture->sparse[layer]) {
        w.mixture.emplace(t, *traits.mixture, layer, style);
      } else {
        w.mlp.emplace(t, "", "mlp", read_size(config, "intermediate_size", 4 * max_width), style);
      }
    }
    final_norm_ = outer_table(head_unit()).gain("final_norm", "norm", dim);
    add_output(config.get("tie_word_embeddings", false) ? embedding_ : nullptr, deviation);
  }

  Tensor embed(const Sequences& tokens) const override {
    return embedding(tokens.ids(), *embedding_, {.frozen_row = padding_row_});
  }

  Tensor run_block(int64_t layer, const Tensor& x, const Sequences& tokens) const override {
    const Block& w = blocks_[layer];
    const Tensor qkv = turned_qkv(w, rms_norm(x, *w.attn_norm, eps_), tokens);
    const Tensor mixed = attention(qkv, tokens, heads(),
                                   {.layer = layer,
                                    .window = windows_[layer],
                                    .scale = attention_scale_,
                                    .dropout = tokens.dropout(attention_dropout_, layer, 0)});
    const Tensor h = linear(mixed, w.out, {.residual = x});

    const Tensor normed = rms_norm(h, *w.mlp_norm, eps_);
    return w.mixture ? (*w.mixture)(normed, tokens, h) : w.mlp.value()(normed, {.residual = h});
  }

  BlockMath block_math(int64_t layer) const override {
    return {.norm_eps = eps_,
            .activation = activation_,
            .attention_scale = attention_scale_,
            .window = windows_[layer],
            .rotary = &rotary_,
            .latent = latent_ ? &*latent_ : nullptr,
            .routing = blocks_[layer].mixture ? &routing_ : nullptr};
  }

  Tensor final_norm(const Tensor& x) const override { return rms_norm(x, *final_norm_, eps_); }

 private:
  struct Block {
    Param* attn_norm;
    std::optional<LatentProjection> latent;
    Linear qkv;
    Param* q_norm;
    Param* k_norm;
    Linear out;
    Param* mlp_norm;
    std::optional<Mlp> mlp;
    std::optional<Mixture> mixture;
  };

  Tensor turned_qkv(const Block& w, const Tensor& x, const Sequences& tokens) const {
    if (w.latent) return (*w.latent)(x, tokens, heads(), rotary_);
    Tensor qkv = linear(x, w.qkv);
    if (w.q_norm != nullptr) qkv = qk_norm(qkv, *w.q_norm, *w.k_norm, heads(), eps_);
    return rope(std::move(qkv), tokens, heads(), rotary_);
  }

  float eps_;
  Activation activation_;
  float attention_dropout_;
  float attention_scale_;
  Rotary rotary_;
  std::vector<int64_t> windows_;
  int64_t padding_row_;
  std::optional<LatentSpec> latent_;
  RoutingRule routing_;
  Param* embedding_ = nullptr;
  std::vector<Block> blocks_;
  Param* final_norm_ = nullptr;
};

}  // namespace

int64_t read_window(const JsonValue& config) {
  return config.is_null("sliding_window") ? 0 : read_size(config, "sliding_window", max_context, 4096);
}

int64_t read_used_window(const JsonValue& config) {
  return config.get("use_sliding_window", false) ? read_window(config) : 0;
}

Linear add_qkv(UnitTable& table, const ModelShape& shape, float deviation, bool bias) {
  const Heads& all = shape.heads;
  return table.qkv("qkv",
                   {{"self_attn.q_proj", all.q_cols()},
                    {"self_attn.k_proj", all.kv_cols()},
                    {"self_attn.v_proj", all.kv_cols()}},
                   all, {shape.dim, Split::out, deviation, bias});
}

std::unique_ptr<Model> make_decoder(const JsonValue& config, HfNames names, const DecoderTraits& traits) {
  return std::make_unique<Decoder>(config, std::move(names), traits);
}

}  // namespace yoke
