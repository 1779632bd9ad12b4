// The operators that the reference evaluator computes directly. Each fills `out`, which has the inferred type and at
// least one element. Inputs are dense and may be empty.
#pragma once

#include "ir/ops.h"
#include "ir/ops/choose_tokens.h"
#include "ir/ops/recurrence.h"
#include "ir/reference/evaluate.h"

namespace temper::reference {

struct Call {
  const Tensors& inputs;
  const Tensor& out;
  const Bindings& bindings;
};

// arithmetic.cpp. Selects are movement, and casts are conversions of the whole tensor.
void compute(const Map& op, const Call& call);
void compute(const Reduce& op, const Call& call);
void compute(const Scan& op, const Call& call);

// movement.cpp
void compute_select(const Call& call);
void compute(const Dims& op, const Call& call);
void compute(const Iota& op, const Call& call);
void compute(const Concat& op, const Call& call);
void compute(const Transpose& op, const Call& call);
void compute(const Broadcast& op, const Call& call);
void compute(const Slice& op, const Call& call);

// indexing.cpp
void compute(const Reindex& op, const Call& call);
void compute(const Gather& op, const Call& call);
void compute(const Scatter& op, const Call& call);

// ordering.cpp
void compute(const Sort& op, const Call& call);
void compute(const Suppress& op, const Call& call);

// recurrence.cpp
void compute(const Recurrence& op, const Call& call);

// sampling.cpp
void compute(const ChooseTokens& op, const Call& call);

// gemms.cpp. Expanding these would hold every product in memory at once.
void compute(const MatMul& op, const Call& call);
void compute(const Conv& op, const Call& call);
void compute(const ConvTranspose& op, const Call& call);
void compute(const Pool& op, const Call& call);

/// Copies `count` elements, `step` apart in `from`, to consecutive places in `to`.
void copy_elements(const Tensor& from, int64_t from_offset, int64_t step, const Tensor& to, int64_t to_offset,
                   int64_t count);

}  // namespace temper::reference
