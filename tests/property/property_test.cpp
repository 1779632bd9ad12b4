// Random graphs with dynamic sizes, through every stage of a build, against the reference evaluator.
// `TEMPER_TEST_SEEDS=first:count` makes a longer run.
#include <gtest/gtest.h>

#include "backends/open_device.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "plan/choices.h"
#include "plan/guarded_views.h"
#include "plan/planner.h"
#include "random_graph/dice.h"
#include "random_graph/random_graph.h"
#include "runtime/session.h"

namespace temper::testing {
namespace {

// The tuner may pick any candidate, so the test does too.
void shuffle_tactics(Plan& plan, Device& device, Dice& dice) {
  for (Node& node : plan.graph.nodes) {
    if (!node.op.is<Step>()) continue;
    const Choices choices = gather_choices(device, describe_step(plan.graph, node), {plan.typical}, {});
    const Choice choice = dice.pick(choices.by_estimate);
    Step step = *node.op.as<Step>();
    step.tactic = choice.tactic->name();
    step.config = choice.candidate.config;
    node.op = step;
  }
}

void expect_same_results(const Tensors& actual, const Tensors& expected, double tolerance, std::string_view stage) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t output = 0; output < expected.size(); ++output) {
    ASSERT_TRUE(is_close(actual[output], expected[output], tolerance)) << "output " << output << " of " << stage;
  }
}

Tensors run(Session& session, const Tensors& inputs, size_t output_count) {
  std::vector<std::optional<Tensor>> outputs(output_count);
  session.run(inputs, outputs);
  Tensors results;
  for (const std::optional<Tensor>& output : outputs) results.push_back(output.value());
  return results;
}

void check_graph(const RandomGraph& random, std::uint64_t seed, const std::shared_ptr<Device>& device) {
  Dice dice(seed);
  const DType float_type = dice.one_in(5) ? DType::kF16 : DType::kF32;
  // Engines store both graphs as text.
  const Graph portable = parse_graph(print_graph(optimise(random.graph, {.float_type = float_type})));
  SCOPED_TRACE("optimised to\n" + print_graph(portable, {.store_weight = [](const Tensor&) { return 0; }}));
  const double tolerance = std::max(tolerance_for(random.graph), tolerance_for(portable));

  // Some are planned as a graph from a file is, and some with no word of their sizes.
  const Graph planned = dice.one_in(3) ? guard_views(portable) : portable;
  const Bindings typical = dice.one_in(3) ? Bindings() : random.sizes[0];
  Plan plan = make_plan(planned, *device, {.typical = typical, .tuning_budget_seconds = 0});
  if (dice.one_in(2)) shuffle_tactics(plan, *device, dice);
  plan.graph = parse_graph(print_graph(plan.graph));
  Session session(std::make_shared<Executable>(std::make_shared<Plan>(std::move(plan)), device));

  for (const Bindings& sizes : random.sizes) {
    SCOPED_TRACE(text("n = {}, s = {}", sizes.at("n"), sizes.at("s")));
    const Tensors inputs = random_inputs(random.graph, sizes, seed);
    const Tensors expected = evaluate_graph(random.graph, inputs);
    expect_same_results(evaluate_graph(portable, inputs), expected, tolerance, "the optimised graph");
    if (::testing::Test::HasFailure()) return;
    expect_same_results(run(session, inputs, expected.size()), expected, tolerance, "the engine");
  }
}

void check_random_graphs(const std::shared_ptr<Device>& device, int count) {
  for (const std::uint64_t seed : seeds_to_try(count)) {
    const RandomGraph random = random_graph(seed, seed % 4 == 3 ? Extent::kLarge : Extent::kSmall);
    SCOPED_TRACE(
        text("seed {}\n{}", seed, print_graph(random.graph, {.store_weight = [](const Tensor&) { return 0; }})));
    ASSERT_NO_THROW(check_graph(random, seed, device));
    if (::testing::Test::HasFailure()) return;
  }
}

TEST(RandomGraphs, MatchTheReferenceOnTheCpu) { check_random_graphs(open_device("cpu", 2), 500); }

TEST(RandomGraphs, MatchTheReferenceOnTheGpu) {
  std::shared_ptr<Device> device;
  try {
    device = open_device("cuda");
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  check_random_graphs(device, 20);
}

}  // namespace
}  // namespace temper::testing
