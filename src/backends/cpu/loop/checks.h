// The checks of loop programs, on tiles.
#pragma once

#include <cstdint>

#include "backends/cpu/loop/slab.h"

namespace temper::cpu {

/// If an element of the tile fails the check, writes that to `status`, unless it is null or holds an earlier fault.
/// `call.out` is not used.
void run_check(ScalarOp check, int number, const MapCall& call, std::uint64_t* status);

}  // namespace temper::cpu
