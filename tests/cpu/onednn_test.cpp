#include <algorithm>

#include "cpu/on_each_width.h"
#include "ir/text.h"
#include "loop/fusion.h"
#include "plan/choices.h"
#include "plan/code_store.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

class Onednn : public ::testing::Test {
 protected:
  void SetUp() override {
    const auto tactics = device_->tactics();
    if (std::none_of(tactics.begin(), tactics.end(), [](const Tactic* tactic) { return tactic->name() == "onednn"; })) {
      GTEST_SKIP() << "built without oneDNN";
    }
  }

  void check(std::string_view graph, const testing::GraphCase& options = {.weights = {"w"}}) const {
    SCOPED_TRACE(graph);
    testing::expect_tactic_matches_reference(device_, "onednn", graph, options);
  }

  std::shared_ptr<Device> device_ = open_cpu_device(3);
};

TEST_F(Onednn, Multiplies) {
  check("x: f32[30,50]; w: f32[70,50]; b: f32[1,70]; return add(matmul(x, w), b)");
  check("x: f32[30,50]; w: f32[70,50]; r: f32[30,70]; return gelu(add(matmul(x, w), r))");
  check("x: f32[2,3,7,9]; b: f32[1,3,9,18]; return matmul(x, reindex(b, shape=[1,3,18,9], index=[@0,@1,@3,@2]))", {});
}

TEST_F(Onednn, GivesBackTheWeightsThatItPacked) {
  for (const char* product : {"x: f32[30,50]; w: f32[70,50]; return matmul(x, w)",
                              "x: f32[1,7,7,40]; w: f32[36,3,3,20]; return conv(x, w, groups=2)"}) {
    const Graph graph = fuse(testing::with_weights(parse_graph(product), {"w"}), {});
    const Problem problem = describe_step(graph, *graph.producer(graph.outputs[0].value));
    const Bindings sizes;
    CodeStore code;
    const auto kernel =
        compile_first(gather_choices(*device_, problem, {sizes}, {"onednn"}).by_estimate, problem, {sizes}, code)
            .kernel;
    const Tensor& weights = problem.constants[1].value();
    const Tensor unpacked = Tensor::zeros(weights.dtype(), weights.shape());
    kernel->unpacker(1)(unpacked.data());
    EXPECT_TRUE(identical(unpacked, weights)) << product;
  }
}

TEST_F(Onednn, Convolves) {
  check(
      "x: f32[2,9,8,20]; w: f32[24,3,3,20]; b: f32[1,1,1,24];"
      "return max(add(conv(x, w, strides=[2,1], dilations=[1,2], pads_before=[1,2], pads_after=[0,1]), b), 0)");
  check(
      "x: f32[1,7,7,32]; w: f32[32,3,3,16]; b: f32[1,1,1,32]; return add(conv(x, w, groups=2, pads_before=[1,1]), b)");
  check(
      "x: f32[2,5,4,16]; w: f32[8,3,4,16]; return conv_transpose(x, w, strides=[2,2], pads_before=[1,1], "
      "pads_after=[0,1])");
}

TEST_F(Onednn, TakesAnyNumberOfRowsOrImages) {
  std::vector<Bindings> rows;
  for (const int64_t m : {24, 1, 7, 23, 100, 127, 600}) rows.push_back({{"m", m}});
  for (const char* result : {"y", "gelu(add(y, r))", "exp(y)"}) {
    check(text("x: f32[m,50]; w: f32[70,50]; b: f32[1,70]; r: f32[m,70]; y = add(matmul(x, w), b); return {}", result),
          {.sizes = rows, .weights = {"w"}});
  }
  check("x: f32[n,7,6,20]; w: f32[24,3,3,20]; return max(conv(x, w, pads_before=[1,1]), 0)",
        {.sizes = {{{"n", 4}}, {{"n", 1}}, {{"n", 3}}, {{"n", 11}}}, .weights = {"w"}});
}

TEST(UntunedPlans, DoNotNameOnednnWhereItHasOnlyItsReferenceCode) {
  testing::expect_matches_reference(open_cpu_device(1), "x: f32[1,1,1,1]; w: f32[16777217,1,1,1]; return conv(x, w)",
                                    {.weights = {"w"}});
}

// Whichever tactic is taken on this processor, sums far above 2^24 keep their last bit.
TEST(NarrowGemms, AreExactForBytesWithTheUntunedChoice) {
  const std::shared_ptr<Device> device = open_cpu_device(2);
  for (const DType dtype : {DType::kU8, DType::kI8}) {
    const std::string large = text("cast(add(cast(x, to=i32), {}), to={})", highest_value(dtype) - 9, dtype);
    const testing::GraphCase exact{.tolerance = 0};
    const std::string weights = "w = reindex(i8[3]{127,126,124}, shape=[32,3,3,256], index=[mod(@0+@3,3)]);";
    for (const char* graph : {"x: u8[9,2304]; {} return matmul({}, reshape(w, shape=[32,2304]))",
                              "x: u8[1,5,5,256]; {} return conv({}, w, pads_before=[1,1])"}) {
      testing::expect_matches_reference(device, vtext(graph, fmt::make_format_args(weights, large)), exact);
    }
  }
  testing::expect_matches_reference(device, "x: bf16[64,256]; w: bf16[64,256]; return max(matmul(x, w), 0)",
                                    {.weights = {"w"}});
}

}  // namespace
}  // namespace temper::cpu
