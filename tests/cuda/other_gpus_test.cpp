// GPUs other than the one at hand: running as one, the old ones, and the estimates for each.
#include <gmock/gmock.h>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/driver/nvrtc.h"
#include "backends/cuda/kernels/tactics.h"
#include "backends/cuda/libraries/library_estimate.h"
#include "backends/cuda/libraries/library_tactic.h"
#include "cuda/test_gpu.h"
#include "fake_gpu/fake_gpu.h"
#include "ir/text.h"
#include "loop/fusion.h"
#include "testing/errors.h"

namespace temper::testing {
namespace {

using cuda::GpuInfo;
using cuda::LibraryId;

bool has_nvrtc_12() { return cuda::open_nvrtc_12().is_open(); }

TEST(RunningAs, TakesTheOtherGpusFeaturesWithinTheCardsOwn) {
  const GpuInfo turing = GpuInfo::typical(90).running_as(75);
  EXPECT_EQ(turing.name, "sm_90 as sm_75");
  EXPECT_EQ(turing.shared_bytes_per_block, 64 << 10);
  EXPECT_EQ(turing.threads_per_sm, 1024);
  EXPECT_EQ(turing.memory_bytes, int64_t{80} << 30);
  EXPECT_EQ(GpuInfo::typical(89).running_as(80).shared_bytes_per_block, 99 << 10);
  for (const auto& [card, other] : {std::pair(86, 89), std::pair(120, 90)})
    EXPECT_THAT([&] { GpuInfo::typical(card).running_as(other); }, fails_with(Code::kDevice, "cannot run as one"));
}

TEST(RunningAs, RunsPtxForTheOtherGpuUnderAFingerprintOfItsOwn) {
  std::string ptx;
  const auto compile = [&](const std::string& source, const std::string& target) {
    ptx = cuda::compile_with_nvrtc(source, target);
    return has_real_gpu() ? ptx : compile_for_fake_gpu(source, target);
  };
  const cuda::Driver& driver = test_gpu()->driver();
  if (cuda::query_gpu(driver, 0, 0).architecture < 75) GTEST_SKIP() << "this GPU is older than Turing";
  const auto device = make_cuda_device(std::make_shared<cuda::Gpu>(driver, 0, compile, 75));
  EXPECT_THAT(device->fingerprint(), ::testing::EndsWith(" compute_75"));
  EXPECT_FALSE(device->reads_channel_slices());
  expect_matches_reference(device, "x: f16[5,40]; return max(x, exp(x))");
  EXPECT_THAT(ptx, ::testing::HasSubstr(".target sm_75"));
  EXPECT_THAT(ptx, ::testing::Not(::testing::HasSubstr("griddepcontrol")));
}

TEST(PascalAndVolta, SayWhatToInstallWithoutTheNvrtcOfCuda12) {
  EXPECT_THAT([] { open_cuda_target(70, 13); }, fails_with(Code::kInvalidArgument, "which needs CUDA 12"));
  if (has_nvrtc_12()) GTEST_SKIP() << "it is installed";
  EXPECT_THAT([] { open_cuda_target(61); }, fails_with(Code::kDevice, "nvidia-cuda-nvrtc-cu12"));
  EXPECT_THAT([] { cuda::compile_with_nvrtc("", "sm_70"); }, fails_with(Code::kDevice, "CUDA 13 dropped"));
  EXPECT_FALSE(cuda::compile_with_nvrtc("__global__ void nothing() {}", "sm_75").empty());
}

TEST(PascalAndVolta, HavePlansForCuda12WhateverTheDriver) {
  const auto gpu = std::make_shared<cuda::Gpu>(fake_driver(), 0, compile_for_fake_gpu, 61);
  EXPECT_EQ(make_cuda_device(gpu)->fingerprint(), "cuda 12 compute_61");
  if (has_nvrtc_12()) {
    EXPECT_EQ(open_cuda_target(61)->fingerprint(), "cuda 12 sm_61");
  }
}

TEST(PascalAndVolta, GoWithoutLibrariesThatHaveDroppedThem) {
  int handle = 0;
  const auto why = [&](LibraryId id, const std::string& version, const GpuInfo& gpu) {
    return cuda::why_unusable(id, {.name = "It", .version = version, .handle = &handle}, gpu);
  };
  const GpuInfo volta = GpuInfo::typical(70);
  EXPECT_EQ(why(LibraryId::kCudnn, "9.11.0", volta),
            "It 9.11.0 does not support sm_70; install the Python package \"nvidia-cudnn-cu12<9.11\"");
  EXPECT_THAT(why(LibraryId::kCublasLt, "13.1.0", volta), ::testing::EndsWith("nvidia-cublas-cu12"));
  EXPECT_EQ(why(LibraryId::kCudnn, "9.10.2", volta), "");
  EXPECT_EQ(why(LibraryId::kCublasLt, "12.9.1", volta), "");
  EXPECT_EQ(why(LibraryId::kCudnn, "9.14.0", GpuInfo::typical(75)), "");
  EXPECT_EQ(why(LibraryId::kCudnn, "9.14.0", GpuInfo::typical(90).running_as(70)), "");
}

/// The one step of a graph whose `w` is constant.
class EstimatedStep {
 public:
  explicit EstimatedStep(std::string_view graph, bool allow_tf32 = false)
      : steps_(fuse(with_weights(parse_graph(graph), {"w"}), {})),
        problem_(describe_step(steps_, steps_.nodes.back())),
        context_{sizes_, allow_tf32} {}

  double library_us(int architecture) const {
    return cuda::library_estimate_us(problem_, problem_.inputs[0].dtype, GpuInfo::typical(architecture), context_);
  }
  /// For a step that is bound by its arithmetic, and without the 4 us of starting it.
  double library_tflops(int architecture) const {
    return static_cast<double>(problem_.flops().value()) / (library_us(architecture) - 4) / 1e6;
  }
  double own_us(int architecture) const {
    const auto gpu = std::make_shared<cuda::Gpu>(GpuInfo::typical(architecture), nullptr);
    const auto make = architecture == 90 ? cuda::make_hopper_gemm_tactic : cuda::make_warp_gemm_tactic;
    return make(*gpu, 1)->propose(problem_, context_).candidates.at(0).estimate_us;
  }

 private:
  Graph steps_;
  Problem problem_;
  Bindings sizes_;
  TacticContext context_;
};

std::string long_matmul(std::string_view dtype) {
  return text("x: {0}[65536,1024]; w: {0}[1024,1024]; return matmul(x, w)", dtype);
}

TEST(Estimates, PreferTheLibrariesWhereTheyHaveInstructionsThatWeLack) {
  for (const std::string& graph :
       {long_matmul("f16"), std::string("x: f16[32,58,58,256]; w: f16[256,3,3,256]; return conv(x, w)")}) {
    const EstimatedStep step(graph);
    for (const int blackwell : {100, 103, 110}) EXPECT_LT(1.5 * step.library_us(blackwell), step.own_us(blackwell));
    EXPECT_LT(step.own_us(90), step.library_us(90));
  }
}

TEST(Estimates, OfTheLibrariesOnHopperAreWhatWasMeasured) {
  EXPECT_NEAR(EstimatedStep(long_matmul("f16")).library_tflops(90), 132 * 4.5, 1e-4);
  EXPECT_NEAR(EstimatedStep(long_matmul("f32"), true).library_tflops(90), 132 * 4.5 * 0.4, 1e-4);
  EXPECT_NEAR(EstimatedStep(long_matmul("f32")).library_tflops(90), 132 * 4.5 * 0.07, 1e-4);
  EXPECT_NEAR(EstimatedStep("x: f16[32,58,58,256]; w: f16[256,3,3,32]; return conv(x, w, groups=8)").library_tflops(90),
              132 * 4.5 * 0.05, 1e-4);
  EXPECT_NEAR(EstimatedStep("x: f16[8,58,58,256]; w: f16[256,7,7,1]; return conv(x, w, groups=256)").library_tflops(90),
              132 * 4.5 * 0.005, 1e-4);
}

TEST(Estimates, OfTheLibrariesAreMostOfEachCardsPublishedPeak) {
  struct Peak {
    int architecture;
    std::string_view dtype;
    double tflops;
  };
  // The 1080 Ti has no tensor cores, and those of a T4 do not take bf16.
  for (const Peak& peak : {Peak{61, "f16", 11.3}, Peak{70, "f16", 125}, Peak{70, "f32", 15.7}, Peak{75, "f16", 65},
                           Peak{75, "bf16", 8.1}, Peak{80, "f16", 312}, Peak{80, "f32", 19.5}, Peak{86, "f16", 125},
                           Peak{89, "f32", 30.3}, Peak{100, "f16", 2250}}) {
    const double share = EstimatedStep(long_matmul(peak.dtype)).library_tflops(peak.architecture) / peak.tflops;
    EXPECT_TRUE(share > 0.5 && share < 0.9) << "sm_" << peak.architecture << " " << peak.dtype << ": " << share;
  }
}

}  // namespace
}  // namespace temper::testing
