// The ways into an engine that the command line and the tests need beyond the public ones.
#pragma once

#include "api/profiles.h"
#include "backends/device.h"
#include "temper/engine.h"

namespace temper {

/// Without the shapes, which come from the profiles.
ImportOptions import_options(const BuildOptions& options);

struct Decisions;

// The stages of a build.
EngineContents compile_model(const Importer& import, const Device& device, const BuildOptions& options,
                             Decisions& decisions);
/// The plan takes the place of any that `contents` has for this device and profile. `past` is as in `PlanOptions`.
void add_plan(EngineContents& contents, int profile, Device& device, const BuildOptions& options,
              const Plan* past = nullptr);
/// Every profile must have a plan for the device.
Engine load_planned(EngineContents contents, const std::shared_ptr<Device>& device);

/// Builds whatever `import` gives.
Engine build_imported(const Importer& import, const BuildOptions& options);

/// With the path in any error.
ByteSource open_source(const std::filesystem::path& path);

/// `temper::build` and `Engine::load` for a file that is open already. `path` is the one it was opened by.
Engine build_from(const ByteSource& source, const std::filesystem::path& path, const BuildOptions& options);
Engine load_from(const ByteSource& source, const LoadOptions& options);

/// Builds with untuned plans for a device that is not here. The result can be saved, but not run.
EngineContents build_for_absent(Device& target, const ByteSource& source, const std::filesystem::path& path,
                                BuildOptions options);

/// `Engine::save`. Returns the size of the file.
int64_t save_contents(const EngineContents& contents, const std::filesystem::path& path);
int64_t save_contents(const Engine& engine, const std::filesystem::path& path);

/// In strict mode, "auto" may not pass over a GPU that cannot be used.
std::string strict_device(const std::string& request);

/// Throws if `options` ask for what only a model allows, and not such an engine.
void refuse_model_options(Precision precision, bool is_refittable, const BuildOptions& options);

}  // namespace temper
