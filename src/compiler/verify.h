// The implementation of `temper/verify.h`.
#pragma once

#include <span>

#include "compiler/open_source.h"
#include "runtime/run_context.h"
#include "temper/verify.h"

namespace temper {

/// `context` has not run yet. `model` is null, or else what `options.source` holds.
Verification verify_steps(RunContext& context, std::span<const TensorMap> steps, const OpenSource* model,
                          const VerifyOptions& options);

}  // namespace temper
