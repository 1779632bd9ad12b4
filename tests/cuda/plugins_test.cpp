// Plugins in the CUDA graph, and what keeps them out of it.
#include <gmock/gmock.h>

#include <bit>

#include "cuda/test_gpu.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "plugins/registry.h"
#include "runtime/session.h"
#include "support/log.h"
#include "support/tensors.h"
#include "temper/plugin.h"

namespace temper::testing {
namespace {

using ::testing::HasSubstr;

/// Copies its input, and then lets the test enqueue more.
struct Copy {
  static constexpr auto kName = "Copy";
  static constexpr auto kVersion = "1";
  static inline int calls = 0;
  static inline std::function<void(CUdeviceptr output, CUstream)> then;

  static plugin::Types infer(const plugin::Types& inputs) { return inputs; }
  void run_cuda(plugin::Call& call) const {
    ++calls;
    const std::span from = call.input<float>(0).elements;
    const CUdeviceptr to = cuda::device_address(call.output<float>(0).elements.data());
    auto* const stream = static_cast<CUstream>(call.stream());
    require(driver().cuMemcpyDtoDAsync(to, cuda::device_address(from.data()), from.size_bytes(), stream));
    if (then) then(to, stream);
  }

  static const cuda::Driver& driver() { return test_gpu()->driver(); }
  /// Where most plugins would abort.
  static void require(CUresult result) { EXPECT_EQ(result, CUDA_SUCCESS); }
};

struct CapturableCopy : Copy {
  static constexpr auto kName = "CapturableCopy";
  static constexpr bool kCapturable = true;
};

class PluginCapture : public ::testing::Test {
 protected:
  // More than probing and recording take.
  static constexpr int kEnoughRuns = 12;

  PluginCapture() {
    plugins::add(plugin::Adapter<Copy>::get());
    plugins::add(plugin::Adapter<CapturableCopy>::get());
    set_log_handler([this](LogLevel, std::string_view message) { warnings += message; });
  }
  ~PluginCapture() override {
    Copy::then = nullptr;
    plugins::capture_all(false);
    set_log_handler({});
  }

  /// `y = x * 2` goes through the plugins in turn. One is added after each, and `x` at the end.
  void open(const std::vector<std::string>& names) {
    std::string graph = "x: f32[n]; y0 = mul(x, 2);";
    for (size_t i = 0; i < names.size(); ++i) {
      graph += text(R"(p{0} = plugin(y{0}, name="{1}", version="1", results=[f32[n]]); y{2} = add(p{0}, 1);)", i,
                    names[i], i + 1);
    }
    graph += text("return add(y{}, x)", names.size());
    plugin_count_ = static_cast<float>(names.size());
    const auto plan =
        std::make_shared<const Plan>(make_plan(parse_graph(graph), *test_device(), {.tuning_budget_seconds = 0}));
    session_.emplace(std::make_shared<const Executable>(plan, test_device(), MissingTactic::kFail, Surroundings{}));
  }

  /// Checks all elements of the result, or all but the first, which it gives less its `x`. Each run has other values.
  float run(int64_t size = 8) {
    const auto value = static_cast<float>(++runs_);
    const std::vector x(size, value);
    const Tensor input = Tensor::copy_of(DType::kF32, {size}, x.data());
    std::optional<Tensor> output;
    session_->run({&input, 1}, {&output, 1});
    const auto* const y = static_cast<const float*>(output->data());
    for (int64_t i = Copy::then ? 1 : 0; i < size; ++i) EXPECT_EQ(y[i], 3 * value + plugin_count_) << "run " << runs_;
    return y[0] - value;
  }

  /// How often plugins are called in a run, once things have settled.
  int settled_calls(int64_t size = 8) {
    for (int i = 0; i < kEnoughRuns; ++i) run(size);
    Copy::calls = 0;
    run(size);
    return Copy::calls;
  }

  std::string warnings;

 private:
  std::optional<Session> session_;
  float plugin_count_ = 0;
  int runs_ = 0;
};

TEST_F(PluginCapture, CapturablePluginsAreReplayed) {
  open({"CapturableCopy", "CapturableCopy", "CapturableCopy"});
  EXPECT_EQ(settled_calls(), 0) << warnings;
  EXPECT_EQ(warnings, "");
}

TEST_F(PluginCapture, OthersAreCalledInEveryRun) {
  open({"CapturableCopy", "Copy", "CapturableCopy"});
  EXPECT_EQ(settled_calls(), 1) << warnings;
}

TEST_F(PluginCapture, TheUserMayVouchForAll) {
  plugins::capture_all(true);
  open({"Copy"});
  EXPECT_EQ(settled_calls(), 0) << warnings;
}

TEST_F(PluginCapture, TheFirstAbiHasNoFlags) {
  static temper_plugin table;
  table = *plugin::Adapter<CapturableCopy>::get();
  table.abi = 1;
  plugins::add(&table);
  open({"CapturableCopy"});
  EXPECT_EQ(settled_calls(), 1);
}

TEST_F(PluginCapture, AnotherShapeEndsTheRecordings) {
  open({"CapturableCopy"});
  EXPECT_EQ(settled_calls(300), 0);
  run(5);
  run(300);
  EXPECT_EQ(Copy::calls, 2);
  EXPECT_EQ(settled_calls(300), 0);
}

TEST_F(PluginCapture, OneThatWaitsGetsNoError) {
  Copy::then = [](CUdeviceptr, CUstream stream) { Copy::require(Copy::driver().cuStreamSynchronize(stream)); };
  open({"CapturableCopy"});
  EXPECT_EQ(settled_calls(), 1);
  EXPECT_THAT(warnings, HasSubstr("runs outside the CUDA graph, because it waits for the GPU"));
}

TEST_F(PluginCapture, WorkOnTheDefaultStreamIsNotLost) {
  Copy::then = [](CUdeviceptr y, CUstream) { Copy::require(Copy::driver().cuMemsetD8Async(y, 0, 4, nullptr)); };
  open({"CapturableCopy"});
  for (int i = 0; i < kEnoughRuns; ++i) EXPECT_EQ(run(), 1);
  EXPECT_THAT(warnings, HasSubstr("uses the default stream"));
}

TEST_F(PluginCapture, ACopyFromTheStackIsNotReplayed) {
  float wanted = 0;
  Copy::then = [&](CUdeviceptr y, CUstream stream) {
    const float on_stack = wanted;
    Copy::require(Copy::driver().cuMemcpyHtoDAsync(y, &on_stack, sizeof on_stack, stream));
  };
  open({"CapturableCopy"});
  for (int i = 0; i < kEnoughRuns; ++i) {
    wanted = static_cast<float>(100 * i);
    EXPECT_EQ(run(), wanted + 1);
  }
  EXPECT_THAT(warnings, HasSubstr("it copies from or to host memory"));
}

TEST_F(PluginCapture, ACounterOnTheHostGoesOnCounting) {
  unsigned char byte = 0x40;
  Copy::then = [&](CUdeviceptr y, CUstream stream) {
    Copy::require(Copy::driver().cuMemsetD8Async(y, ++byte, 4, stream));
  };
  open({"CapturableCopy"});
  for (std::uint32_t i = 1; i < 8; ++i) EXPECT_NEAR(run(), std::bit_cast<float>((0x40 + i) * 0x01010101U) + 1, 0.01);
  EXPECT_THAT(warnings, HasSubstr("what it enqueues changes from run to run"));
}

}  // namespace
}  // namespace temper::testing
