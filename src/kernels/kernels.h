// The work that every device must be able to do.
//
// Kernels never allocate, never wait and check no shapes: ops/ has done that. Outputs come first. Views may
// be empty, strided and unaligned unless a comment says otherwise. "T" is the activations' type, f32 or
// bf16, the same throughout one call; arithmetic is in fp32 and rounds once, on the way out. Sums run in an
// order that depends on the shapes alone, so results repeat bit for bit, with any number of threads.
//
// A view called `largest` is how fp8 learns a tensor's scale without reading it again. It is optional, f32,
// one element unless a comment says otherwise, and given only where T is bf16. The kernel raises it to the
// largest magnitude that it writes, as rounded. A NaN is larger than all.
#pragma once

#include <cstdint>

#include "base/random.h"
#include "tensor/view.h"

namespace yoke {

// out = op(a) · op(b) + bias + addend.  op(a): [m, k]; op(b): [k, n].
struct Matmul {
  View out;  // [m, n], T or f32.
  View a;    // T. [m, k], or [k, m] when transposed.
  View b;    // T. [k, n], or [n, k] when transposed.
  bool transpose_a = false;
  bool transpose_b = false;
  View bias;    // Optional. [1, n], T.
  View addend;  // Optional. [m, n], of out's type; may be `out` itself.
  // Where `multiplies_fp8` allows, a and b are fp8 and T is bf16. These [1, 1], f32, then multiply them.
  View a_scale;
  View b_scale;
};

// x, rounded to fp8 with one scale, as kernels/fp8.h defines both. At least one of the first two is given.
struct Fp8Cast {
  View codes;       // Optional. Shaped like x.
  View transposed;  // Optional. Their transpose.
  View scale;       // [1, 1], f32; written. The values are the codes' times this.
  View x;           // bf16.
  View largest;     // Contiguous, and only read. The largest of its elements decides the scale.

  constexpr DType type() const { return is_fp8(codes.dtype) ? codes.dtype : transposed.dtype; }
};

// y = x / rms(x) * gain, or, when centred, (x - mean(x)) / std(x) * gain + bias.
// Each run of gain.cols columns is a group with statistics of its own: a whole row, or one head.
struct Norm {
  View x;     // [tokens, groups * width], T.
  View gain;  // [1, width], T.
  View bias;  // Optional. [1, width], T.
  bool centred = false;
  float eps = 0;
  View stats;  // [tokens, 2 * groups], f32: each group's mean (0 unless centred), then its 1 / deviation.
  float gain_offset = 0;  // Added to each gain, in fp32.
  View residual;          // Optional, like x: added to y. The backward pass does not read it.
  View largest;           // Of y.
};

struct NormGradients {
  View dx;       // Like x; may be `addend` or `dy` itself.
  View dgain;    // Optional. [1, width], f32; added to.
  View dbias;    // Optional. [1, width], f32; added to.
  View dy;       // Like x.
  View addend;   // Optional, like x: a gradient that x has already, to be included in dx.
  View largest;  // Of dx.
};

enum class Activation : uint8_t { silu, gelu_tanh, gelu_erf, relu, squared_relu };

// A mask that depends on where an element stands in the global batch, and on nothing else.
struct Dropout {
  float rate = 0;    // Below 1. Elements that are kept are scaled by 1 / (1 - rate).
  uint64_t key = 0;  // From the seed, the step and the site in the model.
  View places;       // [1, tokens], i32: each token's index in the step's global batch. Unused at rate 0.
  int64_t first_head = 0;  // The model's number for the call's head 0.
  // These two are for the kernel `dropout` alone.
  int64_t first_col = 0;  // The mask's number for the call's column 0.
  float gain = 1;         // Multiplies the mask, at rate 0 too.

  // Optional, for a GPU's graph: on the device, and read in place of `key` each time the kernel runs.
  const uint64_t* late_key = nullptr;

  // An element is kept when mask_bits(row_key(place, head), column) >= threshold(). Outside attention
  // the head is 0; in attention, the column is the query's index minus the key's.
  constexpr uint64_t row_key(int32_t place, int64_t head) const {
    return random_bits(key, static_cast<uint64_t>(first_head + head) << 32 | static_cast<uint32_t>(place));
  }
  constexpr uint32_t threshold() const { return static_cast<uint32_t>(double{rate} * 0x1p32); }
};

// Causal attention over documents that are packed end to end. Query i stands at key index
// p = i + k.rows - q.rows + lag, and sees those keys from max(starts[i] - first_key, p - window + 1) to p
// that exist. One that sees none gets zeros, a log_sum_exp of minus infinity, and a gradient of zeros. Query
// head h reads key-value head h / (heads / kv_heads).
struct Attention {
  View q;       // [queries, heads * head_dim], T.
  View k;       // [keys, kv_heads * head_dim], T.
  View v;       // [keys, kv_heads * value_dim()], T.
  View starts;  // [1, queries], i32, never decreasing: the key index at which each query's document starts.
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;  // At most max_head_dim.
  int64_t window = 0;    // 0 for none.
  // No query sees more keys than this. It lets a device size its workspace without reading `starts`.
  int64_t longest_document = 0;
  // A promise that every document, cut to the keys that exist, is exactly that long, with as many queries as
  // keys. With a lag it promises one document, which holds all the keys and all the queries.
  bool equal_documents = false;
  float scale = 0;   // Multiplies q·k.
  Dropout dropout;   // On the probabilities.
  View out;          // [queries, heads * value_dim()], T.
  View log_sum_exp;  // [heads, queries], f32, contiguous: of the scaled scores, in natural logarithms.
  // For one block of a longer attention. Its backward pass is given the whole's `out` and `log_sum_exp`,
  // which is finite, and yields the block's terms of the gradients.
  int64_t first_key = 0;  // The index of k's first row, as `starts` counts. Documents may start before it.
  int64_t lag = 0;        // 0, or at least q.rows: then all the keys come before all the queries.

  float soft_cap = 0;  // Unless 0, each scaled score s becomes soft_cap * tanh(s / soft_cap).
  View largest;        // Of `out`, if `attention_notes_largest`. The backward pass leaves it alone.

  int64_t value_dim() const { return v.cols / kv_heads; }  // At most head_dim.

  static constexpr int64_t max_head_dim = 256;
};

// All three are overwritten. The backward pass has as many queries as keys.
struct AttentionGradients {
  View dq;
  View dk;
  View dv;
  View dout;
  View largest;  // [1, 2]: of dq and dk, and then of dv; if `attention_notes_largest`.
};

// The heads of latent attention, in pieces and joined. A query or key head is `plain_dim` columns that do not
// turn, then table.cols that do. Those of the keys are the same for all heads.
struct LatentHeads {
  View qkv;         // [tokens, q | k | v], T: whole heads, turned.
  View q;           // [tokens, heads * (plain_dim + table.cols)], T.
  View kv;          // [tokens, heads * (plain_dim + value_dim)], T: each head's plain key, then its value.
  View shared_key;  // [tokens, table.cols], T.
  int64_t heads = 0;
  int64_t plain_dim = 0;
  View table;  // These two are as `rotate` takes them.
  View positions;
  bool adjacent_pairs = false;  // Whether column 2j turns with 2j + 1, and not j with j + table.cols / 2.
};

struct UpdateRates;

// What every optimizer's pass shares. All views are one contiguous row.
struct Update {
  View weights;  // f32.
  View rounded;  // Optional, bf16: receives the new weights.
  View grads;    // f32.
  // [1, 1], f64: the squared norm of all gradients. If it is not finite, the kernel changes nothing.
  View squared_norm;
  // Gradients are multiplied by min(1, clip / (norm + 1e-6)); 0 leaves them alone.
  float clip = 0;
  float lr = 0;
  // Decoupled: weights are first multiplied by 1 - lr * weight_decay.
  float weight_decay = 0;
  // Optional, for a GPU's graph: on the device, and read each time the kernel runs, in place of `lr`, AdamW's
  // `step`, and a `weight_decay` other than 0.
  const UpdateRates* late_rates = nullptr;
};

// As torch.optim.AdamW defines it. With 8-bit moments, the update's views are aligned multiples of 256.
struct AdamW {
  View mean;      // f32; or i32, for both moments in the records of kernels/moments.h.
  View variance;  // f32; absent beside records.
  double beta1 = 0;
  double beta2 = 0;
  float eps = 0;
  int64_t step = 0;  // This update's number, from 1, for the bias corrections.
};

class ExpertKernels;
class ScanKernels;

class Kernels {
 public:
  virtual ~Kernels() = default;

  // Those of kernels/experts.h and kernels/scans.h.
  virtual ExpertKernels& experts() = 0;
  virtual ScanKernels& scans() = 0;

  // Any type; contiguous.
  virtual void zero(View out) = 0;
  // Converts between f32 and bf16 where the types differ.
  virtual void copy(View out, View in) = 0;
  // out: T, contiguous.  records: [ceil(out.size() / 64), words], i32, as kernels/nf4.h describes them.
  virtual void dequantize(View out, View records) = 0;
  // out = a + b, all T; `out` may be either of them.
  virtual void add(View out, View a, View b) = 0;
  // total += the sum of x, or of its squares.  total: [1, 1], f64; x: one row, f32.
  virtual void sum(View total, View x) = 0;
  virtual void sum_squares(View total, View x) = 0;

  // Workspaces are aligned to 256 bytes, hold rubbish, and have the size that the query beside each kernel
  // gave. Queries read shapes only, never data.
  virtual int64_t matmul_workspace(const Matmul& product) const = 0;
  virtual void matmul(const Matmul& product, void* workspace) = 0;

  // sums += the sum of x's rows.  sums: [1, cols], f32; x: T.
  virtual int64_t sum_rows_workspace(View x) const = 0;
  virtual void sum_rows(View sums, View x, void* workspace) = 0;

  // out[t] = scale * table[ids[t] - first_id] + addend[t], where a row outside the table is zeros.
  // ids: [1, tokens], i32; `addend` is optional and may be `out`.
  virtual void embed(View out, View table, View ids, View addend, int64_t first_id, float scale = 1) = 0;
  // dtable[ids[t] - first_id] += scale * dy[t], for the rows inside the table.  dtable: f32; dy: T.
  virtual int64_t embed_backward_workspace(View dy) const = 0;
  virtual void embed_backward(View dtable, View dy, View ids, int64_t first_id, void* workspace,
                              float scale = 1) = 0;

  // Writes y and norm.stats; the backward pass reads norm.stats.
  virtual void norm(View y, const Norm& norm) = 0;
  virtual int64_t norm_backward_workspace(const Norm& norm) const = 0;
  virtual void norm_backward(const NormGradients& grads, const Norm& norm, void* workspace) = 0;

  // y = f(x); or, when x is twice as wide as y, y = f(gate) * up with x = [gate | up]. All T.
  virtual void activate(View y, View x, Activation f, View largest = {}) = 0;
  // dx is like x. It may be x itself, or dy when that is as wide.
  virtual void activate_backward(View dx, View dy, View x, Activation f, View largest = {}) = 0;

  // Turns each head of x in place, pairing column j with j + head_dim / 2; `inverse` turns the other way,
  // which is the backward pass.  x: [tokens, heads * head_dim], T; positions: [1, tokens], i32;
  // table: [positions, head_dim], f32, in each row the cosines and then the sines.
  virtual void rotate(View x, View table, View positions, bool inverse, View largest = {}) = 0;

  // Writes qkv from the pieces. The second is the backward pass, which writes the pieces from qkv.
  virtual void join_latent(const LatentHeads& heads) = 0;
  virtual void split_latent(const LatentHeads& heads) = 0;

  // y = mask * x + addend, all T. `addend` is optional; y may be either input. It is its own backward pass.
  virtual void dropout(View y, View x, View addend, const Dropout& dropout, View largest = {}) = 0;

  // Writes attention.out and attention.log_sum_exp; the backward pass reads both.
  virtual int64_t attention_workspace(const Attention& attention, bool backward) const = 0;
  virtual void attention(const Attention& attention, void* workspace) = 0;
  virtual void attention_backward(const AttentionGradients& grads, const Attention& attention,
                                  void* workspace) = 0;
  // Whether this attention may be given a `largest`. It reads shapes only.
  virtual bool attention_notes_largest(const Attention& attention, bool backward) const = 0;

  // Folds attention over some more keys into that over others. The first two are updated in place; where
  // their log_sum_exp is minus infinity, `out` is not read.  out: [queries, heads * head_dim], f32; more:
  // like it, T.
  virtual void merge_attention(View out, View log_sum_exp, View more, View more_log_sum_exp) = 0;

  // losses[t] = -log softmax(logits[t])[targets[t]], or 0 where the target is negative. Unless grad_scale
  // is 0, each row of logits is then replaced by grad_scale times its loss's gradient. Unless `cap` is 0,
  // each logit z counts as cap * tanh(z / cap), and the gradient is still that by z.
  // losses: [1, tokens], f32; logits: [tokens, vocabulary], T; targets: [1, tokens], i32.
  virtual void cross_entropy(View losses, View logits, View targets, float grad_scale, float cap = 0) = 0;
  // The same in two steps, where `logits` has only the vocabulary's columns from `first_id` on, at least one.
  // summary: [1, 2 * tokens], f32: for each token the log-sum-exp of these logits, then the target's logit,
  // or 0 if it is not among them.  summaries: [parts, 2 * tokens]: those of all the parts of the vocabulary.
  virtual void summarize_logits(View summary, View logits, View targets, int64_t first_id, float cap = 0) = 0;
  virtual void cross_entropy_of_part(View losses, View logits, View summaries, View targets, int64_t first_id,
                                     float grad_scale, float cap = 0) = 0;

  virtual void adamw(const Update& update, const AdamW& adamw) = 0;
  // velocity = momentum * velocity + gradient; weights -= lr * velocity. Without a velocity, plain descent.
  virtual void sgd(const Update& update, View velocity, float momentum) = 0;

  // The device's own form of e4m3 or e5m2.
  virtual DType fp8_type(DType wanted) const = 0;
  // Raises `largest` for an x whose own kernel did not.
  virtual void find_largest(View largest, View x) = 0;
  virtual void to_fp8(const Fp8Cast& cast) = 0;
  // out = codes * scale, which is exact.  out: bf16.
  virtual void from_fp8(View out, View codes, View scale) = 0;
  // Whether `matmul` takes this product of fp8 matrices. It reads shapes only.
  virtual bool multiplies_fp8(const Matmul& product) const = 0;
};

}  // namespace yoke
