// The self-test's models and verdicts. The command and Python test the rest.
#include <gmock/gmock.h>

#include <cstring>

#include "backends/cpu/cpu_device.h"
#include "backends/cuda/cuda_device.h"
#include "compiler/tactic_check.h"
#include "cuda/test_gpu.h"

namespace temper::testing {
namespace {

using Verdict = TacticCheck::Verdict;

/// Plans without the seconds that compiling takes.
std::shared_ptr<Device> planning_target(int architecture) {
  const auto compile = [](const std::string& /*source*/, const std::string& target) { return target; };
  return make_cuda_device(std::make_shared<cuda::Gpu>(cuda::GpuInfo::typical(architecture), compile));
}

const Tactic& tactic_of(const Device& device, std::string_view name) {
  return **std::ranges::find(device.tactics(), name, &Tactic::name);
}

TEST(SelfTest, HasModelsThatEachTacticOfAGpuTakes) {
  const std::shared_ptr<Device> hopper = planning_target(90);
  for (const Tactic* tactic : hopper->tactics()) {
    const TacticCheck check = check_tactic_on(hopper, *tactic, /*runs_kernels=*/false);
    SCOPED_TRACE(check.tactic + ": " + check.detail);
    if (check.detail == "the library needs the GPU itself to choose a kernel") continue;  // Its last objection.
    EXPECT_EQ(check.verdict, Verdict::kPassed);
    EXPECT_THAT(check.detail, ::testing::Not(::testing::HasSubstr("; not ")));
  }
}

TEST(SelfTest, SaysWhyATacticDoesNotApply) {
  const std::shared_ptr<Device> pascal = planning_target(61);
  std::vector<std::string> applicable;
  for (const Tactic* tactic : pascal->tactics()) {
    const TacticCheck check = check_tactic_on(pascal, *tactic, /*runs_kernels=*/false);
    if (check.verdict == Verdict::kPassed) {
      applicable.push_back(check.tactic);
    } else {
      EXPECT_EQ(check.verdict, Verdict::kNotApplicable) << check.detail;
      EXPECT_THAT(check.detail, ::testing::ContainsRegex("compute capability|needs the GPU itself")) << check.tactic;
    }
  }
  EXPECT_THAT(applicable,
              ::testing::ElementsAre("loop", "group_norm", "primitive", "paged_attention", "depthwise_conv"));
}

TEST(SelfTest, CompilesEachKernelThatPascalAndVoltaGet) {
  if (!cuda::open_nvrtc_12().is_open()) GTEST_SKIP() << "needs the NVRTC of CUDA 12";
  for (const int architecture : {61, 70}) {
    const std::shared_ptr<Device> target = open_cuda_target(architecture);
    for (const Tactic* tactic : target->tactics()) {
      const TacticCheck check = check_tactic_on(target, *tactic, /*runs_kernels=*/false);
      EXPECT_NE(check.verdict, Verdict::kFailed) << check.detail;
    }
  }
}

TEST(SelfTest, RunsKernelsOnAGpu) {
  const TacticCheck check = check_tactic_on(test_device(), tactic_of(*test_device(), "group_norm"));
  EXPECT_EQ(check.verdict, Verdict::kPassed) << check.detail;
}

/// Has the name of a real tactic, and so its models. Its kernels give zeros, unless it fails to compile them.
class FaultyTactic final : public Tactic {
 public:
  explicit FaultyTactic(std::string_view name, std::string_view error = "") : name_(name), error_(error) {}

  std::string_view name() const override { return name_; }
  Proposal propose(const Problem& /*problem*/, const TacticContext& /*context*/) const override {
    return {{{"zeros"}}};
  }
  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& /*context*/,
                                  CodeCache& /*code*/) const override {
    if (!error_.empty()) fail(Code::kInternal, "{}", error_);
    return std::make_unique<Zeros>(size_bytes(problem.outputs[0]).value());
  }

 private:
  struct Zeros final : Kernel, Launch {
    explicit Zeros(int64_t size_bytes) : size_bytes(size_bytes) {}
    std::unique_ptr<Launch> bind(const Bindings& /*bindings*/) const override {
      return std::make_unique<Zeros>(size_bytes);
    }
    void run(const Arguments& arguments, Stream& /*stream*/) override {
      std::memset(arguments.outputs[0], 0, size_bytes);
    }
    int64_t size_bytes;
  };

  std::string_view name_;
  std::string_view error_;
};

class FaultyCpu final : public Device {
 public:
  explicit FaultyCpu(const Tactic& tactic) : tactic_(&tactic) {}

  Location location() const override { return {}; }
  std::string name() const override { return cpu_->name(); }
  std::string fingerprint() const override { return cpu_->fingerprint(); }
  Memory allocate(int64_t size_bytes) override { return cpu_->allocate(size_bytes); }
  std::unique_ptr<Stream> create_stream() override { return cpu_->create_stream(); }
  std::span<const Tactic* const> tactics() const override { return {&tactic_, 1}; }
  bool has_attention_kernel(const Attention& /*op*/, const Types& /*inputs*/) const override { return true; }

 private:
  std::shared_ptr<Device> cpu_ = open_cpu_device(1);
  const Tactic* tactic_;
};

TEST(SelfTest, FailsAWrongKernelOneThatDoesNotCompileAndATacticWithoutAModel) {
  const auto failure_of = [](const FaultyTactic& tactic) {
    const TacticCheck check = check_tactic_on(std::make_shared<FaultyCpu>(tactic), tactic);
    EXPECT_EQ(check.verdict, Verdict::kFailed);
    return check.detail;
  };
  EXPECT_EQ(failure_of(FaultyTactic("winograd")),
            "f32 convolution: the output of winograd(zeros) is off by 1, where 0.0001 is allowed");
  EXPECT_EQ(failure_of(FaultyTactic("winograd", "no /home/ann/kernel.cu")), "f32 convolution: no kernel.cu");
  EXPECT_EQ(failure_of(FaultyTactic("new")), "the self-test has no model for it");
}

TEST(SelfTest, LeavesNoPathInTheReport) {
  EXPECT_EQ(fit_for_report("cuDNN at /home/Ann Lee/venv/lib/libcudnn.so.9 is version 8; install another"),
            "cuDNN at libcudnn.so.9 is version 8; install another");
  EXPECT_EQ(fit_for_report("does not load: C:\\Users\\Ann Lee\\bin\\cudnn64_9.dll: bad\nnote: see \"/home/ann/x\""),
            "does not load: cudnn64_9.dll: bad; note: see \"x\"");
  EXPECT_EQ(fit_for_report("K/8 is not whole"), "K/8 is not whole");
  EXPECT_LT(fit_for_report(join(Ints(1000), " ")).size(), 700);
}

}  // namespace
}  // namespace temper::testing
