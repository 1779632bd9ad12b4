#include "plan/choices.h"

#include <algorithm>

#include "backends/region_tactic.h"
#include "ir/text.h"
#include "plan/typical_sizes.h"
#include "support/hash.h"
#include "support/log.h"

namespace temper {
namespace {

/// Whether a tensor or an operand would have more elements than any address space has bytes, were it not for its empty
/// axes. The tactics that cut a problem into blocks round its sizes up and add them, which could overflow 64 bits.
bool is_beyond_any_memory(const Problem& problem, const Bindings& typical) {
  std::vector<Shape> shapes;
  for (const Types* types : {&problem.inputs, &problem.outputs})
    for (const TensorType& type : *types) shapes.push_back(type.shape);
  const auto add_operands = [&](const View& x, const View& w) {
    shapes.insert(shapes.end(), {x.shape, w.shape, w.shape});
    shapes.back().back() = x.shape.back();  // Guessed sizes may disagree, and a tactic may take K from either.
  };
  if (const auto* matmul = problem.as<MatMulProblem>()) add_operands(matmul->x, matmul->w);
  if (const auto* conv = problem.as<ConvProblem>()) add_operands(conv->x, conv->w);
  return std::ranges::any_of(shapes, [&](const Shape& shape) {
    double elements = 1;
    for (const int64_t size : evaluate(shape, typical)) elements *= std::max(static_cast<double>(size), 1.0);
    return elements > 0x1p56;
  });
}

/// Why only the loop tactic can make an estimate at these sizes. Empty if all can.
std::string_view obstacle_to_blocking(const Problem& problem, const Bindings& typical) {
  if (has_negative_size(problem, typical)) return "a size is negative at the sizes that the plan is tuned for";
  return is_beyond_any_memory(problem, typical) ? "a tensor is larger than any memory" : "";
}

std::vector<const Tactic*> tactics_for(const Device& device, const Problem& problem,
                                       const std::vector<std::string>& allowed, const Tactic* fallback) {
  std::vector<const Tactic*> tactics;
  if (fallback != nullptr) tactics.push_back(fallback);
  for (const Tactic* tactic : device.tactics()) {
    const bool is_named = allowed.empty() || std::ranges::count(allowed, tactic->name()) > 0;
    if (is_region(problem) ? is_named && dynamic_cast<const RegionTactic*>(tactic) != nullptr
                           : is_named || tactic->name() == kLoopTactic || !problem.program)
      tactics.push_back(tactic);
  }
  return tactics;
}

}  // namespace

std::string Choice::str() const {
  return candidate.config.empty() ? std::string(tactic->name()) : text("{}({})", tactic->name(), candidate.config);
}

bool is_fatal(const Error& error) { return error.code() == Code::kCancelled; }

Choices gather_choices(const Device& device, const Problem& problem, const TacticContext& context,
                       const std::vector<std::string>& allowed, const Tactic* fallback) {
  const auto may_decline = [&](const Tactic& tactic) {
    return is_region(problem) ? &tactic != fallback : problem.program && tactic.name() != kLoopTactic;
  };
  Choices choices;
  for (const Tactic* tactic : tactics_for(device, problem, allowed, fallback)) {
    Proposal proposal;
    try {
      const std::string_view obstacle = may_decline(*tactic) ? obstacle_to_blocking(problem, context.typical) : "";
      proposal = obstacle.empty() ? tactic->propose(problem, context) : Proposal::decline(std::string(obstacle));
    } catch (const Error& error) {
      if (is_fatal(error)) throw;
      proposal = Proposal::decline(error.what());
    }
    for (Candidate& candidate : proposal.candidates) choices.by_estimate.push_back({tactic, std::move(candidate)});
    if (!proposal.declined_because.empty())
      choices.declined.push_back(
          {.tactic = std::string(tactic->name()), .rejected = std::move(proposal.declined_because)});
  }
  if (choices.by_estimate.empty()) {
    Error error(Code::kUnsupported, text("{} has no way to run this {}", device.name(), problem.kind()));
    for (const Trial& trial : choices.declined) error.add_note(text("{}: {}", trial.tactic, trial.rejected));
    throw Error(std::move(error));
  }
  std::stable_sort(choices.by_estimate.begin(), choices.by_estimate.end(),
                   [](const Choice& a, const Choice& b) { return a.candidate.estimate_us < b.candidate.estimate_us; });
  return choices;
}

CompiledChoice compile_first(const std::vector<Choice>& choices, const Problem& problem, const TacticContext& context,
                             CodeCache& code) {
  for (const Choice& choice : choices) {
    try {
      return {choice, choice.tactic->compile(problem, choice.candidate.config, context, code)};
    } catch (const Error& error) {
      if (is_fatal(error) || &choice == &choices.back()) throw;
      log(LogLevel::kWarning, "{}: the tactic {} is dropped: {}", problem.name, choice, error.what());
    }
  }
  fail(Code::kInternal, "a step has no tactic");
}

std::uint64_t problem_key(const Graph& graph, const Node& step) {
  const Step& op = *step.op.as<Step>();
  std::string description = print_graph(*op.body, {.with_names = false}) + bracketed(op.output_strides);
  for (const ValueId input : step.inputs) description += graph.constant(input) != nullptr ? 'c' : 'v';
  return hash_text(description);
}

std::string place_of(const Node& node) {
  if (node.layers.empty()) return {};
  const size_t others = node.layers.size() - 1;
  return text("node {}{}", quote(node.layers[0]), others == 0 ? "" : text(" and {} fused with it", others));
}

}  // namespace temper
