// The devices that the kernel suite runs on.
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/gpus.h"
#include "kernels/harness.h"

namespace yoke {

#if defined(__x86_64__)
namespace cpu {
namespace avx512_model {
extern const VectorCode code;
}
namespace avx512_bf16_model {
MatmulFunction packed_matmul;
}
namespace amx_model {
MatmulFunction packed_matmul;
}
}  // namespace cpu
#endif

namespace {

#if defined(__x86_64__)
constexpr auto always = [] { return true; };
constexpr cpu::InstructionSet models[] = {
    {"avx512_model", always, &cpu::avx512_model::code},
    {"avx512_bf16_model", always, &cpu::avx512_model::code, cpu::avx512_bf16_model::packed_matmul},
    {"amx_model", always, &cpu::avx512_model::code, cpu::amx_model::packed_matmul},
};
#else
constexpr std::span<const cpu::InstructionSet> models;
#endif

std::vector<KernelCase> kernel_cases() {
  std::vector<KernelCase> cases;
  for (const auto sets : {cpu::instruction_sets(), std::span<const cpu::InstructionSet>(models)}) {
    for (const cpu::InstructionSet& set : sets) {
      if (!set.supported()) continue;
      const auto make = [&set](int threads) { return make_cpu_device(threads, set); };
      // In fp32, a set with a bf16 product is the same as the one that it extends.
      if (set.bf16_matmul == nullptr) cases.push_back({std::string(set.name), make, DType::f32});
      cases.push_back({std::string(set.name), make, DType::bf16});
    }
  }
  for (const TestGpu& gpu : test_gpus()) {
    const auto make = [gpu](int) { return gpu.open({.deterministic = true}); };
    for (const DType type : {DType::f32, DType::bf16}) cases.push_back({gpu.name(), make, type});
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(On, Kernel, testing::ValuesIn(kernel_cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace yoke
