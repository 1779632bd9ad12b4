// The ways of computing attention. All accumulate in f32, and their memory is at most linear in the lengths.
#pragma once

#include <memory>

#include "backends/cpu/attention/attention_operands.h"

namespace temper::cpu {

/// What the GEMMs multiply. Pairs and tiles need operands of bf16, and round the softmax's weights.
enum class Factors : std::uint8_t { kF32, kBF16Pairs, kBF16Tiles };

/// For many queries, and at least one key.
std::unique_ptr<Launch> make_flash_attention(const Host& host, AttentionOperands operands, Factors factors);

/// For a decoder's few queries, which would leave most lanes of that idle.
std::unique_ptr<Launch> make_rowwise_attention(const Host& host, AttentionOperands operands);
inline constexpr int64_t kMostRowwiseQueries = 4;

/// For one query, and more keys than one span.
std::unique_ptr<Launch> make_split_kv_attention(const Host& host, AttentionOperands operands);
inline constexpr int64_t kSplitKvSpan = 128;

}  // namespace temper::cpu
