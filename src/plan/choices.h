// The ways in which a device can run a step.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/device.h"
#include "plan/plan.h"

namespace temper {

struct Choice {
  const Tactic* tactic = nullptr;
  Candidate candidate;

  /// `tactic(config)`
  std::string str() const;
};

struct Choices {
  std::vector<Choice> by_estimate;  ///< Never empty.
  std::vector<Trial> declined;
};

/// Asks the tactics named in `allowed`, or all if it is empty, and `fallback`, which is not the device's.
/// Throws `kUnsupported` if none has an answer.
Choices gather_choices(const Device& device, const Problem& problem, const TacticContext& context,
                       const std::vector<std::string>& allowed = {}, const Tactic* fallback = nullptr);

struct CompiledChoice {
  Choice choice;
  std::unique_ptr<Kernel> kernel;
};

/// The first of the choices that compiles. Each one that does not is dropped with a warning.
CompiledChoice compile_first(const std::vector<Choice>& choices, const Problem& problem, const TacticContext& context,
                             CodeCache& code);

/// Whether a tactic's failure means that the build or load must stop, rather than try another.
bool is_fatal(const Error& error);

/// Equal for steps that pose the same problem, whatever their names, weights and tactics.
std::uint64_t problem_key(const Graph& graph, const Node& step);

/// Where a step is in the source model, for messages.
std::string place_of(const Node& node);

}  // namespace temper
