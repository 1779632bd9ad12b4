// The tactics of a plan, for a graph that differs from the plan's in the values of its weights.
//
// Other values can change the steps: a bias that was zero is now added, and a weight of one element is part of a step.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "ir/checks.h"
#include "ir/ops/step.h"
#include "plan/plan.h"

namespace temper {

/// Refers to the plan, which must outlive it. It reads none of the plan's weights.
class PastChoices {
 public:
  explicit PastChoices(const Plan& plan);

  /// The step with that `problem_key`, or else one with the same GEMM or attention as `step`, or else null.
  const Step* closest(std::uint64_t key, const Step& step) const;

  /// The plan for `portable`, if every step of that is one that the plan has. It needs no device.
  std::optional<Plan> carry_over(const Graph& portable, const std::optional<OverflowPolicy>& overflow = {}) const;

 private:
  void collect(const Graph& graph);
  void note_convs(const Graph& body);
  Graph with_choices(Graph graph, bool& is_whole) const;

  const Plan* plan_;
  std::map<std::uint64_t, const Step*> by_problem_;
  std::map<std::uint64_t, const Step*> by_core_;
  bool has_transposed_conv_ = false;
  bool has_channel_slices_ = false;
  bool has_regions_ = false;
};

}  // namespace temper
