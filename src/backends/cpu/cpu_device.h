// The CPU as a device.
#pragma once

#include <memory>

#include "backends/cpu/machine.h"
#include "backends/device.h"

namespace temper {
namespace cpu {
struct TileUnit;
}

/// Zero threads means as many as this process may use. Our kernels use no instructions beyond `widest`, with which
/// AMX counts as AVX-512. `tiles` takes the place of AMX, for tests.
std::shared_ptr<Device> open_cpu_device(int threads, cpu::InstructionSet widest = cpu::InstructionSet::kAvx512,
                                        const cpu::TileUnit* tiles = nullptr);

}  // namespace temper
