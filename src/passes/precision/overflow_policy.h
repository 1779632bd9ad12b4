// Which f16 tensors of an engine are watched for overflow while it runs.
#pragma once

#include <optional>

#include "ir/checks.h"
#include "passes/pipeline.h"

namespace temper {

/// For the graph as it was imported. Nothing if checks are off, or if these options narrow nothing to f16.
std::optional<OverflowPolicy> overflow_policy(const Graph& graph, const PassOptions& options);

}  // namespace temper
