// From a command's file to a running engine.
#pragma once

#include "cli/commands.h"
#include "temper/files.h"
#include "temper/source.h"

namespace temper::cli {

/// The results refer to `arguments`, which must outlive them.
BuildOptions build_options(const EngineArguments& arguments);

/// Throws if a command on that model will not be able to write `path`, which is empty if it is not asked for.
void check_output(const EngineArguments& arguments, const std::string& path, OutputKind kind = OutputKind::kOther);

/// Loads an engine, or builds a model. An engine's shapes are settled, so for one `--shape` and `--dim` are put in
/// `sizes_to_run`, or without that are an error.
Engine open_engine(const EngineArguments& arguments, Profile* sizes_to_run = nullptr);
/// The same where `arguments.file` is open already.
Engine open_engine(const Source& source, const EngineArguments& arguments, Profile* sizes_to_run);

}  // namespace temper::cli
