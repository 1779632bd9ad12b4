// Engines, and the runtime that loads them.
#include <algorithm>

#include "tensorrt/addresses.h"
#include "tensorrt/network/lowering.h"
#include "tensorrt/runtime/engine_state.h"

namespace temper::tensorrt {
namespace {

constexpr OptProfileSelector kSelectors[] = {OptProfileSelector::kMIN, OptProfileSelector::kOPT,
                                             OptProfileSelector::kMAX};

void read_shape_input(const EngineState& engine, EnginePort& port, const std::vector<std::string>& record) {
  if (record.size() != port.shape.size() || record.empty())
    fail(Code::kDamagedEngine, "the record of shape input {} does not fit it", quote(port.name));
  for (size_t index = 1; index < record.size(); ++index) port.offsets.push_back(parse_count(record[index]));
  port.values_shape = record[0] == "0" ? Sizes() : Sizes{std::ssize(port.offsets)};
  for (int profile = 0; profile < std::ssize(engine.profiles); ++profile) {
    for (const OptProfileSelector select : kSelectors) {
      Sizes& values = port.values.emplace_back(without_batch(engine.profile_shape(port, profile, select)));
      std::ranges::transform(values, port.offsets, values.begin(), std::plus());
      port.narrow_values.emplace_back(values.begin(), values.end());
    }
  }
}

size_t values_index(const EngineState& engine, const EnginePort& port, int profile, OptProfileSelector select) {
  if (!port.values_shape) fail(Code::kInvalidArgument, "{} is not a shape input", quote(port.name));
  engine.profile_shape(port, profile, select);
  return profile * std::size(kSelectors) + static_cast<size_t>(select);
}

std::vector<std::byte> read_to_end(const std::function<int64_t(void*, int64_t)>& read) {
  constexpr int64_t kPieceBytes = 16 << 20;
  std::vector<std::byte> bytes;
  for (int64_t count = 1; count > 0;) {
    const int64_t start = std::ssize(bytes);
    bytes.resize(start + kPieceBytes);
    count = read(bytes.data() + start, kPieceBytes);
    if (count < 0 || count > kPieceBytes) fail(Code::kFile, "the stream's read returned {}", count);
    bytes.resize(start + count);
  }
  return bytes;
}

}  // namespace

EngineState::EngineState(const Engine& built, PluginTable objects, IGpuAllocator* gpu_allocator)
    : metadata(built.metadata()),
      profiles(built.profiles()),
      has_implicit_batch(metadata.contains(kMaxBatchKey)),
      plugins(std::move(objects)),
      allocator(gpu_allocator),
      engine_(built) {
  if (profiles.empty()) profiles.emplace_back();
  metadata.try_emplace(kNameKey, "Unnamed Network 0");
  if (const std::string device = built.device(); device.starts_with("cuda:"))
    location = {Location::Kind::kCuda, std::stoi(device.substr(device.find(':') + 1))};
  for (const TensorInfo& input : built.inputs()) {
    EnginePort& added = ports.emplace_back(EnginePort{input, true});
    if (const auto record = metadata.find(kShapeInputKey + input.name); record != metadata.end())
      read_shape_input(*this, added, unpack(record->second));
  }
  for (const TensorInfo& output : built.outputs()) ports.push_back({output});
  for (size_t profile = 0; profile < profiles.size(); ++profile) {
    for (const EnginePort& each : ports)
      binding_names.push_back(profile == 0 ? each.name : text("{} [profile {}]", each.name, profile));
  }
}

Engine EngineState::engine() const {
  const std::lock_guard lock(mutex_);
  return engine_;
}

void EngineState::replace(const Engine& refitted) {
  const std::lock_guard lock(mutex_);
  engine_ = refitted;
  ++refit_count;
}

const EnginePort& EngineState::port(const char* name) const {
  if (name == nullptr) fail(Code::kInvalidArgument, "the name of a tensor is null, or a binding is out of range");
  for (const EnginePort& each : ports)
    if (each.name == name) return each;
  std::vector<std::string> names;
  for (const EnginePort& each : ports) names.push_back(quote(each.name));
  fail(Code::kInvalidArgument, "the engine has no tensor named {}; it has {}", quote(name), join(names, ", "));
}

Sizes EngineState::profile_shape(const EnginePort& of, int profile, OptProfileSelector select) const {
  if (profile < 0 || profile >= std::ssize(profiles))
    fail(Code::kInvalidArgument, "there is no profile {}; the engine has {}", profile, profiles.size());
  Sizes shape = of.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto range = profiles[profile].dims.find(of.dim_names[axis]);
    if (shape[axis] < 0 && range != profiles[profile].dims.end())
      shape[axis] = entry_for(select, {range->second.min, range->second.opt, range->second.max});
  }
  return shape;
}

Dims EngineState::shown(const EnginePort& of, const Sizes& shape) const {
  return dims_of(of.values_shape.value_or(has_implicit_batch ? without_batch(shape) : shape));
}

int64_t EngineState::number(const char* key, int64_t fallback) const {
  return metadata.contains(key) ? std::strtoll(metadata.at(key).c_str(), nullptr, 10) : fallback;
}

std::string step_name(const StepInfo& step) {
  std::vector<std::string> names;
  for (const std::string& layer : step.layers)
    if (std::ranges::count(names, stem_of(layer)) == 0) names.push_back(stem_of(layer));
  return names.empty() ? step.kind : join(names, " + ");
}

}  // namespace temper::tensorrt

namespace nvinfer1 {

IRuntime::IRuntime(ILogger& logger) : IReporting(&logger) { remember_logger(logger); }

ICudaEngine* IRuntime::deserializeCudaEngine(const void* blob, size_t size, IPluginFactory* factory) noexcept {
  return attempt<ICudaEngine*>(this, nullptr, [&] {
    if (blob == nullptr) fail(Code::kInvalidArgument, "the engine's bytes are null");
    publish_creators();
    const Engine engine =
        Engine::load(std::span(static_cast<const std::byte*>(blob), size), {.device = current_device()});
    return new ICudaEngine(*this, std::make_shared<EngineState>(engine, plugins_for_loading(engine.metadata(), factory),
                                                                getGpuAllocator()));
  });
}

ICudaEngine* IRuntime::deserializeCudaEngine(IStreamReader& reader) noexcept {
  return attempt<ICudaEngine*>(this, nullptr, [&] {
    const auto bytes = read_to_end([&](void* to, int64_t count) { return reader.read(to, count); });
    return deserializeCudaEngine(bytes.data(), bytes.size());
  });
}

ICudaEngine* IRuntime::deserializeCudaEngine(IStreamReaderV2& reader) noexcept {
  return attempt<ICudaEngine*>(this, nullptr, [&] {
    const auto bytes = read_to_end([&](void* to, int64_t count) { return reader.read(to, count, nullptr); });
    return deserializeCudaEngine(bytes.data(), bytes.size());
  });
}

ICudaEngine::ICudaEngine(const IReporting& maker, std::shared_ptr<EngineState> shared)
    : IReporting(maker.getLogger(), maker.getErrorRecorder()), state(std::move(shared)) {}

IExecutionContext* ICudaEngine::createExecutionContext(ExecutionContextAllocationStrategy strategy) noexcept {
  return attempt<IExecutionContext*>(this, nullptr, [&] { return new IExecutionContext(*this, strategy); });
}

IEngineInspector* ICudaEngine::createEngineInspector() const noexcept {
  return attempt<IEngineInspector*>(this, nullptr, [&] { return new IEngineInspector(*this); });
}

IHostMemory* ICudaEngine::serialize() const noexcept {
  return attempt<IHostMemory*>(this, nullptr, [&] { return host_memory_of(state->engine().serialize()); });
}

const char* ICudaEngine::getName() const noexcept { return state->metadata.at(kNameKey).c_str(); }
bool ICudaEngine::isRefittable() const noexcept { return state->engine().is_refittable(); }
int32_t ICudaEngine::getNbOptimizationProfiles() const noexcept { return static_cast<int32_t>(state->profiles.size()); }
bool ICudaEngine::hasImplicitBatchDimension() const noexcept { return state->has_implicit_batch; }
int32_t ICudaEngine::getMaxBatchSize() const noexcept { return static_cast<int32_t>(state->number(kMaxBatchKey, 1)); }
TacticSources ICudaEngine::getTacticSources() const noexcept { return state->number(kTacticSourcesKey, 0); }

ProfilingVerbosity ICudaEngine::getProfilingVerbosity() const noexcept {
  return static_cast<ProfilingVerbosity>(state->number(kVerbosityKey, 0));
}

HardwareCompatibilityLevel ICudaEngine::getHardwareCompatibilityLevel() const noexcept {
  return static_cast<HardwareCompatibilityLevel>(state->number(kCompatibilityKey, 0));
}

int32_t ICudaEngine::getNbLayers() const noexcept {
  return attempt(this, 0, [&] { return static_cast<int>(describe_plan(state->engine()).steps.size()); });
}

int64_t ICudaEngine::getEngineStat(EngineStat stat) const noexcept {
  return attempt<int64_t>(this, -1, [&] {
    return stat == EngineStat::kTOTAL_WEIGHTS_SIZE ? describe_memory(state->engine()).weight_bytes : 0;
  });
}

int64_t ICudaEngine::getDeviceMemorySizeV2() const noexcept {
  return attempt<int64_t>(this, 0, [&] { return state->engine().activation_memory_bytes().value_or(0); });
}

// ---- Tensors

int32_t ICudaEngine::getNbIOTensors() const noexcept { return static_cast<int32_t>(state->ports.size()); }

const char* ICudaEngine::getIOTensorName(int32_t index) const noexcept {
  return index >= 0 && index < getNbIOTensors() ? state->ports[index].name.c_str() : nullptr;
}

TensorIOMode ICudaEngine::getTensorIOMode(const char* name) const noexcept {
  for (const EnginePort& port : state->ports)
    if (name != nullptr && port.name == name) return port.is_input ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
  return TensorIOMode::kNONE;
}

Dims ICudaEngine::getTensorShape(const char* name) const noexcept {
  return attempt(this, kNoDims, [&] { return state->shown(state->port(name), state->port(name).shape); });
}

DataType ICudaEngine::getTensorDataType(const char* name) const noexcept {
  return attempt(this, DataType::kFLOAT, [&] { return data_type_of(state->port(name).dtype); });
}

bool ICudaEngine::isShapeInferenceIO(const char* name) const noexcept {
  return attempt(this, false, [&] { return state->port(name).values_shape.has_value(); });
}

TensorFormat ICudaEngine::getTensorFormat(const char* name, int32_t) const noexcept {
  return attempt(this, TensorFormat::kLINEAR, [&] {
    const EnginePort& port = state->port(name);
    if (port.layout == Layout::kRowMajor) return TensorFormat::kLINEAR;
    return port.shape.size() == 5 ? TensorFormat::kDHWC : TensorFormat::kHWC;
  });
}

const char* ICudaEngine::getTensorFormatDesc(const char* name, int32_t) const noexcept {
  return getTensorFormat(name) == TensorFormat::kLINEAR ? "Row major linear" : "Channels last";
}

int32_t ICudaEngine::getTensorBytesPerComponent(const char* name, int32_t) const noexcept {
  return attempt(this, 0, [&] { return static_cast<int>(dtype_size_bytes(state->port(name).dtype)); });
}

Dims ICudaEngine::getProfileShape(const char* name, int32_t profile, OptProfileSelector select) const noexcept {
  return attempt(this, kNoDims, [&] {
    const EnginePort& port = state->port(name);
    return state->shown(port, state->profile_shape(port, profile, select));
  });
}

const int32_t* ICudaEngine::getProfileTensorValues(const char* name, int32_t profile,
                                                   OptProfileSelector select) const noexcept {
  return attempt<const int32_t*>(this, nullptr, [&] {
    const EnginePort& port = state->port(name);
    return port.narrow_values.at(values_index(*state, port, profile, select)).data();
  });
}

const int64_t* ICudaEngine::getProfileTensorValuesV2(const char* name, int32_t profile,
                                                     OptProfileSelector select) const noexcept {
  return attempt<const int64_t*>(this, nullptr, [&] {
    const EnginePort& port = state->port(name);
    return port.values.at(values_index(*state, port, profile, select)).data();
  });
}

int32_t ICudaEngine::getBindingIndex(const char* name) const noexcept {
  const auto found = std::ranges::find(state->binding_names, std::string_view(name != nullptr ? name : ""));
  return found != state->binding_names.end() ? static_cast<int32_t>(found - state->binding_names.begin()) : -1;
}

const char* ICudaEngine::getBindingName(int32_t binding) const noexcept {
  return binding >= 0 && binding < getNbBindings() ? state->binding_names[binding].c_str() : nullptr;
}

const char* ICudaEngine::tensorOf(int32_t binding) const noexcept {
  return binding >= 0 && binding < getNbBindings() ? getIOTensorName(binding % getNbIOTensors()) : nullptr;
}

}  // namespace nvinfer1
