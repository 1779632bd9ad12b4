// The last stage of the passes: from a simplified f32 graph to the types that the options ask for.
#pragma once

#include <functional>

#include "passes/pipeline.h"

namespace temper {

/// `tidy` folds and cancels casts. The layers that samples or the error budget keep wide are named in the log.
Graph choose_precision(Graph graph, const PassOptions& options, const std::function<Graph(Graph)>& tidy);

}  // namespace temper
