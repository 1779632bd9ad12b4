// Choosing a tactic for each distinct problem of a plan.
#pragma once

#include <deque>

#include "plan/choices.h"
#include "plan/code_store.h"
#include "plan/planner.h"

namespace temper {

/// A problem that one or more steps pose.
struct TuningTask {
  TuningTask(Problem posed, CodeStore& store) : problem(std::move(posed)), code(store, problem.name) {}

  Problem problem;
  std::uint64_t key = 0;
  std::string place;
  int step_count = 0;
  /// The values of its symbols, unless they depend on data or break a check. Only then can it be timed.
  std::optional<Bindings> sizes;
  CodeUse code;

  Choices choices;
  std::vector<Trial> trials;  ///< One for each choice, if it was timed.
  int passed_over = 0;        ///< This many of the fastest choices need too much memory.

  /// The choices that have not failed or been passed over, fastest first.
  std::vector<Choice> ranking() const;
  /// The least time of that tactic, or with an empty name of any. It is 0 if none was timed.
  double measured_us(std::string_view tactic = {}) const;
};

/// Fills in the trials, from the cache or by timing, starting with the tasks that matter most, until the budget is
/// spent. Regions come after the plain steps, whose results they are compared with. Last come the tasks that had only
/// some candidates tried, in this build or an earlier one.
void tune(std::deque<TuningTask>& tasks, Device& device, const TacticContext& context, const PlanOptions& options);

/// Warns of each task that takes over a tenth of a run at over ten times its floor.
void warn_of_cliffs(const std::deque<TuningTask>& tasks, const Device& device);

}  // namespace temper
