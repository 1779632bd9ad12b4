// Keeping one copy of a decoder's weights on a GPU, which has a plan for each of several ranges of rows.
#pragma once

#include "backends/device.h"

namespace temper {

/// Whether it has weights as a constant that are too large to be packed for one plan.
bool has_large_weights(const Problem& problem);

/// Makes the steps of a fused graph read their large weights of 16 bits in place. The `gemv` tactic does so anyway. Any
/// other would pack them, so a step that `gemv` declines gets them through a reshape, and sees no constant.
Graph with_weights_in_place(const Graph& fused, const Device& device, const TacticContext& context);

}  // namespace temper
