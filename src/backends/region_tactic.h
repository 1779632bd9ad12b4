// How a back end offers to run several neighbouring steps as one kernel. The builder poses each run of steps that a
// tactic may take as a region (`loop/region.h`), checks and times the candidates against the separate steps, and keeps
// whichever is faster.
#pragma once

#include "backends/tactic.h"
#include "loop/region.h"

namespace temper {

inline constexpr int kMostRegionParts = 4;

/// Only these tactics are asked about regions. They are asked about plain steps too.
class RegionTactic : public Tactic {
 public:
  /// A quick look at the forms of neighbouring steps, before `propose` sees how they are connected.
  virtual bool may_take(std::span<const Problem* const> steps) const = 0;
  /// Whether it takes regions in which the result of an earlier part is an output too.
  virtual bool stores_intermediates() const { return false; }

 protected:
  /// Empty unless the problem is such a region as the two above allow.
  std::vector<RegionPart> parts_if_taken(const Problem& problem) const {
    std::vector<RegionPart> parts = is_region(problem) ? parts_of(problem) : std::vector<RegionPart>();
    std::vector<const Problem*> steps;
    steps.reserve(parts.size());
    for (const RegionPart& part : parts) steps.push_back(&part.problem);
    if (parts.size() < 2 || !may_take(steps)) return {};
    if (problem.outputs.size() > steps.back()->outputs.size() && !stores_intermediates()) return {};
    return parts;
  }
};

/// Makes a part's arguments of its region's, without allocating.
class PartArguments {
 public:
  PartArguments(const RegionPart& part, bool is_last)
      : part_(&part), is_last_(is_last), inputs_(part.inputs.size()), outputs_(part.problem.outputs.size()) {}

  /// `intermediates` are the buffers that follow the region's inputs. Those that are missing, and no outputs, are null.
  Arguments of(const Arguments& region, std::span<void* const> intermediates = {}) {
    const auto address = [&](size_t buffer) -> void* {
      if (buffer < region.inputs.size()) return region.inputs[buffer];
      for (size_t i = 0; i < part_->region_outputs.size(); ++i)
        if (static_cast<size_t>(part_->region_outputs[i]) == buffer) return region.outputs[i];
      buffer -= region.inputs.size();
      return buffer < intermediates.size() ? intermediates[buffer] : nullptr;
    };
    for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i] = address(part_->inputs[i]);
    for (size_t i = 0; i < outputs_.size(); ++i)
      outputs_[i] = is_last_ ? region.outputs[i] : address(part_->first_output + i);
    return {inputs_, outputs_, region.workspace, region.status};
  }
  /// Changes an input of what `of` gave.
  void set_input(int input, void* address) { inputs_[input] = address; }

 private:
  const RegionPart* part_;
  bool is_last_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace temper
