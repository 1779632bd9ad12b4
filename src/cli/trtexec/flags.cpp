#include "cli/trtexec/flags.h"

#include <algorithm>
#include <map>

#include "cli/commands.h"
#include "support/log.h"
#include "support/values.h"

namespace temper::cli {
namespace {

struct Remark {
  std::string_view flags;  ///< Separated by spaces.
  std::string_view reason;
};

constexpr Remark kWithEffect[] = {
    {"onnx deploy model uff uffInput output loadEngine saveEngine plugins staticPlugins dynamicPlugins", "Files"},
    {"minShapes optShapes maxShapes shapes profile useProfile batch maxBatch inputIOFormats outputIOFormats",
     "Tensors"},
    {"fp16 bf16 int8 noTF32 stronglyTyped calib calibProfile precisionConstraints layerPrecisions layerOutputTypes",
     "Precision"},
    {"builderOptimizationLevel timingCacheFile noBuilderCache refit refitFromOnnx buildOnly skipInference", "Building"},
    {"device loadInputs iterations warmUp duration infStreams streams threads noDataTransfers includeDataTransfers "
     "exposeDMA useCudaGraph timeDeserialize timeRefit",
     "Timing"},
    {"loadRefOutputs refPair accuracyAlgorithm accuracyThreshold atol rtol", "Accuracy"},
    {"verbose avgRuns percentile dumpOutput dumpRawBindingsToFile dumpProfile dumpLayerInfo dumpOptimizationProfile "
     "dumpRefit exportOutput exportProfile exportLayerInfo exportTimes",
     "Reports"},
};

constexpr Remark kWithoutMeaning[] = {
    {"workspace memPoolSize", "each tactic gets the workspace that it needs"},
    {"allocationStrategy", "a context allocates for the shapes that it is run with"},
    {"useSpinWait noSpinWait sleepTime", "runs are queued ahead, and timed on the device"},
    {"persistentCacheRatio", "no kernel reserves part of the L2 cache"},
    {"profilingVerbosity nvtxMode separateProfileRun",
     "engines keep the names of layers, and profiling is a run of its own"},
    {"versionCompatible vc hardwareCompatibilityLevel runtimePlatform",
     "every engine loads in later releases and on other devices"},
    {"useRuntime leanDLLPath excludeLeanRuntime ignoreParsedPluginLibs tempdir tempfileControls",
     "an engine holds no runtime and no library"},
    {"asyncFileReader", "large engines are always read on several threads"},
    {"explicitBatch", "the batch is always a dimension"},
    {"directIO", "a change of format at an input or output is fused into its neighbour where it can be"},
    {"tacticSources maxAuxStreams maxTactics avgTiming minTiming heuristic tilingOptimizationLevel l2LimitForTiling",
     "the builder times what it has, for as long as --builderOptimizationLevel allows, and keeps the fastest"},
    {"noCompilationCache", "compiled kernels are kept only beside a timing cache, which --noBuilderCache switches off"},
    {"monitorMemory", "`temper inspect` reports an engine's memory"},
    {"preview", "none of TensorRT's preview features changes anything here"},
    {"sparsity", "there are no sparse tactics"},
    {"pluginInstanceNorm pi", "the operator and the plugin are the same here"},
    {"decomposableAttentions", "any attention without a fused kernel is decomposed"},
    {"minShapesCalib optShapesCalib maxShapesCalib", "ranges come from --calib, or from a run at the optimal shapes"},
    {"allowWeightStreaming weightStreamingBudget", "all weights stay on the device"},
    {"allowGPUFallback layerDeviceTypes", "every layer runs on the one device"},
    {"fp8 int4", "a model's Q/DQ nodes are always obeyed; `temper build` can make them"},
    {"best", "it stands for --fp16, and with --calib for --int8 too"},
};

constexpr Remark kRefused[] = {
    {"noCudaGraph", "a run on a GPU is always a CUDA graph"},
    {"idleTime", "runs are timed back to back"},
    {"useManagedMemory", "tensors are in the device's memory or the host's"},
    {"setPluginsToSerialize", "an engine never holds or names a library"},
    {"enablePluginOverride", "use `temper build --set NODE.plugin=NAME`"},
    {"stripWeights stripAllWeights weightless", "an engine always holds its weights"},
    {"getPlanVersionOnly", "every engine loads in later releases; `temper inspect` describes one"},
    {"errorOnTimingCacheMiss", "what the timing cache lacks is timed, or with --builderOptimizationLevel=0 estimated"},
    {"distributiveIndependence", "equal rows may be summed in different orders"},
    {"markDebug markUnfusedTensorsAsDebugTensors saveDebugTensors saveAllDebugTensors",
     "use `temper build --output-tensor`, or `temper verify` to find the layer that is wrong"},
    {"useDLACore buildDLAStandalone adjustForDLA reportCapabilityDLA uint8AsymmetricQuantizationDLA",
     "Temper does not use the DLA"},
    {"safe consistency restricted dumpKernelText safetyPlugins", "there is no runtime that is certified for safety"},
    {"cpuOnly remoteAutoTuningConfig", "use `temper build --target` for a GPU that is elsewhere"},
    {"tuneBuildRoutes tuneBuildRouteFile tuningCacheFile tuningResultFile tuningSearch tuningTimeOut saveAllEngines "
     "setBuildRoute helpBuildRoute dryRun continue",
     "build routes are settings of TensorRT's own compiler"},
    {"uffNHWC", "give --uffInput as NAME,C,H,W"},
};

/// Values that ask for more than the flag's note allows.
constexpr Remark kRefusedValues[] = {{"sparsity=force", "weights are not pruned"}};
/// Values that ask for nothing, of flags that are otherwise refused.
constexpr std::string_view kIdleValues = "useDLACore=-1 idleTime=0";

bool lists(std::string_view flags, std::string_view name) { return std::ranges::count(split(flags, ' '), name) > 0; }

void admit(const std::string& name, const std::string& value) {
  const std::string setting = name + "=" + value;
  if (lists(kIdleValues, setting)) return;
  for (const auto& [settings, reason] : kRefusedValues)
    if (lists(settings, setting)) refuse_flag(setting, reason);
  if (name == "weightStreamingBudget" && !lists("-2 -1 100%", value)) refuse_flag(setting, "weights are not streamed");
  if (name == "layerDeviceTypes" && (value + ",").find(":DLA,") != std::string::npos)
    refuse_flag(name, "Temper does not use the DLA");
  for (const auto& [flags, reason] : kRefused)
    if (lists(flags, name)) refuse_flag(name, reason);
  for (const auto& [flags, reason] : kWithoutMeaning)
    if (lists(flags, name)) return note_on_flag(name, reason);
  if (std::ranges::none_of(kWithEffect, [&](const Remark& group) { return lists(group.flags, name); }))
    throw UsageError(text("unknown flag {}", quote("--" + name)));
}

template <class Parse>
auto parsed_flag(std::string_view name, const Parse& parse, const std::string& value) {
  return at_place([&] { return text("--{}", name); }, [&] { return parse(value); });
}

}  // namespace

void refuse_flag(std::string_view flag, std::string_view reason) {
  fail(Code::kUnsupported, "--{} is not supported: {}", flag, reason);
}

void note_on_flag(std::string_view flag, std::string_view remark) {
  log(LogLevel::kInfo, "note on --{}: {}", flag, remark);
}

Flags::Flags(const std::vector<std::string>& arguments) {
  for (const std::string& given : arguments) {
    const std::string argument = given == "-v" ? "--verbose" : given;
    if (!argument.starts_with("--")) throw UsageError(text("{} is not of the form --flag=value", quote(argument)));
    const size_t equals = std::min(argument.find('='), argument.size());
    const auto& [name, value] =
        given_.emplace_back(argument.substr(2, equals - 2), argument.substr(std::min(equals + 1, argument.size())));
    admit(name, value);
  }
}

std::vector<std::string> Flags::all(std::string_view name) const {
  std::vector<std::string> values;
  for (const auto& [flag, value] : given_)
    if (flag == name) values.push_back(value);
  return values;
}

std::string Flags::value(std::string_view name) const {
  const std::vector<std::string> values = all(name);
  if (!values.empty() && values.back().empty()) throw UsageError(text("--{} needs a value", name));
  return values.empty() ? "" : values.back();
}

std::string Flags::choice(std::string_view name, std::string_view choices) const {
  const std::vector<std::string> known = split(choices, '|');
  if (!has(name)) return known.front();
  if (std::ranges::count(known, value(name)) == 0)
    throw UsageError(text("--{} is {}, but must be one of {}", name, quote(value(name)), choices));
  return value(name);
}

int64_t Flags::size(std::string_view name, int64_t otherwise) const {
  return has(name) ? parsed_flag(name, parse_size, value(name)) : otherwise;
}

double Flags::number(std::string_view name, double otherwise) const {
  return has(name) ? parsed_flag(name, parse_number, value(name)) : otherwise;
}

NamedValues Flags::named_values(std::string_view name) const {
  NamedValues entries;
  for (const std::string& entry : split(value(name), ',')) {
    const size_t closing = entry.starts_with('\'') ? entry.find("':", 1) : std::string::npos;
    const size_t colon = closing != std::string::npos ? closing + 1 : entry.rfind(':');
    if (colon == std::string::npos)
      throw UsageError(text("--{}: {} is not of the form NAME:VALUE", name, quote(entry)));
    entries.emplace_back(closing != std::string::npos ? entry.substr(1, closing - 1) : entry.substr(0, colon),
                         entry.substr(colon + 1));
  }
  return entries;
}

std::vector<Flags> Flags::groups(std::string_view name) const {
  if (!has(name)) return {*this};
  std::map<int64_t, NamedValues> by_number;
  NamedValues* current = nullptr;
  for (const auto& [flag, value] : given_) {
    if (flag == name) {
      const auto [entry, is_new] = by_number.try_emplace(parsed_flag(name, parse_size, value));
      if (!is_new) throw UsageError(text("--{}={} is given twice", name, value));
      current = &entry->second;
    } else if (current != nullptr) {
      current->emplace_back(flag, value);
    }
  }
  std::vector<Flags> result;
  for (const auto& [number, flags] : by_number) {
    if (number != std::ssize(result)) throw UsageError(text("--{}={} is missing", name, result.size()));
    result.push_back(Flags());
    result.back().given_ = flags;
  }
  return result;
}

std::string trtexec_help() {
  const auto dashed = [](std::string_view flags) { return "--" + join(split(flags, ' '), " --"); };
  std::string help = "Usage: trtexec --onnx=MODEL [--flag=value ...]\n\nAs in TensorRT:\n";
  for (const auto& [flags, subject] : kWithEffect) help += text("  {}: {}\n", subject, dashed(flags));
  help += "\nAccepted with a note:\n";
  for (const auto& [flags, reason] : kWithoutMeaning) help += text("  {}: {}\n", dashed(flags), reason);
  help += "\nRefused:\n";
  for (const auto& [flags, reason] : kRefused) help += text("  {}: {}\n", dashed(flags), reason);
  for (const auto& [settings, reason] : kRefusedValues) help += text("  {}: {}\n", dashed(settings), reason);
  return help;
}

}  // namespace temper::cli
