// A cache on the GPU.
#include <gtest/gtest.h>

#include "cuda/test_gpu.h"
#include "ir/reference/evaluate.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "runtime/routine.h"
#include "runtime/session.h"
#include "runtime/state_memory.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

TEST(States, ACacheGrowsInPlaceAndPastItsRoom) {
  const Graph model = parse_graph(
      "x: f32[1,n,1,4]; past: f32[1,p,1,4]; present = concat(past, tanh(x), axis=1);"
      "y = attention(x, present, present, causal=true); return y, present");
  States states;
  const Graph graph = with_states(model, {{"present", "past"}}, states);
  const auto plan = std::make_shared<const Plan>(make_plan(graph, *test_device(), {.tuning_budget_seconds = 0}));
  const auto executable = std::make_shared<const Executable>(plan, test_device(), MissingTactic::kFail,
                                                             Surroundings{.per_step_symbols = states.per_step_symbols});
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
