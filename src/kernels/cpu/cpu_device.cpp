#include "kernels/cpu/cpu_device.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>

#include "base/host.h"
#include "base/stopwatch.h"
#include "base/words.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/numa.h"
#include "kernels/cpu/pages.h"
#include "tensor/host_memory.h"

namespace yoke {
namespace {

DeviceInfo describe(int threads, const cpu::InstructionSet& instructions) {
  return {.kind = "cpu",
          .description = fmt::format("cpu ({}, {})", counted(threads, "thread"), instructions.name),
          .total_memory = host_memory_bytes(),
          .fast_bf16 = instructions.bf16_matmul != nullptr,
          .saturating_tokens = 4096,  // Not by threads: their number must not change a bit.
          .loss_chunk_rows = 512,
          .on_host = true};
}

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, const cpu::InstructionSet& instructions)
      : Device(describe(threads, instructions)),
        workers_(threads),
        kernels_(instructions.code->new_kernels(workers_, instructions.bf16_matmul)) {}

  ~CpuDevice() override {
    if (keeps_memory_) return;
    for (const Pool::Segment& segment : pool().segments()) cpu::unmap_pages(segment.data, segment.size);
  }

  void keep_memory() { keeps_memory_ = true; }

  Kernels& kernels() override { return *kernels_; }
  Device& host() override { return host_; }

  void upload(void* data, const void* host, int64_t bytes) override {
    if (bytes > 0) std::memcpy(data, host, bytes);
  }
  void download(void* host, const void* data, int64_t bytes) override {
    if (bytes > 0) std::memcpy(host, data, bytes);
  }
  void synchronize() override {}  // Kernels return when they are done.

 private:
  std::byte* new_segment(int64_t bytes) override {
    std::byte* data = cpu::map_pages(bytes);
    cpu::spread_pages(data, bytes, nodes_);
    return data;
  }

  void on_allocate(std::byte* data, int64_t bytes) override {
    if (poisons_) sizes_[data] = bytes;
  }
  // All bits set are a NaN in every type.
  void on_release(std::byte* data) override {
    if (const auto entry = sizes_.extract(data)) std::memset(data, 0xff, entry.mapped());
  }

  bool poisons_ = late_collectives();
  std::map<std::byte*, int64_t> sizes_;  // Of live tensors, if it poisons.
  bool keeps_memory_ = false;
  cpu::Workers workers_;
  std::vector<int> nodes_ = cpu::nodes_to_spread_over(workers_.size());
  std::unique_ptr<Kernels> kernels_;
  HostMemory host_{cpu::map_pages,
                   [](const Pool::Segment& segment) { cpu::unmap_pages(segment.data, segment.size); }};
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int threads) {
  return make_cpu_device(threads,
                         cpu::choose_instruction_set(cpu::instruction_sets(), environment("YOKE_CPU_ISA")));
}

std::unique_ptr<Device> make_cpu_device(int threads, const cpu::InstructionSet& instructions) {
  return std::make_unique<CpuDevice>(threads, instructions);
}

void keep_memory_mapped(Device& cpu_device) { dynamic_cast<CpuDevice&>(cpu_device).keep_memory(); }

double measure_cpu_peak_flops(int threads, DType type) {
  // The machine's peak, whatever YOKE_CPU_ISA says.
  const cpu::InstructionSet& best_set = cpu::choose_instruction_set(cpu::instruction_sets(), "");
  const bool narrow = type != DType::f32 && best_set.bf16_multiply_adds != nullptr;
  cpu::PeakFunction* multiply_adds = narrow ? best_set.bf16_multiply_adds : best_set.code->multiply_adds;
  constexpr int trials = 30;
  constexpr int64_t tasks_per_thread = 100;
  constexpr int64_t rounds = 50'000;  // A tenth of a millisecond, so that all threads end together.
  ThreadPool pool(threads);
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::atomic<double> operations = 0;
    const Stopwatch watch;
    pool.run(threads * tasks_per_thread, [&](int64_t, int) { operations += multiply_adds(rounds); });
    best = std::max(best, operations / watch.seconds());
  }
  return best;
}

}  // namespace yoke
