// From trtexec's flags to an engine, and to the inputs that it is run on.
#pragma once

#include "cli/commands.h"
#include "cli/trtexec/flags.h"
#include "temper/engine.h"

namespace temper::cli {

/// The file, the device and the plugins, which this loads. For a model, also how to build it.
EngineArguments read_engine_arguments(const Flags& flags);

/// Builds or loads, refits and saves.
Engine prepare_engine(const Flags& flags, const EngineArguments& arguments);

/// Random ones, of the shapes that the flags ask for.
TensorMap make_up_inputs(const Flags& flags, const Engine& engine);
/// With the contents of the files of `--loadInputs`.
TensorMap with_loaded_inputs(const Flags& flags, const Engine& engine, TensorMap inputs);

}  // namespace temper::cli
