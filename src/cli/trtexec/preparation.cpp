#include "cli/trtexec/preparation.h"

#include <algorithm>
#include <array>

#include "cli/open_engine.h"
#include "cli/timing.h"
#include "cli/trtexec/ports.h"
#include "support/boundary.h"
#include "support/log.h"
#include "support/os/paths.h"
#include "support/ports.h"
#include "support/tensors.h"
#include "support/values.h"
#include "temper/devices.h"
#include "temper/plugin_abi.h"
#include "temper/profiler.h"

namespace temper::cli {
namespace {

std::string source_file(const Flags& flags) {
  std::string file;
  for (const char* name : {"onnx", "deploy", "uff", "loadEngine"}) {
    if (!flags.has(name)) continue;
    if (!file.empty()) throw UsageError("give only one of --onnx, --deploy, --uff and --loadEngine");
    file = flags.value(name);
  }
  if (file.empty()) throw UsageError("one of --onnx, --deploy, --uff and --loadEngine is needed");
  return file;
}

void read_plugins(const Flags& flags) {
  temper_capture_all_plugins(flags.has("useCudaGraph") ? 1 : 0);  // All other layers are in the graph anyway.
  for (const char* name : {"plugins", "staticPlugins", "dynamicPlugins"}) {
    for (const std::string& library : flags.all(name)) {
      const std::string file = std::filesystem::path(library).filename().string();
      if (file.starts_with("libnvinfer_plugin.") || file.starts_with("libmmdeploy_tensorrt_ops.")) {
        note_on_flag(name, text("those plugins of {} that Temper has are built in", file));
      } else {
        at_place([&] { return text("--{}", name); }, [&] { load_plugins(library); });
      }
    }
  }
}

/// A strongly typed network has only the model's own types.
bool allows_type(const Flags& flags, std::string_view flag) {
  if (!flags.has(flag)) return false;
  if (!flags.has("stronglyTyped")) return true;
  if (flag == "best") throw UsageError("--best and --stronglyTyped cannot both be given");
  log(LogLevel::kWarning, "--{} has no effect with --stronglyTyped", flag);
  return false;
}

Precision read_precision(const Flags& flags) {
  if (allows_type(flags, "best") || allows_type(flags, "fp16")) return Precision::kFP16;
  if (allows_type(flags, "bf16")) return Precision::kBF16;
  return flags.has("noTF32") ? Precision::kFP32 : Precision::kTF32;
}

/// A layer's results have its precision, so the two flags are one list here.
std::vector<LayerPrecision> read_layer_precisions(const Flags& flags) {
  const std::map<std::string, Precision> known = {
      {"fp32", Precision::kFP32}, {"fp16", Precision::kFP16}, {"bf16", Precision::kBF16}};
  const bool is_constrained = flags.choice("precisionConstraints", "none|obey|prefer") != "none";
  std::vector<LayerPrecision> rules;
  for (const char* flag : {"layerOutputTypes", "layerPrecisions"}) {
    if (!allows_type(flags, flag)) continue;
    if (!is_constrained) {
      log(LogLevel::kWarning, "--{} has no effect without --precisionConstraints=obey or prefer", flag);
      continue;
    }
    const size_t earlier_count = rules.size();
    for (const auto& [pattern, types] : flags.named_values(flag)) {
      const std::vector<std::string> each = split(types, '+');
      if (each.empty() || !known.contains(each[0]) || std::ranges::count(each, each[0]) != std::ssize(each))
        refuse_flag(text("{} with {}", flag, quote(types)), "a layer and all its results can be fp32, fp16 or bf16");
      for (const LayerPrecision& rule : std::span(rules).first(earlier_count))
        if (rule.pattern == pattern && rule.precision != known.at(each[0]))
          refuse_flag("layerOutputTypes", text("the results of {} have its precision", quote(pattern)));
      rules.push_back({pattern, known.at(each[0])});
    }
  }
  // The later pattern wins, and a whole name wins over any.
  std::ranges::stable_partition(rules,
                                [](const LayerPrecision& rule) { return rule.pattern.find('*') != std::string::npos; });
  return rules;
}

void read_old_formats(const Flags& flags, EngineArguments& engine) {
  if (flags.has("model")) engine.build.weights = flags.value("model");
  engine.build.random_weights = flags.has("deploy") && !flags.has("model");
  for (const std::string& names : flags.all("output"))
    for (const std::string& name : split(names, ',')) engine.build.outputs.push_back(name);
  for (const std::string& input : flags.all("uffInput")) {
    const std::vector<std::string> parts = split(input, ',');
    if (parts.size() < 2) throw UsageError(text("--uffInput: {} is not of the form NAME,C,H,W", quote(input)));
    std::vector<Range>& shape = engine.profile.shapes[parts[0]] = {1};
    for (size_t axis = 1; axis < parts.size(); ++axis) shape.emplace_back(parse_size(parts[axis]));
  }
}

/// Of a Caffe or UFF model, whose inputs all have the batch on their first axis.
std::optional<Range> implicit_batch(const Flags& flags) {
  if (!flags.has("deploy") && !flags.has("uff") && !flags.has("batch") && !flags.has("maxBatch")) return std::nullopt;
  const int64_t batch = flags.size("batch", 1);
  return Range(1, batch, flags.size("maxBatch", batch));
}

ModelInfo model_of(const EngineArguments& engine) { return describe_model(Source(engine.file), build_options(engine)); }

void read_sizes(const Flags& flags, EngineArguments& engine) {
  std::vector<Profile> profiles = read_profiles(flags, [&] { return model_of(engine).inputs; });
  if (profiles.size() > 1) {
    if (implicit_batch(flags)) throw UsageError("an implicit batch cannot have several profiles");
    engine.build.profiles = profiles;
    return;
  }
  engine.profile.shapes.merge(profiles.front().shapes);
  if (const std::optional<Range> batch = implicit_batch(flags)) {
    apply_batch(engine, *batch);
    // By this, TensorRT's API knows to leave the batch out of the shapes.
    engine.build.metadata["tensorrt.max_batch_size"] = text("{}", batch->max);
  }
}

TensorMap random_sample(const std::vector<TensorInfo>& inputs, const Profile& profile) {
  TensorMap sample;
  for (const TensorInfo& input : inputs) {
    Ints shape = input.shape;
    const auto asked = profile.shapes.find(input.name);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis] < 0) shape[axis] = asked != profile.shapes.end() ? asked->second.at(axis).opt : 1;
    sample[input.name] = random_tensor(input.dtype, shape, sample.size(), is_float(input.dtype) ? -1 : 1, 1);
  }
  return sample;
}

/// Quantises a model that is not quantised yet. Without a calibration cache the ranges are those of random inputs.
void read_int8(const Flags& flags, EngineArguments& engine) {
  if (!allows_type(flags, "int8") && !(flags.has("best") && flags.has("calib"))) {
    if (flags.has("calib")) note_on_flag("calib", "it has no effect without --int8");
    return;
  }
  if (model_of(engine).is_quantized) return note_on_flag("int8", "the model is quantised already, and stays as it is");
  engine.build.quantize = Quantization::kInt8;
  if (flags.has("calib")) {
    if (os::status_of(flags.value("calib")).size_bytes > 0) {
      engine.build.calibration_cache = flags.value("calib");
      return;
    }
    log(LogLevel::kWarning, "there is no calibration cache {}", quote(flags.value("calib")));
  }
  log(LogLevel::kWarning,
      "--int8 without a cache calibrates on random inputs, so the engine is only good for timing\n"
      "note: `temper build --quantize int8 --calibration PATH` calibrates on real ones");
  const std::vector<Profile> profiles =
      engine.build.profiles.empty() ? std::vector{engine.profile} : engine.build.profiles;
  const int64_t chosen = flags.size("calibProfile", 0);
  if (chosen >= std::ssize(profiles)) throw UsageError(text("--calibProfile: there is no profile {}", chosen));
  engine.build.metadata[kUncalibratedKey] = "only good for timing";
  engine.build.calibration_method = CalibrationMethod::kMinMax;
  engine.build.calibration = [profile = profiles[chosen]](const std::vector<TensorInfo>& inputs) {
    return std::vector{random_sample(inputs, profile)};
  };
}

void read_build(const Flags& flags, EngineArguments& engine) {
  constexpr std::array<double, 6> kBudgetSecondsByLevel = {0, 5, 15, 40, 120, 600};
  BuildOptions& build = engine.build;
  build.precision = read_precision(flags);
  build.layer_precisions = read_layer_precisions(flags);
  build.refittable = flags.has("refit");
  build.use_timing_cache = !flags.has("noBuilderCache");
  if (flags.has("timingCacheFile") && build.use_timing_cache) build.timing_cache = flags.value("timingCacheFile");
  build.time_budget_seconds = kBudgetSecondsByLevel[std::min<int64_t>(flags.size("builderOptimizationLevel", 3), 5)];
  read_old_formats(flags, engine);
  read_sizes(flags, engine);
  apply_io_formats(flags, engine);
  read_int8(flags, engine);
}

Engine refitted(const Engine& engine, const std::string& model) {
  const Stopwatch watch;
  const Engine result = refit_from(engine, model);
  log(LogLevel::kInfo, "Engine refitted in {:.6f} ms.", 1000 * watch.seconds());
  return result;
}

}  // namespace

EngineArguments read_engine_arguments(const Flags& flags) {
  EngineArguments engine{.file = source_file(flags), .show_progress = false};
  if (const int64_t gpu = flags.size("device", 0); gpu > 0 || (flags.has("device") && has_nvidia_gpu()))
    engine.build.device = text("cuda:{}", gpu);
  if (flags.has("timeRefit") && !flags.has("onnx") && !flags.has("refitFromOnnx"))
    throw UsageError("--timeRefit needs the weights of --onnx or --refitFromOnnx");
  read_plugins(flags);
  if (!flags.has("loadEngine")) read_build(flags, engine);
  return engine;
}

Engine prepare_engine(const Flags& flags, const EngineArguments& arguments) {
  const Stopwatch watch;
  Engine engine = open_engine(arguments);
  log(LogLevel::kInfo, "Engine {} in {:.6f} sec.", flags.has("loadEngine") ? "deserialized" : "built", watch.seconds());
  if (flags.has("refitFromOnnx") || flags.has("timeRefit"))
    engine = refitted(engine, flags.value(flags.has("refitFromOnnx") ? "refitFromOnnx" : "onnx"));
  if (flags.has("saveEngine")) engine.save(flags.value("saveEngine"));
  return engine;
}

TensorMap make_up_inputs(const Flags& flags, const Engine& engine) {
  Profile sizes = read_shapes(flags, "shapes", [&] { return engine.inputs(); });
  if (const int64_t used = flags.size("useProfile", 0); used > 0) {
    if (used >= std::ssize(engine.profiles()))
      fail(Code::kInvalidArgument, "--useProfile: there is no profile {}", used);
    sizes.dims = engine.profiles()[used].dims;
  }
  const std::optional<Range> batch = implicit_batch(flags);
  for (const TensorInfo& input : engine.inputs()) {
    if (!batch || input.shape.empty() || input.shape[0] == batch->opt) continue;
    if (input.shape[0] >= 0) fail(Code::kInvalidArgument, "the engine was built for a batch of {}", input.shape[0]);
    sizes.dims[input.dim_names[0]] = batch->opt;
  }
  TensorMap inputs;
  add_missing_inputs(engine, sizes, inputs);
  for (const auto& [name, tensor] : inputs)
    log(LogLevel::kInfo, "Input binding for {} with dimensions {} is created.", printable(name),
        join(tensor.shape(), "x"));
  return inputs;
}

TensorMap with_loaded_inputs(const Flags& flags, const Engine& engine, TensorMap inputs) {
  for (const auto& [name, path] : flags.named_values("loadInputs")) {
    const TensorInfo& input = port_named(engine.inputs(), name, "input");
    inputs[name] = read_raw_tensor(path, input, inputs.at(name).shape());
  }
  return inputs;
}

}  // namespace temper::cli
