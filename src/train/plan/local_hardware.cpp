#include "train/plan/local_hardware.h"

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "kernels/card/modules.h"
#include "kernels/check/speed.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/devices.h"
#include "tensor/tensor.h"

namespace yoke {
namespace {

// What is assumed where nothing is known: PCIe 4, a network of 100 Gb/s, and a core of a recent server.
constexpr Link usual_bus{25e9, 10e-6};
constexpr Link usual_network{12.5e9, 10e-6};
constexpr double core_flops = 80e9;
constexpr double core_memory_speed = 16e9;
constexpr int cores_to_fill_memory = 8;
constexpr int tries = 4;

double measure_speed_to_host(Device& card) {
  const Tensor from = Tensor::empty(card, 4096, 4096, DType::f32);
  const Tensor to = Tensor::empty(card.host(), 4096, 4096, DType::f32);
  double best = 0;
  for (int i = 0; i < tries; ++i) {
    const Stopwatch clock;
    card.await(card.copy_out(to.view().data, from.view().data, from.bytes()));
    card.synchronize();
    best = std::max(best, static_cast<double>(from.bytes()) / clock.seconds());
  }
  return best;
}

// A message between ranks of one host is copied into shared memory and out again.
void link_by_memory(Hardware& cpu) {
  cpu.within_node = {cpu.memory_bytes_per_second / 4, 5e-6};
  cpu.between_nodes = {std::min(cpu.within_node.bytes_per_second, usual_network.bytes_per_second),
                       usual_network.latency};
  cpu.to_host = {cpu.memory_bytes_per_second / 2, 0};
}

// A card that is not listed is taken for an A100 without its links.
Hardware hardware_like(const DeviceInfo& card) {
  if (const std::optional<Hardware> listed = built_in_hardware_with(card)) return *listed;
  Hardware hardware = built_in_hardware("a100").value();
  hardware.within_node = usual_bus;
  hardware.between_nodes = usual_network;
  if (card.peak_bf16_flops > 0) hardware.bf16_flops = card.peak_bf16_flops;
  if (!card.fast_bf16) hardware.bf16_flops = hardware.fp32_flops;
  return hardware;
}

void share_cpu(Hardware& hardware, int ranks, int threads) {
  const double share = std::min(1.0, host_cores() / (static_cast<double>(ranks) * threads));
  hardware.fp32_flops *= share;
  hardware.bf16_flops *= share;
  const std::unique_ptr<Device> whole = make_cpu_device(std::min(host_cores(), ranks * threads));
  hardware.memory_bytes_per_second = measure_memory_speed(*whole, tries) / ranks;
  if (ranks > 1) {
    hardware.remark += fmt::format(" The {} ranks share its {} cores and {}.", ranks, host_cores(),
                                   format_bytes(hardware.memory_bytes));
  }
  hardware.memory_bytes /= ranks;
  hardware.node_size = ranks;
  link_by_memory(hardware);
}

void share_node(Hardware& hardware, Device& card, int ranks) {
  const auto cards = static_cast<int>(load_gpu_module(hardware.kind).cards().size());
  hardware.node_size = cards;
  hardware.host_memory_bytes = card.host().info().total_memory / std::min(cards, ranks);
  hardware.memory_bytes_per_second = measure_memory_speed(card, tries);
  hardware.to_host.bytes_per_second = measure_speed_to_host(card);
  if (ranks > 1)
    hardware.remark += " The links between ranks are assumed; `yoke doctor` in a job measures them.";
}

}  // namespace

LocalHardware measure_local_hardware(const Settings& settings, int ranks, int64_t head_dim) {
  const auto threads = static_cast<int>(settings.threads.value_or(std::max(host_cores() / ranks, 1)));
  std::unique_ptr<Device> device;
  try {
    device = open_device({.kind = settings.device,
                          .threads = threads,
                          .deterministic = settings.deterministic,
                          .head_dim = head_dim,
                          .for_experts = false});
  } catch (const InputError& error) {
    refuse("{} = {}: {} To plan for another machine, give --hardware.", settings.place("device"),
           settings.device, error.what());
  }
  const DeviceInfo& info = device->info();
  Hardware hardware = info.on_host ? Hardware() : hardware_like(info);
  hardware.name = "local";
  hardware.kind = info.kind;
  hardware.is_measured = true;
  hardware.remark = fmt::format("A device is {}.", info.description);
  hardware.memory_bytes = info.total_memory;
  hardware.fp32_flops = measure_matmul_flops(*device, DType::f32, tries);
  const bool uses_bf16 = info.fast_bf16 || settings.precision.value_or(DType::f32) != DType::f32;
  const double fp8_gain = hardware.fp8_flops > 0 ? hardware.fp8_flops / hardware.bf16_flops : 0;
  hardware.bf16_flops = uses_bf16 ? measure_matmul_flops(*device, DType::bf16, tries) : hardware.fp32_flops;
  hardware.fp8_flops = fp8_gain * hardware.bf16_flops;
  if (info.on_host) {
    share_cpu(hardware, ranks, threads);
  } else {
    share_node(hardware, *device, ranks);
  }
  return {hardware, std::move(device)};
}

Hardware nominal_hardware(const Job& job, Device& device, int ranks_on_device) {
  const DeviceInfo& info = device.info();
  Hardware hardware = info.on_host ? Hardware() : hardware_like(info);
  hardware.name = info.kind;
  hardware.kind = info.kind;
  hardware.memory_bytes = job.ranks.smallest(info.total_memory / ranks_on_device);
  hardware.host_memory_bytes = job.ranks.smallest(device.host().info().total_memory / job.local_size);
  hardware.node_size = static_cast<int>(job.ranks.smallest(job.local_size));
  // Not `threads`, which must not change a bit of the result.
  const auto cores = static_cast<int>(job.ranks.smallest(job.cores));
  if (!info.on_host) return hardware;
  hardware.fp32_flops = core_flops * cores;
  hardware.bf16_flops = hardware.fp32_flops * (info.fast_bf16 ? 2 : 1);
  hardware.memory_bytes_per_second = core_memory_speed * std::min(cores, cores_to_fill_memory);
  link_by_memory(hardware);
  return hardware;
}

}  // namespace yoke
