// The parts that the attention operators of `ai.onnx` and `com.microsoft` share. Queries, keys and values are
// [batch, length, heads, size], and scores and masks [batch, heads, queries, keys].
#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

/// From [batch, length, heads * size].
Value split_heads(Builder& b, Value x, const Dim& heads);
Value merge_heads(Builder& b, Value x);
/// To and from [batch, heads, length, size].
Value swap_heads(Builder& b, Value x);
/// Appends `x` to a KV cache, which may be null and has its heads first.
Value after_cache(Builder& b, Value cache, Value x);

/// 0 where `is_visible` holds and `hidden` elsewhere.
Value additive_mask(Builder& b, Value is_visible, DType dtype, double hidden);
inline constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

struct Attending {
  Value queries;
  Value keys;
  Value values;
  std::optional<double> scale;  ///< By default, one over the root of the head size.
  Value mask;
  std::optional<Dim> causal_offset;  ///< Query `i` sees the keys up to `i` plus this.

  void add_mask(Builder& b, Value addend);
  /// With the `Attention` composite.
  Value attend(Builder& b) const;

  // The same in steps, for what must come between them. Scores are at least f32.
  Value scores(Builder& b) const;
  Value masked(Builder& b, Value scores) const;
  Value weigh_values(Builder& b, Value probabilities) const;
};

/// `cap * tanh(x / cap)`, if the cap is positive.
Value soft_cap(Builder& b, Value x, double cap);

/// Rotary embedding: rotates pairs of the first features of `x` by angles whose `cosines` and `sines` are [batch,
/// length, pairs].
Value rotate(Builder& b, Value x, Value cosines, Value sines, bool is_interleaved);

}  // namespace temper::onnx
