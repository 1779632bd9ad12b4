// From a network and a configuration to Temper's options, and the build.
#include <algorithm>

#include "tensorrt/addresses.h"
#include "tensorrt/builder/calibration.h"
#include "tensorrt/builder/settings.h"
#include "tensorrt/network/lowering.h"
#include "tensorrt/runtime/engine_state.h"

namespace temper::tensorrt {
namespace {

constexpr std::array kBudgetSecondsByLevel = {0, 5, 15, 40, 120, 600};

/// The offsets are the least values that any profile allows, or zero, so that the dimensions are never negative.
ShapeInputs find_shape_inputs(const Graph& graph, const ConfigState& config) {
  ShapeInputs found;
  for (const TensorState* input : graph.inputs) {
    for (const ConfigState::SharedProfile& profile : config.profiles) {
      const auto ends = profile->state->values.find(input->name);
      if (ends == profile->state->values.end()) continue;
      ProfileState::check(ends->second, input->name);
      const Sizes& least = *ends->second[0];
      const bool is_integer = input->type == DataType::kINT32 || input->type == DataType::kINT64;
      if (!is_integer || input->dims.nbDims > 1 || volume(sizes_of(input->dims)) != std::ssize(least)) {
        fail(Code::kInvalidArgument, "input {} is given {} shape values, so it must be a list of as many integers",
             quote(input->name), least.size());
      }
      Sizes& offsets = found.try_emplace(input->name, least.size(), 0).first->second;
      std::ranges::transform(offsets, least, offsets.begin(), [](int64_t a, int64_t b) { return std::min(a, b); });
    }
  }
  return found;
}

std::vector<Range> ranges_for(const TensorState& input, const ProfileState::Ends& ends) {
  ProfileState::check(ends, input.name);
  const Sizes declared = sizes_of(input.dims);
  std::vector<Range> ranges;
  for (size_t axis = 0; axis < ends[0]->size(); ++axis)
    ranges.emplace_back((*ends[0])[axis], (*ends[1])[axis], (*ends[2])[axis]);
  if (std::ranges::equal(declared, ranges, [](int64_t size, const Range& range) { return size < 0 || range == size; }))
    return ranges;
  fail(Code::kInvalidArgument, "input {} has the shape {}, but a profile gives it {} to {}", quote(input.name),
       shape_text(declared), shape_text(*ends[0]), shape_text(*ends[2]));
}

Profile profile_of(const Graph& graph, const ProfileState& given, const ShapeInputs& shape_inputs) {
  Profile profile;
  for (const auto& entry : given.shapes) {
    if (std::ranges::count(graph.inputs, entry.first, &TensorState::name) == 0)
      warn(text("a profile has a shape for {}, which is not an input of the network", quote(entry.first)));
  }
  for (const TensorState* input : graph.inputs) {
    const std::string& name = input->name;
    if (shape_inputs.contains(name)) {
      if (!given.values.contains(name))
        fail(Code::kInvalidArgument, "only some profiles have values for {}", quote(name));
      const ProfileState::Ends& ends = given.values.at(name);
      profile.shapes[name] = {0};
      for (size_t index = 0; const int64_t offset : shape_inputs.at(name)) {
        profile.shapes[name].emplace_back((*ends[0])[index] - offset, (*ends[1])[index] - offset,
                                          (*ends[2])[index] - offset);
        ++index;
      }
    } else if (given.shapes.contains(name)) {
      profile.shapes[name] = ranges_for(*input, given.shapes.at(name));
    }
  }
  return profile;
}

Precision precision_of(const Graph& graph, const IBuilderConfig& config) {
  if (config.getFlag(BuilderFlag::kFP16) && !graph.is_strongly_typed()) return Precision::kFP16;
  if (config.getFlag(BuilderFlag::kBF16) && !graph.is_strongly_typed()) return Precision::kBF16;
  return config.getFlag(BuilderFlag::kTF32) ? Precision::kTF32 : Precision::kFP32;
}

StringMap port_layouts_of(Graph& graph) {
  std::vector<TensorState*> ports = graph.inputs;
  ports.insert(ports.end(), graph.outputs.begin(), graph.outputs.end());
  StringMap layouts;
  for (const TensorState* port : ports) {
    const auto allows = [&](TensorFormat format) {
      return (port->api.getAllowedFormats() >> static_cast<int>(format) & 1U) != 0;
    };
    if (allows(TensorFormat::kLINEAR)) continue;
    const size_t rank = graph.info(*port).shape.size();
    if (!(rank == 4 && allows(TensorFormat::kHWC)) && !(rank == 5 && allows(TensorFormat::kDHWC))) {
      fail(Code::kUnsupported,
           "tensor {} allows the formats {:#b}, but must allow kLINEAR, or for an image kHWC or kDHWC",
           quote(port->name), port->api.getAllowedFormats());
    }
    layouts[port->name] = "channels-last";
  }
  return layouts;
}

/// Only for operators that are left after the import: one that folds away has no precision to set.
void add_layer_precisions(Lowering& lowering, BuildOptions& options) {
  static const std::map<DataType, Precision> kPrecisions = {
      {DataType::kFLOAT, Precision::kFP32}, {DataType::kHALF, Precision::kFP16}, {DataType::kBF16, Precision::kBF16}};
  std::map<std::string, Precision> wanted;
  for (const auto& [layer, names] : lowering.result().operators) {
    if (!kPrecisions.contains(*layer->precision)) continue;
    for (const std::string& name : names) wanted[name] = kPrecisions.at(*layer->precision);
  }
  if (wanted.empty()) return;
  for (std::string name : computed_layers(lowering.network(), options.profiles)) {
    if (!wanted.contains(name)) continue;
    const Precision precision = wanted.at(name);
    std::ranges::replace(name, '*', '?');  // The default names have one, which would match any text.
    options.layer_precisions.push_back({name, precision});
  }
}

/// Temper's stages follow each other, so each is a phase without a parent.
class Phases {
 public:
  explicit Phases(IProgressMonitor& monitor) : monitor_(monitor) {}
  Phases(const Phases&) = delete;
  Phases& operator=(const Phases&) = delete;
  ~Phases() {
    attempt({nullptr, nullptr}, [&] { finish(); });
  }

  bool advance(std::string_view stage, int done, int total) {
    if (stage != open_ || done < done_) {
      finish();
      open_ = stage;
      monitor_.phaseStart(open_.c_str(), nullptr, total_ = std::max(total, 1));
    }
    for (; done_ < std::clamp(done, 1, total_); ++done_)
      if (!monitor_.stepComplete(open_.c_str(), done_)) return false;
    return true;
  }

 private:
  void finish() {
    if (!open_.empty()) monitor_.phaseFinish(std::exchange(open_, "").c_str());
    done_ = 0;
  }

  IProgressMonitor& monitor_;
  std::string open_;
  int done_ = 0;
  int total_ = 1;
};

void require_buildable(const IBuilderConfig& config) {
  if (config.getDefaultDeviceType() == DeviceType::kDLA && !config.getFlag(BuilderFlag::kGPU_FALLBACK))
    fail(Code::kUnsupported,
         "Temper does not use a DLA: set BuilderFlag::kGPU_FALLBACK, or leave the device type as it is");
}

/// The network, lowered, with the options that describe it.
struct Job {
  Job(Graph& graph, const IBuilderConfig& config, int max_batch)
      : shape_inputs(find_shape_inputs(graph, *config.state)), lowering(graph, shape_inputs, max_batch) {
    require_buildable(config);
    options.precision = precision_of(graph, config);
    options.port_layouts = port_layouts_of(graph);
    options.refittable = config.getFlag(BuilderFlag::kREFIT) || config.getFlag(BuilderFlag::kREFIT_IDENTICAL) ||
                         config.getFlag(BuilderFlag::kREFIT_INDIVIDUAL) || config.getFlag(BuilderFlag::kSTRIP_PLAN);
    options.time_budget_seconds = kBudgetSecondsByLevel[std::clamp(config.getBuilderOptimizationLevel(), 0, 5)];
    options.use_timing_cache = !config.getFlag(BuilderFlag::kDISABLE_TIMING_CACHE);
    if (config.getTimingCache() != nullptr && options.use_timing_cache)
      options.timing_cache_content = config.getTimingCache()->state->content;
    options.metadata = lowering.result().metadata;
    options.metadata[kNameKey] = graph.name;
    options.metadata[kVerbosityKey] = std::to_string(static_cast<int>(config.getProfilingVerbosity()));
    options.metadata[kTacticSourcesKey] = std::to_string(config.getTacticSources());
    options.metadata[kCompatibilityKey] = std::to_string(static_cast<int>(config.getHardwareCompatibilityLevel()));
    options.metadata.insert(graph.metadata.begin(), graph.metadata.end());
    for (const TensorState* input : graph.inputs) {
      if (!shape_inputs.contains(input->name)) continue;
      std::vector<std::string> record = {std::to_string(input->dims.nbDims)};
      for (const int64_t offset : shape_inputs.at(input->name)) record.push_back(std::to_string(offset));
      options.metadata[kShapeInputKey + input->name] = pack(record);
    }
    if (graph.has_implicit_batch()) {
      options.metadata[kMaxBatchKey] = std::to_string(max_batch);
      if (!graph.inputs.empty()) options.profiles = {{.dims = {{"batch", Range(1, max_batch, max_batch)}}}};
      return;
    }
    for (const ConfigState::SharedProfile& profile : config.state->profiles)
      options.profiles.push_back(profile_of(graph, *profile->state, shape_inputs));
  }

  ShapeInputs shape_inputs;
  Lowering lowering;
  BuildOptions options;
};

ShapeMap calibration_shapes(const Graph& graph, const ConfigState& config, const Job& job) {
  ShapeMap shapes;
  if (job.options.profiles.empty()) return shapes;
  const Profile profile = config.calibration_profile
                              ? profile_of(graph, *config.calibration_profile->state, job.shape_inputs)
                              : job.options.profiles.front();
  for (const auto& [name, ranges] : profile.shapes) {
    Sizes& shape = shapes[name];
    for (const Range& range : ranges) shape.push_back(range.opt);
  }
  return shapes;
}

}  // namespace
}  // namespace temper::tensorrt

namespace nvinfer1 {

IBuilder::IBuilder(ILogger& logger) : IReporting(&logger), state(std::make_shared<BuilderState>()) {
  remember_logger(logger);
}

INetworkDefinition* IBuilder::createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept {
  return attempt<INetworkDefinition*>(this, nullptr, [&] {
    auto network = std::make_unique<INetworkDefinition>(*this, flags);
    std::erase_if(state->networks, [](const std::weak_ptr<Graph>& graph) { return graph.expired(); });
    state->networks.push_back(network->graph);
    network->graph->expects_implicit_batch = state->max_batch.has_value();
    return network.release();
  });
}

INetworkDefinition* IBuilder::createNetwork() noexcept {
  INetworkDefinition* const network = createNetworkV2(0);
  if (network != nullptr) network->graph->expects_implicit_batch = true;
  return network;
}

IOptimizationProfile* IBuilder::createOptimizationProfile() noexcept {
  return attempt<IOptimizationProfile*>(this, nullptr, [&] {
    return state->profiles.emplace_back(std::make_shared<IOptimizationProfile>(static_cast<const IReporting&>(*this)))
        .get();
  });
}

void IBuilder::setMaxBatchSize(int32_t size) noexcept {
  attempt(this, [&] {
    if (size < 1) fail(Code::kInvalidArgument, "the maximum batch size is {}, but must be at least 1", size);
    state->max_batch = size;
    for (const std::weak_ptr<Graph>& known : state->networks) {
      const std::shared_ptr<Graph> graph = known.lock();
      if (!graph) continue;
      graph->expects_implicit_batch = true;
      if (!graph->inputs.empty()) graph->suggest_batch(Graph::Batch::kImplicit);
    }
  });
}

int32_t IBuilder::getMaxBatchSize() const noexcept { return state->max_batch.value_or(1); }

void IBuilder::reset() noexcept {
  state->max_batch.reset();
  setFp16Mode(false);
  setInt8Mode(false);
  setRefittable(false);
  setInt8Calibrator(nullptr);
  setGpuAllocator(nullptr);
}

ICudaEngine* IBuilder::buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  return attempt<ICudaEngine*>(this, nullptr, [&] {
    Graph& graph = *network.graph;
    publish_creators();
    Job job(graph, config, getMaxBatchSize());
    const PluginScope scope(job.lowering.result().plugins);
    job.options.device = current_device();
    add_layer_precisions(job.lowering, job.options);
    std::optional<Calibration> calibration;
    if (config.getFlag(BuilderFlag::kINT8) && !graph.is_strongly_typed())
      calibration.emplace(graph, config.getInt8Calibrator(), calibration_shapes(graph, *config.state, job),
                          job.options);
    std::optional<Phases> phases;
    if (config.getProgressMonitor() != nullptr)
      job.options.progress = std::bind_front(&Phases::advance, &phases.emplace(*config.getProgressMonitor()));
    const Engine engine = build(job.lowering.network(), job.options);
    if (calibration) calibration->finish();
    return new ICudaEngine(*this,
                           std::make_shared<EngineState>(engine, job.lowering.result().plugins, getGpuAllocator()));
  });
}

ICudaEngine* IBuilder::buildCudaEngine(INetworkDefinition& network) noexcept {
  IBuilderConfig config(static_cast<const IReporting&>(*this));
  if (getFp16Mode()) config.setFlag(BuilderFlag::kFP16);
  if (getInt8Mode()) config.setFlag(BuilderFlag::kINT8);
  if (getRefittable()) config.setFlag(BuilderFlag::kREFIT);
  config.setInt8Calibrator(getInt8Calibrator());
  return buildEngineWithConfig(network, config);
}

IHostMemory* IBuilder::buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  const std::unique_ptr<ICudaEngine> engine(buildEngineWithConfig(network, config));
  return engine ? engine->serialize() : nullptr;
}

bool IBuilder::buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                              IStreamWriter& writer) noexcept {
  const std::unique_ptr<IHostMemory> bytes(buildSerializedNetwork(network, config));
  return bytes && attempt(this, [&] {
           const auto size = static_cast<int64_t>(bytes->size());
           if (const int64_t count = writer.write(bytes->data(), size); count != size)
             fail(Code::kFile, "the stream took {} of the engine's {} bytes", count, size);
         });
}

bool IBuilder::isNetworkSupported(const INetworkDefinition& network, const IBuilderConfig& config) const noexcept {
  return attempt(this, [&] { const Job job(*network.graph, config, getMaxBatchSize()); });
}

}  // namespace nvinfer1
