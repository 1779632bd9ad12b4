// Refitting. A refittable engine keeps its model and the options that it was built with. A refit compiles that model
// again with other weights, and takes the old plans' tactics, so it gives what a build gives whatever was folded.
#pragma once

#include "api/profiles.h"
#include "backends/device.h"
#include "import/format.h"
#include "temper/engine.h"

namespace temper {

/// Contents without plans, which `refit` can work on.
EngineContents compile_refittable(const ModelSource& model, const Device& device, const BuildOptions& options);

}  // namespace temper
