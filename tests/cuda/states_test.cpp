// A cache on the GPU: it is updated in place, and its length stays out of the steps that attend to it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "api/state_memory.h"
#include "backends/cpu/cpu_device.h"
#include "cuda/test_gpu.h"
#include "ir/reference/evaluate.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "runtime/routine.h"
#include "runtime/session.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr std::string_view kDecoder =
    "x: f32[1,n,1,4]; past: f32[1,p,1,4]; present = concat(past, tanh(x), axis=1);"
    "y = attention(x, present, present, causal=true); return y, present";

std::shared_ptr<const Executable> compile(const Graph& graph, const States& states,
                                          const std::shared_ptr<Device>& device) {
  const auto plan = std::make_shared<const Plan>(make_plan(graph, *device, {.tuning_budget_seconds = 0}));
  return std::make_shared<const Executable>(plan, device, MissingTactic::kFail,
                                            Surroundings{.restless = states.restless});
}

TEST(States, AppendingAndAttendingDoNotDependOnTheLength) {
  States states;
  const Graph graph = with_states(parse_graph(kDecoder), {{"present", "past"}}, states);
  const auto executable = compile(graph, states, open_cpu_device(1));
  std::vector<std::string_view> steady;
  for (const Segment& segment : executable->main().segments) {
    if (std::count(segment.symbols.begin(), segment.symbols.end(), "p") > 0) continue;
    for (const CompiledStep& step : segment.steps) steady.push_back(step.problem.kind());
  }
  EXPECT_THAT(steady, ::testing::IsSupersetOf({"scatter", "attention"}));
}

TEST(States, ACacheGrowsInPlaceAndPastItsRoom) {
  const Graph model = parse_graph(kDecoder);
  States states;
  const Graph graph = with_states(model, {{"present", "past"}}, states);
  const auto executable = compile(graph, states, test_device());
  EXPECT_EQ(executable->main().updated_inputs, (std::vector{-1, -1, 2}));

  Session session(executable);
  StateMemory memory(graph, states, *test_device(), [&] { session.synchronize(); });
  Tensor past = Tensor::zeros(DType::kF32, {1, 0, 1, 4});
  for (const int64_t length : {124, 1, 1, 1, 1, 1, 1, 1}) {
    std::vector<Tensor> inputs(graph.inputs.size(), random_tensor(DType::kF32, {1, length, 1, 4}, past.shape()[1]));
    std::vector<std::optional<Tensor>> outputs(graph.outputs.size());
    memory.lend(inputs, outputs);
    session.run(inputs, outputs, {.state_count = states.count()});
    memory.advance(outputs);
    const Tensors expected = evaluate_graph(model, {inputs[0], past});
    EXPECT_LT(relative_error(outputs[0].value(), expected[0]), 1e-5);
    past = expected[1];
  }
  EXPECT_LT(relative_error(memory.read().at("past"), past), 1e-6);
}

}  // namespace
}  // namespace temper::testing
