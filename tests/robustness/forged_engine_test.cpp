// Engines whose checksums are right, but which no builder would write.
#include <gmock/gmock.h>

#include "api/state.h"
#include "robustness/text_engine.h"
#include "support/tensors.h"
#include "testing/errors.h"

namespace temper::testing {
namespace {

using ::testing::ElementsAre;

/// The engine after each of the ways in which the graph of a file comes to be lowered again.
std::vector<Engine> lowered_again(const Engine& engine) {
  EngineContents contents = engine.state().loaded->held.copy();
  contents.plans.clear();
  std::string bytes;
  write_engine(contents, [&](const ByteStream& file, int64_t /*size_bytes*/) {
    file([&](std::string_view piece) { bytes += piece; });
  });
  const std::span<const std::byte> without_plans = std::as_bytes(std::span(bytes));
  return {Engine::load(engine.serialize(), {.device = "cpu", .ignore_plans = true}),
          Engine::load(without_plans, {.device = "cpu"}), build(without_plans, untuned_on_cpu())};
}

TEST(ForgedEngines, ReadZerosOutsideATensorWhenLoweredAgain) {
  for (const Engine& engine : lowered_again(build_text(R"(x: i32[n]
      before = reindex(x, shape=[3], index=[@0-2])
      beyond = slice(x, shape=[3], starts=[1], steps=[1000000000])
      inside = slice(x, shape=[n], starts=[n-1], steps=[-1])
      return before as "before", beyond as "beyond", inside as "inside")"))) {
    const TensorMap outputs = engine.run({{"x", tensor_of_ints(DType::kI32, {2}, {7, 8})}});
    EXPECT_THAT(to_ints(outputs.at("before")), ElementsAre(0, 0, 7));
    EXPECT_THAT(to_ints(outputs.at("beyond")), ElementsAre(8, 0, 0));
    EXPECT_THAT(to_ints(outputs.at("inside")), ElementsAre(8, 7));
  }
}

TEST(ForgedEngines, RefuseTheSizesAtWhichAPlainSliceIsOutside) {
  for (const Engine& engine :
       lowered_again(build_text("x: i32[n]; return slice(x, shape=[2], starts=[1], steps=[1])"))) {
    const auto run = [&](const Ints& x) { return engine.run({{"x", tensor_of_ints(DType::kI32, {count_of(x)}, x)}}); };
    EXPECT_THAT(to_ints(run({7, 8, 9}).at("output0")), ElementsAre(8, 9));
    EXPECT_THAT([&] { run({7, 8}); }, fails_with(Code::kInvalidArgument, "a slice reaches outside its tensor"));
  }
}

TEST(ForgedEngines, EnforceACheckWhateverSizesItsMessageShows) {
  for (const std::string_view shown : {"nowhere", "k"}) {
    const Engine engine = build_text(text(R"(x: i32[n]; y: i32[3]; count: i64[]
        check(n-3, "{{}} is not {{}}", n, {})
        sum = add(x, y)
        read = read_dim(count, symbol=k)
        return sum as "sum", iota(shape=[k]))",
                                          shown));
    const TensorMap inputs = {{"x", tensor_of_ints(DType::kI32, {2}, {7, 8})},
                              {"y", tensor_of_ints(DType::kI32, {3}, {1, 2, 3})},
                              {"count", tensor_of_ints(DType::kI64, {}, {5})}};
    EXPECT_THAT([&] { engine.run(inputs); }, fails_with(Code::kInvalidArgument, text("2 is not {}", shown)));
  }
}

TEST(ForgedEngines, RefuseAnIndexThatOverflowsOnlyAtLaterPositions) {
  const Engine engine = build_text("x: i32[n]; return reindex(x, 0, shape=[5], index=[@0*n*1152921504606846976])");
  const auto run = [&](const Ints& x) { return engine.run({{"x", tensor_of_ints(DType::kI32, {count_of(x)}, x)}}); };
  EXPECT_THAT(to_ints(run({7}).at("output0")), ElementsAre(7, 0, 0, 0, 0));
  EXPECT_THAT([&] { run({7, 8, 9, 10}); }, fails_with(Code::kInvalidArgument, "does not fit in 64 bits"));
}

}  // namespace
}  // namespace temper::testing
