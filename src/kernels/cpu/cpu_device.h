#pragma once

#include <memory>

#include "tensor/device.h"

namespace yoke {

namespace cpu {
struct InstructionSet;
}

// The host's processor, with the best vector instructions that it has, or those that YOKE_CPU_ISA names.
std::unique_ptr<Device> make_cpu_device(int threads);
// The same with given instructions, which the host must support.
std::unique_ptr<Device> make_cpu_device(int threads, const cpu::InstructionSet& instructions);

// Makes its memory outlast it, for transfers to other ranks that nobody will wait for.
void keep_memory_mapped(Device& cpu_device);

// Operations a second that this many threads reach with nothing but multiply-adds on registers. Without bf16
// instructions, every type has fp32's peak.
double measure_cpu_peak_flops(int threads, DType type = DType::f32);

}  // namespace yoke
