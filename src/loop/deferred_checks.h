// Moving the overflow check of a residual stream from the GEMM that writes it to the norm that reads it.
//
// The norm waits for memory anyway, and the GEMM can then be a library's with its fused epilogue. The norm sees only
// the rounded sum, so any infinity counts. That is exact where an infinite sum can only be an overflow.
#pragma once

#include <vector>

#include "loop/overflow_checks.h"
#include "loop/value_ranges.h"

namespace temper::loop {

/// Takes the harm from each such sum, and gives it to the norm's cast of that sum to f32.
void defer_checks_to_norms(const Graph& graph, const std::vector<ValueRange>& ranges, std::vector<Sides>& harm);

}  // namespace temper::loop
