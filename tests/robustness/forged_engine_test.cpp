// Engines whose checksums are right, but which no builder would write.
#include <gmock/gmock.h>

#include "robustness/text_engine.h"
#include "support/tensors.h"
#include "testing/errors.h"

namespace temper::testing {
namespace {

using ::testing::ElementsAre;

TEST(ForgedEngines, ReadZerosOutsideATensorWhenTheirPlansAreIgnored) {
  const auto forged = build_text(R"(x: i32[n]
      before = reindex(x, shape=[3], index=[@0-2])
      beyond = slice(x, shape=[3], starts=[1], steps=[1000000000])
      inside = slice(x, shape=[n], starts=[n-1], steps=[-1])
      return before as "before", beyond as "beyond", inside as "inside")")
                          .serialize();
  const Engine engine = Engine::load(forged, {.device = "cpu", .ignore_plans = true});
  const TensorMap outputs = engine.run({{"x", tensor_of_ints(DType::kI32, {2}, {7, 8})}});
  EXPECT_THAT(to_ints(outputs.at("before")), ElementsAre(0, 0, 7));
  EXPECT_THAT(to_ints(outputs.at("beyond")), ElementsAre(8, 0, 0));
  EXPECT_THAT(to_ints(outputs.at("inside")), ElementsAre(8, 7));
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
