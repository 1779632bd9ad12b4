// What a region's tactics must agree with, and beat: its parts, one after the other, each with its own best tactic.
#pragma once

#include <vector>

#include "backends/region_tactic.h"

namespace temper {

struct TuningTask;

inline constexpr std::string_view kSeparateSteps = "separate_steps";

/// `kernels` has one for each part. The parts outlive the result.
std::unique_ptr<Launch> run_in_turn(const std::vector<RegionPart>& parts,
                                    const std::vector<std::unique_ptr<Kernel>>& kernels, const Bindings& bindings);

/// It serves the tuner only, so no plan names it.
class SeparateSteps final : public Tactic {
 public:
  explicit SeparateSteps(std::vector<TuningTask*> parts) : parts_(std::move(parts)) {}

  std::string_view name() const override { return kSeparateSteps; }
  Proposal propose(const Problem& problem, const TacticContext& context) const override;
  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override;

 private:
  std::vector<TuningTask*> parts_;
};

}  // namespace temper
