// A fast path for the loop programs of pooling: the sum, the maximum or the minimum of a window of f32 pixels, or the
// maximum of u8 ones, whose channels or pixels are adjacent. Here the running result stays in registers, which a tile
// program cannot arrange.
#pragma once

#include <memory>

#include "backends/cpu/host.h"

namespace temper::cpu {

/// Null if the program, which has no free symbols, does anything else.
std::unique_ptr<Launch> bind_window_reduction(const Host& host, const loop::Program& program);

}  // namespace temper::cpu
