// The sampler against the reference. tests/python/test_llm_sampler.py checks its distributions.
#include <gtest/gtest.h>

#include <limits>

#include "cuda/test_gpu.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

TEST(ChooseTokens, DrawsWhatTheReferenceDraws) {
  constexpr int64_t kRows = 5;
  constexpr int64_t kVocabulary = 1000;
  const std::vector<double> settings = {
      1, 1,   1,   0,    2, 0, 0,  // Greedy.
      1, 20,  0.8, 0,    1, 1, 1,  // Top-k from a list.
      1, 400, 0.6, 0.01, 1, 0, 0,  // Top-k by a radix select.
      1, 0,   0.3, 0.1,  1, 0, 0,  // Rejection.
      1, 0,   1,   0,    1, 0, 0,  // The row with a NaN.
  };
  std::vector<double> logits = to_doubles(random_tensor(DType::kF32, {kRows, kVocabulary}, 1, -4, 4));
  logits[5] = logits[kVocabulary + 6] = 6;
  logits.back() = std::numeric_limits<double>::quiet_NaN();
  const Tensors inputs = {tensor_of_doubles(DType::kF16, {kRows, kVocabulary}, logits),
                          tensor_of_doubles(DType::kF32, {kRows, 7}, settings),
                          random_tensor(DType::kI64, {kRows}, 2, 0, 1e9),
                          tensor_of_ints(DType::kI64, {kRows}, {5, 6, 0, 0, 0}),
                          tensor_of_doubles(DType::kF32, {3, 4}, {1, 6, 0, 2, 3, 999, 9, -1, -1, -1, -1, -1})};
  expect_correct("x: f16[5,1000]; s: f32[5,7]; k: i64[5]; l: i64[5]; e: f32[3,4]; return choose_tokens(x, s, k, l, e)",
                 {.inputs = inputs, .tolerance = 0});
}

}  // namespace
}  // namespace temper::testing
