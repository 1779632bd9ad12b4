#include "backends/cpu/attention/block_products.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/simd/bf16_pairs.h"

namespace temper::cpu {
namespace {

void clear_rows(float* rows, int64_t stride, int64_t first, int64_t end) {
  std::memset(rows + first * stride, 0, (end - first) * stride * sizeof *rows);
}

}  // namespace

BlockProducts::BlockProducts(const Host& host, const AttentionOperands& operands, Factors factors, int64_t most_keys,
                             int64_t width, WorkspaceLayout& workspace)
    : host_(host),
      in_(operands),
      factors_(factors),
      padded_depth_(depth_for(operands.q.columns())),
      value_stride_(round_up(depth_for(most_keys), gemm_.lanes)) {
  const auto add = [&](int64_t rows, int64_t columns) {
    return workspace.add<float>(checked_mul(rows, columns), host.threads());
  };
  const int64_t keys = round_up(most_keys, kTileSide);
  keys_ = add(keys, padded_depth_);
  values_ = add(in_.v.columns(), value_stride_);
  scores_ = add(keys, width);
  staging_ = add(keys, round_up(in_.v.columns(), gemm_.lanes));
  for (int64_t k = 0; k < std::max(padded_depth_, value_stride_); k += kTileSide) step_offsets_.push_back(k);
}

int64_t BlockProducts::depth_for(int64_t factors) const {
  if (factors_ == Factors::kF32) return factors;
  return round_up(ceil_div(factors, 2), factors_ == Factors::kBF16Tiles ? kTileSide : 1);
}

void BlockProducts::prepare_queries(float* q, int64_t width) const {
  if (factors_ == Factors::kF32) return;
  const int64_t depth = in_.q.columns();
  float* const pairs = q + depth * width;
  bf16_pair_kernels(host_.instructions).pair_rows(q, depth, width, pairs);
  clear_rows(pairs, width, ceil_div(depth, 2), padded_depth_);
}

// Keys are copied even if they have the right type, since their stride would crowd them into a few cache sets.
void BlockProducts::load_block(const Arguments& arguments, int thread, int64_t head, int64_t first_key,
                               int64_t keys) const {
  const MatrixBlock key_block{first_key, keys, 0, in_.k.columns()};
  const MatrixBlock value_block{first_key, keys, 0, in_.v.columns()};
  auto* const copied_keys = keys_.in<float>(arguments.workspace, thread);
  auto* const staging = staging_.in<float>(arguments.workspace, thread);
  Rows values;
  if (factors_ == Factors::kF32) {
    in_.k.copy(arguments, in_.k.matrix_of(head), key_block, copied_keys);
    values = in_.v.read(arguments, in_.v.matrix_of(head), value_block, staging);
  } else {
    const Slab from = in_.k.slab_of(arguments, in_.k.matrix_of(head), key_block);
    for (int64_t key = 0; key < keys; ++key) {
      auto* const to = reinterpret_cast<std::uint16_t*>(copied_keys + key * padded_depth_);
      std::fill(std::copy_n(from.row<std::uint16_t>(key), key_block.columns, to), to + 2 * padded_depth_, 0);
    }
    values = {depth_for(keys), staging, round_up(value_block.columns, gemm_.lanes)};
    in_.v.copy(arguments, in_.v.matrix_of(head), value_block, staging, values.stride);
    bf16_pair_kernels(host_.instructions).pair_rows(staging, keys, values.stride, staging);
    clear_rows(staging, values.stride, ceil_div(keys, 2), values.count);
  }
  softmax_.transpose(values, value_block.columns, values_.in<float>(arguments.workspace, thread), value_stride_);
}

void BlockProducts::multiply(const PanelGemm& gemm, std::optional<Tiles>& tiles) const {
  if (!tiles) return (factors_ == Factors::kF32 ? gemm_.multiply : gemm_.multiply_bf16_pairs)(gemm);
  for (int64_t row = 0; row < gemm.rows.count; row += kTileBlockSide) {
    for (int64_t column = 0; column < gemm.columns; column += kTileBlockSide) {
      tiles->multiply({.rows = gemm.rows.first + row * gemm.rows.stride,
                       .row_count = std::min(kTileBlockSide, gemm.rows.count - row),
                       .row_stride = gemm.rows.stride,
                       .step_offsets = std::span(step_offsets_).first(gemm.depth / kTileSide),
                       .panel = gemm.panel + column,
                       .panel_stride = gemm.columns,
                       .columns = std::min(kTileBlockSide, gemm.columns - column),
                       .sums = gemm.to.at(row, column).data,
                       .sum_stride = gemm.to.row_stride,
                       .accumulates = gemm.accumulates});
    }
  }
}

void BlockProducts::attend(void* workspace, int thread, const float* q, ScoreBlock block,
                           std::optional<Tiles>& tiles) const {
  const bool has_pairs = factors_ != Factors::kF32;
  block.scores = scores_.in<float>(workspace, thread);
  // Whole tiles spare the registers a new configuration. The scores of keys that do not exist are not read.
  multiply({.rows = {tiles ? round_up(block.keys, kTileSide) : block.keys, keys_.in<float>(workspace, thread),
                     padded_depth_},
            .depth = padded_depth_,
            .panel = has_pairs ? q + in_.q.columns() * block.width : q,
            .columns = block.width,
            .to = {block.scores, block.width}},
           tiles);
  (has_pairs ? softmax_.weigh_in_pairs : softmax_.weigh)(block);
  const int64_t depth = depth_for(block.keys);
  if (tiles) clear_rows(block.scores, block.width, ceil_div(block.keys, 2), depth);
  multiply({.rows = {in_.v.columns(), values_.in<float>(workspace, thread), value_stride_},
            .depth = depth,
            .panel = block.scores,
            .columns = block.width,
            .to = {block.sums, block.width},
            .accumulates = block.sum_rows != 0},
           tiles);
}

}  // namespace temper::cpu
