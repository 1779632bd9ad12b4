// Keeping the blocks of a small kernel on different multiprocessors.
//
// Such a kernel leaves room for the next to start early. But the block scheduler then gives that one's second block to
// a multiprocessor that was idle as readily as to a busy one, and two blocks together take twice as long. So a block is
// launched with *ballast*: enough spare warps that two do not fit in the registers. They end with the previous kernel,
// in time to make room for the next. On an H200 that takes 3 to 7% off a network at batch 1.
#pragma once

#include <string>

#include "backends/cuda/function.h"

namespace temper::cuda {

/// The attribute of a kernel of which `blocks` must fit on a multiprocessor; 0 leaves that to the compiler. Threads
/// beyond its own must call `idle_as_ballast` if it `takes_ballast`.
std::string launch_bounds(int64_t threads, int blocks, bool takes_ballast);

/// For a kernel that takes it. There is none unless each block can have a multiprocessor to itself.
LaunchShape with_ballast(const Gpu& gpu, const Function& function, LaunchShape shape);

}  // namespace temper::cuda
