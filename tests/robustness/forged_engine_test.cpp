// Engines whose checksums are right, but which no builder would write.
#include <gmock/gmock.h>

#include "robustness/text_engine.h"
#include "support/tensors.h"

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

}  // namespace
}  // namespace temper::testing
