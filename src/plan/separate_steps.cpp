#include "plan/separate_steps.h"

#include <algorithm>

#include "plan/tuner.h"

namespace temper {
namespace {

/// The intermediate results lie at the end of the workspace, whose start the parts use in turn.
class SeparateLaunches final : public Launch {
 public:
  SeparateLaunches(const std::vector<RegionPart>& parts, const std::vector<std::unique_ptr<Kernel>>& kernels,
                   const Bindings& bindings) {
    constexpr int64_t kAlignment = 256;
    for (size_t i = 0; i < parts.size(); ++i) {
      launches_.push_back(kernels[i]->bind(bindings));
      arguments_.emplace_back(parts[i], i + 1 == parts.size());
      size_bytes_ = std::max(size_bytes_, launches_[i]->workspace_bytes());
    }
    for (const RegionPart& part : std::span(parts).first(parts.size() - 1)) {
      for (const TensorType& type : part.problem.outputs) {
        offsets_.push_back(round_up(size_bytes_, kAlignment));
        size_bytes_ = checked_add(offsets_.back(), size_bytes(type).evaluate(bindings));
      }
    }
    intermediates_.resize(offsets_.size());
  }

  int64_t workspace_bytes() const override { return size_bytes_; }

  void run(const Arguments& arguments, Stream& stream) override {
    for (size_t i = 0; i < offsets_.size(); ++i)
      intermediates_[i] = static_cast<char*>(arguments.workspace) + offsets_[i];
    for (size_t i = 0; i < launches_.size(); ++i)
      launches_[i]->run(arguments_[i].of(arguments, intermediates_), stream);
  }

 private:
  std::vector<std::unique_ptr<Launch>> launches_;
  std::vector<PartArguments> arguments_;
  Ints offsets_;
  std::vector<void*> intermediates_;
  int64_t size_bytes_ = 0;
};

struct SeparateKernels final : Kernel {
  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return run_in_turn(parts, kernels, bindings);
  }

  std::vector<RegionPart> parts;
  std::vector<std::unique_ptr<Kernel>> kernels;
};

}  // namespace

std::unique_ptr<Launch> run_in_turn(const std::vector<RegionPart>& parts,
                                    const std::vector<std::unique_ptr<Kernel>>& kernels, const Bindings& bindings) {
  return std::make_unique<SeparateLaunches>(parts, kernels, bindings);
}

Proposal SeparateSteps::propose(const Problem& /*problem*/, const TacticContext& /*context*/) const {
  Candidate all;
  for (const TuningTask* part : parts_) all.estimate_us += part->choices.by_estimate[0].candidate.estimate_us;
  return {{all}};
}

std::unique_ptr<Kernel> SeparateSteps::compile(const Problem& problem, std::string_view /*config*/,
                                               const TacticContext& context, CodeCache& /*code*/) const {
  auto separate = std::make_unique<SeparateKernels>();
  separate->parts = parts_of(problem);
  for (size_t i = 0; i < parts_.size(); ++i) {
    // A task's own code is already compiled, but its weights may be those of another layer.
    Problem& part = separate->parts[i].problem;
    std::vector<std::optional<Tensor>> weights = std::move(part.constants);
    part = parts_[i]->problem;
    part.constants = std::move(weights);
    separate->kernels.push_back(compile_first(parts_[i]->ranking(), part, context, parts_[i]->code).kernel);
  }
  return separate;
}

}  // namespace temper
