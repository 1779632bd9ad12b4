// A decoder's attention, over a KV cache that is kept in blocks.
//
// Importers write `SequenceAttention`, which has no cache, so that passes and calibration see an ordinary function.
// `passes/paged_caches.h` then makes each a `PagedAttention`, whose cache is a state of the graph.
#pragma once

#include "ir/op.h"

namespace temper {

/// How a query weighs the keys up to its own. Scores are f32.
struct CausalScores {
  double scale = 1;
  double soft_cap = 0;  ///< Unless it is 0, a scaled score becomes `soft_cap * tanh(score / soft_cap)`.
  int64_t window = 0;   ///< Unless it is 0, a query sees only this many keys, its own included.

  static void fields(auto& self, auto&& visit) {
    visit("scale", self.scale);
    visit("soft_cap", self.soft_cap);
    visit("window", self.window);
  }
};

/// Causal attention over one whole sequence. Inputs: q [tokens, heads, d], k [tokens, kv_heads, d] and v [tokens,
/// kv_heads, dv], all f32, f16 or bf16, and optionally sinks [heads]: one more score in each softmax, of a value that
/// is zero. The result is [tokens, heads, dv]. Only `tokens` may vary. Heads are grouped as in `Attention`.
struct SequenceAttention {
  static constexpr std::string_view kName = "sequence_attention";
  CausalScores scores;

  static void fields(auto& self, auto&& visit) { CausalScores::fields(self.scores, visit); }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

/// Which channels a rotary embedding of `r` channels turns together. A pair `(a, b)` becomes
/// `(a cos - b sin, b cos + a sin)`, where each channel has its own entry in the tables.
enum class Rotary : std::uint8_t {
  kNone,
  kHalves,       ///< `i` and `i + r / 2`
  kInterleaved,  ///< `2 i` and `2 i + 1`
};
std::span<const std::string_view> enum_names(Rotary);

/// The order of the elements within a block.
enum class PoolLayout : std::uint8_t {
  kRows,    ///< [blocks, block tokens, kv_heads, d or dv], so that a token is one row.
  kPanels,  ///< Keys [blocks, kv_heads, d, block tokens] and values [blocks, kv_heads, block tokens, dv]: each head's
            ///< part of a block is the [K, N] operand of its GEMM.
};
std::span<const std::string_view> enum_names(PoolLayout);

/// `SequenceAttention` for the next tokens of several sequences, which are packed along the first axis.
///
/// Inputs: q, k and v; the pool of keys and that of values; the block table; with a rotary embedding, which applies to
/// q and k, its cos and sin [tokens, r]; and optionally the sinks. The results are the attention, and the two pools
/// with k and v written into them.
///
/// The table is i32 [sequences, 2 + most blocks]. A row has the end of the sequence's tokens along the packed axis, its
/// length with them, and then the numbers of its blocks. A table that does not describe the tokens gives unspecified
/// values, but nothing outside the pools is touched. Rows that a query does not see may hold anything, NaN included.
struct PagedAttention {
  static constexpr std::string_view kName = "paged_attention";
  enum Input : std::uint8_t { kQ, kK, kV, kKeyPool, kValuePool, kTable, kCos, kSin };
  enum Column : std::uint8_t { kEnd, kLength, kFirstBlock };
  /// Two AVX-512 vectors of scores and a multiple of an MMA's K, and a sequence wastes half as many rows on average.
  static constexpr int64_t kBlockTokens = 32;

  CausalScores scores;
  Rotary rotary = Rotary::kNone;
  PoolLayout layout = PoolLayout::kRows;

  /// Where the sinks are among the inputs, if there are that many.
  int sinks_input() const { return rotary == Rotary::kNone ? kCos : kSin + 1; }
  /// For the pool of `kKeyPool` or `kValuePool`: the axes of `kRows` in the order of this layout.
  Axes pool_order(Input pool) const;

  static void fields(auto& self, auto&& visit) {
    CausalScores::fields(self.scores, visit);
    visit("rotary", self.rotary);
    visit("layout", self.layout);
  }
  Types infer(Inference& in) const;
  /// What `expand` is to a composite of one result. With `kRows` it neither copies a pool nor gathers one into memory.
  std::vector<Value> decompose(Builder& b, const std::vector<Value>& inputs) const;
};

}  // namespace temper
