#include "models/latent_attention.h"

#include "base/error.h"

namespace yoke {

Heads LatentSpec::all_heads() const {
  return {.query = heads, .key_value = heads, .dim = plain_dim + rope_dim, .value_dim = value_dim};
}

LatentProjection::LatentProjection(UnitTable& table, const LatentSpec& spec)
    : up_{.eps = spec.norm_eps, .adjacent_pairs = spec.adjacent_pairs} {
  const Heads all = spec.all_heads();
  YOKE_CHECK(spec.has_workable_heads());

  std::vector<HfPart> down{{"self_attn.kv_a_proj_with_mqa", spec.kv_rank + spec.rope_dim}};
  if (spec.q_rank > 0) down.insert(down.begin(), {"self_attn.q_a_proj", spec.q_rank});
  down_ = table.linear("latents", down, {spec.dim, Split::none, spec.deviation, spec.bias});

  if (spec.q_rank > 0) {
    if (spec.norms) up_.q.gain = table.gain("q_latent_norm", "self_attn.q_a_layernorm", spec.q_rank);
    up_.q.weight =
        table.matrix("q_up", {"self_attn.q_b_proj", all.q_cols()}, {spec.q_rank, Split::out, spec.deviation});
  } else {
    queries_ =
        table.linear("q", {{"self_attn.q_proj", all.q_cols()}}, {spec.dim, Split::out, spec.deviation});
  }
  if (spec.norms) up_.kv.gain = table.gain("kv_latent_norm", "self_attn.kv_a_layernorm", spec.kv_rank);
  up_.kv.weight =
      table.matrix("kv_up", {"self_attn.kv_b_proj", spec.heads * (spec.plain_dim + spec.value_dim)},
                   {spec.kv_rank, Split::out, spec.deviation});
}

Tensor LatentProjection::operator()(const Tensor& x, const Sequences& tokens, const Heads& heads,
                                    const Rotary& rotary) const {
  const Tensor queries = queries_.weight != nullptr ? linear(x, queries_) : Tensor();
  return expand_latents(linear(x, down_), queries, up_, tokens, heads, rotary);
}

}  // namespace yoke
