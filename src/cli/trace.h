// A profile in the Trace Event format, which Perfetto and chrome://tracing open.
#pragma once

#include <filesystem>

#include "cli/timing.h"

namespace temper::cli {

/// Each step was timed by itself, so the slices are laid end to end.
void write_trace(const std::filesystem::path& path, const Engine& engine, const PlanInfo& plan, const Peaks& peaks);

}  // namespace temper::cli
