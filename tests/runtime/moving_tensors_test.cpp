// Tensors on a GPU whose addresses do not recur.
#include <gtest/gtest.h>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/stream/cuda_stream.h"
#include "fake_gpu/fake_gpu.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "runtime/session.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

struct DriverCalls {
  int graph_launches = 0;
  int copies = 0;
};
DriverCalls driver_calls;

const cuda::Driver& counting_driver() {
  static const cuda::Driver driver = [] {
    cuda::Driver table = fake_driver();
    table.cuGraphLaunch = [](CUgraphExec graph, CUstream stream) {
      ++driver_calls.graph_launches;
      return fake_driver().cuGraphLaunch(graph, stream);
    };
    table.cuMemcpyDtoDAsync = [](CUdeviceptr to, CUdeviceptr from, std::size_t size_bytes, CUstream stream) {
      ++driver_calls.copies;
      return fake_driver().cuMemcpyDtoDAsync(to, from, size_bytes, stream);
    };
    return table;
  }();
  return driver;
}

/// Running sums of running sums, in three steps or four.
class RunningSums {
 public:
  explicit RunningSums(int steps)
      : steps_(steps),
        device_(make_cuda_device(std::make_shared<cuda::Gpu>(counting_driver(), 0, compile_for_fake_gpu))),
        stream_(device_->create_stream()),
        session_(executable()) {}

  /// Takes turns among so many inputs and outputs, checks each result, and counts the calls of the last ten runs.
  DriverCalls settle(int input_count, int output_count) {
    constexpr int kRuns = 60;
    const std::vector<Tensor> inputs = tensors(input_count);
    const std::vector<Tensor> outputs = tensors(output_count);
    for (int run = 0; run < kRuns; ++run) {
      if (run == kRuns - 10) driver_calls = {};
      const Tensor& x = inputs[run % input_count];
      std::optional<Tensor> y = outputs[run % output_count];
      const Tensor values = tensor_of_ints(DType::kI32, {2}, {run, 1});
      stream_->upload(x.data(), values.data(), values.size_bytes());
      stream_->synchronize();
      session_.run(std::span(&x, 1), std::span(&y, 1));
      stream_->download(values.data(), y->data(), values.size_bytes());
      stream_->synchronize();
      EXPECT_EQ(to_ints(values), (Ints{run, steps_ * run + 1}));
    }
    return driver_calls;
  }

  /// Of one run on new tensors, into a graph of the caller's.
  DriverCalls capture() {
    const std::vector<Tensor> both = tensors(2);
    std::optional<Tensor> y = both[1];
    const std::unique_ptr<Stream> outer = device_->create_stream();
    auto& stream = dynamic_cast<cuda::CudaStream&>(*outer);
    const cuda::Gpu::Scope scope(stream.gpu());
    driver_calls = {};
    stream.capture([&] {
      session_.run(std::span(both).first(1), std::span(&y, 1),
                   {.stream = reinterpret_cast<std::uintptr_t>(stream.native()), .wait = false});
    });
    return driver_calls;
  }

 private:
  std::shared_ptr<Executable> executable() const {
    const Graph graph = parse_graph(text("x: i32[2]; return scan(scan(scan({})))", steps_ == 4 ? "scan(x)" : "x"));
    return std::make_shared<Executable>(
        std::make_shared<Plan>(make_plan(graph, *device_, {.tuning_budget_seconds = 0})), device_);
  }

  std::vector<Tensor> tensors(int count) const {
    std::vector<Tensor> result;
    for (int i = 0; i < count; ++i) {
      const Memory memory = device_->allocate(8);
      result.push_back(Tensor::view(DType::kI32, {2}, memory.get(), device_->location(), {}, memory));
    }
    return result;
  }

  int steps_;
  std::shared_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
  Session session_;
};

TEST(MovingTensors, AreStagedSoThatAGraphReplaysAndOnlyWhileTheyMove) {
  RunningSums sums(4);
  for (const auto& [inputs, outputs, copies] : {std::array{2, 3, 0}, {20, 20, 20}, {20, 1, 10}, {2, 2, 0}}) {
    const DriverCalls calls = sums.settle(inputs, outputs);
    EXPECT_EQ(calls.graph_launches, 10) << inputs << " and " << outputs;
    EXPECT_EQ(calls.copies, copies) << inputs << " and " << outputs;
  }
}

TEST(MovingTensors, AreUsedInPlaceByAGraphOfTheCallers) {
  RunningSums sums(4);
  EXPECT_EQ(sums.settle(20, 20).copies, 20);
  EXPECT_EQ(sums.capture().copies, 0);
}

TEST(MovingTensors, AreUsedInPlaceIfTheCopiesWouldCostMoreThanTheLaunches) {
  EXPECT_EQ(RunningSums(3).settle(20, 20).copies, 0);
}

}  // namespace
}  // namespace temper::testing
