// What a trtexec command line asks for, in Temper's terms.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"

namespace temper::cli {

struct TrtexecRequest {
  EngineArguments engine;
  bool loads_engine = false;
  /// Of a Caffe or UFF model, whose inputs all have the batch on their first axis.
  std::optional<Range> implicit_batch;
  bool int8 = false;
  std::string save_engine;

  bool skip_inference = false;
  Profile run_sizes;
  std::map<std::string, std::string> input_files;  ///< Of raw elements, by input.
  TimingArguments timing{.duration_seconds = 3};
  std::optional<bool> transfers;  ///< Whether to time copies to and from the device. By default, only a GPU's.

  bool dump_output = false;
  bool dump_profile = false;
  bool dump_layer_info = false;
  std::string export_output;
  std::string export_profile;
  std::string export_layer_info;
  std::string export_times;
};

/// Logs a note for each flag that means nothing here, and throws for one whose effect Temper cannot give.
TrtexecRequest parse_trtexec_flags(const std::vector<std::string>& arguments);

std::string trtexec_help();

enum class FixedBatch : bool { kReplace, kKeep };

/// Gives the first axis of each of the model's inputs that range, on top of the shapes that `engine` has already.
void apply_batch(EngineArguments& engine, const Range& batch, FixedBatch fixed = FixedBatch::kReplace);

/// Quantises a model that is not quantised yet. Without a calibration cache the ranges are those of random inputs.
void apply_int8(EngineArguments& engine);

}  // namespace temper::cli
