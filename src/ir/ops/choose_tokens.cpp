#include "ir/ops/choose_tokens.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/rules.h"

namespace temper {

float ChooseTokens::penalised(float logit, const Settings& settings, float bias, float count, bool is_last) {
  if (is_last) count = std::max(count, 0.0F) + 1;
  if (count >= 0) logit = logit < 0 ? logit * settings.repetition_penalty : logit / settings.repetition_penalty;
  return logit + (count > 0 ? bias - (settings.presence_penalty + settings.frequency_penalty * count) : bias);
}

float ChooseTokens::race_time(int64_t key, int64_t number) {
  std::uint64_t z = static_cast<std::uint64_t>(key) + static_cast<std::uint64_t>(number) * 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  // With 23 bits, adding a half is exact, so the uniform number is neither 0 nor 1.
  return -std::log((static_cast<float>(z >> 41) + 0.5F) * 0x1p-23F);
}

Types ChooseTokens::infer(Inference& in) const {
  in.require_inputs(5, 5);
  const TensorType& logits = in.input(kLogits);
  require_rank(logits, 2, "the tensor of logits");
  if (logits.dtype != DType::kF16 && logits.dtype != DType::kBF16)
    require_dtype(logits, DType::kF32, "the tensor of logits");
  // An edit names its token by an f32.
  constexpr int64_t kLargestVocabulary = int64_t{1} << 24;
  if (const int64_t size = logits.dim(1).constant().value_or(0); size < 1 || size > kLargestVocabulary)
    fail(Code::kInvalidModel, "the vocabulary's size is {}, but must be fixed and from 1 to {}", logits.dim(1),
         kLargestVocabulary);
  const Dim& rows = logits.dim(0);
  require_rank(in.input(kEdits), 2, "the tensor of edits");
  require_same_type(in, in.input(kSettings), {DType::kF32, {rows, int64_t{sizeof(Settings) / sizeof(float)}}},
                    "the tensor of settings");
  require_same_type(in, in.input(kKeys), {DType::kI64, {rows}}, "the tensor of keys");
  require_same_type(in, in.input(kLast), {DType::kI64, {rows}}, "the tensor of last tokens");
  require_same_type(in, in.input(kEdits),
                    {DType::kF32, {in.input(kEdits).dim(0), int64_t{sizeof(Edit) / sizeof(float)}}},
                    "the tensor of edits");
  return {{DType::kI64, {rows}}};
}

}  // namespace temper
