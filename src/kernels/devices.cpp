#include "kernels/devices.h"

#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "kernels/card/modules.h"
#include "kernels/check/checks.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/gpu/grouped_paths.h"

namespace yoke {

std::string best_device_kind() {
  for (const char* kind : {"cuda", "hip"}) {
    if (!has_gpu_driver(kind)) continue;
    try {
      load_gpu_module(kind);
      return kind;
    } catch (const InputError& error) {
      log_rank_warning(fmt::format("device=auto passes over {}: {}", kind, error.what()));
    }
  }
  return "cpu";
}

int card_of_rank(int local_rank, int visible_cards) {
  YOKE_CHECK(local_rank >= 0 && visible_cards > 0);
  return local_rank % visible_cards;
}

std::unique_ptr<GpuDevice> open_unchecked_gpu(const std::string& kind, bool deterministic, int local_rank,
                                              int local_size) {
  const gpu::Module& module = load_gpu_module(kind);
  const auto visible = static_cast<int>(module.cards().size());
  const int card = card_of_rank(local_rank, visible);
  try {
    return std::make_unique<GpuDevice>(kind, module.open({.card = card, .deterministic = deterministic}),
                                       local_size);
  } catch (const std::runtime_error& error) {
    if (visible == 1) refuse("{}", error.what());
    refuse("{} This is card {} of the {} that are visible; {}_VISIBLE_DEVICES chooses others.", error.what(),
           card, visible, kind == "hip" ? "ROCR" : "CUDA");
  }
}

void keep_working_paths(GpuDevice& device, int64_t head_dim, bool for_experts) {
  for (const Check& check : remove_failing_paths(device, {&head_dim, 1}, for_experts)) {
    if (!check.ok())
      log_rank_warning(fmt::format("{} failed its check, and is not used: {}", check.name, check.fault));
  }
  gpu::Backend& backend = device.backend();
  if (backend.matmul_paths.empty() || backend.attention_paths.empty() ||
      gpu::grouped_paths(backend).empty()) {
    fail(
        "{}: no {} agrees with the CPU, so this card cannot be trusted. Run `yoke doctor`, and try another "
        "card or driver.",
        device.info().description,
        backend.matmul_paths.empty()      ? "matrix product"
        : backend.attention_paths.empty() ? "attention kernel"
                                          : "grouped product");
  }
  const auto names = [](const auto& paths) {
    std::vector<std::string> list;
    list.reserve(paths.size());
    for (const auto& path : paths) list.push_back(path->name());
    return join(list);
  };
  log_info("checked against the CPU: products by {}; attention by {}{}", names(backend.matmul_paths),
           names(backend.attention_paths),
           for_experts ? "; experts by " + names(gpu::grouped_paths(backend)) : "");
  device.forget_peak();
}

std::unique_ptr<Device> open_device(const DeviceRequest& request) {
  // Loading a kernel at its first launch waits for the running ones, and one of those may be waiting for a
  // message that needs this very kernel's result.
  if (request.in_pipeline) setenv("CUDA_MODULE_LOADING", "EAGER", /*replace=*/0);
  const std::string kind = request.kind == "auto" ? best_device_kind() : request.kind;
  if (kind == "cpu") return make_cpu_device(request.threads);
  auto device = open_unchecked_gpu(kind, request.deterministic, request.local_rank, request.local_size);
  keep_working_paths(*device, request.head_dim, request.for_experts);
  return device;
}

}  // namespace yoke
