// Open sizes on primitives of fixed ones. oneDNN generates code for each size, and a run compiles nothing. So a kernel
// has primitives for a ladder of item counts, and a run covers its items with a few calls to those. An item is a
// position on the first axis of the activations: a row of a matmul, or an image of a convolution.
#pragma once

#include <vector>

#include "loop/problem.h"

namespace temper::cpu::onednn {

/// The typical count comes first. If the axis is open, powers of two follow, from 1 up.
Ints ladder_for(const Problem& problem, const Bindings& typical);

/// Calls of one primitive on consecutive items.
struct Calls {
  int rung = 0;
  int64_t first_item = 0;
  int64_t count = 1;
};

/// Covers the items, some of them twice where that saves several calls. `ladder` has `items` or 1 in it.
std::vector<Calls> cover(int64_t items, const Ints& ladder);

}  // namespace temper::cpu::onednn
