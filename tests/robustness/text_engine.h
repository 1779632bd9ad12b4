// Engines for the CPU from graphs written as text.
#pragma once

#include <string_view>

#include "api/build.h"
#include "ir/text.h"

namespace temper::testing {

inline BuildOptions untuned_on_cpu() {
  BuildOptions options;
  options.device = "cpu";
  options.threads = 2;
  options.time_budget_seconds = 0;
  options.use_timing_cache = false;
  return options;
}

inline Engine build_text(std::string_view graph_text) {
  return build_imported([&](const ImportOptions&) { return Model{parse_graph(graph_text)}; }, untuned_on_cpu());
}

}  // namespace temper::testing
