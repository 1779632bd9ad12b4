// FP16 overflows that a GEMM's kernel or a library's second pass could hide.
#include <gmock/gmock.h>

#include <cmath>

#include "backends/cuda/cuda_device.h"
#include "ir/builder.h"
#include "ir/ops.h"
#include "plan/planner.h"
#include "runtime/session.h"
#include "support/tensors.h"

namespace temper {
namespace {

using ::testing::HasSubstr;

class GemmOverflow : public ::testing::Test {
 protected:
  static constexpr int64_t kChannels = 64;
  static constexpr int64_t kPixels = 1 << 16;  // So many that the loop tactic is not the untuned choice.

  void SetUp() override {
    if (!has_nvidia_hardware()) GTEST_SKIP() << "there is no GPU";
    device_ = open_cuda_device(0);
  }

  static Value bare(Builder& /*b*/, Value x) { return x; }
  static Value relu(Builder& b, Value x) { return b.max(x, 0); }
  static Value squashed(Builder& b, Value x) { return b.tanh(x * 0x1p-18); }

  /// The first result, or the error, of `epilogue` after a convolution that adds up all that it sees. Pixel 0 has
  /// `first` in every channel, and pixel 8, which belongs to the same thread of a GEMM, has `second`.
  std::string run(const std::string& tactic, Value (*epilogue)(Builder&, Value), double first, double second = 0) {
    const int64_t taps = tactic == "cudnn" ? 3 : 1;
    Builder b;
    const Value x = b.input("x", {DType::kF16, {1, 1, kPixels, kChannels}});
    const Value ones = b.constant(tensor_of_doubles(DType::kF16, {kChannels, 1, taps, kChannels},
                                                    std::vector<double>(kChannels * taps * kChannels, 1)));
    b.output("y", epilogue(b, b.add(Conv{Window::plain(2)}, {x, ones})));
    PlanOptions options{.tuning_budget_seconds = 0, .overflow = OverflowPolicy{}};
    options.tactics = {tactic};
    const auto plan = std::make_shared<const Plan>(make_plan(b.finish(), *device_, options));
    EXPECT_EQ(plan->graph.nodes.back().op.as<Step>()->tactic, tactic);

    std::vector<double> pixels(kPixels * kChannels);
    std::fill_n(pixels.begin(), kChannels, first);
    std::fill_n(pixels.begin() + 8 * kChannels, kChannels, second);
    std::vector<std::optional<Tensor>> outputs(1);
    try {
      Session(std::make_shared<const Executable>(plan, device_))
          .run(Tensors{tensor_of_doubles(DType::kF16, {1, 1, kPixels, kChannels}, pixels)}, outputs, {});
    } catch (const Error& error) {
      return error.what();
    }
    return std::to_string(std::lround(100 * to_doubles(outputs[0].value()).at(0))) + "%";
  }

  std::shared_ptr<Device> device_;
};

TEST_F(GemmOverflow, IsNotHiddenByAnInfiniteRowInTheSameTile) {
  const bool has_warp_gemm = describe_cuda().gpus.at(0).architecture >= 75;
  for (const char* tactic : {has_warp_gemm ? "warp_gemm" : "loop", "cublaslt"}) {
    EXPECT_EQ(run(tactic, relu, 1, INFINITY), "6400%") << tactic;
    EXPECT_THAT(run(tactic, relu, 3000, INFINITY), HasSubstr("overflows fp16")) << tactic;
    EXPECT_THAT(run(tactic, relu, NAN, 3000), HasSubstr("overflows fp16")) << tactic;
  }
}

TEST_F(GemmOverflow, IsNotHiddenByTheEpilogueAfterALibrary) {
  // cuBLASLt stores f32, and cuDNN cannot.
  EXPECT_THAT(run("cublaslt", bare, -3000), HasSubstr("overflows fp16"));
  EXPECT_EQ(run("cublaslt", squashed, 3072), "64%");  // tanh(0.75)
  EXPECT_THAT(run("cudnn", bare, -3000), HasSubstr("overflows fp16"));
  EXPECT_THAT(run("cudnn", squashed, 3000), HasSubstr("overflows fp16"));
  EXPECT_EQ(run("cudnn", squashed, 1000), "24%");  // tanh(0.244)
  EXPECT_EQ(run("cudnn", relu, -3000), "0%");
}

}  // namespace
}  // namespace temper
