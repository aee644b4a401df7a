// The CPU kernels on the shapes of real training steps. `peak` is the share of the processor's
// multiply-add peak; kernels that are bound by memory give bytes a second.
//
//   kernels_bench [--benchmark_filter=REGEX] [THREADS [bf16]]
#include "kernels/kernels.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "base/host.h"
#include "base/numbers.h"
#include "base/stopwatch.h"
#include "kernels/cpu/cpu_device.h"

namespace yoke {
namespace {

struct Model {
  const char* name;
  int64_t rows, length, width, heads, kv_heads, up, down, vocabulary;

  int64_t tokens() const { return rows * length; }
  int64_t kv_width() const { return width / heads * kv_heads; }
};

constexpr Model models[] = {{"shakespeare", 12, 64, 128, 4, 4, 512, 512, 257},
                            {"tiny-llama", 8, 256, 256, 4, 4, 1408, 704, 2048},
                            {"llama-135m", 1, 1024, 576, 9, 3, 3072, 1536, 49152},
                            {"gpt2-124m", 1, 1024, 768, 12, 12, 3072, 3072, 50257}};

struct Machine {
  int threads;
  DType type;
  double peak = measure_cpu_peak_flops(threads, type);
};

// One benchmark's device and data.
class Rig {
 public:
  Rig(const Machine& machine, benchmark::State& state) : machine_(machine), state_(state) {}

  Kernels& kernels() { return device_->kernels(); }
  void* workspace(int64_t bytes) { return device_->allocate(bytes); }

  View random(int64_t rows, int64_t cols) { return random(rows, cols, machine_.type); }
  View random(int64_t rows, int64_t cols, DType type) {
    const int64_t stride = round_up(cols, 32);
    const View x{device_->allocate(rows * stride * size_of(type)), type, rows, cols, stride};
    std::vector<float> values(cols);
    for (int64_t i = 0; i < cols; ++i) values[i] = static_cast<float>(random_uniform(1, i));
    kernels().copy(x, {values.data(), DType::f32, rows, cols, 0});
    return x;
  }

  // For each token, the first of its row of the batch.
  View starts(const Model& m) {
    const View x = random(1, m.tokens(), DType::f32);
    for (int64_t t = 0; t < m.tokens(); ++t) x.row<int32_t>(0)[t] = static_cast<int32_t>(t - t % m.length);
    return {x.data, DType::i32, 1, x.cols, x.cols};
  }

  // The fastest run counts, which is the one that other programs disturbed least.
  void time_flops(int64_t flops, FunctionRef<void()> kernel) {
    state_.counters["peak"] = static_cast<double>(flops) / fastest(kernel) / machine_.peak;
  }
  void time_bytes(int64_t elements, DType type, FunctionRef<void()> kernel) {
    state_.counters["bytes/s"] = static_cast<double>(elements * size_of(type)) / fastest(kernel);
  }

 private:
  double fastest(FunctionRef<void()> kernel) {
    double best = INFINITY;
    while (state_.KeepRunning()) {
      const Stopwatch watch;
      kernel();
      best = std::min(best, watch.seconds());
    }
    return best;
  }

  const Machine& machine_;
  benchmark::State& state_;
  std::unique_ptr<Device> device_ = make_cpu_device(machine_.threads);
};

enum class Pass : uint8_t { forward, dx, dw, generate };

void linear(Rig& rig, int64_t tokens, int64_t in, int64_t out, Pass pass) {
  const View x = rig.random(tokens, in);
  const View w = rig.random(out, in, pass == Pass::dw ? DType::f32 : x.dtype);
  const View y = rig.random(tokens, out);
  const Matmul p = pass == Pass::dx   ? Matmul{x, y, w}
                   : pass == Pass::dw ? Matmul{w, y, x, true, false}
                                      : Matmul{y, x, w, false, true};
  void* workspace = rig.workspace(rig.kernels().matmul_workspace(p));
  const auto run = [&] { rig.kernels().matmul(p, workspace); };
  if (pass == Pass::generate) return rig.time_bytes(w.size(), w.dtype, run);
  rig.time_flops(2 * tokens * in * out, run);
}

// Only the products that a causal mask leaves are counted: two forward, and five backward.
void attention(Rig& rig, const Model& m, bool backward) {
  const auto split = [&](View x) {
    return AttentionGradients{x.slice_cols(0, m.width), x.slice_cols(m.width, m.kv_width()),
                              x.slice_cols(m.width + m.kv_width(), m.kv_width()),
                              rig.random(m.tokens(), m.width)};
  };
  const auto [q, k, v, out, no_largest] = split(rig.random(m.tokens(), m.width + 2 * m.kv_width()));
  const AttentionGradients grads = split(rig.random(m.tokens(), m.width + 2 * m.kv_width()));
  const Attention a{
      q, k,        v,    rig.starts(m), m.heads, m.kv_heads, m.width / m.heads,
      0, m.length, true, 0.125F,        {},      out,        rig.random(m.heads, m.tokens(), DType::f32)};
  void* workspace = rig.workspace(
      std::max(rig.kernels().attention_workspace(a, false), rig.kernels().attention_workspace(a, true)));
  rig.kernels().attention(a, workspace);
  rig.time_flops((backward ? 5 : 2) * m.tokens() * (m.length + 1) * m.width, [&] {
    backward ? rig.kernels().attention_backward(grads, a, workspace) : rig.kernels().attention(a, workspace);
  });
}

void activation(Rig& rig, const Model& m) {
  const View x = rig.random(m.tokens(), m.up);
  const View dx = rig.random(m.tokens(), m.up);
  const View y = rig.random(m.tokens(), m.down);
  const Activation f = m.up == m.down ? Activation::gelu_tanh : Activation::silu;
  rig.time_bytes(3 * x.size() + 2 * y.size(), x.dtype, [&] {
    rig.kernels().activate(y, x, f);
    rig.kernels().activate_backward(dx, y, x, f);
  });
}

void norm(Rig& rig, const Model& m) {
  const View y = rig.random(m.tokens(), m.width);
  const Norm n{rig.random(m.tokens(), m.width),      rig.random(1, m.width), {}, m.up == m.down, 1e-5F,
               rig.random(m.tokens(), 2, DType::f32)};
  const NormGradients grads{.dx = y, .dgain = rig.random(1, m.width, DType::f32), .dy = y};
  void* workspace = rig.workspace(rig.kernels().norm_backward_workspace(n));
  rig.time_bytes(5 * y.size(), y.dtype, [&] {
    rig.kernels().norm(y, n);
    rig.kernels().norm_backward(grads, n, workspace);
  });
}

void loss(Rig& rig, const Model& m, float cap) {
  const View logits = rig.random(512, m.vocabulary);
  const View losses = rig.random(1, 512, DType::f32);
  const View targets = rig.starts({.rows = 1, .length = 512});
  rig.time_bytes(2 * logits.size(), logits.dtype,
                 [&] { rig.kernels().cross_entropy(losses, logits, targets, 1, cap); });
}

void optimizer(Rig& rig, const Model& m) {
  const auto state = [&] { return rig.random(1, m.vocabulary * m.width, DType::f32); };
  double squared_norm = 0;
  const Update update{state(), {}, state(), {&squared_norm, DType::f64, 1, 1, 1}, 1, 1e-3F, 0.1F};
  const AdamW adamw{state(), state(), 0.9, 0.99, 1e-8F, 1};
  rig.time_bytes(8 * update.weights.cols, DType::f32, [&] {
    rig.kernels().sum_squares(update.squared_norm, update.grads);
    rig.kernels().adamw(update, adamw);
  });
}

void register_model(const Machine& machine, const Model& m) {
  const auto add = [&](const std::string& name, auto body) {
    const auto run = [&machine, body](benchmark::State& state) {
      Rig rig(machine, state);
      body(rig);
    };
    benchmark::RegisterBenchmark((m.name + ("/" + name)).c_str(), run)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  };
  const auto add_linear = [&](const std::string& name, int64_t tokens, int64_t in, int64_t out) {
    add(name + "/forward", [=](Rig& rig) { linear(rig, tokens, in, out, Pass::forward); });
    add(name + "/dx", [=](Rig& rig) { linear(rig, tokens, in, out, Pass::dx); });
    add(name + "/dw", [=](Rig& rig) { linear(rig, tokens, in, out, Pass::dw); });
  };
  add_linear("qkv", m.tokens(), m.width, m.width + 2 * m.kv_width());
  add_linear("up", m.tokens(), m.width, m.up);
  add_linear("down", m.tokens(), m.down, m.width);
  add_linear("head", 512, m.width, m.vocabulary);
  add("head/generate", [&m](Rig& rig) { linear(rig, 1, m.width, m.vocabulary, Pass::generate); });
  add("attention/forward", [&m](Rig& rig) { attention(rig, m, false); });
  add("attention/backward", [&m](Rig& rig) { attention(rig, m, true); });
  add("activation", [&m](Rig& rig) { activation(rig, m); });
  add("norm", [&m](Rig& rig) { norm(rig, m); });
  add("loss", [&m](Rig& rig) { loss(rig, m, 0); });
  add("capped-loss", [&m](Rig& rig) { loss(rig, m, 30); });
  add("optimizer", [&m](Rig& rig) { optimizer(rig, m); });
}

}  // namespace
}  // namespace yoke

int main(int argc, char** argv) {
  using namespace yoke;
  benchmark::Initialize(&argc, argv);
  const int threads = argc > 1 ? std::atoi(argv[1]) : host_cores();
  if (threads < 1 || argc > 3 || (argc == 3 && std::string(argv[2]) != "bf16")) {
    benchmark::ReportUnrecognizedArguments(argc, argv);
    return 2;
  }
  const Machine machine{threads, argc == 3 ? DType::bf16 : DType::f32};
  benchmark::AddCustomContext("device", make_cpu_device(threads)->info().description);
  benchmark::AddCustomContext("peak GFLOP/s", std::to_string(machine.peak / 1e9));
  for (const Model& model : models) register_model(machine, model);
  benchmark::RunSpecifiedBenchmarks();
}
