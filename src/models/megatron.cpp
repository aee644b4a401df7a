// Megatron-LM's GPT, whose flags choose the positions, the norm, the attention, the MLP or experts, and the
// biases. A parameter has the name that the other families give it, so weights move between them by name.
#include <cmath>
#include <nlohmann/json.hpp>

#include "models/decoder.h"
#include "models/families.h"
#include "models/megatron_config.h"
#include "ops/residual_dropout.h"

namespace yoke {
namespace {

// The pairs of columns that do not turn have a frequency of 0.
std::optional<Rotary> rotary_of(const MegatronConfig& c) {
  if (!c.rope) return std::nullopt;
  if (c.latent && c.latent->stretches()) {
    const Json form = {{"rope_parameters", c.latent->yarn_parameters(c.rope->base)}};
    return read_rotary(JsonValue::parse(to_text(form), "yarn"), c.rope->width, c.shape.max_positions);
  }
  std::vector<float> frequencies = rotary_frequencies(c.rope->base, c.rope->width);
  if (c.rope->llama3_factor) scale_as_llama3(frequencies, *c.rope->llama3_factor, MegatronRope::bands);
  for (float& frequency : frequencies) frequency /= static_cast<float>(c.rope->interpolation);
  frequencies.resize((c.latent ? c.latent->spec.rope_dim : c.shape.heads.dim) / 2);
  return Rotary(std::move(frequencies), 1);
}

class Megatron final : public Model {
 public:
  Megatron(const MegatronConfig& c, HfNames names)
      : Model(c.shape, std::move(names)), c_(c), eps_(static_cast<float>(c.norm_eps)), rotary_(rotary_of(c)) {
    const auto deviation = static_cast<float>(c.embedding_deviation);
    if (c.mixture) set_mixture(c.mixture->shape());
    UnitTable first = outer_table(embedding_unit);
    words_ = first.matrix("embedding", {"embed_tokens", shape().vocab},
                          {shape().dim, Split::vocabulary, deviation});
    if (shape().learned_positions) {
      positions_ = first.matrix("positions", {"embed_positions", shape().max_positions},
                                {shape().dim, Split::none, deviation});
    }
    for (int64_t layer = 0; layer < shape().layers; ++layer) blocks_.push_back(add_block(layer));
    UnitTable last = outer_table(head_unit());
    final_norm_ = add_norm(last, "final_norm", "norm", shape().dim);
    add_output(c.tied ? words_ : nullptr, static_cast<float>(c.deviation));
  }

  Tensor embed(const Sequences& tokens) const override {
    const Tensor at = positions_ != nullptr ? embedding(tokens.positions(), *positions_) : Tensor();
    return dropout(embedding(tokens.ids(), *words_, {.addend = at}),
                   hidden_dropout(tokens, 0, embedding_site));
  }

  Tensor run_block(int64_t layer, const Tensor& x, const Sequences& tokens) const override {
    const Block& w = blocks_[layer];
    const BlockMath math = block_math(layer);
    const Tensor mixed = attention(
        project(w, norm(x, w.attn_norm), tokens, math.rotary), tokens, heads(),
        {.layer = layer,
         .window = math.window,
         .scale = math.attention_scale,
         .dropout = tokens.dropout(static_cast<float>(c_.attention_dropout), layer, attention_site)});
    const Tensor h =
        linear(mixed, w.out, {.dropout = hidden_dropout(tokens, layer, out_site), .residual = x});

    const Tensor normed = norm(h, w.mlp_norm);
    const Dropout mask = hidden_dropout(tokens, layer, mlp_site);
    if (!w.mixture) return w.mlp.value()(normed, {.dropout = mask, .residual = h});
    return mask.rate > 0 ? add_dropped((*w.mixture)(normed, tokens, {}), mask, h)
                         : (*w.mixture)(normed, tokens, h);
  }

  Tensor final_norm(const Tensor& x) const override { return norm(x, final_norm_); }

  BlockMath block_math(int64_t layer) const override {
    const auto gain = static_cast<float>(c_.latent ? c_.latent->attention_gain() : 1);
    return {.norm_eps = eps_,
            .activation = c_.activation,
            .attention_scale = gain / std::sqrt(static_cast<float>(heads().dim)),
            .window = c_.windows[layer],
            .rotary = c_.rope && rotary_ && !c_.rope->skipped[layer] ? &*rotary_ : nullptr,
            .latent = c_.latent ? &c_.latent->spec : nullptr,
            .routing = c_.mixture && c_.mixture->sparse[layer] ? &c_.mixture->rule : nullptr};
  }

 private:
  enum DropoutSite : uint8_t { embedding_site, attention_site, out_site, mlp_site };

  struct NormWeights {
    Param* gain = nullptr;
    Param* bias = nullptr;  // Of a layer norm.
  };

  struct Block {
    NormWeights attn_norm;
    std::optional<LatentProjection> latent;  // In place of the next three.
    Linear qkv;
    NormWeights q_norm;
    NormWeights k_norm;
    Linear out;
    NormWeights mlp_norm;
    std::optional<Mlp> mlp;
    std::optional<Mixture> mixture;
  };

  NormWeights add_norm(UnitTable& table, const std::string& name, const std::string& module,
                       int64_t size) const {
    return {table.gain(name, module, size), c_.layer_norm ? table.bias(name, module, size) : nullptr};
  }

  Block add_block(int64_t layer) {
    const int64_t dim = shape().dim;
    const Heads& all = shape().heads;
    const auto deviation = static_cast<float>(c_.deviation);
    // Two matrices a block add to the residual stream; this keeps its variance the same at any depth.
    const float residual_deviation = deviation / std::sqrt(2 * static_cast<float>(shape().layers));
    UnitTable t = block_table(layer, "layers");
    Block w{.attn_norm = add_norm(t, "attn_norm", "input_layernorm", dim)};
    if (c_.latent) {
      w.latent.emplace(t, c_.latent->spec);
    } else {
      w.qkv = add_qkv(t, shape(), deviation, c_.qkv_bias);
      if (c_.qk_norm) w.q_norm = add_norm(t, "q_norm", "self_attn.q_norm", all.dim);
      if (c_.qk_norm) w.k_norm = add_norm(t, "k_norm", "self_attn.k_norm", all.dim);
    }
    w.out = t.linear("out", {{"self_attn.o_proj", dim}},
                     {all.out_cols(), Split::in, residual_deviation, c_.bias});
    w.mlp_norm = add_norm(t, "mlp_norm", "post_attention_layernorm", dim);
    const MlpStyle style{dim, c_.activation, c_.gated, c_.bias, deviation, residual_deviation};
    if (c_.mixture && c_.mixture->sparse[layer]) {
      w.mixture.emplace(t, *c_.mixture, layer, style);
    } else {
      w.mlp.emplace(t, "", "mlp", c_.mlp_width, style);
    }
    return w;
  }

  // The turned [q | k | v].
  Tensor project(const Block& w, const Tensor& x, const Sequences& tokens, const Rotary* rotary) const {
    if (w.latent) return (*w.latent)(x, tokens, heads(), *rotary);
    Tensor qkv = linear(x, w.qkv);
    if (c_.qk_norm)
      qkv = qk_norm(qkv, *w.q_norm.gain, *w.k_norm.gain, heads(), eps_, w.q_norm.bias, w.k_norm.bias);
    return rotary != nullptr ? rope(std::move(qkv), tokens, heads(), *rotary) : qkv;
  }

  Tensor norm(const Tensor& x, const NormWeights& w) const {
    return w.bias != nullptr ? layer_norm(x, *w.gain, *w.bias, eps_) : rms_norm(x, *w.gain, eps_);
  }

  Dropout hidden_dropout(const Sequences& tokens, int64_t layer, DropoutSite site) const {
    return tokens.dropout(static_cast<float>(c_.hidden_dropout), layer, site);
  }

  MegatronConfig c_;
  float eps_;
  std::optional<Rotary> rotary_;
  Param* words_ = nullptr;
  Param* positions_ = nullptr;
  std::vector<Block> blocks_;
  NormWeights final_norm_;
};

}  // namespace

std::unique_ptr<Model> make_megatron(const JsonValue& config, HfNames names) {
  return std::make_unique<Megatron>(MegatronConfig(config), std::move(names));
}

}  // namespace yoke
