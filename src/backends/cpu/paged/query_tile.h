// Paged attention for a tile of queries: some tokens of one sequence, with all the heads that share a kv head.
//
// Keys are taken in spans that start at fixed positions of the sequence. Each span has a softmax of its own, and those
// are merged in order. So a query's result has the same bits whatever tile it is in, and whether one thread or several
// take its spans.
#pragma once

#include "backends/cpu/paged/paged_operands.h"
#include "backends/cpu/simd/paged_attention.h"

namespace temper::cpu {

inline constexpr int64_t kSpanKeys = 8 * PagedAttention::kBlockTokens;

struct QueryTile {
  const std::int32_t* blocks = nullptr;  ///< Of its sequence.
  int64_t kv_head = 0;
  int64_t first_token = 0;  ///< Along the packed axis.
  int64_t first_position = 0;
  int64_t tokens = 0;
};

/// For each of a tile's rows, which are in the order [token, head].
struct SoftmaxRows {
  PartialSoftmax* softmaxes = nullptr;
  float* sums = nullptr;  ///< [rows, value size]
};

/// One thread's memory.
struct TileScratch {
  float* queries = nullptr;  ///< [rows, key size]
  float* weights = nullptr;  ///< [rows, TileAttention::kWeightStride]
  float* panel = nullptr;    ///< For `PagedOperands`.
};

class TileAttention {
 public:
  /// A line more than a span, so that the rows do not share the sets of a cache.
  static constexpr int64_t kWeightStride = kSpanKeys + 16;

  TileAttention(const Host& host, const PagedOperands& operands, const CausalScores& scores);

  int64_t group() const { return group_; }
  int64_t rows(const QueryTile& tile) const { return tile.tokens * group_; }
  int64_t first_span(const QueryTile& tile) const { return first_key(tile.first_position) / kSpanKeys; }
  static int64_t end_span(const QueryTile& tile) { return ceil_div(tile.first_position + tile.tokens, kSpanKeys); }

  void read_queries(const QueryTile& tile, const TileScratch& scratch) const;
  /// After `read_queries`.
  void attend(const QueryTile& tile, int64_t span, const TileScratch& scratch, SoftmaxRows to) const;

  void begin(const QueryTile& tile, SoftmaxRows all) const;
  void merge(const QueryTile& tile, SoftmaxRows span, SoftmaxRows all) const;
  /// Normalises `all`, and writes the result.
  void finish(const QueryTile& tile, SoftmaxRows all) const;

 private:
  struct KeyRange {
    int64_t first = 0;
    int64_t end = 0;

    bool is_empty() const { return first >= end; }
    bool operator==(const KeyRange&) const = default;
  };

  int64_t first_key(int64_t position) const {
    return scores_.window == 0 ? 0 : std::max<int64_t>(0, position + 1 - scores_.window);
  }
  /// Those of `keys` that a token of the tile sees.
  KeyRange seen_by(const QueryTile& tile, int64_t token, KeyRange keys) const {
    const int64_t position = tile.first_position + token;
    return {std::max(keys.first, first_key(position)), std::min(keys.end, position + 1)};
  }
  void score_block(const QueryTile& tile, int64_t block, const std::byte* next, const TileScratch& scratch) const;
  void mix_block(const QueryTile& tile, int64_t block, const std::byte* next, const TileScratch& scratch,
                 float* sums) const;

  const PagedAttentionKernels& kernels_;
  const PagedOperands& operands_;
  CausalScores scores_;
  int64_t group_;
};

}  // namespace temper::cpu
