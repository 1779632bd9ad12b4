// The operands of `ChooseTokens`, as `ir/ops/choose_tokens.h` defines them. The includer defines `Element`,
// `kVocabulary`, and `kPiece`, the elements that one load takes.
#pragma once

#include "backends/cuda/device/elements.cuh"
#include "backends/cuda/primitives/parameters.cuh"

constexpr int kGroup = 32;
constexpr int kGroups = (kVocabulary + kGroup - 1) / kGroup;

struct Settings {
  f32 inverse_temperature;
  f32 top_k;
  f32 top_p;
  f32 min_p;
  f32 repetition_penalty;
  f32 presence_penalty;
  f32 frequency_penalty;
};

struct alignas(16) Edit {
  f32 row;
  f32 token;
  f32 bias;
  f32 count;
};

struct alignas(8) GroupSummary {
  f32 largest;  // Infinity if any is NaN.
  f32 total;    // Of weights relative to the largest. Rows with a top-k have none.
};
static_assert(sizeof(GroupSummary) == kGroupSummaryBytes, "");

DEVICE f32 infinity() { return bit_cast<f32>(u32(float_bits::kInfinity)); }

DEVICE f32 penalised(f32 logit, const Settings& settings, f32 bias, f32 count, bool is_last) {
  if (is_last) count = greater(count, 0.0f) + 1;
  // Not fused with the sums, so that the two phases that call this round alike.
  if (count >= 0)
    logit = logit < 0 ? __fmul_rn(logit, settings.repetition_penalty) : logit / settings.repetition_penalty;
  return logit + (count > 0 ? bias - (settings.presence_penalty + __fmul_rn(settings.frequency_penalty, count)) : bias);
}

DEVICE f32 race_time(u64 key, u64 number) {
  u64 z = key + number * 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return -logf((f32(u32(z >> 41)) + 0.5f) * (1.0f / (1 << 23)));
}

/// One row. Beyond the vocabulary it has minus infinity.
struct Logits {
  const Element* given;
  const f32* edited;  // In whole groups. Unless it is null, it is read instead.

  DEVICE f32 operator[](int token) const {
    if (token >= kVocabulary) return -infinity();
    return edited != nullptr ? edited[token] : widen(given[token]);
  }

  DEVICE void load(int group, f32 (&values)[kGroup]) const {
    if (edited != nullptr) {
      FOR_EACH(i, kGroup / 4) {
        const Pack<f32, 4> piece = reinterpret_cast<const Pack<f32, 4>*>(edited + group * kGroup)[i];
        FOR_EACH(j, 4) values[i * 4 + j] = piece[j];
      }
      return;
    }
    FOR_EACH(i, kGroup / kPiece) {
      const int first = group * kGroup + i * kPiece;
      const bool is_inside = kVocabulary % kGroup == 0 || first < kVocabulary;
      const auto piece = *reinterpret_cast<const Pack<Element, kPiece>*>(given + (is_inside ? first : 0));
      FOR_EACH(j, kPiece) values[i * kPiece + j] = is_inside ? widen(piece[j]) : -infinity();
    }
  }
};
