// The driver. A build checks its options, imports the model, calibrates and runs the passes, which gives the portable
// graph; makes a plan for each profile; and loads those (load.h). build.cpp has the stages in that order.
#pragma once

#include <functional>

#include "backends/device.h"
#include "compiler/open_source.h"
#include "compiler/profiles.h"
#include "runtime/loaded_engine.h"
#include "temper/source.h"

namespace temper {

struct Calibration;

/// Without the shapes, which come from the profiles.
ImportOptions import_options(const BuildOptions& options);
/// Throws if `options` ask for what only a model allows, and not such an engine.
void refuse_model_options(Precision precision, bool is_refittable, const BuildOptions& options);

/// Contents without plans, which are the same whatever the device. `calibration` is as in `PassOptions`.
EngineContents compile_model(const Importer& import, const BuildOptions& options, Calibration& calibration);

std::function<bool(const StoredPlan&)> is_plan_for(const Device& device, int profile);
/// The plan takes the place of any that `contents` has for this device and profile. `past` is as in `PlanOptions`.
void add_plan(EngineContents& contents, int profile, Device& device, const BuildOptions& options,
              const Plan* past = nullptr);

/// Runs every stage. If the source is already an engine, it starts at planning.
LoadedEngine build_engine(const OpenSource& source, const BuildOptions& options);
LoadedEngine build_engine(const Importer& import, const BuildOptions& options);
/// Runs only the import.
ModelInfo describe_model(const OpenSource& source, const BuildOptions& options);

}  // namespace temper
