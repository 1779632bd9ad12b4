#include "runtime/report.h"

#include <algorithm>

#include "plan/choices.h"

namespace temper {

ReportBuilder::ReportBuilder(const Executable& executable) {
  const Plan& plan = executable.plan();
  std::set<const void*> counted;
  for_each_routine(executable.main(), [&](const Routine& routine) {
    for (const Storage& storage : routine.storages)
      if (storage.constant != nullptr && counted.insert(storage.constant->data()).second)
        report_.weight_bytes += storage.constant->size_bytes();
    for (const Segment& segment : routine.segments) {
      for (const CompiledStep& step : segment.steps) {
        rows_[&step] = report_.steps.size();
        const auto trials = plan.trials.find(problem_key(*routine.graph, *step.node));
        report_.steps.push_back({std::string(step.problem.kind()), step.node->layers, step.tactic, step.config,
                                 step.problem.inputs, step.problem.outputs,
                                 trials != plan.trials.end() ? trials->second : std::vector<Trial>()});
      }
    }
  });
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
