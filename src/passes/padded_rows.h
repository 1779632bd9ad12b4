// Not computing the tokens that only pad a batch of sequences.
#pragma once

#include "passes/rewrite.h"

namespace temper {

inline constexpr std::string_view kPaddedRowsPass = "skip_padded_rows";

/// Finds the tensors whose rows, one for each token, only reach an output through gates that the inputs open and close:
/// as keys under a padding mask, through a product or a select with a mask, or through a slice. The large matmuls among
/// them then end in `select(needed, result, 0)`, which a kernel can use to leave rows out (`loop/row_mask.h`). No shape
/// changes. Nor does any output, except that a NaN or an infinity in a padded token no longer reaches one.
///
/// `typical` has the sizes at which a matmul must be large. Subgraphs are not entered.
Graph skip_padded_rows(Graph graph, const Bindings& typical, RewriteGate& gate);

}  // namespace temper
