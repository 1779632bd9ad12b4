// The CPU as a device.
#pragma once

#include <memory>

#include "backends/cpu/machine.h"
#include "backends/device.h"

namespace temper {

/// Zero threads means as many as this process may use. Our kernels use no instructions beyond `widest`.
std::shared_ptr<Device> open_cpu_device(int threads, cpu::InstructionSet widest = cpu::InstructionSet::kAvx512);

}  // namespace temper
