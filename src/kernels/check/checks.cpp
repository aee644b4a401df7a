#include "kernels/check/checks.h"

#include <algorithm>

#include "kernels/check/cases.h"
#include "kernels/check/expert_cases.h"
#include "kernels/check/fp8_cases.h"
#include "kernels/check/scan_cases.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/gpu/grouped_paths.h"

namespace yoke {
namespace {

// Aligned, odd, and like a head with an odd vocabulary.
const std::vector<LayerSize> small_layers = {{40, 48, 72}, {41, 49, 73}, {8, 16, 1027, 29}};

// The emulator runs these at every start too, and is slow on whole tiles.
std::vector<ProbeCase> small_experts(const MultiplyGroups& multiply, const Device& device) {
  if (device.info().kind == "emulated") return grouped_matmul_cases(multiply, {0, 35}, 8, 16);
  return grouped_matmul_cases(multiply, {1, 0, 141, 34}, 136, 200);
}

std::unique_ptr<Device> reference_device() {
  const auto sets = cpu::instruction_sets();
  return make_cpu_device(1, *std::ranges::find(sets, "portable", &cpu::InstructionSet::name));
}

Check run_cases(std::string name, Device& device, Device& cpu, const std::vector<ProbeCase>& cases) {
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const ProbeCase& one : cases) {
      if (std::string fault = disagreement(device, cpu, type, one); !fault.empty())
        return {std::move(name), fault};
    }
  }
  return {std::move(name), ""};
}

// One path on the card beside the usual way on the CPU.
struct PathTrial {
  const Device& card;
  std::span<const int64_t> head_dims;
  bool took_a_case = false;

  std::vector<ProbeCase> cases(gpu::MatmulPath& path) {
    const auto multiply = [this, &path](Probe& probe, const Matmul& product) {
      if (&probe.device() != &card) return multiply_as_usual(probe, product);
      if (!path.takes(product)) return false;
      path.run(product, probe.workspace(path.workspace(product)));
      return took_a_case = true;
    };
    return matmul_cases(multiply, small_layers);
  }

  std::vector<ProbeCase> cases(gpu::GroupedPath& path) {
    const auto multiply = [this, &path](Probe& probe, const GroupedMatmul& product) {
      if (&probe.device() != &card) return multiply_groups_as_usual(probe, product);
      if (!path.takes(product)) return false;
      path.run(product, probe.workspace(path.workspace(product)));
      return took_a_case = true;
    };
    return small_experts(multiply, card);
  }

  std::vector<ProbeCase> cases(gpu::AttentionPath& path) {
    const auto attend = [this, &path](Probe& probe, const Attention& attention,
                                      const AttentionGradients* grads) {
      if (&probe.device() != &card) return attend_as_usual(probe, attention, grads);
      if (!path.takes(attention, grads != nullptr)) return false;
      void* workspace = probe.workspace(path.workspace(attention, grads != nullptr));
      grads != nullptr ? path.backward(*grads, attention, workspace) : path.forward(attention, workspace);
      return took_a_case = true;
    };
    std::vector<ProbeCase> all;
    for (const int64_t dim : head_dims)
      std::ranges::move(attention_cases(attend, dim), std::back_inserter(all));
    return all;
  }
};

}  // namespace

std::vector<Check> remove_failing_paths(GpuDevice& device, std::span<const int64_t> head_dims,
                                        bool for_experts) {
  const std::unique_ptr<Device> cpu = reference_device();
  std::vector<Check> checks;
  const auto sift = [&](auto& paths, const std::string& job) {
    for (auto& path : paths) {
      PathTrial trial{device, head_dims};
      const Check check = run_cases(job + " by " + path->name(), device, *cpu, trial.cases(*path));
      if (trial.took_a_case || !check.ok()) {
        checks.push_back(check);
      } else {
        device.backend().libraries.push_back(check.name +
                                             ": not used: it takes none of the check's cases on this card");
      }
      if (!trial.took_a_case || !check.ok()) path.reset();
    }
    std::erase(paths, nullptr);
  };
  sift(device.backend().matmul_paths, "matrix products");
  sift(device.backend().attention_paths, "attention");
  if (for_experts) sift(gpu::grouped_paths(device.backend()), "grouped products");
  // Apart from the paths, whose other products a fault here should not cost.
  if (const Check fp8 = run_cases("fp8 products", device, *cpu, fp8_matmul_cases(device)); !fp8.ok()) {
    device.backend().forgo_fp8_products();
    checks.push_back(fp8);
  }
  return checks;
}

std::vector<Check> check_kernels(Device& device) {
  const std::unique_ptr<Device> cpu = reference_device();
  std::vector<Check> checks = {
      run_cases("matrix products", device, *cpu, matmul_cases(multiply_as_usual, small_layers)),
      run_cases("attention", device, *cpu, attention_cases(attend_as_usual, 64)),
      run_cases("grouped products", device, *cpu, small_experts(multiply_groups_as_usual, device)),
      run_cases("routing", device, *cpu, routing_cases()),
      run_cases("rows of experts", device, *cpu, {expert_rows_case(200)}),
      run_cases("fp8 rounding", device, *cpu, {fp8_rounding_case})};
  // A library's algorithms are timed only for products of this size, which the emulator has no time for.
  if (device.info().kind != "emulated") {
    checks.push_back(run_cases("large matrix products", device, *cpu,
                               matmul_cases(multiply_as_usual, {{1024, 512, 1024}})));
  }
  for (const auto& [name, one] : other_cases()) checks.push_back(run_cases(name, device, *cpu, {one}));
  for (const auto& [name, one] : scan_cases()) checks.push_back(run_cases(name, device, *cpu, {one}));
  return checks;
}

}  // namespace yoke
