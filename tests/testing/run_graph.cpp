#include "testing/run_graph.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ir/builder.h"
#include "ir/text.h"
#include "plan/choices.h"
#include "plan/planner.h"
#include "runtime/session.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

Tensor random_like(const TensorType& type, const Bindings& sizes, std::uint64_t seed) {
  const bool is_real = is_float(type.dtype);
  return random_tensor(type.dtype, evaluate(type.shape, sizes), seed, is_real ? -1 : 0, is_real ? 1 : 9);
}

double default_tolerance(const Graph& graph) {
  double tolerance = 1e-5;
  for (const ValueInfo& value : graph.values) {
    if (value.type.dtype == DType::kF16) tolerance = std::max(tolerance, 3e-3);
    if (value.type.dtype == DType::kBF16) tolerance = std::max(tolerance, 2e-2);
  }
  return tolerance;
}

/// Adds to a plan the code that is compiled through it.
class PlanCode final : public CodeCache {
 public:
  explicit PlanCode(Plan& plan) : plan_(plan) {}

  std::shared_ptr<const std::string> get(std::uint64_t key, const std::function<std::string()>& make) override {
    if (!plan_.code.contains(key)) plan_.code.emplace(key, std::make_shared<const std::string>(make()));
    return plan_.code.at(key);
  }

 private:
  Plan& plan_;
};

/// A graph, its untuned plan, and the reference's results for each run.
class Comparison {
 public:
  Comparison(std::shared_ptr<Device> device, std::string_view graph_text, const GraphCase& options,
             std::vector<std::string> tactics)
      : device_(std::move(device)) {
    const Graph graph = with_weights(parse_graph(graph_text), options.weights);
    tolerance_ = options.tolerance.value_or(default_tolerance(graph));
    plan = make_plan(graph, *device_,
                     {.allow_tf32 = options.allow_tf32,
                      .typical = options.sizes.at(0),
                      .tuning_budget_seconds = 0,
                      .tactics = std::move(tactics)});
    for (const Bindings& sizes : options.sizes) {
      Tensors& inputs = inputs_.emplace_back(options.inputs.value_or(Tensors()));
      if (!options.inputs)
        for (const TensorType& type : graph.input_types()) inputs.push_back(random_like(type, sizes, inputs.size()));
      expected_.push_back(evaluate_graph(graph, inputs));
    }
  }

  void expect_match() const {
    Session session(std::make_shared<Executable>(std::make_shared<Plan>(plan), device_, MissingTactic::kFail));
    for (size_t run = 0; run < inputs_.size(); ++run) {
      // A GPU launches directly the first time, and replays a recording the second.
      for (int repeat = 0; repeat < 2; ++repeat) {
        std::vector<std::optional<Tensor>> outputs(expected_[run].size());
        session.run(inputs_[run], outputs);
        for (size_t i = 0; i < outputs.size(); ++i)
          expect_same(*outputs[i], expected_[run][i], text("run {}, repeat {}, output {}", run, repeat, i));
      }
    }
  }

  Plan plan;

 private:
  void expect_same(const Tensor& actual, const Tensor& expected, const std::string& where) const {
    ASSERT_EQ(type_of(actual).str(), type_of(expected).str()) << where;
    if (is_float(expected.dtype())) {
      EXPECT_LE(relative_error(actual, expected), tolerance_) << where;
    } else {
      EXPECT_EQ(to_ints(actual), to_ints(expected)) << where;
    }
  }

  std::shared_ptr<Device> device_;
  double tolerance_ = 0;
  std::vector<Tensors> inputs_;
  std::vector<Tensors> expected_;
};

}  // namespace

Graph with_weights(const Graph& graph, const std::vector<std::string>& weights) {
  Builder b(Folding::kOff);
  Values inputs;
  for (const Port& port : graph.inputs) {
    const TensorType& type = graph.type(port.value);
    const bool is_weight = std::find(weights.begin(), weights.end(), port.name) != weights.end();
    inputs.push_back(is_weight ? b.constant(random_like(type, {}, 100 + inputs.size())) : b.input(port.name, type));
  }
  const Values outputs = b.inline_graph(graph, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) b.output(graph.outputs[i].name, outputs[i]);
  return b.finish();
}

void expect_matches_reference(const std::shared_ptr<Device>& device, std::string_view graph_text,
                              const GraphCase& options) {
  SCOPED_TRACE(graph_text);
  Comparison(device, graph_text, options, {}).expect_match();
}

void expect_tactic_matches_reference(const std::shared_ptr<Device>& device, std::string_view tactic,
                                     std::string_view graph_text, const GraphCase& options, int most) {
  SCOPED_TRACE(graph_text);
  const std::vector<std::string> allowed = {std::string(tactic)};
  Comparison comparison(device, graph_text, options, allowed);
  Plan& plan = comparison.plan;
  int tried = 0;
  std::string reasons;
  for (Node& node : plan.graph.nodes) {
    if (!node.op.is<Step>()) continue;
    const Step original = *node.op.as<Step>();
    Choices choices =
        gather_choices(*device, describe_step(plan.graph, node), {plan.typical, plan.allow_tf32}, allowed);
    std::erase_if(choices.by_estimate, [&](const Choice& choice) { return choice.tactic->name() != tactic; });
    for (const Trial& trial : choices.declined) reasons += trial.rejected + "\n";
    const int count = std::min(most, count_of(choices.by_estimate));
    for (int i = 0; i < count; ++i) {
      const Choice& choice = choices.by_estimate[i * choices.by_estimate.size() / count];
      SCOPED_TRACE(choice.str());
      node.op = Step{original.body, original.output_strides, std::string(tactic), choice.candidate.config};
      try {
        PlanCode code(plan);
        choice.tactic->compile(describe_step(plan.graph, node), choice.candidate.config,
                               {plan.typical, plan.allow_tf32}, code);
        comparison.expect_match();
        ++tried;
      } catch (const Error& error) {
        // A library only says when it is asked whether it has a kernel.
        EXPECT_EQ(error.code(), Code::kUnsupported) << error.what();
        reasons += text("{}: {}\n", choice, error.what());
      }
    }
    node.op = original;
  }
  EXPECT_GT(tried, 0) << tactic << " ran nothing\n" << reasons;
}

}  // namespace temper::testing
