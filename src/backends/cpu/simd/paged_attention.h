// The innermost loops of attention over spans of keys, paged or not, under the terms of `kernels.h`. Each row of a
// result depends only on the same row of the operands, bit for bit, whatever rows are computed with it.
#pragma once

#include "backends/cpu/simd/kernels.h"

namespace temper::cpu {

/// `c[rows, columns] = a[rows, depth] b[depth, columns]`, with each sum taken in the order of the depth.
struct BlockGemm {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  const float* a = nullptr;
  int64_t a_stride = 0;
  const float* b = nullptr;
  int64_t b_stride = 0;
  float* c = nullptr;
  int64_t c_stride = 0;
  bool adds = false;              ///< Whether the sums go on from `c`, and do not start at zero.
  const float* next_b = nullptr;  ///< To be fetched meanwhile: blocks are too scattered for the processor to foresee.
};

/// A softmax over some of the keys, before it is normalised.
struct PartialSoftmax {
  float largest = 0;  ///< The score whose weight is 1.
  float total = 0;
};

struct PagedAttentionKernels {
  void (*multiply)(const BlockGemm& gemm);
  /// Turns `products[first, end)` into weights. It may overwrite others, up to the next multiple of 64 in either
  /// direction.
  PartialSoftmax (*weigh)(float* products, int64_t first, int64_t end, float scale, float soft_cap);
  /// Adds a softmax over more keys, with its weighted sum of `size` values, to `all` and `sum`.
  void (*merge)(PartialSoftmax more, const float* more_sum, int64_t size, PartialSoftmax& all, float* sum);
};
const PagedAttentionKernels& paged_attention_kernels(InstructionSet set);

}  // namespace temper::cpu
