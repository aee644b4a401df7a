// The decoder that Llama began: RMS norm, rotary positions, grouped heads and a gated MLP. Later families
// put experts in the MLP's place, and latent attention in that of the heads.
#pragma once

#include <optional>

#include "models/latent_attention.h"
#include "models/mixture.h"
#include "models/model.h"

namespace yoke {

// Where the families that share it differ.
struct DecoderTraits {
  // What transformers assumes for a key that the config leaves out.
  int64_t default_max_positions = 0;
  std::optional<int64_t> default_kv_heads;  // Otherwise one for each query head.
  std::optional<int64_t> default_head_dim;  // Otherwise the width over the heads.
  double default_norm_eps = 1e-6;

  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  int64_t window = 0;  // 0 for none.
  // The layers with the window, unless the config lists `layer_types`.
  int64_t first_window_layer = 0;
  int64_t window_layers_end = INT64_MAX;
  int64_t window_step = 1;

  std::optional<MixtureSpec> mixture;
  std::optional<LatentSpec> latent;  // In place of grouped heads.
  double attention_gain = 1;         // Multiplies the usual scale of attention.
};

ModelShape read_decoder_shape(const JsonValue& config, const DecoderTraits& traits);
// For each layer; 0 for none.
std::vector<int64_t> read_windows(const JsonValue& config, const DecoderTraits& traits, int64_t layers);
// transformers makes pad_token_id the embedding's padding_idx, which counts from the end when negative.
int64_t read_padding_row(const JsonValue& config, int64_t vocab);

// `sliding_window`, which is off when null and 4096 when absent.
int64_t read_window(const JsonValue& config);
// The same for Qwen's families, where it is off without `use_sliding_window`.
int64_t read_used_window(const JsonValue& config);

// The matrix whose outputs are [q | k | v], which Hugging Face keeps as three.
Linear add_qkv(UnitTable& table, const ModelShape& shape, float deviation, bool bias);

std::unique_ptr<Model> make_decoder(const JsonValue& config, HfNames names, const DecoderTraits& traits);

}  // namespace yoke
