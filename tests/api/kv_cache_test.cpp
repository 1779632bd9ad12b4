// Sequences in a paged KV cache, from C. Keys of zero make each result the mean of its sequence's values so far.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "api/build.h"
#include "ir/text.h"
#include "temper/c_api.h"

namespace temper {
namespace {

TEST(KvCacheFromC, KeepsSequencesApart) {
  const auto import = [](const ImportOptions&) {
    return Model{parse_graph("x: f32[n,1,1]; k = sub(x, x); y = sequence_attention(x, k, x); return y")};
  };
  const std::vector<std::byte> file =
      build_imported(import, {.device = "cpu", .time_budget_seconds = 0, .use_timing_cache = false}).serialize();
  temper_engine* engine = nullptr;
  temper_context* context = nullptr;
  ASSERT_EQ(temper_engine_load_bytes(file.data(), file.size(), "cpu", 1, TEMPER_LOAD_STRICT, &engine), TEMPER_OK);
  ASSERT_EQ(temper_context_create(engine, &context), TEMPER_OK);
  const auto run = [&](const std::vector<temper_sequence_chunk>& batch, std::vector<float> x) {
    const std::array<int64_t, 3> shape = {std::ssize(x), 1, 1};
    const temper_tensor input = {.name = "x", .dtype = "f32", .rank = 3, .shape = shape.data(), .data = x.data()};
    const temper_tensor* y = nullptr;
    if (temper_context_set_sequences(context, batch.data(), batch.size()) != TEMPER_OK ||
        temper_context_run(context, &input, 1, &y) != TEMPER_OK)
      return std::vector<float>();
    return std::vector(static_cast<const float*>(y->data), static_cast<const float*>(y->data) + x.size());
  };

  using ::testing::ElementsAre;
  int64_t a = 0;
  int64_t b = 0;
  EXPECT_EQ(temper_context_reserve_kv_cache(context, 64), TEMPER_OK);
  EXPECT_EQ(temper_context_open_sequence(context, &a), TEMPER_OK);
  EXPECT_EQ(temper_context_open_sequence(context, &b), TEMPER_OK);
  EXPECT_THAT(run({{a, 2}, {b, 1}}, {2, 4, 10}), ElementsAre(2, 3, 10));
  EXPECT_EQ(temper_context_truncate_sequence(context, a, 1), TEMPER_OK);
  EXPECT_THAT(run({{b, 1}, {a, 1}}, {20, 8}), ElementsAre(15, 5));
  EXPECT_THAT(run({{a, 1}, {a, 1}}, {1, 1}), ElementsAre());
  EXPECT_THAT(temper_last_error(), ::testing::HasSubstr("is in the batch twice"));
  EXPECT_THAT(run({}, {7}), ElementsAre());
  EXPECT_THAT(temper_last_error(), ::testing::HasSubstr("the KV cache is full"));

  int64_t length = 0;
  temper_kv_cache_usage usage{};
  EXPECT_EQ(temper_context_sequence_length(context, b, &length), TEMPER_OK);
  EXPECT_EQ(temper_context_free_sequence(context, b), TEMPER_OK);
  EXPECT_EQ(temper_context_kv_cache_usage(context, &usage), TEMPER_OK);
  EXPECT_THAT((std::array{length, usage.blocks, usage.free_blocks}), ElementsAre(2, 2, 1));
  EXPECT_THAT(run({}, {7}), ElementsAre(7));
  temper_context_release(context);
  temper_engine_release(engine);
}

}  // namespace
}  // namespace temper
