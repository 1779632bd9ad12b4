#include "runtime/report.h"

#include <algorithm>

#include "loop/prologue.h"
#include "plan/choices.h"

namespace temper {
namespace {

bool has_conv(const Step& step) {
  return std::ranges::any_of(step.body->nodes, [](const Node& node) {
    return node.op.is<Conv>() || node.op.is<ConvTranspose>() || (node.op.is<Step>() && has_conv(*node.op.as<Step>()));
  });
}

std::string layout_of(const Step& step) {
  return text("{}{}", has_conv(step) ? "channels-last" : "row-major",
              step.output_strides.empty() ? "" : ", within a concatenation");
}

std::optional<DType> operand_type_of(const Problem& problem) {
  if (const Node* gemm = loop::gemm_after_prologue(*problem.body)) return problem.body->type(gemm->inputs[0]).dtype;
  if (const auto* matmul = problem.as<MatMulProblem>()) return matmul->x.dtype;
  if (const auto* matmul = problem.as<QuantizedMatMulProblem>()) return problem.inputs[matmul->x].dtype;
  if (const auto* conv = problem.as<ConvProblem>()) return conv->x.dtype;
  return std::nullopt;
}

StepReport plugin_row(const Graph& graph, const HostCall& call, std::vector<int> sources) {
  StepReport row{.kind = "plugin",
                 .layers = call.node->layers,
                 .tactic = call.plugin->is_host_fallback ? "host_fallback" : "plugin",
                 .config = text("{} {}", call.plugin->plugin->name, call.plugin->plugin->version),
                 .layout = "row-major",
                 .sources = std::move(sources)};
  for (const ValueId input : call.node->inputs) row.inputs.push_back(graph.type(input));
  for (const ValueId output : call.node->outputs) row.outputs.push_back(graph.type(output));
  return row;
}

}  // namespace

ReportBuilder::ReportBuilder(const Executable& executable) {
  add_rows(executable.main(), executable.plan(), Sources(executable.plan().graph.inputs.size()));
}

std::vector<int> ReportBuilder::add_rows(const Routine& routine, const Plan& plan, const Sources& of_inputs) {
  const Graph& graph = *routine.graph;
  Sources writers(routine.storages.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) writers[routine.storage_of(graph.inputs[i].value)] = of_inputs[i];
  std::set<int> read;  // Storages.
  const auto writers_of = [&](const std::vector<ValueId>& values) {
    std::set<int> all;
    for (const ValueId value : values) {
      const int storage = routine.storage_of(value);
      all.insert(writers[storage].begin(), writers[storage].end());
      read.insert(storage);
    }
    return std::vector<int>(all.begin(), all.end());
  };

  for (const Segment& segment : routine.segments) {
    for (const CompiledStep& step : segment.steps) {
      const Node& node = *step.node;
      const int row = count_of(report_.steps);
      rows_[&step] = row;
      const auto trials = plan.trials.find(problem_key(graph, node));
      report_.steps.push_back({std::string(step.problem.kind()), node.layers, step.tactic, step.config,
                               step.problem.inputs, step.problem.outputs,
                               trials != plan.trials.end() ? trials->second : std::vector<Trial>(),
                               layout_of(*node.op.as<Step>()), writers_of(node.inputs), operand_type_of(step.problem)});
      for (const ValueId output : node.outputs) {
        const int storage = routine.storage_of(output);
        if (read.erase(storage) > 0) writers[storage].clear();  // It is being used again.
        writers[storage].push_back(row);
      }
    }
    if (!segment.then) continue;
    // A callee's inputs line up with the last inputs of its node.
    const std::vector<ValueId>& given = segment.then->node->inputs;
    std::vector<int> results = segment.then->callees.empty() ? writers_of(given) : std::vector<int>();
    if (segment.then->plugin) {
      report_.steps.push_back(plugin_row(graph, *segment.then, results));
      results.assign(1, count_of(report_.steps) - 1);
    }
    for (const std::unique_ptr<Routine>& callee : segment.then->callees) {
      Sources passed;
      for (size_t i = given.size() - callee->graph->inputs.size(); i < given.size(); ++i)
        passed.push_back(writers_of({given[i]}));
      for (const int row : add_rows(*callee, plan, passed)) results.push_back(row);
    }
    for (const ValueId output : segment.then->node->outputs) writers[routine.storage_of(output)] = results;
  }
  std::vector<ValueId> outputs;
  for (const Port& port : graph.outputs) outputs.push_back(port.value);
  return writers_of(outputs);
}

void ReportBuilder::add(const BoundSegment& segment, const Bindings& bindings, Stream* stream) {
  report_.activation_bytes = std::max(report_.activation_bytes, segment.arena().size_bytes);
  report_.peak_live_bytes = std::max(report_.peak_live_bytes, segment.arena().peak_live_bytes);
  for (size_t i = 0; i < segment.calls().size(); ++i) {
    const CompiledStep& step = segment.step_of(i);
    const Call call{segment.calls()[i].launch, segment.calls()[i].arguments, {}};
    StepReport& row = report_.steps[rows_.at(&step)];
    row.flops += step.problem.flops().evaluate(bindings);
    row.traffic_bytes += step.problem.traffic_bytes().evaluate(bindings);
    row.kernel_count += call.launch->kernel_count();
    row.live_bytes = segment.live_bytes_at(i);
    if (stream != nullptr) row.time_us += stream->time_us({&call, 1});
  }
}

PlanReport report(const Executable& executable) {
  ReportBuilder builder(executable);
  const Bindings& typical = executable.plan().typical;
  for_each_routine(executable.main(), [&](const Routine& routine) {
    for (const Segment& segment : routine.segments) {
      try {
        builder.add(BoundSegment(routine, segment, typical), typical, nullptr);
      } catch (const Error& error) {
        // The guessed sizes may be no valid input, and then those steps have no figures.
        if (error.code() != Code::kInvalidArgument) throw;
      }
    }
  });
  return builder.finish();
}

}  // namespace temper
