// The tensors to run an engine on.
#pragma once

#include "cli/commands.h"
#include "temper/engine.h"

namespace temper::cli {

/// A file goes to the input that the argument names, or else to the one that the file names, or else to the first
/// that has none.
TensorMap read_inputs(const Engine& engine, const InputArguments& arguments);

/// The same for files that hold outputs.
TensorMap read_expected_outputs(const Engine& engine, const std::vector<std::string>& files);

/// The same for an engine's named weights, where a tensor without a name is an error.
TensorMap read_named_weights(const Engine& engine, const std::vector<std::string>& files);

/// Each file of `--calibration` is one sample, and so holds all the inputs. A folder stands for its tensor and image
/// files, by name, and the log says what else it has.
void read_samples(const std::vector<TensorInfo>& inputs, const EngineArguments& arguments, const AddSample& add);

}  // namespace temper::cli
