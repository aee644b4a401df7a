#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/cpu/workers.h"
#include "kernels/kernels.h"

namespace yoke::cpu {

using MatmulFunction = void(const Matmul& product, Workers& workers);
// Runs `rounds` of multiply-adds on registers and returns the number of operations.
using PeakFunction = double(int64_t rounds);

// What one compilation of vector/ offers. The caller owns the kernels.
struct VectorCode {
  Kernels* (*new_kernels)(Workers& workers, MatmulFunction* bf16_matmul);
  PeakFunction* multiply_adds;
};

struct InstructionSet {
  std::string_view name;
  bool (*supported)();
  const VectorCode* code;
  MatmulFunction* bf16_matmul = nullptr;  // Where the hardware multiplies bf16 itself.
  PeakFunction* bf16_multiply_adds = nullptr;
};

// All that this build holds, slowest first.
std::span<const InstructionSet> instruction_sets();

// The one that is called `forced`, or, if that is empty, the last that the host supports and whose bf16
// product passes a small test.
const InstructionSet& choose_instruction_set(std::span<const InstructionSet> sets, std::string_view forced);

}  // namespace yoke::cpu
