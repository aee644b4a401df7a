#include "ops/common.h"
#include "ops/largest.h"
#include "ops/ops.h"
#include "ops/ring_attention.h"

namespace yoke {
namespace {

// Appends the new keys and values to the layer's cache, and lets `a` attend to all of it.
void attend_to_cache(Attention& a, Device& device, KvCache& cache, int64_t layer) {
  const int64_t key_cols = a.k.cols;
  const int64_t value_cols = a.v.cols;
  if (std::ssize(cache.layers) <= layer) cache.layers.resize(layer + 1);
  Tensor& stored = cache.layers[layer];
  if (!stored) stored = Tensor::empty(device, cache.capacity, key_cols + value_cols, a.k.dtype);

  const View added = stored.view().slice_rows(cache.length, a.q.rows);
  device.kernels().copy(added.slice_cols(0, key_cols), a.k);
  device.kernels().copy(added.slice_cols(key_cols, value_cols), a.v);
  const View all = stored.view().slice_rows(0, cache.length + a.q.rows);
  a.k = all.slice_cols(0, key_cols);
  a.v = all.slice_cols(key_cols, value_cols);
}

Tensor whole_row_attention(const Tensor& qkv, const Sequences& tokens, const Heads& heads,
                           const AttentionOptions& options) {
  Device& device = qkv.device();
  Tensor y = Tensor::empty(device, qkv.rows(), heads.out_cols(), qkv.dtype());
  const Tensor log_sum_exp = Tensor::empty(device, heads.query, qkv.rows(), DType::f32);
  const auto arguments = [y, log_sum_exp, &tokens, heads, options](View joined) {
    return Attention{.q = heads.q(joined),
                     .k = heads.k(joined),
                     .v = heads.v(joined),
                     .starts = tokens.starts(),
                     .heads = heads.query,
                     .kv_heads = heads.key_value,
                     .head_dim = heads.dim,
                     .window = options.window,
                     .longest_document = tokens.longest_document(),
                     .equal_documents = tokens.equal_documents(),
                     .scale = options.scale,
                     .dropout = options.dropout,
                     .out = y.view(),
                     .log_sum_exp = log_sum_exp.view(),
                     .soft_cap = options.soft_cap};
  };
  Attention a = arguments(qkv.view());
  if (tokens.cache() != nullptr) attend_to_cache(a, device, *tokens.cache(), options.layer);
  const bool notes = NotingLargest::is_on();
  a.largest = note_largest(y, notes && device.kernels().attention_notes_largest(a, false));
  device.kernels().attention(a, Workspace(device, device.kernels().attention_workspace(a, false)).data());

  Tape* tape = Tape::current();
  if (tape == nullptr) return y;
  YOKE_CHECK(tokens.cache() == nullptr);
  tape->holds(y);
  tape->record(y, [arguments, kept = Kept(qkv), input = qkv.node, heads, notes](const Tensor& dy, Tape&) {
    const Tensor joined = kept.get();
    const Attention whole = arguments(joined.view());
    Tensor dqkv = empty_like(joined);
    const View d = dqkv.view();
    const View largest =
        note_largest_of_heads(dqkv, notes && kernels_of(dy).attention_notes_largest(whole, true));
    const Workspace workspace(dy.device(), kernels_of(dy).attention_workspace(whole, true));
    kernels_of(dy).attention_backward(
        {.dq = heads.q(d), .dk = heads.k(d), .dv = heads.v(d), .dout = dy.view(), .largest = largest}, whole,
        workspace.data());
    add_gradient(input, std::move(dqkv));
  });
  return y;
}

}  // namespace

Tensor attention(const Tensor& qkv, const Sequences& tokens, const Heads& heads, AttentionOptions options) {
  YOKE_CHECK(qkv.cols() == heads.joined_cols() && qkv.rows() == tokens.starts().cols);
  YOKE_CHECK(heads.query % heads.key_value == 0 && heads.dim <= Attention::max_head_dim);
  YOKE_CHECK(heads.v_dim() <= heads.dim && options.soft_cap >= 0);
  // Here a tensor rank has all the tokens, and some of the heads.
  options.dropout.places = tokens.places();
  options.dropout.first_head = heads.first_query;
  return tokens.context_ranks() != nullptr ? ring_attention(qkv, tokens, heads, options)
                                           : whole_row_attention(qkv, tokens, heads, options);
}

}  // namespace yoke
