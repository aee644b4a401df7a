#include "timed_device.h"

#include "base/stopwatch.h"
#include "kernels/dry/dry_device.h"
#include "kernels/experts.h"
#include "kernels/kernels.h"

namespace yoke {
namespace {

// Makes each call twice: on the counting device for its work, and on the real one for its time.
template <class Interface>
class Timed : public Interface {
 public:
  Timed(Interface& real, Interface& dry, std::vector<KernelCall>& calls)
      : real_(real), dry_(dry), calls_(calls) {}

 protected:
  template <class... Parameters, class... Arguments>
  void time(std::string_view name, void (Interface::*kernel)(Parameters...), const Arguments&... arguments) {
    calls_.push_back({.name = name});
    (dry_.*kernel)(arguments...);
    const Stopwatch clock;
    (real_.*kernel)(arguments...);
    calls_.back().seconds = clock.seconds();
  }

  Interface& real_;

 private:
  Interface& dry_;
  std::vector<KernelCall>& calls_;
};

constexpr std::string_view routing = "routing";
constexpr std::string_view other = "other passes";

class TimedExperts final : public Timed<ExpertKernels> {
 public:
  using K = ExpertKernels;
  using Timed::Timed;

  int64_t sort_picks_workspace(const Routing& r) const override { return real_.sort_picks_workspace(r); }
  int64_t grouped_matmul_workspace(const GroupedMatmul& p) const override {
    return real_.grouped_matmul_workspace(p);
  }

  void grouped_matmul(const GroupedMatmul& p, void* w) override {
    time("experts' products", &K::grouped_matmul, p, w);
  }
  void route(const Routing& r) override { time(routing, &K::route, r); }
  void sort_picks(const Slots& s, const Routing& r, void* w) override {
    time(routing, &K::sort_picks, s, r, w);
  }
  void count_picks(View v, const Balance& b, const Routing& r) override {
    time(routing, &K::count_picks, v, b, r);
  }
  void balance_losses(View v, const Balance& b, const Routing& r) override {
    time(routing, &K::balance_losses, v, b, r);
  }
  void route_backward(View d, View w, const Slots& s, const Routing& r, const Balance& b, float aux,
                      float z) override {
    time(routing, &K::route_backward, d, w, s, r, b, aux, z);
  }
  void combine(View y, View p, View s, View a) override { time("gathering rows", &K::combine, y, p, s, a); }
  void activate_weighted(View y, View x, View w, Activation f) override {
    time("activations", &K::activate_weighted, y, x, w, f);
  }
  void activate_weighted_backward(View dx, View dw, View dy, View x, View w, Activation f) override {
    time("activations", &K::activate_weighted_backward, dx, dw, dy, x, w, f);
  }
  void gate_rows(View y, View x, View g, View a) override { time(other, &K::gate_rows, y, x, g, a); }
  void gate_rows_backward(View dx, View dg, View dy, View x, View g) override {
    time(other, &K::gate_rows_backward, dx, dg, dy, x, g);
  }
};

class TimedKernels final : public Timed<Kernels> {
 public:
  using K = Kernels;

  TimedKernels(Kernels& real, Kernels& dry, std::vector<KernelCall>& calls)
      : Timed(real, dry, calls), experts_(real.experts(), dry.experts(), calls) {}

  ExpertKernels& experts() override { return experts_; }
  ScanKernels& scans() override { return real_.scans(); }

  int64_t matmul_workspace(const Matmul& p) const override { return real_.matmul_workspace(p); }
  int64_t sum_rows_workspace(View x) const override { return real_.sum_rows_workspace(x); }
  int64_t embed_backward_workspace(View dy) const override { return real_.embed_backward_workspace(dy); }
  int64_t norm_backward_workspace(const Norm& n) const override { return real_.norm_backward_workspace(n); }
  int64_t attention_workspace(const Attention& a, bool backward) const override {
    return real_.attention_workspace(a, backward);
  }
  DType fp8_type(DType wanted) const override { return real_.fp8_type(wanted); }
  bool multiplies_fp8(const Matmul& p) const override { return real_.multiplies_fp8(p); }
  bool attention_notes_largest(const Attention& a, bool backward) const override {
    return real_.attention_notes_largest(a, backward);
  }

  void matmul(const Matmul& p, void* w) override {
    time(p.transpose_a   ? "products, weight gradients"
         : p.transpose_b ? "products, forward"
                         : "products, input gradients",
         &K::matmul, p, w);
  }
  void attention(const Attention& a, void* w) override { time("attention, forward", &K::attention, a, w); }
  void attention_backward(const AttentionGradients& g, const Attention& a, void* w) override {
    time("attention, backward", &K::attention_backward, g, a, w);
  }
  void embed(View y, View t, View ids, View a, int64_t first, float s) override {
    time("gathering rows", &K::embed, y, t, ids, a, first, s);
  }
  void embed_backward(View dt, View dy, View ids, int64_t first, void* w, float s) override {
    time("gathering rows", &K::embed_backward, dt, dy, ids, first, w, s);
  }
  void norm(View y, const Norm& n) override { time("norms", &K::norm, y, n); }
  void norm_backward(const NormGradients& g, const Norm& n, void* w) override {
    time("norms", &K::norm_backward, g, n, w);
  }
  void activate(View y, View x, Activation f, View largest) override {
    time("activations", &K::activate, y, x, f, largest);
  }
  void activate_backward(View dx, View dy, View x, Activation f, View largest) override {
    time("activations", &K::activate_backward, dx, dy, x, f, largest);
  }
  void rotate(View x, View t, View p, bool inverse, View largest) override {
    time("rotary positions", &K::rotate, x, t, p, inverse, largest);
  }
  void cross_entropy(View l, View x, View t, float s, float cap) override {
    time("cross-entropy", &K::cross_entropy, l, x, t, s, cap);
  }
  void sum_squares(View total, View x) override { time("gradient norm", &K::sum_squares, total, x); }
  void adamw(const Update& u, const AdamW& a) override { time("optimizer", &K::adamw, u, a); }
  void sgd(const Update& u, View v, float m) override { time("optimizer", &K::sgd, u, v, m); }

  void zero(View y) override { time(other, &K::zero, y); }
  void copy(View y, View x) override { time(other, &K::copy, y, x); }
  void dequantize(View y, View x) override { time(other, &K::dequantize, y, x); }
  void add(View y, View a, View b) override { time(other, &K::add, y, a, b); }
  void sum(View total, View x) override { time(other, &K::sum, total, x); }
  void sum_rows(View y, View x, void* w) override { time(other, &K::sum_rows, y, x, w); }
  void join_latent(const LatentHeads& h) override { time(other, &K::join_latent, h); }
  void split_latent(const LatentHeads& h) override { time(other, &K::split_latent, h); }
  void dropout(View y, View x, View a, const Dropout& d, View largest) override {
    time(other, &K::dropout, y, x, a, d, largest);
  }
  void merge_attention(View y, View s, View m, View ms) override {
    time(other, &K::merge_attention, y, s, m, ms);
  }
  void summarize_logits(View s, View x, View t, int64_t first, float cap) override {
    time(other, &K::summarize_logits, s, x, t, first, cap);
  }
  void cross_entropy_of_part(View l, View x, View s, View t, int64_t first, float scale, float cap) override {
    time(other, &K::cross_entropy_of_part, l, x, s, t, first, scale, cap);
  }
  void find_largest(View largest, View x) override { time(other, &K::find_largest, largest, x); }
  void to_fp8(const Fp8Cast& c) override { time(other, &K::to_fp8, c); }
  void from_fp8(View y, View x, View s) override { time(other, &K::from_fp8, y, x, s); }

 private:
  TimedExperts experts_;
};

class TimedDevice final : public Device {
 public:
  TimedDevice(std::unique_ptr<Device> cpu, std::vector<KernelCall>& calls)
      : Device(cpu->info()),
        cpu_(std::move(cpu)),
        dry_(*cpu_),
        kernels_(cpu_->kernels(), dry_.kernels(), calls) {
    dry_.set_listener([&calls](const KernelWork& work) {
      const double bytes = calls.back().work.bytes + work.bytes;  // A kernel may make two passes.
      calls.back().work = work;
      calls.back().work.bytes = bytes;
    });
  }

  Kernels& kernels() override { return kernels_; }
  Device& host() override { return cpu_->host(); }
  void upload(void* data, const void* host, int64_t bytes) override { cpu_->upload(data, host, bytes); }
  void download(void* host, const void* data, int64_t bytes) override { cpu_->download(host, data, bytes); }
  void synchronize() override {}

 private:
  std::byte* new_segment(int64_t bytes) override { return cpu_->allocate(bytes); }

  std::unique_ptr<Device> cpu_;
  DryDevice dry_;
  TimedKernels kernels_;
};

}  // namespace

std::unique_ptr<Device> with_timed_kernels(std::unique_ptr<Device> cpu, std::vector<KernelCall>& calls) {
  return std::make_unique<TimedDevice>(std::move(cpu), calls);
}

}  // namespace yoke
