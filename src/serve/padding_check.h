// Deciding, before a model serves, that the padding asked for changes no answer.
#pragma once

#include "serve/warm_up.h"

namespace temper::serve {

/// Those of `options.buckets` that the engine has. Where the graph does not prove that padding is harmless but has a
/// mask, padded runs are compared with unpadded ones. Throws `kInvalidArgument` if neither shows it.
PaddedDims check_padding(std::string_view model, const Engine& engine, TimedContext& timed,
                         const ModelOptions& options);

/// Whether an input has that open dimension after its first.
bool has_paddable_dim(const TensorInfo& input, const std::string& dim);

}  // namespace temper::serve
