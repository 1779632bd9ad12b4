// The primitive that ends a decoder's step: from logits to the next tokens.
#pragma once

#include <cstdint>

#include "ir/op.h"

namespace temper {

/// Draws a token for each row of logits. A row's token depends on nothing but that row's operands.
///
/// Inputs: logits [rows, vocabulary] in f32, f16 or bf16, where the vocabulary is fixed; settings f32 [rows, 7]; keys
/// i64 [rows], where each row's random numbers start; last i64 [rows], each row's latest token; and edits f32 [any, 4].
/// The result is i64 [rows], with `kNoToken` where the largest logit is not finite or any is NaN.
///
/// Unless `edits` is empty, the logits are first penalised. An edit's count leaves out `last`, so that the host can
/// write it before it knows that token. An edit outside the logits is ignored, and no two may name the same logit.
///
/// A token's weight is `exp((logit - largest) / temperature)`, and a draw is a race of exponential clocks: the first
/// of the places with the largest `weight / race_time(key, number)` wins.
/// - With top-k, tokens are ranked by logit and then by index. Those of the first k run that have `min_p` of weight and
///   are the first or follow less than `top_p` of the k's total. A token's number is its index.
/// - Without it, groups of `kGroup` tokens race by their totals, with the numbers from `kGroup` on, and then the
///   winner's members, with those from 0. If the token has less than `min_p`, or those with larger logits have `top_p`
///   of the total or more, it is rejected, and the next draw is among those. That needs no sort, and takes
///   2 + ln(1 / top_p) passes on average. Each draw has `kNumbersPerDraw` numbers.
struct ChooseTokens {
  static constexpr std::string_view kName = "choose_tokens";
  enum Input : std::uint8_t { kLogits, kSettings, kKeys, kLast, kEdits };
  static constexpr int64_t kNoToken = -1;
  static constexpr int64_t kGroup = 32;
  static constexpr int64_t kNumbersPerDraw = int64_t{1} << 24;

  /// A row of `settings`.
  struct Settings {
    float inverse_temperature;
    float top_k;  ///< Zero for none.
    float top_p;
    float min_p;
    float repetition_penalty;
    float presence_penalty;
    float frequency_penalty;
  };
  /// A row of `edits`.
  struct Edit {
    float row;
    float token;
    float bias;
    float count;  ///< How often it was generated: 0 if it is only in the prompt, and -1 if not even there.
  };

  static float penalised(float logit, const Settings& settings, float bias, float count, bool is_last);
  /// Exponentially distributed, from that number of the SplitMix64 stream that starts at `key`.
  static float race_time(int64_t key, int64_t number);

  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  Types infer(Inference& in) const;
};

}  // namespace temper
