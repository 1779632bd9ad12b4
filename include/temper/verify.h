// Checking an engine's outputs against the same network in FP32 on the CPU, and finding the layer that is at fault.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "temper/engine.h"
#include "temper/source.h"

namespace temper {

struct VerifyOptions {
  /// What the engine was built from. Without a model, the reference is the engine's own graph and weights in FP32,
  /// which does not show the rounding of the weights, and which a quantised engine does not have.
  std::optional<Source> source;
  BuildOptions build;  ///< The options that the engine was built with.
  TensorMap expected;  ///< Host tensors that replace the reference for these outputs, at the last step.
  /// By default `build.max_error`, or else what rounding to the engine's types is expected to stay within.
  std::optional<double> tolerance;
};

struct OutputCheck {
  /// Outputs that are all NaN, or all empty, would match whatever the engine computed, so they do not count as a pass.
  enum class Verdict : std::uint8_t { kPassed, kFailed, kAllNan, kEmpty };

  std::string name;
  DType dtype = DType::kF32;
  Tensor::Sizes shape;
  Tensor::Sizes expected_shape;
  double error = 0;  ///< The relative error of floats, and for other types the share of the elements that differ.
  Verdict verdict = Verdict::kPassed;
};

/// How a value inside the engine compares with the reference's.
struct LayerCheck {
  std::vector<std::string> layers;  ///< The model's names for what computes it.
  std::string op;
  DType dtype = DType::kF32;
  double error = 0;
  double reference_peak = 0;  ///< The largest finite magnitude in the reference.
};

struct Verification {
  bool passed = false;
  double tolerance = 0;
  bool is_reduced_precision = false;
  std::string reference;             ///< What the outputs were compared with, in words.
  std::vector<OutputCheck> outputs;  ///< In the engine's order. There are none after a `run_error`.
  std::vector<OutputCheck> states;   ///< In the engine's order, if there is a reference.
  /// How many ran. Each check above is from the step at which it was worst, and a step that fails is the last.
  int steps = 0;
  std::string run_error;  ///< The message of a run that an overflow stopped.

  /// Layers are compared after a failure, if there is a reference. At most one of the next two is then set.
  bool has_compared_layers = false;
  std::optional<LayerCheck> first_overflow;
  std::optional<LayerCheck> first_divergence;
  /// After an overflow: the layers whose values are out of their type's range.
  std::vector<std::string> layers_to_widen;
};

/// Runs the steps of one sequence, whose inputs are on the host, and compares the outputs and the states after each.
/// Values that differ are a result, and not an error.
TEMPER_API Verification verify(const Engine& engine, std::span<const TensorMap> steps,
                               const VerifyOptions& options = {});
/// One step; or for an engine with states, unless outputs are `expected`, those of `make_up_steps`.
TEMPER_API Verification verify(const Engine& engine, const TensorMap& inputs, const VerifyOptions& options = {});

/// The inputs of a short sequence, or of one step if the engine has no states. The first step is `first`, and what that
/// lacks is made up as by `add_missing_inputs`. Later steps vary its values: a decoder gets one token, under a mask
/// that grows.
TEMPER_API std::vector<TensorMap> make_up_steps(const Engine& engine, const Profile& sizes, const TensorMap& first);

}  // namespace temper
