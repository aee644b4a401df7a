#include "kernels/dry/dry_device.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "kernels/dry/dry_experts.h"
#include "kernels/dry/dry_scans.h"
#include "kernels/kernels.h"

namespace yoke {
namespace {

DeviceInfo without_data(DeviceInfo info) {
  info.holds_data = false;
  return info;
}

// The pairs of query and key in a lagged block: a rectangle, less the corner that the window cuts off.
int64_t pairs_across_lag(const Attention& a) {
  if (a.window == 0) return a.q.rows * a.k.rows;
  // The sum of min(i, keys) for i from 1 to `reach`.
  const auto ramp = [keys = a.k.rows](int64_t reach) {
    const int64_t slope = std::clamp<int64_t>(reach, 0, keys);
    return slope * (slope + 1) / 2 + std::max<int64_t>(reach - keys, 0) * keys;
  };
  const int64_t last_reach = a.window - a.lag;  // How far into the keys the last query's window goes.
  return ramp(last_reach + a.q.rows - 1) - ramp(last_reach - 1);
}

// A product with the keys that the queries see and one with their values, when every document is as long as
// the longest.
double attention_flops(const Attention& a) {
  const auto cols = static_cast<double>(a.q.cols + a.out.cols);
  if (a.lag > 0) return 2 * static_cast<double>(pairs_across_lag(a)) * cols;
  const auto length = static_cast<double>(a.longest_document);
  const double reach = a.window > 0 ? std::min(length, static_cast<double>(a.window)) : length;
  const double mean_keys = reach - reach * reach / (2 * length);
  return 2 * mean_keys * static_cast<double>(a.q.rows) * cols;
}

}  // namespace

class DryDevice::Counter final : public Kernels {
 public:
  Counter(Kernels* real, WorkTally& tally, bool has_fp8_units = false)
      : real_(real),
        has_fp8_units_(has_fp8_units),
        tally_(tally),
        experts_(real != nullptr ? &real->experts() : nullptr, tally),
        scans_(real != nullptr ? &real->scans() : nullptr, tally) {}

  ExpertKernels& experts() override { return experts_; }
  ScanKernels& scans() override { return scans_; }

  void matmul(const Matmul& p, void*) override {
    const int64_t depth = p.transpose_a ? p.a.rows : p.a.cols;
    tally_.add({.kind = KernelWork::Kind::product,
                .bytes = bytes_in(p.out, p.a, p.b, p.addend),
                .flops = 2 * static_cast<double>(p.out.size()) * static_cast<double>(depth),
                .type = p.a.dtype,
                .sides = {p.out.rows, p.out.cols, depth}});
  }
  void attention(const Attention& a, void*) override { add_attentions(a, 1); }
  // Forming the scores again is a kernel's own choice, and so not counted.
  void attention_backward(const AttentionGradients&, const Attention& a, void*) override {
    add_attentions(a, 2);
  }

  int64_t matmul_workspace(const Matmul& p) const override {
    return real_ != nullptr ? real_->matmul_workspace(p) : card_workspaces::matmul;
  }
  int64_t sum_rows_workspace(View x) const override {
    return real_ != nullptr ? real_->sum_rows_workspace(x) : card_workspaces::partial_sums(x.rows, x.cols);
  }
  int64_t embed_backward_workspace(View dy) const override {
    return real_ != nullptr ? real_->embed_backward_workspace(dy) : 0;
  }
  int64_t norm_backward_workspace(const Norm& n) const override {
    return real_ != nullptr ? real_->norm_backward_workspace(n)
                            : card_workspaces::partial_sums(n.x.rows, n.gain.cols + n.bias.cols);
  }
  int64_t attention_workspace(const Attention& a, bool backward) const override {
    return real_ != nullptr ? real_->attention_workspace(a, backward)
                            : card_workspaces::attention(a, backward);
  }

  DType fp8_type(DType wanted) const override { return real_ != nullptr ? real_->fp8_type(wanted) : wanted; }
  bool multiplies_fp8(const Matmul& p) const override {
    if (real_ != nullptr) return real_->multiplies_fp8(p);
    return has_fp8_units_ && p.a.rows % 16 == 0 && p.a.cols % 16 == 0 && p.b.rows % 16 == 0;
  }
  // A card that is not at hand may give attention to its vendor's library.
  bool attention_notes_largest(const Attention& a, bool backward) const override {
    return real_ != nullptr && real_->attention_notes_largest(a, backward);
  }
  void find_largest(View, View x) override {
    tally_.add({.kind = KernelWork::Kind::search, .bytes = bytes_in(x)});
  }
  void to_fp8(const Fp8Cast& c) override { tally_.add_pass(c.x, c.codes, c.transposed); }
  void from_fp8(View out, View codes, View) override { tally_.add_pass(out, codes); }

  void zero(View out) override { tally_.add_pass(out); }
  void copy(View out, View in) override { tally_.add_pass(out, in); }
  void dequantize(View out, View records) override { tally_.add_pass(out, records); }
  void add(View out, View a, View b) override { tally_.add_pass(out, a, b); }
  void sum(View, View x) override { tally_.add_pass(x); }
  void sum_squares(View, View x) override { tally_.add_pass(x); }
  void sum_rows(View, View x, void*) override { tally_.add_pass(x); }
  void embed(View out, View, View, View addend, int64_t, float) override {
    tally_.add_pass(out, out, addend);
  }
  void embed_backward(View, View dy, View, int64_t, void*, float) override {
    const View touched{.dtype = DType::f32, .rows = dy.rows, .cols = dy.cols};
    tally_.add_pass(dy, touched, touched);
  }
  void norm(View y, const Norm& n) override { tally_.add_pass(y, n.x, n.residual); }
  void norm_backward(const NormGradients& g, const Norm& n, void*) override {
    tally_.add_pass(g.dx, g.dy, g.addend, n.x);
  }
  void activate(View y, View x, Activation, View) override { tally_.add_pass(y, x); }
  void activate_backward(View dx, View dy, View x, Activation, View) override { tally_.add_pass(dx, dy, x); }
  void rotate(View x, View, View, bool, View) override { tally_.add_pass(x, x); }
  void join_latent(const LatentHeads& h) override { tally_.add_pass(h.qkv, h.q, h.kv); }
  void split_latent(const LatentHeads& h) override { tally_.add_pass(h.qkv, h.q, h.kv); }
  void dropout(View y, View x, View addend, const Dropout&, View) override { tally_.add_pass(y, x, addend); }
  void merge_attention(View out, View, View more, View) override { tally_.add_pass(out, out, more); }
  // A row of logits is read for its sum, and then again for its gradient.
  void cross_entropy(View, View logits, View, float, float) override {
    tally_.add_pass(logits, logits, logits);
  }
  void summarize_logits(View, View logits, View, int64_t, float) override { tally_.add_pass(logits); }
  void cross_entropy_of_part(View, View logits, View, View, int64_t, float, float) override {
    tally_.add_pass(logits, logits);
  }
  void adamw(const Update& u, const AdamW& a) override {
    tally_.add_pass(u.weights, u.weights, u.rounded, u.grads, a.mean, a.mean, a.variance, a.variance);
  }
  void sgd(const Update& u, View velocity, float) override {
    tally_.add_pass(u.weights, u.weights, u.rounded, u.grads, velocity, velocity);
  }

 private:
  void add_attentions(const Attention& a, double count) {
    tally_.add({.kind = KernelWork::Kind::attention,
                .bytes = count * bytes_in(a.q, a.k, a.v, a.out),
                .flops = count * attention_flops(a),
                .type = a.q.dtype});
  }

  const Kernels* real_;
  bool has_fp8_units_;
  WorkTally& tally_;
  DryExperts experts_;
  DryScans scans_;
};

DryDevice::DryDevice(Device& real)
    : Device(without_data(real.info())), counter_(std::make_unique<Counter>(&real.kernels(), tally_)) {}

DryDevice::DryDevice(const DeviceInfo& card, bool has_fp8_units)
    : Device(without_data(card)), counter_(std::make_unique<Counter>(nullptr, tally_, has_fp8_units)) {}

DryDevice::~DryDevice() = default;

Kernels& DryDevice::kernels() { return *counter_; }

Device& DryDevice::host() {
  if (!host_) host_ = std::make_unique<DryDevice>(info());
  return *host_;
}

void DryDevice::download(void* host, const void* /*data*/, int64_t bytes) { std::memset(host, 0, bytes); }

std::byte* DryDevice::new_segment(int64_t bytes) {
  return std::bit_cast<std::byte*>(std::exchange(next_address_, next_address_ + bytes));
}

}  // namespace yoke
