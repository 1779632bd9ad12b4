#include "cli/trtexec/flags.h"

#include <algorithm>
#include <array>

#include "cli/open_engine.h"
#include "support/log.h"
#include "support/ports.h"
#include "support/tensors.h"
#include "support/values.h"
#include "temper/devices.h"
#include "temper/profiler.h"

namespace temper::cli {
namespace {

struct Remark {
  std::string_view flags;  ///< Separated by spaces.
  std::string_view reason;
};

constexpr std::array<Remark, 10> kWithoutMeaning = {{
    {"workspace memPoolSize", "each tactic gets the workspace that it needs"},
    {"useCudaGraph", "a run on a GPU is always a CUDA graph"},
    {"useSpinWait noSpinWait avgRuns", "runs are timed on the device, and reported together"},
    {"profilingVerbosity separateProfileRun", "engines keep the names of layers, and profiling is a run of its own"},
    {"versionCompatible hardwareCompatibilityLevel", "every engine loads in later releases and on other devices"},
    {"explicitBatch", "the batch is always a dimension"},
    {"stronglyTyped precisionConstraints", "the types that the model and the flags give are always obeyed"},
    {"tacticSources maxAuxStreams", "the builder times what it has, and keeps the fastest"},
    {"fp8", "a model's FP8 Q/DQ nodes are always obeyed; `temper build --quantize fp8` makes them"},
    {"best", "it stands for --fp16, and with --calib for --int8 too"},
}};

constexpr std::array<Remark, 2> kRefused = {{
    {"noCudaGraph", "a run on a GPU is always a CUDA graph"},
    {"setPluginsToSerialize", "an engine never holds or names a library"},
}};

constexpr std::string_view kWithEffect =
    "onnx deploy model uff uffInput output batch maxBatch loadEngine saveEngine fp16 bf16 noTF32 inputIOFormats "
    "outputIOFormats layerPrecisions minShapes optShapes maxShapes shapes device timingCacheFile "
    "builderOptimizationLevel sparsity refit int8 calib plugins staticPlugins dynamicPlugins "
    "buildOnly skipInference loadInputs iterations warmUp duration infStreams noDataTransfers includeDataTransfers "
    "dumpOutput dumpProfile dumpLayerInfo exportOutput exportProfile exportLayerInfo exportTimes verbose";

bool lists(std::string_view flags, const std::string& name) {
  const std::vector<std::string> names = split(flags, ' ');
  return std::find(names.begin(), names.end(), name) != names.end();
}

[[noreturn]] void refuse(std::string_view flag, std::string_view reason) {
  fail(Code::kUnsupported, "--{} is not supported: {}", flag, reason);
}

class Flags {
 public:
  explicit Flags(const std::vector<std::string>& arguments) {
    for (const std::string& argument : arguments) {
      if (!argument.starts_with("--")) throw UsageError(text("{} is not of the form --flag=value", quote(argument)));
      const size_t equals = std::min(argument.find('='), argument.size());
      const std::string name = argument.substr(2, equals - 2);
      admit(name);
      values_[name].push_back(argument.substr(std::min(equals + 1, argument.size())));
    }
  }

  bool has(const std::string& name) const { return values_.contains(name); }
  std::vector<std::string> all(const std::string& name) const {
    return has(name) ? values_.at(name) : std::vector<std::string>();
  }
  /// Empty if the flag is absent.
  std::string value(const std::string& name) const {
    if (has(name) && values_.at(name).back().empty()) throw UsageError(text("--{} needs a value", name));
    return has(name) ? values_.at(name).back() : "";
  }
  int64_t size(const std::string& name, int64_t otherwise) const {
    return has(name) ? parse_size(value(name)) : otherwise;
  }
  double number(const std::string& name, double otherwise) const {
    return has(name) ? parse_number(value(name)) : otherwise;
  }

  /// `name:value,'other:name':value`
  std::map<std::string, std::string> by_tensor(const std::string& name) const {
    std::map<std::string, std::string> entries;
    for (const std::string& entry : split(value(name), ',')) {
      const size_t closing = entry.starts_with('\'') ? entry.find("':", 1) : std::string::npos;
      const size_t colon = closing != std::string::npos ? closing + 1 : entry.rfind(':');
      if (colon == std::string::npos)
        throw UsageError(text("--{}: {} is not of the form NAME:VALUE", name, quote(entry)));
      entries[closing != std::string::npos ? entry.substr(1, closing - 1) : entry.substr(0, colon)] =
          entry.substr(colon + 1);
    }
    return entries;
  }

  std::map<std::string, std::vector<Range>> shapes(const std::string& name) const {
    std::map<std::string, std::vector<Range>> shapes;
    for (const auto& [input, shape] : by_tensor(name)) shapes[input] = parse_shape(shape == "scalar" ? "" : shape);
    return shapes;
  }

 private:
  static void admit(const std::string& name) {
    for (const auto& [flags, reason] : kRefused)
      if (lists(flags, name)) refuse(name, reason);
    for (const auto& [flags, reason] : kWithoutMeaning)
      if (lists(flags, name)) return log(LogLevel::kInfo, "note on --{}: {}", name, reason);
    if (!lists(kWithEffect, name)) throw UsageError(text("unknown flag {}", quote("--" + name)));
  }

  std::map<std::string, std::vector<std::string>> values_;
};

void read_source(const Flags& flags, TrtexecRequest& request) {
  for (const char* name : {"onnx", "deploy", "uff", "loadEngine"}) {
    if (!flags.has(name)) continue;
    if (!request.engine.file.empty()) throw UsageError("give only one of --onnx, --deploy, --uff and --loadEngine");
    request.engine.file = flags.value(name);
  }
  if (request.engine.file.empty()) throw UsageError("one of --onnx, --deploy, --uff and --loadEngine is needed");
  request.loads_engine = flags.has("loadEngine");
  request.save_engine = flags.value("saveEngine");
}

/// An input with only an optimum, or only `--shapes`, is fixed at that.
Profile read_profile(const Flags& flags) {
  Profile profile{.shapes = flags.shapes(flags.has("optShapes") ? "optShapes" : "shapes")};
  for (const auto& [name, end] : {std::pair("minShapes", &Range::min), std::pair("maxShapes", &Range::max)}) {
    for (const auto& [input, shape] : flags.shapes(name)) {
      if (!profile.shapes.contains(input) || profile.shapes.at(input).size() != shape.size())
        throw UsageError(
            text("--{} has input {}, so --optShapes needs it too, with the same rank", name, quote(input)));
      for (size_t axis = 0; axis < shape.size(); ++axis) profile.shapes[input][axis].*end = shape[axis].opt;
    }
  }
  return profile;
}

/// Temper has one format for all inputs and outputs.
void read_io_format(const Flags& flags, BuildOptions& build) {
  std::set<std::string> formats;
  for (const char* name : {"inputIOFormats", "outputIOFormats"})
    for (const std::string& format : split(flags.has(name) ? flags.value(name) : "fp32:chw", ','))
      if (!format.starts_with("int32:") && !format.starts_with("int64:") && !format.starts_with("bool:"))
        formats.insert(format);
  if (formats.empty()) return;
  const std::map<std::string, IoType> types = {
      {"fp32", IoType::kModel}, {"fp16", IoType::kFP16}, {"bf16", IoType::kBF16}};
  const std::vector<std::string> parts = split(*formats.begin(), ':');
  if (formats.size() > 1 || parts.size() != 2 || !types.contains(parts[0]) || (parts[1] != "chw" && parts[1] != "hwc"))
    refuse(text("inputIOFormats and --outputIOFormats with {}", quote(join(formats, ","))),
           "all float tensors must have one format, of fp32, fp16 or bf16, and chw or hwc");
  build.io_type = types.at(parts[0]);
  build.io_layout = parts[1] == "hwc" ? Layout::kChannelsLast : Layout::kRowMajor;
}

/// They come sorted, which puts `*` before the names that are its exceptions.
void read_layer_precisions(const Flags& flags, BuildOptions& build) {
  const std::map<std::string, Precision> known = {
      {"fp32", Precision::kFP32}, {"fp16", Precision::kFP16}, {"bf16", Precision::kBF16}};
  for (const auto& [pattern, name] : flags.by_tensor("layerPrecisions")) {
    if (!known.contains(name))
      refuse(text("layerPrecisions with {}", quote(name)), "a layer can be fp32, fp16 or bf16");
    build.layer_precisions.push_back({pattern, known.at(name)});
  }
}

void read_int8(const Flags& flags, TrtexecRequest& request) {
  request.int8 = flags.has("int8") || (flags.has("best") && flags.has("calib"));
  if (!flags.has("calib")) return;
  if (!request.int8) return log(LogLevel::kInfo, "note on --calib: it has no effect without --int8");
  std::error_code error;
  if (std::filesystem::file_size(flags.value("calib"), error) == 0 || error)
    return log(LogLevel::kWarning, "there is no calibration cache {}", quote(flags.value("calib")));
  request.engine.build.calibration_cache = flags.value("calib");
}

void read_plugins(const Flags& flags) {
  for (const char* name : {"plugins", "staticPlugins", "dynamicPlugins"}) {
    for (const std::string& library : flags.all(name)) {
      if (std::filesystem::path(library).filename().string().starts_with("libnvinfer_plugin.")) {
        log(LogLevel::kInfo, "note on --{}: those of TensorRT's own plugins that Temper has are built in", name);
      } else {
        at_place([&] { return text("--{}", name); }, [&] { load_plugins(library); });
      }
    }
  }
}

void read_old_formats(const Flags& flags, TrtexecRequest& request) {
  if (flags.has("model")) request.engine.build.weights = flags.value("model");
  request.engine.build.random_weights = flags.has("deploy") && !flags.has("model");
  for (const std::string& names : flags.all("output"))
    for (const std::string& name : split(names, ',')) request.engine.build.outputs.push_back(name);
  for (const std::string& input : flags.all("uffInput")) {
    const std::vector<std::string> parts = split(input, ',');
    if (parts.size() < 2) throw UsageError(text("--uffInput: {} is not of the form NAME,C,H,W", quote(input)));
    std::vector<Range>& shape = request.engine.profile.shapes[parts[0]] = {1};
    for (size_t axis = 1; axis < parts.size(); ++axis) shape.emplace_back(parse_size(parts[axis]));
  }
  if (!flags.has("deploy") && !flags.has("uff") && !flags.has("batch") && !flags.has("maxBatch")) return;
  const int64_t batch = flags.size("batch", 1);
  request.implicit_batch = Range(1, batch, flags.size("maxBatch", batch));
}

void read_build(const Flags& flags, TrtexecRequest& request) {
  constexpr std::array<double, 6> kBudgetSecondsByLevel = {0, 5, 15, 40, 120, 600};
  BuildOptions& build = request.engine.build;
  if (flags.has("fp16") || flags.has("best")) {
    build.precision = Precision::kFP16;
  } else {
    build.precision = flags.has("bf16") ? Precision::kBF16 : flags.has("noTF32") ? Precision::kFP32 : Precision::kTF32;
  }
  read_layer_precisions(flags, build);
  read_int8(flags, request);
  build.refittable = flags.has("refit");
  read_io_format(flags, build);
  request.engine.profile = read_profile(flags);
  read_old_formats(flags, request);
  if (flags.has("timingCacheFile")) build.timing_cache = flags.value("timingCacheFile");
  build.time_budget_seconds = kBudgetSecondsByLevel[std::min<int64_t>(flags.size("builderOptimizationLevel", 3), 5)];
  if (flags.value("sparsity") == "force") refuse("sparsity=force", "weights are not pruned");
  if (flags.value("sparsity") == "enable") log(LogLevel::kInfo, "note on --sparsity: there are no sparse tactics");
}

void read_inference(const Flags& flags, TrtexecRequest& request) {
  if (const int64_t gpu = flags.size("device", 0); gpu > 0 || (flags.has("device") && has_nvidia_gpu()))
    request.engine.build.device = text("cuda:{}", gpu);
  if (flags.size("infStreams", 1) != 1) refuse("infStreams", "runs are timed on one stream");
  request.skip_inference = flags.has("skipInference") || flags.has("buildOnly");
  request.run_sizes.shapes = flags.shapes("shapes");
  request.input_files = flags.by_tensor("loadInputs");
  request.timing.least_runs = static_cast<int>(std::min<int64_t>(flags.size("iterations", 10), 1'000'000'000));
  request.timing.warm_up_seconds = flags.number("warmUp", 200) / 1000;
  request.timing.duration_seconds = flags.number("duration", 3);
  if (request.timing.duration_seconds < 0) refuse("duration=-1", "a run that never ends reports nothing");
  if (flags.has("noDataTransfers") || flags.has("includeDataTransfers"))
    request.transfers = !flags.has("noDataTransfers");
  request.dump_output = flags.has("dumpOutput");
  request.dump_profile = flags.has("dumpProfile");
  request.dump_layer_info = flags.has("dumpLayerInfo");
  request.export_output = flags.value("exportOutput");
  request.export_profile = flags.value("exportProfile");
  request.export_layer_info = flags.value("exportLayerInfo");
  request.export_times = flags.value("exportTimes");
}

ModelInfo model_of(const EngineArguments& engine) { return describe_model(Source(engine.file), build_options(engine)); }

}  // namespace

TrtexecRequest parse_trtexec_flags(const std::vector<std::string>& arguments) {
  const Flags flags(arguments);
  if (flags.has("verbose")) set_log_level(LogLevel::kDebug);
  TrtexecRequest request;
  read_source(flags, request);
  read_plugins(flags);
  if (!request.loads_engine) {
    read_build(flags, request);
  } else if (flags.has("batch")) {
    request.implicit_batch = flags.size("batch", 1);
  }
  read_inference(flags, request);
  return request;
}

std::string trtexec_help() {
  const auto dashed = [](std::string_view flags) { return "--" + join(split(flags, ' '), " --"); };
  std::string help =
      text("Usage: trtexec --onnx=MODEL [--flag=value ...]\n\nAs in TensorRT:\n  {}\n", dashed(kWithEffect));
  help += "\nAccepted with a note:\n";
  for (const auto& [flags, reason] : kWithoutMeaning) help += text("  {}: {}\n", dashed(flags), reason);
  help += "\nRefused:\n";
  for (const auto& [flags, reason] : kRefused) help += text("  {}: {}\n", dashed(flags), reason);
  return help;
}

void apply_batch(EngineArguments& engine, const Range& batch, FixedBatch fixed) {
  for (const TensorInfo& input : model_of(engine).inputs) {
    if (input.shape.empty() || (input.shape[0] >= 0 && fixed == FixedBatch::kKeep)) continue;
    std::vector<Range>& shape = engine.profile.shapes[input.name] = {batch};
    for (size_t axis = 1; axis < input.shape.size(); ++axis) {
      if (input.shape[axis] < 0)
        fail(Code::kInvalidArgument, "input {} is {}, so a batch size is not enough for it", quote(input.name),
             shape_text(input));
      shape.emplace_back(input.shape[axis]);
    }
  }
}

void apply_int8(EngineArguments& engine) {
  if (model_of(engine).is_quantized)
    return log(LogLevel::kInfo, "note on --int8: the model is quantised already, and stays as it is");
  engine.build.quantize = Quantization::kInt8;
  if (engine.build.calibration_cache) return;
  log(LogLevel::kWarning,
      "--int8 without a cache calibrates on random inputs, so the engine is only good for timing\n"
      "note: `temper build --quantize int8 --calibration PATH` calibrates on real ones");
  engine.build.metadata[kUncalibratedKey] = "only good for timing";
  engine.build.calibration_method = CalibrationMethod::kMinMax;
  engine.build.calibration = [profile = engine.profile](const std::vector<TensorInfo>& inputs) {
    TensorMap sample;
    for (const TensorInfo& input : inputs) {
      Ints shape = input.shape;
      const auto asked = profile.shapes.find(input.name);
      for (size_t axis = 0; axis < shape.size(); ++axis)
        if (shape[axis] < 0) shape[axis] = asked != profile.shapes.end() ? asked->second.at(axis).opt : 1;
      sample[input.name] = random_tensor(input.dtype, shape, sample.size(), is_float(input.dtype) ? -1 : 1, 1);
    }
    return std::vector{sample};
  };
}

}  // namespace temper::cli
