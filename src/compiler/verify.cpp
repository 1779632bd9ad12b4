#include "compiler/verify.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

#include "backends/open_device.h"
#include "compiler/build.h"
#include "compiler/quantized.h"
#include "compiler/samples.h"
#include "passes/paged_caches.h"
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
  options.port_types.clear();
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

Tensor copy_of(const Tensor& dense) {
  Tensor copy = Tensor::empty(dense.dtype(), dense.shape());
  if (copy.size_bytes() > 0) std::memcpy(copy.data(), dense.data(), copy.size_bytes());
  return copy;
}

TensorMap outputs_by_name(const LoadedEngine& engine, const Tensors& outputs) {
  TensorMap named;
  for (int i = 0; i < count_of(engine.outputs); ++i) {
    const Tensor* rank = engine.rank_outputs.contains(i) ? &outputs[engine.rank_outputs.at(i)] : nullptr;
    named[engine.outputs[i].name] = as_result(engine.outputs[i], outputs[i], rank);
  }
  return named;
}

/// The network in FP32, which is only made when it is needed. It carries states of its own from step to step.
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

  /// Sets the inputs for `run` and `compare`, which keep until the next call.
  void prepare(const Tensors& inputs) {
    if (!graph_) open();
    inputs_ = inputs;
    inputs_.resize(graph_->inputs.size());
    if (states_.count() == 0) return;
    outputs_.assign(graph_->outputs.size(), std::nullopt);
    if (memory_->is_restarted_by(inputs_, std::nullopt)) memory_->reset();
    memory_->lend(inputs_, outputs_);
    // Some are overwritten in place.
    for (Tensor& state : std::span(inputs_).last(states_.count())) state = copy_of(state);
  }

  TensorMap run() {
    const Tensors results = runner_(as_inputs_of(*graph_, inputs_));
    for (int i = count_of(results) - states_.count(); i < count_of(results); ++i) {
      if (!outputs_[i]) {
        outputs_[i] = copy_of(results[i]);
      } else if (results[i].size_bytes() > 0) {
        std::memcpy(outputs_[i]->data(), results[i].data(), results[i].size_bytes());
      }
    }
    if (states_.count() > 0) memory_->advance(outputs_);
    return outputs_by_name(engine_, results);
  }

  TensorMap read_states() { return memory_->read(); }

  /// Both graphs start from the reference's states. Nothing if they store those differently.
  std::optional<std::vector<LayerDifference>> compare() {
    const auto is_same = [](const StateSlot& a, const StateSlot& b) { return a.kind == b.kind && a.order == b.order; };
    if (!std::ranges::equal(states_.slots, engine_.interface().states.slots, is_same)) return std::nullopt;
    if (states_.unpaged_count() < states_.count() && !engine_.device().location().is_host()) return std::nullopt;
    return compare_layers(engine_.held.copy().portable, runner_on(engine_.executables.front()->shared_device()),
                          *graph_, make_runner(), inputs_);
  }

 private:
  void open() {
    EngineContents contents = is_exact_ || model_ == nullptr
                                  ? engine_.held.copy()
                                  : build_engine(*model_, in_full_precision(options_)).held.copy();
    graph_.emplace(with_float_activations(widen_floats(contents.portable)));
    states_ = std::move(contents.interface.states);
    cpu_ = open_device("cpu", options_.threads);
    memory_.emplace(*graph_, states_, *cpu_, [] {});
    runner_ = make_runner()(*graph_);
  }

  MakeRunner make_runner() const {
    // An FP32 CPU engine would be compared with its own kernels, so use the reference evaluator instead.
    if (!is_exact_ || !engine_.device().location().is_host()) return runner_on(cpu_);
    // `StateMemory` takes the pools of a paged cache to have the layout of its device.
    return [](const Graph& graph) { return reference_runner(lower_paged_attention(graph, Location())); };
  }

  const LoadedEngine& engine_;
  const OpenSource* model_;
  const BuildOptions& options_;
  bool is_exact_;
  std::shared_ptr<Device> cpu_;
  std::optional<Graph> graph_;
  Runner runner_;
  States states_;
  std::optional<StateMemory> memory_;
  Tensors inputs_;
  std::vector<std::optional<Tensor>> outputs_;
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

std::vector<OutputCheck> check_values(const std::vector<TensorInfo>& ports, const TensorMap& actual,
                                      const TensorMap& expected, double tolerance) {
  using enum OutputCheck::Verdict;
  const bool has_elements =
      std::ranges::any_of(expected, [](const auto& entry) { return entry.second.element_count() > 0; });
  std::vector<OutputCheck> checks;
  for (const TensorInfo& output : ports) {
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

int64_t count_verdicts(const std::vector<OutputCheck>& checks, OutputCheck::Verdict verdict) {
  return std::ranges::count(checks, verdict, &OutputCheck::verdict);
}

/// A step with nothing to compare, such as one whose outputs are still empty, counts only if no step has more.
void keep_worst(std::vector<OutputCheck>& worst, const std::vector<OutputCheck>& checks) {
  const auto badness = [](const OutputCheck& check) {
    return std::tuple(check.verdict == OutputCheck::Verdict::kFailed, check.verdict == OutputCheck::Verdict::kAllNan,
                      check.verdict == OutputCheck::Verdict::kPassed, check.error);
  };
  if (worst.empty()) worst = checks;
  for (size_t i = 0; i < checks.size(); ++i)
    if (badness(checks[i]) >= badness(worst[i])) worst[i] = checks[i];
}

class Verifier {
 public:
  Verifier(RunContext& context, const OpenSource* model, const VerifyOptions& options)
      : context_(context), engine_(context.engine()), reference_(engine_, model, options.build) {
    const double usual = default_tolerance(engine_, options.build);
    result_.tolerance = options.tolerance.value_or(options.build.max_error.value_or(usual));
    result_.is_reduced_precision = usual != kF32Tolerance;
    if (!(result_.tolerance >= 0))
      fail(Code::kInvalidArgument, "the tolerance is {}, but must be zero or more", result_.tolerance);
  }

  /// Whether nothing has failed so far.
  bool step(const TensorMap& inputs, TensorMap expected, bool is_last) {
    ++result_.steps;
    const Tensors ordered = in_graph_order(engine_.inputs, inputs);
    const std::optional<TensorMap> actual = run(inputs, ordered);
    if (!actual) return false;
    const bool lacks_outputs = expected.size() < engine_.outputs.size();
    if (lacks_outputs && !reference_.exists()) {
      if (is_last) fail_without_reference(engine_, expected);
      return true;
    }
    const bool needs_reference = lacks_outputs || (!engine_.states.empty() && reference_.exists());
    result_.reference = expected.empty() ? "" : "the expected outputs";
    if (needs_reference) {
      result_.reference += (expected.empty() ? "" : " and, for the others, ") + reference_.description();
      reference_.prepare(ordered);
      expected.merge(reference_.run());
      const std::vector<OutputCheck> states =
          check_values(engine_.states, context_.read_states(), reference_.read_states(), result_.tolerance);
      keep_worst(result_.states, states);
    }
    keep_worst(result_.outputs, check_values(engine_.outputs, *actual, expected, result_.tolerance));
    if (!has_failed()) return true;
    if (!reference_.exists()) return false;
    if (!needs_reference) reference_.prepare(ordered);
    diagnose();
    return false;
  }

  Verification finish() {
    result_.passed = result_.run_error.empty() && !has_failed() &&
                     count_verdicts(result_.outputs, OutputCheck::Verdict::kPassed) == std::ssize(result_.outputs);
    return std::move(result_);
  }

 private:
  /// Nothing after an overflow. A run stops at the first that it meets, but comparing the layers finds every one.
  std::optional<TensorMap> run(const TensorMap& inputs, const Tensors& ordered) {
    try {
      TensorMap outputs;
      context_.run(inputs, outputs, std::nullopt);
      return outputs;
    } catch (const Error& error) {
      if (error.code() != Code::kInvalidArgument || !engine_.interface().overflow || !reference_.exists()) throw;
      result_.run_error = error.what();
      reference_.prepare(ordered);
      diagnose();
      if (!result_.first_overflow) throw;
      result_.outputs.clear();
      result_.states.clear();
      return std::nullopt;
    }
  }

  bool has_failed() const {
    constexpr OutputCheck::Verdict kFailed = OutputCheck::Verdict::kFailed;
    return count_verdicts(result_.outputs, kFailed) + count_verdicts(result_.states, kFailed) > 0;
  }

  void diagnose() {
    if (const auto layers = reference_.compare()) find_layer_at_fault(*layers, result_);
  }

  RunContext& context_;
  const LoadedEngine& engine_;
  Reference reference_;
  Verification result_;
};

}  // namespace

Verification verify_steps(RunContext& context, std::span<const TensorMap> steps, const OpenSource* model,
                          const VerifyOptions& options) {
  if (steps.empty()) fail(Code::kInvalidArgument, "there is no step to verify");
  require_known_names(options.expected, context.engine().outputs, "output");
  for (const auto& [name, tensor] : options.expected)
    if (!tensor.location().is_host())
      fail(Code::kInvalidArgument, "the expected output {} must be on the host", quote(name));
  Verifier verifier(context, model, options);
  for (size_t index = 0; index < steps.size(); ++index) {
    const bool is_last = index + 1 == steps.size();
    const auto place = [&] { return steps.size() > 1 ? text("step {} of {}", index + 1, steps.size()) : ""; };
    const auto step = [&] { return verifier.step(steps[index], is_last ? options.expected : TensorMap(), is_last); };
    if (!at_place(place, step)) break;
  }
  return verifier.finish();
}

}  // namespace temper
