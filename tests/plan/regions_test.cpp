#include <gmock/gmock.h>

#include "ir/text.h"
#include "plan/past_choices.h"
#include "plan/planner.h"
#include "plan/rigged_device.h"
#include "runtime/session.h"
#include "support/tensors.h"
#include "temper/log.h"
#include "testing/run_graph.h"

namespace temper {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::string_view kThreeLayers =
    "x: f32[6,8]; w: f32[10,8]; u: f32[12,5]; v: f32[3,12];"
    "return matmul(matmul(reshape(tanh(matmul(x, w)), shape=[12,5]), u), v)";

class Regions : public ::testing::Test {
 protected:
  void SetUp() override {
    set_log_handler([this](LogLevel, std::string_view message) { warnings_ += std::string(message) + "\n"; });
  }
  void TearDown() override { set_log_handler({}); }

  Plan plan(std::string_view graph, std::string config, const PlanOptions& options = {}, size_t longest = 2) {
    device_->offer_regions(std::move(config), longest);
    return make_plan(parse_graph(graph), *device_, options);
  }

  static std::vector<std::string> tactics(const Plan& plan) {
    verify(plan.graph);
    std::vector<std::string> names;
    for (const Node& node : plan.graph.nodes)
      if (const auto* step = node.op.as<Step>()) names.push_back(step->tactic);
    return names;
  }

  std::shared_ptr<testing::RiggedDevice> device_ = std::make_shared<testing::RiggedDevice>();
  std::string warnings_;
};

TEST_F(Regions, AreKeptOnlyIfFasterThanTheirSteps) {
  EXPECT_THAT(tactics(plan(kThreeLayers, "quick")), ElementsAre("rigged_region", "loop"));
  EXPECT_THAT(tactics(plan(kThreeLayers, "slowest")), ElementsAre("loop", "loop", "loop"));
  EXPECT_EQ(warnings_, "");
}

TEST_F(Regions, AreCheckedAgainstTheirSteps) {
  EXPECT_THAT(tactics(plan(kThreeLayers, "wrong")), ElementsAre("loop", "loop", "loop"));
  EXPECT_THAT(warnings_, HasSubstr("the tactic rigged_region(wrong) is dropped: its output is off by"));
}

TEST_F(Regions, AreChosenByEstimateWhenNothingIsTimed) {
  EXPECT_THAT(tactics(plan(kThreeLayers, "slowest", {.tuning_budget_seconds = 0}, 3)), ElementsAre("rigged_region"));
  EXPECT_THAT(tactics(plan(kThreeLayers, "uncompilable", {.tuning_budget_seconds = 0})),
              ElementsAre("loop", "loop", "loop"));
}

TEST_F(Regions, HideNoResultThatIsUsedElsewhere) {
  EXPECT_THAT(tactics(plan("x: f32[6,8]; w: f32[8,8]; y = matmul(x, w); return matmul(y, w), y", "quick")),
              ElementsAre("loop", "loop"));
}

TEST_F(Regions, StoreAResultThatIsUsedElsewhereIfTheirTacticCan) {
  device_->let_regions_store_intermediates();
  for (const std::string_view results :
       {"z, y", "z, r", "z, matmul(transpose(z, order=[1,0]), transpose(r, order=[1,0]))"}) {
    const std::string graph = text(
        "x: f32[6,8]; w: f32[8,8]; u: f32[4,4]; y = matmul(x, w); r = reshape(y, shape=[12,4]);"
        "z = matmul(r, u); return {}",
        results);
    EXPECT_THAT(tactics(plan(graph, "quick")), ::testing::Contains("rigged_region")) << results;
    testing::expect_matches_reference(device_, graph, {.weights = {"w"}});
  }
  EXPECT_EQ(warnings_, "");
}

TEST_F(Regions, GiveTheResultsOfTheirSteps) {
  device_->offer_regions("quick", 3);
  testing::expect_matches_reference(device_, kThreeLayers, {.weights = {"w", "v"}});
}

TEST_F(Regions, SurviveNewWeights) {
  const Plan tuned = plan(kThreeLayers, "quick");
  const std::optional<Plan> carried = PastChoices(tuned).carry_over(parse_graph(kThreeLayers));
  ASSERT_TRUE(carried);
  EXPECT_EQ(tactics(*carried), tactics(tuned));
  EXPECT_EQ(tactics(plan(kThreeLayers, "quick", {.past = &tuned}, 3)), tactics(tuned));
}

TEST_F(Regions, ReportTheCheckOfALaterStep) {
  const Plan fused = plan(
      "x: f32[2,4]; w: f32[4,4]; i: i64[2,4]; y = matmul(tanh(matmul(x, w)), w);"
      "return add(y, cast(check_index(i, i64[]{0}, i64[]{3}), to=f32))",
      "quick", {.tuning_budget_seconds = 0});
  ASSERT_THAT(tactics(fused), ElementsAre("rigged_region"));
  Session session(std::make_shared<Executable>(std::make_shared<Plan>(fused), device_, MissingTactic::kFail));
  const Tensors inputs = {random_tensor(DType::kF32, {2, 4}, 1), random_tensor(DType::kF32, {4, 4}, 2),
                          tensor_of_doubles(DType::kI64, {2, 4}, {0, 1, 2, 3, 7, 0, 0, 0})};
  std::vector<std::optional<Tensor>> outputs(1);
  EXPECT_THAT([&] { session.run(inputs, outputs); },
              ::testing::ThrowsMessage<Error>(HasSubstr("index 7 is out of range: it must be from 0 to 3")));
}

}  // namespace
}  // namespace temper
