// A plan: a portable graph lowered for one kind of device. It is plain data, and a cache: it can always be made again.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace temper {

/// Raised whenever the meaning of a stored plan changes: fusion, a tactic's name or a configuration.
inline constexpr int kPlanVersion = 1;

/// What the builder learnt of one candidate.
struct Trial {
  std::string tactic;
  std::string config;
  double time_us = 0;    ///< 0 if it was not timed.
  std::string rejected;  ///< Why the tactic declined, or the builder rejected it.
};

struct Footprint;

struct Plan {
  std::string device_fingerprint;
  /// As `fuse` gives it, with a tactic in every step. Its weights are those of the portable graph, or views of them.
  Graph graph;
  bool allow_tf32 = false;
  Bindings typical;  ///< The sizes that it was tuned for.
  std::map<std::uint64_t, std::shared_ptr<const std::string>> code;
  /// By the steps' `problem_key`.
  std::map<std::uint64_t, std::vector<Trial>> trials;
  /// Of the engine so far, if the plan was made to fit a memory limit. It is not stored.
  std::shared_ptr<const Footprint> footprint;
};

}  // namespace temper
