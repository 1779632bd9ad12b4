#include <algorithm>
#include <cmath>

#include "api/boundary.h"
#include "api/build.h"
#include "api/quantized.h"
#include "api/samples.h"
#include "api/state.h"
#include "backends/open_device.h"
#include "cli/inputs.h"
#include "cli/open_engine.h"
#include "cli/terminal.h"
#include "engine/container.h"
#include "passes/precision/divergence.h"
#include "passes/precision/error_budget.h"
#include "support/tensors.h"

namespace temper::cli {
namespace {

// What rounding alone is expected to stay within.
constexpr double kF32Tolerance = 1e-4;
constexpr double kF16Tolerance = 1e-2;
constexpr double kBF16Tolerance = 5e-2;
constexpr double kQuantizedTolerance = 0.2;

double default_tolerance(const LoadedEngine& engine) {
  const Graph& graph = engine.outline();
  const auto has = [&](DType dtype) {
    return std::any_of(graph.values.begin(), graph.values.end(),
                       [&](const ValueInfo& value) { return value.type.dtype == dtype; });
  };
  if (is_quantized(graph)) return kQuantizedTolerance;
  const Precision precision = engine.interface().precision;
  if (precision == Precision::kBF16 || has(DType::kBF16)) return kBF16Tolerance;
  return precision != Precision::kFP32 || has(DType::kF16) ? kF16Tolerance : kF32Tolerance;
}

struct Reference {
  Graph graph;
  MakeRunner make_runner;
  std::string description;
};

EngineArguments in_full_precision(const EngineArguments& arguments) {
  EngineArguments wide = arguments;
  wide.build.device = "cpu";
  wide.build.time_budget_seconds = 0;
  wide.build.precision = Precision::kFP32;
  wide.build.io_type = IoType::kModel;
  wide.build.layer_precisions.clear();
  wide.build.max_error.reset();
  wide.build.quantize = Quantization::kNone;
  wide.build.calibration_cache.reset();
  wide.build.refittable = false;
  wide.calibration.clear();
  return wide;
}

Reference reference_for(const Engine& engine, const EngineArguments& arguments) {
  const LoadedEngine& loaded = *engine.state().loaded;
  const bool is_exact = default_tolerance(loaded) == kF32Tolerance;
  // The CPU's kernels cannot be their own check.
  const MakeRunner make_runner = is_exact && loaded.device().location().is_host()
                                     ? reference_runner
                                     : runner_on(open_device("cpu", arguments.build.threads));
  if (is_exact) return {widen_floats(loaded.held.copy().portable), make_runner, "the model in FP32"};
  if (starts_like_engine(open_source(arguments.file))) {
    return {widen_floats(loaded.held.copy().portable), make_runner, "the engine's own weights, computed in FP32"};
  }
  const Engine wide = open_engine(in_full_precision(arguments));
  return {widen_floats(wide.state().loaded->held.copy().portable), make_runner, "the model in FP32"};
}

TensorMap by_name(const LoadedEngine& engine, const Tensors& outputs) {
  TensorMap named;
  for (int i = 0; i < count_of(engine.outputs); ++i) {
    const Tensor* rank = engine.rank_outputs.contains(i) ? &outputs[engine.rank_outputs.at(i)] : nullptr;
    named[engine.outputs[i].name] = as_result(engine.outputs[i], outputs[i], rank);
  }
  return named;
}

/// NaNs agree with each other whatever the engine computed.
bool has_only_nans(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  return !values.empty() && std::all_of(values.begin(), values.end(), [](double value) { return std::isnan(value); });
}

struct Verdicts {
  int failed = 0;
  int not_compared = 0;
};

Verdicts print_errors(const Engine& engine, const TensorMap& actual, const TensorMap& expected, double tolerance) {
  const bool has_elements =
      std::any_of(expected.begin(), expected.end(), [](const auto& entry) { return entry.second.element_count() > 0; });
  std::vector<Row> rows = {{"output", "type", "error", ""}};
  Verdicts verdicts;
  for (const TensorInfo& output : engine.outputs()) {
    const Tensor got = actual.at(output.name).dense();
    const Tensor wanted = expected.at(output.name).dense();
    const double error = output_error(got, wanted);
    std::string verdict = "ok";
    if (!(error <= tolerance)) {
      ++verdicts.failed;
      verdict = got.shape() != wanted.shape() ? "FAILED: expected the shape " + bracketed(wanted.shape()) : "FAILED";
    } else if (!has_elements || has_only_nans(wanted)) {
      ++verdicts.not_compared;
      verdict = has_elements ? "NOT COMPARED: both are all NaN" : "NOT COMPARED: both are empty";
    }
    rows.push_back(
        {printable(output.name), text("{}{}", got.dtype(), bracketed(got.shape())), text("{:.1e}", error), verdict});
  }
  print_table("llrl", rows);
  return verdicts;
}

/// A quantised engine's graph has the error of quantising in it, so that would compare equal however large it is.
bool has_reference(const LoadedEngine& engine, const EngineArguments& arguments) {
  return !is_quantized(engine.outline()) || !starts_like_engine(open_source(arguments.file));
}

[[noreturn]] void fail_without_reference(const Engine& engine, const TensorMap& expected) {
  std::vector<TensorInfo> lacking = engine.outputs();
  std::erase_if(lacking, [&](const TensorInfo& output) { return expected.contains(output.name); });
  fail(Code::kInvalidArgument,
       "the engine is quantised, and does not hold the model to compare {} with\n"
       "note: give the model's outputs with --expected, or verify the model with the options of the build",
       names_of(lacking));
}

std::string layer_text(const LayerDifference& layer) {
  return layer.layers.empty() ? "a " + layer.op : text("{} ({})", quote(layer.layers.front()), layer.op);
}

/// The option, quoted for a shell.
std::string widening_option(const std::string& layer) {
  std::string escaped;
  for (const char c : printable(layer)) escaped += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return text("--layer-precision '{}=fp32'", escaped);
}

void print_overflow(const LayerDifference& first, const std::vector<LayerDifference>& layers) {
  constexpr std::size_t kMostOptions = 8;
  print_line("first overflow: layer {} gives infinities or NaNs in {}; in FP32 it reaches {:.3g}", layer_text(first),
             first.dtype, first.reference_peak);
  std::vector<std::string> options;
  for (const LayerDifference& layer : layers) {
    if (layer.layers.empty() || (!layer.lacks_range && &layer != &first)) continue;
    const std::string option = widening_option(layer.layers.front());
    if (std::find(options.begin(), options.end(), option) == options.end()) options.push_back(option);
  }
  print_line("to fix it, build with --calibration PATH, which keeps each layer that overflows on those inputs in FP32");
  if (!options.empty() && options.size() <= kMostOptions) print_line("or with {}", join(options, " "));
}

void print_diagnosis(const std::vector<LayerDifference>& layers, double tolerance, bool is_reduced) {
  const auto overflow = std::find_if(layers.begin(), layers.end(), [](const auto& layer) { return layer.overflows; });
  if (overflow != layers.end() && is_narrow_float(overflow->dtype)) return print_overflow(*overflow, layers);
  const auto first =
      std::find_if(layers.begin(), layers.end(), [&](const auto& layer) { return layer.error > tolerance; });
  if (first == layers.end()) return print_line("no layer is further than {:g} from the same layer in FP32", tolerance);
  print_line("first divergence: layer {} has an error of {:.1e} in {}", layer_text(*first), first->error, first->dtype);

  if (is_reduced) {
    print_line("to fix it, build with --calibration PATH --max-error {:g}, which widens the most sensitive layers",
               tolerance);
  }
}

std::vector<LayerDifference> compare_with(const Reference& reference, const Engine& engine,
                                          const EngineArguments& arguments, const Tensors& inputs) {
  const MakeRunner on_device = runner_on(open_device(engine.device(), arguments.build.threads));
  return compare_layers(engine.state().loaded->held.copy().portable, on_device, reference.graph, reference.make_runner,
                        inputs);
}

/// A run stops at the first overflow that it meets. Comparing the layers finds all that lack the range.
TensorMap run_and_explain_overflow(const Engine& engine, const EngineArguments& arguments, const TensorMap& given) {
  try {
    return engine.run(given);
  } catch (const Error& error) {
    const LoadedEngine& loaded = *engine.state().loaded;
    if (error.code() != Code::kInvalidArgument || !loaded.interface().overflow || !has_reference(loaded, arguments))
      throw;
    const std::vector<LayerDifference> layers =
        compare_with(reference_for(engine, arguments), engine, arguments, in_graph_order(engine.inputs(), given));
    if (const auto first = std::ranges::find_if(layers, &LayerDifference::overflows); first != layers.end())
      print_overflow(*first, layers);
    throw;
  }
}

}  // namespace

void verify_command(const VerifyArguments& arguments) {
  Profile sizes = arguments.engine.profile;
  const Engine engine = open_engine(arguments.engine, &sizes);
  const LoadedEngine& loaded = *engine.state().loaded;
  if (!engine.states().empty())
    fail(Code::kUnsupported, "an engine with states cannot be verified\nnote: verify the model without --state");
  TensorMap given = read_inputs(engine, arguments.inputs);
  if (!arguments.expected.empty() && given.size() < engine.inputs().size()) {
    throw UsageError("--expected needs an --input for each input");
  }
  add_missing_inputs(engine, sizes, given);
  const TensorMap actual = run_and_explain_overflow(engine, arguments.engine, given);
  const Tensors inputs = in_graph_order(engine.inputs(), given);
  const double tolerance =
      arguments.tolerance.value_or(arguments.engine.build.max_error.value_or(default_tolerance(loaded)));

  std::optional<Reference> reference;
  TensorMap expected = read_expected_outputs(engine, arguments.expected);
  std::string against = expected.empty() ? "" : "the expected outputs";
  if (expected.size() < engine.outputs().size()) {
    if (!has_reference(loaded, arguments.engine)) fail_without_reference(engine, expected);
    reference = reference_for(engine, arguments.engine);
    expected.merge(by_name(loaded, reference->make_runner(reference->graph)(as_inputs_of(reference->graph, inputs))));
    against += (against.empty() ? "" : " and, for the others, ") + reference->description;
  }
  print_line("{} on {} against {}, with a tolerance of {:g}", precision_name(engine.precision()), engine.device(),
             against, tolerance);
  const auto [failures, not_compared] = print_errors(engine, actual, expected, tolerance);
  if (failures == 0 && not_compared > 0)
    fail(Code::kInvalidArgument, "{} of {} outputs had nothing to compare\nnote: give typical inputs with --input",
         not_compared, expected.size());
  if (failures == 0) return;

  if (has_reference(loaded, arguments.engine)) {
    if (!reference) reference = reference_for(engine, arguments.engine);
    print_diagnosis(compare_with(*reference, engine, arguments.engine, inputs), tolerance,
                    default_tolerance(loaded) != kF32Tolerance);
  }
  fail(Code::kInvalidArgument, "{} of {} outputs {} not within the tolerance", failures, expected.size(),
       failures == 1 ? "is" : "are");
}

}  // namespace temper::cli
