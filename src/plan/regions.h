// Finding the runs of steps that could be regions (`loop/region.h`), and replacing some of them.
#pragma once

#include <functional>
#include <span>

#include "ir/graph.h"

namespace temper {

/// Whether steps that follow each other in a plan are worth posing as a region.
using RegionFilter = std::function<bool(std::span<const Node* const> steps)>;

struct RegionSite {
  /// Its operands are values of the graph, but it is not among the graph's nodes. It has no tactic.
  Node region;
  std::vector<const Node*> parts;
};

/// Each run of steps that the filter passes. They may overlap. Subgraphs are not entered.
std::vector<RegionSite> find_region_sites(const Graph& fused, const RegionFilter& filter);

/// Replaces the steps of the sites that gain the most in sum, and do not overlap. `gains` has one figure for each site.
Graph with_regions(const Graph& fused, const std::vector<RegionSite>& sites, const std::vector<double>& gains);

}  // namespace temper
