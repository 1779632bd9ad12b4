// The two GEMMs of flash attention, on a panel of queries and a block of keys: scores' = K Q', and sums' += V'
// weights'. They multiply f32, or pairs of bf16 in vectors or on AMX. Each thread has one block at a time, in the form
// that they need.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/attention/attention_launches.h"
#include "backends/cpu/simd/amx.h"
#include "backends/cpu/simd/softmax.h"

namespace temper::cpu {

class BlockProducts {
 public:
  /// Panels have up to `width` queries.
  BlockProducts(const Host& host, const AttentionOperands& operands, Factors factors, int64_t most_keys, int64_t width,
                WorkspaceLayout& workspace);

  /// How many rows a panel needs for `prepare_queries`, beyond the queries' own.
  int64_t extra_query_rows() const { return factors_ == Factors::kF32 ? 0 : padded_depth_; }
  /// `q` has a row of `width` for each element of a query.
  void prepare_queries(float* q, int64_t width) const;
  void load_block(const Arguments& arguments, int thread, int64_t head, int64_t first_key, int64_t keys) const;

  /// Takes a panel through the first keys of the thread's block. Scores are the thread's own, so `block` has none.
  /// `tiles` is set if the factors are `kBF16Tiles`.
  void attend(void* workspace, int thread, const float* q, ScoreBlock block, std::optional<Tiles>& tiles) const;

 private:
  /// K for that many factors, in the GEMM's elements and with its padding.
  int64_t depth_for(int64_t factors) const;
  void multiply(const PanelGemm& gemm, std::optional<Tiles>& tiles) const;

  const Host& host_;
  const AttentionOperands& in_;
  Factors factors_;
  const GemmKernels& gemm_ = gemm_kernels(host_.instructions);
  const BlockSoftmaxKernels& softmax_ = block_softmax_kernels(host_.instructions);
  int64_t padded_depth_;
  int64_t value_stride_;
  std::vector<int64_t> step_offsets_;
  Region keys_;
  Region values_;
  Region scores_;
  Region staging_;
};

}  // namespace temper::cpu
