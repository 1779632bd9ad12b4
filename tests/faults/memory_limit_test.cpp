#include <gmock/gmock.h>

#include "backends/cuda/cuda_device.h"
#include "faults/failing_gpu.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "runtime/footprint.h"
#include "runtime/session.h"
#include "support/memory_account.h"
#include "support/tensors.h"
#include "testing/errors.h"
#include "testing/run_graph.h"

namespace temper::testing {
namespace {

TEST(MemoryAccounts, HoldAGpuToTheirLimitAndGetBackWhatIsFreed) {
  const std::shared_ptr<Device> gpu = open_failing_gpu();
  const MemoryAccount account(Location::Kind::kCuda, 1000);
  const MemoryAccount::Scope scope(&account);
  const Tensor on_host = Tensor::empty(DType::kU8, {5000});
  Memory block = gpu->allocate(600);
  EXPECT_THAT([&] { gpu->allocate(600); },
              fails_with(Code::kOutOfMemory, "600 B are needed, and the memory limit leaves 400 B"));
  block.reset();
  EXPECT_EQ(account.held_bytes(), 0);
}

TEST(MemoryLimits, AreWhatAGpuPlanThenAllocates) {
  const Graph graph = with_weights(
      parse_graph("symbol n in [1,16]; x: f32[n,32]; w: f32[64,32]; return softmax(matmul(x, w), axis=1)"), {"w"});
  const std::shared_ptr<Device> gpu = open_failing_gpu();
  const auto footprint = [](const Graph& fused, const Bindings& sizes, const KernelMemoryOf& kernel_of) {
    return planned_footprint(fused, {}, sizes, kernel_of);
  };
  const auto plan_within = [&](int64_t size_bytes) {
    return std::make_shared<Plan>(make_plan(graph, *gpu,
                                            {.typical = {{"n", 2}},
                                             .tuning_budget_seconds = 0,
                                             .tactics = {"cublaslt"},
                                             .memory_limit = MemoryLimit{size_bytes, {{"n", 16}}, footprint}}));
  };
  // The weights, the input, the product and the output.
  constexpr int64_t kLeastBytes = 4 * (64 * 32 + 16 * 32 + 2 * 16 * 64);
  EXPECT_THAT([&] { plan_within(kLeastBytes - 1); },
              fails_with(Code::kOutOfMemory, text("the engine needs {} bytes", kLeastBytes)));

  const std::shared_ptr<Plan> plan = plan_within(kLeastBytes);
  const auto executable = std::make_shared<Executable>(plan, gpu);
  EXPECT_EQ(loaded_footprint(*executable, {}, {{"n", 16}}).total_bytes(), kLeastBytes);
  const MemoryAccount card(Location::Kind::kCuda, kLeastBytes - executable->allocated_bytes());
  const MemoryAccount::Scope scope(&card);
  Session session(executable);
  for (const int64_t rows : {15, 16}) {
    const Tensors inputs = {random_tensor(DType::kF32, {rows, 32}, 1)};
    std::vector<std::optional<Tensor>> outputs(1);
    session.run(inputs, outputs);
    EXPECT_LT(relative_error(*outputs[0], evaluate_graph(graph, inputs)[0]), 1e-5);
  }
}

}  // namespace
}  // namespace temper::testing
