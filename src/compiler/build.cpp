#include "compiler/build.h"

#include <algorithm>

#include "backends/cuda/cuda_device.h"
#include "backends/open_device.h"
#include "compiler/calibration_cache.h"
#include "compiler/calibration_samples.h"
#include "compiler/camera.h"
#include "compiler/footprint.h"
#include "compiler/load.h"
#include "compiler/option_entries.h"
#include "compiler/port_formats.h"
#include "compiler/quantized.h"
#include "compiler/refit.h"
#include "engine/kernel_cache.h"
#include "ir/ops.h"
#include "ir/rebuild.h"
#include "passes/paged_caches.h"
#include "passes/pipeline.h"
#include "passes/ports.h"
#include "passes/precision/calibration.h"
#include "passes/precision/overflow_policy.h"
#include "passes/shared_buffers.h"
#include "plan/batch_split.h"
#include "plan/device_graph.h"
#include "plan/guarded_views.h"
#include "plan/planner.h"
#include "plan/typical_sizes.h"
#include "runtime/profiles.h"
#include "support/cores.h"
#include "support/interruption.h"
#include "support/log.h"

namespace temper {
namespace {

void report_progress(const BuildOptions& options, std::string_view stage, int done = 0, int total = 1) {
  if (!options.progress) return;
  Interruptible::set_check([&options, name = std::string(stage), done, total] {
    if (!options.progress(name, done, total)) fail(Code::kCancelled, "the build was cancelled");
  });
}

[[noreturn]] void refuse_change(const OptionEntry& option) {
  std::string what(option.changes.empty() ? option.member : option.changes);
  std::ranges::replace(what, '_', ' ');
  fail(Code::kInvalidArgument, "this is an engine, so its {} cannot change\nnote: build from the model instead", what);
}

std::vector<Layout> layouts_of(const std::vector<Port>& ports, const std::set<std::string>& channels_last) {
  std::vector<Layout> layouts;
  for (const Port& port : ports)
    layouts.push_back(channels_last.contains(port.name) ? Layout::kChannelsLast : Layout::kRowMajor);
  return layouts;
}

DType float_type_of(Precision precision) {
  if (precision == Precision::kFP16) return DType::kF16;
  return precision == Precision::kBF16 ? DType::kBF16 : DType::kF32;
}

std::optional<DType> code_type_of(WeightQuantization weights) {
  if (weights == WeightQuantization::kNone) return std::nullopt;
  if (weights == WeightQuantization::kFP8) return DType::kF8E4M3FN;
  return weights == WeightQuantization::kInt4 ? DType::kU4 : DType::kU8;
}

/// The inputs of the imported graph, with the layouts that they will have in the engine.
std::vector<TensorInfo> future_inputs(const Graph& graph, const std::set<std::string>& channels_last) {
  std::vector<TensorInfo> inputs = describe(graph, graph.inputs, layouts_of(graph.inputs, {}));
  for (TensorInfo& input : inputs)
    if (channels_last.contains(input.name)) input.layout = Layout::kChannelsLast;
  return inputs;
}

/// The inputs in `frames` have a layout of their own.
PassOptions pass_options(const Graph& graph, const std::set<std::string>& frames, const BuildOptions& options) {
  PassOptions passes;
  passes.float_type = float_type_of(options.precision);
  for (const LayerPrecision& layers : options.layer_precisions) {
    if (layers.precision == Precision::kTF32)
      fail(Code::kInvalidArgument, "TF32 is for a whole engine, so it cannot be set for {}", quote(layers.pattern));
    passes.layer_types.push_back({layers.pattern, float_type_of(layers.precision)});
  }
  passes.io_float_type = float_port_type(options);
  passes.channels_last_ports = channels_last_ports(graph, options);
  for (const std::string& name : frames) passes.channels_last_ports.erase(name);
  passes.samples = calibration_samples(graph, future_inputs(graph, passes.channels_last_ports), options);
  passes.samples.progress = [&options](std::string_view stage, int done, int total) {
    report_progress(options, stage, done, total);
  };
  passes.keeps_checks = options.runtime_checks;
  passes.disabled_rules = options.disabled_rules;
  passes.max_rewrites = options.max_rewrites;
  passes.max_error = options.max_error;
  passes.weights = {code_type_of(options.quantize_weights), options.quantize_activations};
  passes.quantize = options.quantize;
  passes.calibration_method = options.calibration_method;
  return passes;
}

}  // namespace

// ---- Options

ImportOptions import_options(const BuildOptions& options) {
  return {.weights = options.weights,
          .outputs = options.outputs,
          .corrections = options.fields,
          .random_weights = options.random_weights};
}

void refuse_model_options(Precision precision, bool is_refittable, const BuildOptions& options) {
  const BuildOptions defaults;
  const BuildOptions as_built{.precision = precision, .refittable = is_refittable};
  for_each_option<BuildOptions>([&]<class T>(const OptionEntry& entry, T BuildOptions::* member) {
    if (entry.effect != OptionEffect::kGraph && entry.effect != OptionEffect::kSource) return;
    if constexpr (kIsCallbackOrPointer<T>) {
      if (!(options.*member)) return;
    } else {
      if (options.*member == defaults.*member || options.*member == as_built.*member) return;
    }
    refuse_change(entry);
  });
}

// ---- Import, calibration and passes: from a model to the portable graph

EngineContents compile_model(const Importer& import, const BuildOptions& options, Calibration& calibration) {
  report_progress(options, "importing");
  CalibrationCache cache(options.calibration_cache);
  ProfiledModel profiled = import_with_profiles(import, cache.watching(import_options(options)), options.profiles);
  const std::set<std::string> frames = attach_camera_stages(profiled, options);
  auto& [model, profiles] = profiled;
  if (!options.port_types.empty()) model.graph = with_port_types(model.graph, named_port_types(model.graph, options));
  cache.recall(model.graph, calibration);
  report_progress(options, "optimising");
  PassOptions passes = pass_options(model.graph, frames, options);
  passes.calibration = &calibration;
  const StateNames state_names = find_states(model.graph, options.states);
  States states;
  if (!state_names.empty()) model.graph = with_shared_buffers(model.graph, state_names, states.per_step_symbols);
  std::optional<OverflowPolicy> overflow = overflow_policy(model.graph, passes);
  Graph portable = optimise(std::move(model.graph), passes);
  cache.keep(calibration);
  if (!state_names.empty()) portable = with_states(portable, state_names, states);
  portable = with_paged_caches(std::move(portable), states, {options.disabled_rules, std::nullopt});
  Interface interface{.precision = options.precision,
                      .input_layouts = layouts_of(portable.inputs, passes.channels_last_ports),
                      .output_layouts = layouts_of(portable.outputs, passes.channels_last_ports),
                      .profiles = std::move(profiles),
                      .metadata = std::move(model.metadata),
                      .states = std::move(states),
                      .overflow = std::move(overflow)};
  return {std::move(interface), std::move(portable)};
}

// ---- Plans: from the portable graph to the kernels of one device

std::function<bool(const StoredPlan&)> is_plan_for(const Device& device, int profile) {
  return [fingerprint = device.fingerprint(), profile](const StoredPlan& stored) {
    return stored.profile == profile && stored.plan->device_fingerprint == fingerprint;
  };
}

namespace {

bool is_paged_on_gpu(const Interface& interface, const Device& device) {
  return !device.location().is_host() && interface.states.count() > 0 && interface.states.unpaged_count() == 0;
}

/// A decoder's profiles range from one token to thousands, and a GPU's kernels for few rows need that as a bound. Other
/// states give their symbols values that no profile has.
Graph portable_for_plan(const EngineContents& contents, int profile, const Device& device) {
  const Interface& interface = contents.interface;
  if (!is_paged_on_gpu(interface, device) || interface.profiles.size() < 2) return contents.portable;
  return substitute_symbols(contents.portable, [&](const Atom& symbol) -> std::optional<Dim> {
    const auto found = interface.profiles[profile].find(symbol.name);
    if (found == interface.profiles[profile].end()) return std::nullopt;
    const Range& range = found->second;
    return Dim::symbol(symbol.name, {std::max(range.min, symbol.bounds.min), std::min(range.max, symbol.bounds.max)});
  });
}

}  // namespace

void add_plan(EngineContents& contents, int profile, Device& device, const BuildOptions& options, const Plan* past) {
  PlanOptions planning;
  planning.past = past;
  if (is_paged_on_gpu(contents.interface, device)) {
    planning.shares_weights = contents.interface.profiles.size() > 1;
    planning.is_batch_invariant = !planning.shares_weights && contents.interface.precision == Precision::kFP32;
  }
  planning.overflow = contents.interface.overflow;
  planning.allow_tf32 = contents.interface.precision == Precision::kTF32;
  planning.typical = sizes_in_profile(contents.portable, contents.interface, profile, &Range::opt);
  if (options.memory_limit_bytes)
    planning.memory_limit = memory_limit_for(contents, profile, device, *options.memory_limit_bytes);
  planning.tuning_budget_seconds = options.time_budget_seconds / count_of(contents.interface.profiles);
  if (options.use_timing_cache) planning.timing_cache_content = options.timing_cache_content.get();
  if (options.use_timing_cache && !options.timing_cache_content)
    planning.timing_cache = options.timing_cache ? options.timing_cache : default_timing_cache();
  // A build with an explicit timing cache writes no other file, so it has no kernel cache.
  std::optional<KernelCache> kernels;
  if (planning.timing_cache && !options.timing_cache) {
    planning.kept_code = &kernels.emplace(planning.timing_cache->parent_path() / "kernels-1",
                                          text("{} {}", version(), device.fingerprint()));
  }
  planning.progress = [&](std::string_view stage, int done, int total) {
    report_progress(options, stage, done, total);
  };

  const RewriteGate gate(options.disabled_rules, options.max_rewrites);
  const Graph graph = with_padding_skipped(graph_for_device(portable_for_plan(contents, profile, device), device, gate),
                                           device.fingerprint(), planning.typical, gate);
  std::optional<Graph> split;
  if (device.location().is_host()) {
    split = split_batch(graph, input_sizes(graph, complete_typical_sizes(graph, planning.typical)),
                        options.threads > 0 ? options.threads : available_cores());
  }
  auto plan = std::make_shared<const Plan>(make_plan(split ? *split : graph, device, planning));
  std::erase_if(contents.plans, is_plan_for(device, profile));
  contents.plans.push_back({profile, std::move(plan)});
}

// ---- Whole builds

namespace {

EngineContents contents_of(const Importer& import, const BuildOptions& options) {
  Calibration calibration;
  return compile_model(import, options, calibration);
}

EngineContents contents_of(const OpenSource& source, const BuildOptions& options) {
  if (source.is_engine()) {
    return source.about([&] {
      EngineContents contents = read_engine(source.bytes, Plans::kRead);
      refuse_model_options(contents.interface.precision, contents.refit.has_value(), options);
      contents.portable = guard_views(contents.portable);
      return contents;
    });
  }
  if (options.refittable) return compile_refittable(source, options);
  return contents_of([&](const ImportOptions& import) { return source.import(import); }, options);
}

EngineContents planned_contents(const auto& source, Device& device, const BuildOptions& options) {
  EngineContents contents = contents_of(source, options);
  warn_of_missing_instructions(contents.portable, options.quantize, device);
  for (const auto& [key, value] : options.metadata) contents.interface.metadata[key] = value;
  for (int profile = 0; profile < count_of(contents.interface.profiles); ++profile)
    add_plan(contents, profile, device, options);
  return contents;
}

/// A build otherwise goes on without a GPU or a library that it cannot use, and gives a slower engine.
std::shared_ptr<Device> open_strictly(const BuildOptions& options) {
  const std::string request = strict_device(options.device);
  if (request.starts_with("cuda")) {
    for (const cuda::Library& library : describe_cuda().libraries)
      if (!library.is_open()) fail(Code::kDevice, "--strict needs every library of the GPU, but {}", library.failure);
  }
  return open_device(request, options.threads);
}

/// The plans are untuned, and are not loaded.
LoadedEngine build_for_target(const auto& source, BuildOptions options) {
  const int architecture = cuda::parse_architecture(options.target, "the target");
  const std::shared_ptr<Device> target = open_cuda_target(architecture, options.target_cuda);
  if (options.target_cuda == 0 && target->fingerprint() == "cuda 13 sm_87")
    log(LogLevel::kWarning, "this plan is for CUDA 13; an Orin with JetPack 6 needs --target-cuda 12");
  options.time_budget_seconds = 0;
  return interruptibly([&] { return LoadedEngine(HeldEngine(planned_contents(source, *target, options)), target); });
}

/// Checks the options and opens the device first, so that neither fails after a long import.
LoadedEngine build_and_load(const auto& source, const BuildOptions& options) {
  if (!(options.time_budget_seconds >= 0))
    fail(Code::kInvalidArgument, "the time budget is {} s, but must be zero or more", options.time_budget_seconds);
  if (!options.target.empty()) return build_for_target(source, options);
  if (options.target_cuda != 0) fail(Code::kInvalidArgument, "target_cuda needs a target");
  const std::shared_ptr<Device> device =
      options.strict ? open_strictly(options) : open_device(options.device, options.threads);
  return interruptibly([&] {
    EngineContents contents = planned_contents(source, *device, options);
    report_progress(options, "loading");
    return load_planned(std::move(contents), device);
  });
}

}  // namespace

LoadedEngine build_engine(const OpenSource& source, const BuildOptions& options) {
  return build_and_load(source, options);
}

LoadedEngine build_engine(const Importer& import, const BuildOptions& options) {
  return build_and_load(import, options);
}

ModelInfo describe_model(const OpenSource& source, const BuildOptions& options) {
  const Importer import = [&](const ImportOptions& given) { return source.import(given); };
  const Graph graph = import_with_profiles(import, import_options(options), options.profiles).model.graph;
  return {future_inputs(graph, {}),
          std::ranges::any_of(graph.nodes, [](const Node& node) { return node.op.is<Dequantize>(); }),
          describe(graph, graph.outputs, layouts_of(graph.outputs, {}))};
}

}  // namespace temper
