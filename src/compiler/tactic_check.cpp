#include "compiler/tactic_check.h"

#include <algorithm>
#include <cctype>

#include "backends/region_tactic.h"
#include "compiler/self_test_models.h"
#include "ir/reference/evaluate.h"
#include "ir/text.h"
#include "loop/fusion.h"
#include "plan/choices.h"
#include "plan/code_store.h"
#include "plan/regions.h"
#include "plan/test_bench.h"
#include "runtime/session.h"
#include "support/boundary.h"
#include "support/tensors.h"

namespace temper {
namespace {

/// Bytes take their whole range, and wider integers are small enough to be indices.
Tensor random_operand(int64_t seed, DType dtype, const Ints& shape) {
  if (is_float(dtype)) return random_tensor(dtype, shape, seed);
  const double low = dtype == DType::kI8 ? -128 : 0;
  return random_tensor(dtype, shape, seed, low, low + (is_byte_integer(dtype) ? 255 : 9));
}

/// A model, planned with one tactic for every step that it takes.
class ForcedPlan {
 public:
  ForcedPlan(const std::shared_ptr<Device>& device, const Tactic& tactic, const SelfTestModel& model)
      : device_(device), graph_(parse_graph(model.graph, random_operand)) {
    plan_->device_fingerprint = device->fingerprint();
    plan_->graph = fuse(graph_, {[](const Attention& /*op*/, const Types& /*inputs*/) { return true; }});
    if (dynamic_cast<const RegionTactic*>(&tactic) != nullptr) form_regions(tactic);
    std::vector<Node*> other_steps;
    for (Node& node : plan_->graph.nodes)
      if (node.op.is<Step>() && !force(node, tactic)) other_steps.push_back(&node);
    if (!is_taken_) return;
    for (Node* node : other_steps) {
      const Problem problem = describe_step(plan_->graph, *node);
      choose(*node, problem, gather_choices(*device, problem, context_).by_estimate.front());
    }
    plan_->code = code_.take_used();
  }

  bool is_taken() const { return is_taken_; }
  const std::string& objection() const { return objection_; }

  /// Returns the largest relative error, or throws if that is too large.
  double run() const {
    Tensors inputs;
    for (const TensorType& type : graph_.input_types())
      inputs.push_back(random_operand(100 + std::ssize(inputs), type.dtype, evaluate(type.shape, {})));
    const Tensors expected = evaluate_graph(graph_, inputs);
    Session session(std::make_shared<Executable>(plan_, device_, MissingTactic::kFail));
    double largest = 0;
    // A GPU launches directly the first time, and replays a CUDA graph the second.
    for (int repeat = 0; repeat < 2; ++repeat) {
      std::vector<std::optional<Tensor>> outputs(expected.size());
      session.run(inputs, outputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        const double error = relative_error(outputs[i].value(), expected[i]);
        const double allowed = is_float(expected[i].dtype()) ? tolerance_ : 0;
        if (!(error <= allowed))
          fail(Code::kDevice, "the output of {} is off by {:.2g}, where {:.2g} is allowed", choice_, error, allowed);
        largest = std::max(largest, error);
      }
    }
    return largest;
  }

 private:
  void form_regions(const Tactic& tactic) {
    const std::vector<RegionSite> sites = find_region_sites(plan_->graph, [](const auto& /*steps*/) { return true; });
    std::vector<double> gains;
    for (const RegionSite& site : sites) {
      const Proposal proposal = tactic.propose(describe_step(plan_->graph, site.region), context_);
      if (!proposal.declined_because.empty()) objection_ = proposal.declined_because;
      gains.push_back(proposal.candidates.empty() ? 0 : count_of(site.parts));
    }
    plan_->graph = with_regions(plan_->graph, sites, gains);
  }

  bool force(Node& node, const Tactic& tactic) {
    const Problem problem = describe_step(plan_->graph, node);
    Proposal proposal = tactic.propose(problem, context_);
    if (!proposal.declined_because.empty()) objection_ = proposal.declined_because;
    std::ranges::stable_sort(proposal.candidates, {}, &Candidate::estimate_us);
    for (const Candidate& candidate : proposal.candidates) {
      try {
        choose(node, problem, {&tactic, candidate});
        choice_ = Choice{&tactic, candidate}.str();
        return is_taken_ = true;
      } catch (const Error& error) {
        // A library only says whether it has a kernel when it is asked for one. The loop tactic may never refuse.
        if (error.code() != Code::kUnsupported || tactic.name() == kLoopTactic) throw;
        objection_ = error.what();
      }
    }
    return false;
  }

  void choose(Node& node, const Problem& problem, const Choice& choice) {
    choice.tactic->compile(problem, choice.candidate.config, context_, code_);
    tolerance_ = std::max(tolerance_, tolerance_for(problem, /*allow_tf32=*/false));
    Step step = *node.op.as<Step>();
    step.tactic = choice.tactic->name();
    step.config = choice.candidate.config;
    node.op = std::move(step);
  }

  std::shared_ptr<Device> device_;
  Graph graph_;
  std::shared_ptr<Plan> plan_ = std::make_shared<Plan>();
  TacticContext context_{plan_->typical};
  CodeStore store_;
  CodeUse code_{store_, "self_test"};
  bool is_taken_ = false;
  std::string choice_;
  std::string objection_ = "it takes no step of the model";
  double tolerance_ = 0;
};

/// A root or a drive, at the start of a word.
bool starts_path(std::string_view line, size_t at) {
  if (at > 0 && std::string_view(" \"'(=").find(line[at - 1]) == std::string_view::npos) return false;
  const std::string_view rest = line.substr(at);
  const bool has_drive = rest.size() > 2 && std::isalpha(static_cast<unsigned char>(rest[0])) != 0 && rest[1] == ':';
  const char first = rest[has_drive ? 2 : 0];
  return first == '/' || first == '\\';
}

}  // namespace

// A folder's name may have spaces, so a path is taken to reach to the last separator of its clause.
std::string fit_for_report(std::string_view message) {
  constexpr size_t kLongestDetail = 600;
  std::string line;
  for (const char c : message) line += c == '\n' ? std::string("; ") : std::string(1, c);
  for (size_t at = 0; at < line.size(); ++at) {
    if (!starts_path(line, at)) continue;
    const size_t clause_end = std::min(line.find(": ", at), line.find("; ", at));
    line.erase(at, line.find_last_of("/\\", clause_end) + 1 - at);
  }
  if (line.size() > kLongestDetail) line = line.substr(0, line.rfind(' ', kLongestDetail)) + " ...";
  return line;
}

TacticCheck check_tactic_on(const std::shared_ptr<Device>& device, const Tactic& tactic, bool runs_kernels) {
  using enum TacticCheck::Verdict;
  const auto result = [&](TacticCheck::Verdict verdict, std::string_view detail) {
    return TacticCheck{std::string(tactic.name()), verdict, fit_for_report(detail)};
  };
  const std::vector<SelfTestModel> models = self_test_models(*device, tactic.name());
  if (models.empty()) return result(kFailed, "the self-test has no model for it");
  std::vector<std::string_view> passed;
  double largest_error = 0;
  std::string objection;
  std::string left_out;
  for (const SelfTestModel& model : models) {
    try {
      guarded([&] {
        const ForcedPlan plan(device, tactic, model);
        if (plan.is_taken()) {
          if (runs_kernels) largest_error = std::max(largest_error, plan.run());
          passed.push_back(model.name);
        } else {
          objection = plan.objection();
          left_out += text("; not {}: {}", model.name, objection);
        }
      });
    } catch (const Error& error) {
      return result(kFailed, text("{}: {}", model.name, error.what()));
    }
  }
  if (passed.empty()) return result(kNotApplicable, objection);
  return result(kPassed, text("{}; largest error {:.1e}{}", join(passed, ", "), largest_error, left_out));
}

}  // namespace temper
