#include "backends/cpu/paged/query_tile.h"

#include <algorithm>
#include <cmath>

namespace temper::cpu {
namespace {

constexpr int64_t kBlockKeys = PagedAttention::kBlockTokens;

}  // namespace

TileAttention::TileAttention(const Host& host, const PagedOperands& operands, const CausalScores& scores)
    : kernels_(paged_attention_kernels(host.instructions)),
      operands_(operands),
      scores_(scores),
      group_(operands.heads / operands.kv_heads) {}

void TileAttention::read_queries(const QueryTile& tile, const TileScratch& scratch) const {
  for (int64_t token = 0; token < tile.tokens; ++token)
    operands_.read_queries(tile.first_token + token, tile.kv_head * group_, group_,
                           scratch.queries + token * group_ * operands_.key_size, scratch.panel);
}

// A whole panel is multiplied, and the products with keys that a query does not see are ignored later.
void TileAttention::score_block(const QueryTile& tile, int64_t block, const std::byte* next,
                                const TileScratch& scratch) const {
  const KeyRange keys{block * kBlockKeys, (block + 1) * kBlockKeys};
  int64_t first = 0;
  int64_t end = tile.tokens;
  while (first < end && seen_by(tile, first, keys).is_empty()) ++first;
  while (first < end && seen_by(tile, end - 1, keys).is_empty()) --end;
  const int64_t size = operands_.key_size;
  kernels_.multiply(
      {.rows = (end - first) * group_,
       .columns = kBlockKeys,
       .depth = size,
       .a = scratch.queries + first * group_ * size,
       .a_stride = size,
       .b = operands_.as_floats(operands_.keys(tile.blocks[block], tile.kv_head), size * kBlockKeys, scratch.panel),
       .b_stride = kBlockKeys,
       .c = scratch.weights + first * group_ * kWeightStride + keys.first % kSpanKeys,
       .c_stride = kWeightStride,
       .next_b = reinterpret_cast<const float*>(next)});
}

// A value that a query does not see may be NaN, which a weight of zero would not hide. So tokens are multiplied
// together only where they see the same keys.
void TileAttention::mix_block(const QueryTile& tile, int64_t block, const std::byte* next, const TileScratch& scratch,
                              float* sums) const {
  const KeyRange keys{block * kBlockKeys, (block + 1) * kBlockKeys};
  const int64_t size = operands_.value_size;
  const int64_t filled = seen_by(tile, tile.tokens - 1, keys).end - keys.first;
  const float* values =
      operands_.as_floats(operands_.values(tile.blocks[block], tile.kv_head), filled * size, scratch.panel);
  for (int64_t first = 0, end = 0; first < tile.tokens; first = end) {
    const KeyRange seen = seen_by(tile, first, keys);
    while (end < tile.tokens && seen_by(tile, end, keys) == seen) ++end;
    if (seen.is_empty()) continue;
    kernels_.multiply({.rows = (end - first) * group_,
                       .columns = size,
                       .depth = seen.end - seen.first,
                       .a = scratch.weights + first * group_ * kWeightStride + seen.first % kSpanKeys,
                       .a_stride = kWeightStride,
                       .b = values + (seen.first - keys.first) * size,
                       .b_stride = size,
                       .c = sums + first * group_ * size,
                       .c_stride = size,
                       .adds = true,
                       .next_b = reinterpret_cast<const float*>(next)});
  }
}

void TileAttention::attend(const QueryTile& tile, int64_t span, const TileScratch& scratch, SoftmaxRows to) const {
  const KeyRange keys{span * kSpanKeys, (span + 1) * kSpanKeys};
  const int64_t first_block = seen_by(tile, 0, keys).first / kBlockKeys;
  const int64_t end_block = ceil_div(seen_by(tile, tile.tokens - 1, keys).end, kBlockKeys);
  const auto keys_of = [&](int64_t block) { return operands_.keys(tile.blocks[block], tile.kv_head); };
  const auto values_of = [&](int64_t block) { return operands_.values(tile.blocks[block], tile.kv_head); };

  for (int64_t block = first_block; block < end_block; ++block)
    score_block(tile, block, block + 1 < end_block ? keys_of(block + 1) : values_of(first_block), scratch);
  for (int64_t token = 0; token < tile.tokens; ++token) {
    const KeyRange seen = seen_by(tile, token, keys);
    for (int64_t row = token * group_; row < (token + 1) * group_; ++row) {
      to.softmaxes[row] =
          seen.is_empty()
              ? PartialSoftmax{-INFINITY, 0}
              : kernels_.weigh(scratch.weights + row * kWeightStride, seen.first - keys.first, seen.end - keys.first,
                               static_cast<float>(scores_.scale), static_cast<float>(scores_.soft_cap));
    }
  }
  std::fill_n(to.sums, rows(tile) * operands_.value_size, 0.F);
  const std::byte* const after = span + 1 < end_span(tile) ? keys_of(end_block) : values_of(end_block - 1);
  for (int64_t block = first_block; block < end_block; ++block)
    mix_block(tile, block, block + 1 < end_block ? values_of(block + 1) : after, scratch, to.sums);
}

void TileAttention::begin(const QueryTile& tile, SoftmaxRows all) const {
  for (int64_t row = 0; row < rows(tile); ++row) {
    const std::optional<float> sink = operands_.sink(tile.kv_head * group_ + row % group_);
    all.softmaxes[row] = sink ? PartialSoftmax{*sink, 1} : PartialSoftmax{-INFINITY, 0};
  }
  std::fill_n(all.sums, rows(tile) * operands_.value_size, 0.F);
}

void TileAttention::merge(const QueryTile& tile, SoftmaxRows span, SoftmaxRows all) const {
  const int64_t size = operands_.value_size;
  for (int64_t row = 0; row < rows(tile); ++row)
    kernels_.merge(span.softmaxes[row], span.sums + row * size, size, all.softmaxes[row], all.sums + row * size);
}

void TileAttention::finish(const QueryTile& tile, SoftmaxRows all) const {
  for (int64_t row = 0; row < rows(tile); ++row) {
    const float total = all.softmaxes[row].total;
    const float factor = total == 0 ? 0 : 1 / total;
    const std::span sum(all.sums + row * operands_.value_size, operands_.value_size);
    for (float& element : sum) element *= factor;
    operands_.write_result(tile.first_token + row / group_, tile.kv_head * group_ + row % group_, sum.data());
  }
}

}  // namespace temper::cpu
