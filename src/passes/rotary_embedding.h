// Recognising a rotary embedding, however a model spells it.
#pragma once

#include <optional>

#include "ir/builder.h"
#include "ir/ops/paged_attention.h"

namespace temper {

/// The operands with which `PagedAttention` computes the embedding itself.
struct RotaryEmbedding {
  Rotary rotary = Rotary::kNone;
  Value q;
  Value k;
  Value cos;
  Value sin;
};

/// If `q` and `k`, which are [tokens, heads, d], come from the same rotation. It adds only views.
std::optional<RotaryEmbedding> find_rotary_embedding(Builder& b, Value q, Value k);

}  // namespace temper
