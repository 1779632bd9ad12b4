// Refitting. A refittable engine keeps its model and the options that it was built with. A refit compiles that model
// again with other weights, and takes the old plans' tactics, so it matches a fresh build even where weights were
// folded together.
#pragma once

#include "compiler/open_source.h"
#include "runtime/loaded_engine.h"

namespace temper {

/// Contents without plans, which `refit` can work on.
EngineContents compile_refittable(const OpenSource& model, const BuildOptions& options);

/// These implement `temper::refit` and `temper::refit_from`.
LoadedEngine refit_weights(const LoadedEngine& engine, const TensorMap& weights);
LoadedEngine refit_model(const LoadedEngine& engine, const OpenSource& model,
                         const std::optional<std::filesystem::path>& weights);

}  // namespace temper
