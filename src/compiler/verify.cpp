#include "compiler/verify.h"

#include <algorithm>
#include <cmath>

#include "backends/open_device.h"
#include "compiler/build.h"
#include "compiler/port_formats.h"
#include "compiler/quantized.h"
#include "compiler/samples.h"
#include "passes/precision/divergence.h"
#include "passes/precision/error_budget.h"
#include "passes/weight_quantization.h"
#include "support/tensors.h"

namespace temper {
namespace {

// What rounding alone is expected to stay within.
constexpr double kF32Tolerance = 1e-4;
constexpr double kF16Tolerance = 1e-2;
constexpr double kBF16Tolerance = 5e-2;
constexpr double kQuantizedTolerance = 0.2;

double default_tolerance(const LoadedEngine& engine, const BuildOptions& options) {
  const Graph& graph = engine.outline();
  const auto has = [&](DType dtype) {
    return std::any_of(graph.values.begin(), graph.values.end(),
                       [&](const ValueInfo& value) { return value.type.dtype == dtype; });
  };
  const bool rounds_weights = options.quantize_weights != WeightQuantization::kNone && has_quantized_weights(graph);
  const bool rounds_activations = engine.device().location().is_host() && may_quantize_activations(graph);
  if (is_quantized(graph) || rounds_weights || rounds_activations) return kQuantizedTolerance;
  const Precision precision = engine.interface().precision;
  if (precision == Precision::kBF16 || has(DType::kBF16)) return kBF16Tolerance;
  return precision != Precision::kFP32 || has(DType::kF16) ? kF16Tolerance : kF32Tolerance;
}

BuildOptions in_full_precision(BuildOptions options) {
  options.device = "cpu";
  options.time_budget_seconds = 0;
  options.precision = Precision::kFP32;
  options.io_type = IoType::kModel;
  options.fields = without_port_types(options.fields);
  options.layer_precisions.clear();
  options.max_error.reset();
  options.quantize = Quantization::kNone;
  options.quantize_weights = WeightQuantization::kNone;
  options.calibration = nullptr;
  options.calibration_stream = nullptr;
  options.calibration_cache.reset();
  options.memory_limit_bytes.reset();
  options.refittable = false;
  return options;
}

TensorMap outputs_by_name(const LoadedEngine& engine, const Tensors& outputs) {
  TensorMap named;
  for (int i = 0; i < count_of(engine.outputs); ++i) {
    const Tensor* rank = engine.rank_outputs.contains(i) ? &outputs[engine.rank_outputs.at(i)] : nullptr;
    named[engine.outputs[i].name] = as_result(engine.outputs[i], outputs[i], rank);
  }
  return named;
}

/// The network in FP32, which is only made when it is needed.
class Reference {
 public:
  Reference(const LoadedEngine& engine, const OpenSource* model, const BuildOptions& options)
      : engine_(engine),
        model_(model),
        options_(options),
        is_exact_(default_tolerance(engine, options) == kF32Tolerance) {}

  /// A quantised engine's own graph is no reference, since it already contains the quantisation error that is to be
  /// measured.
  bool exists() const { return model_ != nullptr || !is_quantized(engine_.outline()); }
  std::string description() const {
    const bool is_model = model_ != nullptr || (is_exact_ && !has_quantized_weights(engine_.outline()));
    return is_model ? "the model in FP32" : "the engine's own weights, computed in FP32";
  }

  TensorMap run(const Tensors& inputs) {
    return outputs_by_name(engine_, runner()(graph())(as_inputs_of(graph(), inputs)));
  }

  std::vector<LayerDifference> compare(const Tensors& inputs) {
    return compare_layers(engine_.held.copy().portable, runner_on(engine_.executables.front()->shared_device()),
                          graph(), runner(), inputs);
  }

 private:
  const Graph& graph() {
    if (graph_) return *graph_;
    const Graph portable = is_exact_ || model_ == nullptr
                               ? engine_.held.copy().portable
                               : build_engine(*model_, in_full_precision(options_)).held.copy().portable;
    return graph_.emplace(with_float_activations(widen_floats(portable)));
  }

  MakeRunner runner() const {
    // An FP32 CPU engine would be compared with its own kernels, so use the reference evaluator instead.
    if (is_exact_ && engine_.device().location().is_host()) return reference_runner;
    return runner_on(open_device("cpu", options_.threads));
  }

  const LoadedEngine& engine_;
  const OpenSource* model_;
  const BuildOptions& options_;
  bool is_exact_;
  std::optional<Graph> graph_;
};

[[noreturn]] void fail_without_reference(const LoadedEngine& engine, const TensorMap& expected) {
  std::vector<TensorInfo> lacking = engine.outputs;
  std::erase_if(lacking, [&](const TensorInfo& output) { return expected.contains(output.name); });
  fail(Code::kInvalidArgument,
       "the engine is quantised, and does not hold the model to compare {} with\n"
       "note: give the model's outputs with --expected, or verify the model with the options of the build",
       names_of(lacking));
}

/// NaNs agree with each other whatever the engine computed.
bool has_only_nans(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  return !values.empty() && std::all_of(values.begin(), values.end(), [](double value) { return std::isnan(value); });
}

std::vector<OutputCheck> check_outputs(const LoadedEngine& engine, const TensorMap& actual, const TensorMap& expected,
                                       double tolerance) {
  using enum OutputCheck::Verdict;
  const bool has_elements =
      std::ranges::any_of(expected, [](const auto& entry) { return entry.second.element_count() > 0; });
  std::vector<OutputCheck> checks;
  for (const TensorInfo& output : engine.outputs) {
    const Tensor got = actual.at(output.name).dense();
    const Tensor wanted = expected.at(output.name).dense();
    OutputCheck check{output.name, got.dtype(), got.shape(), wanted.shape(), output_error(got, wanted)};
    if (!(check.error <= tolerance)) {
      check.verdict = kFailed;
    } else if (!has_elements || has_only_nans(wanted)) {
      check.verdict = has_elements ? kAllNan : kEmpty;
    }
    checks.push_back(std::move(check));
  }
  return checks;
}

void find_layer_at_fault(const std::vector<LayerDifference>& layers, Verification& result) {
  const auto check_of = [](const LayerDifference& layer) {
    return LayerCheck{layer.layers, layer.op, layer.dtype, layer.error, layer.reference_peak};
  };
  result.has_compared_layers = true;
  const auto overflow = std::ranges::find_if(layers, &LayerDifference::overflows);
  if (overflow == layers.end() || (!is_narrow_float(overflow->dtype) && result.run_error.empty())) {
    const auto first = std::ranges::find_if(layers, [&](const auto& layer) { return layer.error > result.tolerance; });
    if (first != layers.end()) result.first_divergence = check_of(*first);
    return;
  }
  result.first_overflow = check_of(*overflow);
  std::vector<std::string>& names = result.layers_to_widen;
  for (const LayerDifference& layer : layers) {
    if (layer.layers.empty() || (!layer.lacks_range && &layer != &*overflow)) continue;
    if (std::ranges::find(names, layer.layers.front()) == names.end()) names.push_back(layer.layers.front());
  }
}

}  // namespace

Verification verify_run(const LoadedEngine& engine, const TensorMap& inputs, const std::function<TensorMap()>& run,
                        const OpenSource* model, const VerifyOptions& options) {
  if (!engine.states.empty())
    fail(Code::kUnsupported, "an engine with states cannot be verified\nnote: verify the model without --state");
  require_known_names(options.expected, engine.outputs, "output");
  for (const auto& [name, tensor] : options.expected)
    if (!tensor.location().is_host())
      fail(Code::kInvalidArgument, "the expected output {} must be on the host", quote(name));
  Verification result{.tolerance = options.tolerance.value_or(
                          options.build.max_error.value_or(default_tolerance(engine, options.build))),
                      .is_reduced_precision = default_tolerance(engine, options.build) != kF32Tolerance};
  if (!(result.tolerance >= 0))
    fail(Code::kInvalidArgument, "the tolerance is {}, but must be zero or more", result.tolerance);
  Reference reference(engine, model, options.build);
  const Tensors ordered = in_graph_order(engine.inputs, inputs);

  TensorMap actual;
  try {
    actual = run();
  } catch (const Error& error) {
    // A run stops at the first overflow that it meets. Comparing the layers finds every one that overflows.
    if (error.code() != Code::kInvalidArgument || !engine.interface().overflow || !reference.exists()) throw;
    result.run_error = error.what();
    find_layer_at_fault(reference.compare(ordered), result);
    if (!result.first_overflow) throw;
    return result;
  }

  TensorMap expected = options.expected;
  if (!expected.empty()) result.reference = "the expected outputs";
  if (expected.size() < engine.outputs.size()) {
    if (!reference.exists()) fail_without_reference(engine, expected);
    result.reference += (expected.empty() ? "" : " and, for the others, ") + reference.description();
    expected.merge(reference.run(ordered));
  }
  result.outputs = check_outputs(engine, actual, expected, result.tolerance);
  const auto count = [&](OutputCheck::Verdict verdict) {
    return std::ranges::count(result.outputs, verdict, &OutputCheck::verdict);
  };
  result.passed = count(OutputCheck::Verdict::kPassed) == std::ssize(result.outputs);
  if (count(OutputCheck::Verdict::kFailed) > 0 && reference.exists())
    find_layer_at_fault(reference.compare(ordered), result);
  return result;
}

}  // namespace temper
