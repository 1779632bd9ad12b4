// The checks of loop programs, on tiles.
#pragma once

#include <optional>

#include "backends/cpu/loop/slab.h"

namespace temper::cpu {

/// The operand to report, if an element of the tile fails the check. `call.out` is not used.
std::optional<int64_t> find_failure(ScalarOp check, const MapCall& call);

}  // namespace temper::cpu
