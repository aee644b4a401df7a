// Differentiable operations. Activations are [tokens, features]. Under a Tape::Recording each one records
// its backward pass; otherwise it keeps nothing. Those that take a weight run the collectives that its
// Division calls for.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/kernels.h"
#include "ops/param.h"
#include "ops/sequences.h"
#include "tensor/tensor.h"

namespace yoke {

struct Linear {
  Param* weight = nullptr;  // [out, in].
  Param* bias = nullptr;    // Optional.
};

struct LinearOptions {
  Dropout dropout;  // Before the residual.
  Tensor residual;
};

// y = dropout(x · weightᵀ + bias) + residual.
Tensor linear(const Tensor& x, const Linear& w, const LinearOptions& options = {});

Tensor dropout(const Tensor& x, const Dropout& mask);

struct EmbeddingOptions {
  Tensor addend;
  int64_t frozen_row = -1;  // Gets no gradient from the look-up, like PyTorch's padding_idx.
  float scale = 1;          // Rounded to the activations' type first, as transformers rounds it.
};

// y[t] = scale * table[ids[t]] + addend[t].
Tensor embedding(View ids, Param& table, const EmbeddingOptions& options = {});

// A norm multiplies by offset + weight. The sum is formed in fp32: bf16 would lose a small weight beside 1.
struct Gain {
  Gain(Param& stored, float added = 0) : weight(&stored), offset(added) {}

  Param* weight;
  float offset;
};

// y = x / rms(x) * gain + residual.
Tensor rms_norm(const Tensor& x, Gain gain, float eps, const Tensor& residual = {});
Tensor layer_norm(const Tensor& x, Param& gain, Param& bias, float eps);

// y = f(x), and y = f(gate) * up for x = [gate | up].
Tensor activate(const Tensor& x, Activation f);
Tensor gated(const Tensor& gate_up, Activation f);

// How a joined [q | k | v] activation divides.
struct Heads {
  int64_t query = 0;
  int64_t key_value = 0;
  int64_t dim = 0;
  int64_t first_query = 0;  // The model's number for the first of these query heads.
  int64_t value_dim = 0;    // Where a value head is narrower than `dim`.

  int64_t q_cols() const { return query * dim; }
  int64_t kv_cols() const { return key_value * dim; }
  int64_t v_dim() const { return value_dim > 0 ? value_dim : dim; }
  int64_t v_cols() const { return key_value * v_dim(); }
  int64_t out_cols() const { return query * v_dim(); }
  int64_t joined_cols() const { return q_cols() + kv_cols() + v_cols(); }
  View q(View qkv) const { return qkv.slice_cols(0, q_cols()); }
  View k(View qkv) const { return qkv.slice_cols(q_cols(), kv_cols()); }
  View v(View qkv) const { return qkv.slice_cols(q_cols() + kv_cols(), v_cols()); }
};

// The RMS norm of each query head and each key head, or with biases the layer norm; the values pass through.
Tensor qk_norm(const Tensor& qkv, Gain q_gain, Gain k_gain, const Heads& heads, float eps,
               Param* q_bias = nullptr, Param* k_bias = nullptr);

// Rotary positions: one frequency for each pair of a head's columns.
class Rotary {
 public:
  Rotary(std::vector<float> frequencies, float scale) : frequencies_(std::move(frequencies)), scale_(scale) {}

  const std::vector<float>& frequencies() const { return frequencies_; }
  float scale() const { return scale_; }
  // [positions, cosines | sines], f32, times the scale: for these tokens and those that generation
  // will add. Computed once and kept.
  Tensor table(Device& device, const Sequences& tokens) const;

 private:
  std::vector<float> frequencies_;
  float scale_;
  mutable Tensor table_;
};

// Turns the queries and keys, in place when the caller gives up `qkv`.
Tensor rope(Tensor qkv, const Sequences& tokens, const Heads& heads, const Rotary& rotary);

struct AttentionOptions {
  int64_t layer = 0;   // Names the layer's entry in a key-value cache.
  int64_t window = 0;  // Each token sees this many, itself included; 0 for all.
  float scale = 0;
  Dropout dropout;
  float soft_cap = 0;  // As in Attention.
};

// Causal, and within each document.  qkv: [tokens, q | k | v]; result: [tokens, heads.out_cols()].
Tensor attention(const Tensor& qkv, const Sequences& tokens, const Heads& heads, AttentionOptions options);

// Adds the sum of the cross-entropies of own_x · weightᵀ against the targets to `total` ([1, 1], f64), a
// chunk of rows at a time. When recorded, the gradients are those of `grad_scale` times that sum, with its
// terms weighted by `runs`. Each tensor rank adds the losses of its own tokens. Unless `logit_cap` is 0, each
// logit z counts as logit_cap * tanh(z / logit_cap).
void cross_entropy_head(View total, const Tensor& own_x, Param& weight, View targets, float grad_scale,
                        std::span<const WeightedRun> runs = {}, float logit_cap = 0);

}  // namespace yoke
