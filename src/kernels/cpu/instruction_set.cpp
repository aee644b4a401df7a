#include "kernels/cpu/instruction_set.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace yoke::cpu {

namespace portable {
extern const VectorCode code;
}

#if defined(__x86_64__)
namespace avx2 {
extern const VectorCode code;
}
namespace avx512 {
extern const VectorCode code;
}
namespace avx512_bf16 {
MatmulFunction packed_matmul;
PeakFunction multiply_adds;
}  // namespace avx512_bf16
namespace amx {
MatmulFunction packed_matmul;
PeakFunction multiply_adds;
}  // namespace amx
#endif

namespace {

#if defined(__x86_64__)
bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

bool has_avx512_bf16() { return has_avx512() && __builtin_cpu_supports("avx512bf16"); }

bool has_amx() {
  constexpr unsigned bf16_and_tile = 1U << 22 | 1U << 24;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (!has_avx512() || __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return false;
  // Linux lets a process use the tile registers only after it has asked.
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;               // XFEATURE_XTILEDATA
  return (edx & bf16_and_tile) == bf16_and_tile &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#endif

constexpr InstructionSet all_sets[] = {
    {"portable", [] { return true; }, &portable::code},
#if defined(__x86_64__)
    {"avx2", has_avx2, &avx2::code},
    {"avx512", has_avx512, &avx512::code},
    {"avx512_bf16", has_avx512_bf16, &avx512::code, avx512_bf16::packed_matmul, avx512_bf16::multiply_adds},
    {"amx", has_amx, &avx512::code, amx::packed_matmul, amx::multiply_adds},
#endif
};

// Squares a matrix of small whole numbers, whose sums are exact in any order, in all four layouts.
bool multiplies_correctly(MatmulFunction* matmul) {
  constexpr int64_t n = 37;
  std::vector<BFloat16> x(n * n);
  for (int64_t i = 0; i < n * n; ++i) x[i] = to_bf16(static_cast<float>(mix64(i) % 15) - 7);
  const auto at = [&](int64_t i, int64_t j, bool transposed) {
    return to_float(x[transposed ? j * n + i : i * n + j]);
  };
  std::vector<float> out(n * n);
  const View operand{x.data(), DType::bf16, n, n, n};
  Workers workers(1);
  for (int layout = 0; layout < 4; ++layout) {
    const Matmul product{{out.data(), DType::f32, n, n, n}, operand, operand, layout % 2 == 1, layout >= 2};
    matmul(product, workers);
    for (int64_t i = 0; i < n * n; ++i) {
      float sum = 0;
      for (int64_t k = 0; k < n; ++k)
        sum += at(i / n, k, product.transpose_a) * at(k, i % n, product.transpose_b);
      if (out[i] != sum) return false;
    }
  }
  return true;
}

}  // namespace

std::span<const InstructionSet> instruction_sets() { return all_sets; }

const InstructionSet& choose_instruction_set(std::span<const InstructionSet> sets, std::string_view forced) {
  std::vector<std::string> usable;
  for (auto set = sets.rbegin(); set != sets.rend(); ++set) {
    if (!set->supported()) continue;
    if (set->bf16_matmul != nullptr && !multiplies_correctly(set->bf16_matmul)) {
      log_rank_warning(
          fmt::format("cpu: a test product with {} came out wrong, so yoke does without it.", set->name));
      continue;
    }
    if (forced.empty() || set->name == forced) return *set;
    usable.emplace_back(set->name);
  }
  const bool known = std::ranges::any_of(sets, [&](const InstructionSet& set) { return set.name == forced; });
  refuse("YOKE_CPU_ISA={}: {}. Unset it, or set it to one of: {}.", forced,
         known ? "this machine cannot run these instructions" : "unknown instruction set", join(usable));
}

}  // namespace yoke::cpu
