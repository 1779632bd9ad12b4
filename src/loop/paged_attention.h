// What a step of `PagedAttention` asks of a back end. Its form is a `PrimitiveProblem`, but operands may be views.
#pragma once

#include <optional>
#include <vector>

#include "ir/ops/paged_attention.h"
#include "loop/problem.h"

namespace temper {

/// The step's outputs are the operator's three results. Each pool is updated in place if its output has the address of
/// its input, as it has in a context.
struct PagedAttentionProblem {
  PagedAttention op;
  /// In the operator's order. The pools and the table are dense, and the others have stride 1 along their last axis.
  std::vector<View> operands;
  /// The check to report if a rotated row that the kernel rounds overflows f16.
  std::optional<int> overflow_check;
};

/// Nothing if the step is of another kind.
std::optional<PagedAttentionProblem> as_paged_attention(const Problem& problem);

}  // namespace temper
