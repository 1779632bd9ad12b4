// Building from a graph that is in memory.
#pragma once

#include "compiler/profiles.h"
#include "temper/engine.h"

namespace temper {

/// Builds whatever `import` gives.
Engine build_imported(const Importer& import, const BuildOptions& options);

}  // namespace temper
