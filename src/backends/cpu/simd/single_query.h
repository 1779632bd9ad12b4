// The two products of attention for one query, under the terms of `kernels.h`. They read keys and values in place:
// packing those would cost more than the products do.
#pragma once

#include "backends/cpu/simd/kernels.h"

namespace temper::cpu {

/// Each row of `rows` has `size` elements.
struct SingleQueryKernels {
  /// `scores[i] = query . keys[i]`
  void (*score)(const float* query, const Rows& keys, int64_t size, float* scores);
  /// The same for each of the queries that share the keys, with a row of `scores` for each.
  void (*score_group)(const Rows& queries, const Rows& keys, int64_t size, const Destination& scores);
  /// `to = sum of weights[i] * values[i]`
  void (*mix)(const float* weights, const Rows& values, int64_t size, float* to);
};
const SingleQueryKernels& single_query_kernels(InstructionSet set);

}  // namespace temper::cpu
