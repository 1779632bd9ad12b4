// The implementation of `temper/verify.h`.
#pragma once

#include <functional>

#include "compiler/open_source.h"
#include "runtime/loaded_engine.h"
#include "temper/verify.h"

namespace temper {

/// `run` gives the engine's outputs for `inputs`. `model` is null, or else what `options.source` holds.
Verification verify_run(const LoadedEngine& engine, const TensorMap& inputs, const std::function<TensorMap()>& run,
                        const OpenSource* model, const VerifyOptions& options);

}  // namespace temper
