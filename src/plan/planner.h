// Making a plan: fusion, then a tactic for each step.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

#include "backends/device.h"
#include "ir/checks.h"
#include "plan/memory_limit.h"
#include "plan/plan.h"

namespace temper {

struct PlanOptions {
  bool allow_tf32 = false;
  /// The sizes to tune for. Symbols that are left out get a guess within their bounds.
  Bindings typical;
  /// Timing stops after this long, and the remaining steps get their untuned choice. Zero times nothing.
  double tuning_budget_seconds = 40;
  /// Read, and then extended. Without one, nothing is remembered.
  std::optional<std::filesystem::path> timing_cache;
  /// The content of such a file, in its place.
  std::string* timing_cache_content = nullptr;
  /// Machine code from earlier builds, to which this one adds.
  CodeCache* kept_code = nullptr;
  /// A plan for the same network with other weights. If set, its tactics are taken, and nothing is timed.
  const Plan* past = nullptr;
  /// Other plans of the engine multiply by the same weights, which must not be packed once for each.
  bool shares_weights = false;
  /// A row must be rounded alike however many there are, wherever some tactic but the loop can do that.
  bool is_batch_invariant = false;
  /// Only these tactics are considered, besides the loop tactic. Empty means all.
  std::vector<std::string> tactics;
  /// Called often, on the calling thread. It may throw to stop the build.
  std::function<void(std::string_view stage, int done, int total)> progress;
  /// Holds for the plan, and for the timing of its candidates.
  std::optional<MemoryLimit> memory_limit;
  /// Without one, no step checks for overflow.
  std::optional<OverflowPolicy> overflow;
};

/// `graph` is as `graph_for_device` gives it.
Plan make_plan(const Graph& graph, Device& device, const PlanOptions& options);

/// Where the timing cache is by default: under `$XDG_CACHE_HOME` or `~/.cache`. Nothing if there is no such place.
std::optional<std::filesystem::path> default_timing_cache();

}  // namespace temper
