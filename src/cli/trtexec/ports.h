// The flags that give inputs and outputs their shapes, types and layouts, and the files that hold their elements.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/trtexec/flags.h"
#include "temper/engine.h"

namespace temper::cli {

/// Finding a model's ports takes an import, so it is only done where a flag needs them.
using PortSource = std::function<std::vector<TensorInfo>()>;

/// The shapes of one flag, by input. A name may hold a `*`.
Profile read_shapes(const Flags& flags, std::string_view flag, const PortSource& inputs);

/// From `--minShapes`, `--optShapes` and `--maxShapes`, which stand in for each other, and then `--shapes`.
std::vector<Profile> read_profiles(const Flags& flags, const PortSource& inputs);

/// `--inputIOFormats` and `--outputIOFormats`. The shapes of `engine` must be settled.
void apply_io_formats(const Flags& flags, EngineArguments& engine);

enum class FixedBatch : bool { kReplace, kKeep };

/// Gives the first axis of each of the model's inputs that range, on top of the shapes that `engine` has already.
void apply_batch(EngineArguments& engine, const Range& batch, FixedBatch fixed = FixedBatch::kReplace);

// These files hold the elements as they lie in memory, and nothing else.
Tensor read_raw_tensor(const std::string& path, const TensorInfo& port, const Tensor::Sizes& shape);
/// Into the current folder, as `NAME.ROLE.1.3.fp32.raw`.
void write_raw_tensor(const TensorInfo& port, std::string_view role, const Tensor& tensor);

}  // namespace temper::cli
