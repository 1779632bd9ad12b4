#include "tensorrt/plugins/user_plugin.h"

#include <algorithm>

#include "tensorrt/plugins/expressions.h"

namespace temper::tensorrt {
namespace {

void require_success(int32_t status, std::string_view method) {
  if (status != 0) fail(Code::kInvalidArgument, "its {} returned {}", method, status);
}

int count_of_all(const auto& list) { return static_cast<int>(list.size()); }

/// As the generations with an implicit batch see them.
Descriptions per_item(Descriptions tensors) {
  for (PluginTensorDesc& tensor : tensors) {
    const Sizes sizes = without_batch(sizes_of(tensor.dims));
    if (tensor.dims.nbDims == 0 || !is_fixed(sizes)) {
      fail(Code::kInvalidArgument, "a tensor is {}, but a plugin of its kind needs a batch and then fixed sizes",
           shape_text(sizes_of(tensor.dims)));
    }
    tensor.dims = dims_of(sizes);
  }
  return tensors;
}

template <class T>
std::vector<T> members_of(const Descriptions& tensors, T PluginTensorDesc::* member) {
  std::vector<T> values;
  for (const PluginTensorDesc& tensor : tensors) values.push_back(tensor.*member);
  return values;
}

std::vector<DynamicPluginTensorDesc> with_ranges(const Descriptions& tensors) {
  std::vector<DynamicPluginTensorDesc> ranged;
  for (const PluginTensorDesc& tensor : tensors) ranged.push_back({tensor, tensor.dims, tensor.dims, tensor.dims});
  return ranged;
}

Descriptions descriptions_of(std::span<const PluginTensor> tensors) {
  Descriptions descriptions;
  for (const PluginTensor& tensor : tensors) descriptions.push_back(tensor.description());
  return descriptions;
}

int batch_of(const Descriptions& inputs, const Descriptions& outputs) {
  return static_cast<int>((inputs.empty() ? outputs : inputs).at(0).dims.d[0]);
}

}  // namespace

PluginTensorDesc PluginTensor::description() const {
  Sizes shape;
  for (const std::string& size : sizes) shape.push_back(number_in(size).value_or(-1));
  return {dims_of(shape), type, TensorFormat::kLINEAR, 1};
}

bool is_v3_creator(const IPluginCreatorInterface& creator) {
  return optional_text(creator.getInterfaceInfo().kind) == "PLUGIN CREATOR_V3ONE";
}

// ---- Making them

UserPlugin::UserPlugin(IPluginV2* plugin) : v2(plugin) {
  if (v2 == nullptr) fail(Code::kInvalidArgument, "creating, cloning or deserialising the plugin gave null");
}

UserPlugin::UserPlugin(IPluginV3* plugin) : v3(plugin) {
  if (v3 == nullptr) fail(Code::kInvalidArgument, "creating or cloning the plugin gave null");
}

UserPlugin::~UserPlugin() {
  delete v3;
  if (v2 == nullptr) return;
  if (is_attached_) static_cast<IPluginV2Ext*>(v2)->detachFromContext();
  if (is_initialized_) v2->terminate();
  v2->destroy();
}

std::shared_ptr<UserPlugin> UserPlugin::create(IPluginCreatorInterface& creator, const std::string& name,
                                               FieldList fields, TensorRTPhase phase) {
  // Plugins often keep pointers into their fields, and their clones copy those.
  const auto kept = std::make_shared<std::pair<std::string, FieldList>>(name, std::move(fields));
  const char* const layer = kept->first.c_str();
  const PluginFieldCollection* const values = kept->second.collection();
  auto plugin =
      is_v3_creator(creator)
          ? std::make_shared<UserPlugin>(static_cast<IPluginCreatorV3One&>(creator).createPlugin(layer, values, phase))
          : std::make_shared<UserPlugin>(static_cast<IPluginCreator&>(creator).createPlugin(layer, values));
  plugin->fields_ = kept;
  return plugin;
}

std::shared_ptr<UserPlugin> UserPlugin::deserialize(IPluginCreatorInterface& creator, const std::string& name,
                                                    const std::string& state, TensorRTPhase phase) {
  if (is_v3_creator(creator)) return create(creator, name, FieldList::parse(state), phase);
  const auto kept = std::make_shared<std::pair<std::string, std::string>>(name, state);
  auto plugin = std::make_shared<UserPlugin>(
      static_cast<IPluginCreator&>(creator).deserializePlugin(kept->first.c_str(), kept->second.data(), state.size()));
  plugin->origin = Origin::kState;
  plugin->fields_ = kept;
  return plugin;
}

std::shared_ptr<UserPlugin> UserPlugin::clone() const {
  const std::lock_guard lock(clone_mutex_);
  auto copy = v1 != nullptr   ? std::make_shared<UserPlugin>(*v1)
              : v2 != nullptr ? std::make_shared<UserPlugin>(v2->clone())
                              : std::make_shared<UserPlugin>(v3->clone());
  copy->shape_input_count = shape_input_count;
  copy->max_batch = max_batch;
  copy->origin = origin;
  copy->first_use_ = first_use_;
  copy->fields_ = fields_;
  return copy;
}

// ---- What it is

template <class Capability>
Capability& UserPlugin::capability(PluginCapabilityType type) const {
  IPluginCapability* const found = v3->getCapabilityInterface(type);
  if (found == nullptr)
    fail(Code::kInvalidArgument, "it lacks the capability {}", entry_for(type, {"kCORE", "kBUILD", "kRUNTIME"}));
  return *static_cast<Capability*>(found);
}

std::vector<std::string> UserPlugin::identity() const {
  if (v1 != nullptr) return {"", "", ""};
  if (v2 != nullptr)
    return {optional_text(v2->getPluginType()), optional_text(v2->getPluginVersion()),
            optional_text(v2->getPluginNamespace())};
  const auto& core = capability<IPluginV3OneCore>(PluginCapabilityType::kCORE);
  return {optional_text(core.getPluginName()), optional_text(core.getPluginVersion()),
          optional_text(core.getPluginNamespace())};
}

int UserPlugin::output_count() const {
  const int count = v1 != nullptr ? v1->getNbOutputs() : v2 != nullptr ? v2->getNbOutputs() : build().getNbOutputs();
  if (count < 1 || count > 1 << 16) fail(Code::kInvalidArgument, "the plugin says that it has {} outputs", count);
  return count;
}

std::vector<DataType> UserPlugin::output_types(const std::vector<DataType>& inputs) const {
  const bool is_half = !inputs.empty() && inputs[0] == DataType::kHALF;
  std::vector<DataType> types(output_count(), is_half ? DataType::kHALF : DataType::kFLOAT);
  if (v3 != nullptr) {
    require_success(build().getOutputDataTypes(types.data(), count_of_all(types), inputs.data(), count_of_all(inputs)),
                    "getOutputDataTypes");
  }
  for (int index = 0; is_at_least(PluginVersion::kV2_EXT) && index < count_of_all(types); ++index)
    types[index] = static_cast<IPluginV2Ext*>(v2)->getOutputDataType(index, inputs.data(), count_of_all(inputs));
  return types;
}

PluginTensors UserPlugin::outputs_for(const PluginTensors& all_inputs) {
  const std::span inputs =
      std::span(all_inputs).first(all_inputs.size() - std::min<size_t>(shape_input_count, all_inputs.size()));
  const int input_count = count_of_all(inputs);
  PluginTensors outputs;
  for (const DataType type : output_types(members_of(descriptions_of(inputs), &PluginTensorDesc::type)))
    outputs.push_back({type});
  if (has_whole_shapes()) {
    Expressions builder;
    std::vector<DimsExprs> shapes;
    for (const PluginTensor& input : all_inputs)
      shapes.push_back(builder.read(std::span(input.sizes).subspan(count_of_all(shapes) < input_count ? 0 : 1)));
    std::vector<DimsExprs> results(outputs.size());
    if (v3 != nullptr) {
      require_success(build().getOutputShapes(shapes.data(), input_count, shapes.data() + input_count,
                                              shape_input_count, results.data(), count_of_all(results), builder),
                      "getOutputShapes");
    }
    for (int index = 0; index < count_of_all(outputs); ++index) {
      if (v2 != nullptr)
        results[index] =
            static_cast<IPluginV2DynamicExt*>(v2)->getOutputDimensions(index, shapes.data(), input_count, builder);
      builder.write(results[index], outputs[index]);
    }
  } else {
    const std::vector<Dims> shapes = members_of(per_item(descriptions_of(inputs)), &PluginTensorDesc::dims);
    for (int index = 0; index < count_of_all(outputs); ++index) {
      outputs[index].sizes = {inputs.empty() ? "1" : inputs[0].sizes[0]};
      for (const int64_t size : sizes_of(v1 != nullptr ? v1->getOutputDimensions(index, shapes.data(), input_count)
                                                       : v2->getOutputDimensions(index, shapes.data(), input_count)))
        outputs[index].sizes.push_back(std::to_string(size));
    }
  }
  last_inputs_ = all_inputs;
  has_been_asked_ = true;
  return outputs;
}

bool UserPlugin::supports(const Descriptions& tensors, int input_count) {
  const int output_count = count_of_all(tensors) - input_count;
  const Descriptions seen = has_whole_shapes() ? tensors : per_item(tensors);
  for (int at = 0; at < count_of_all(tensors) && (v3 != nullptr || is_at_least(PluginVersion::kV2_IOEXT)); ++at) {
    const bool agrees =
        v3 != nullptr ? build().supportsFormatCombination(at, with_ranges(seen).data(), input_count, output_count)
        : has_whole_shapes()
            ? static_cast<IPluginV2DynamicExt*>(v2)->supportsFormatCombination(at, seen.data(), input_count,
                                                                               output_count)
            : static_cast<IPluginV2IOExt*>(v2)->supportsFormatCombination(at, seen.data(), input_count, output_count);
    if (!agrees) return false;
  }
  if (v3 != nullptr || is_at_least(PluginVersion::kV2_IOEXT)) return true;
  // One type stands for all its floats.
  const auto real =
      std::ranges::find_if(seen, [](const PluginTensorDesc& tensor) { return is_real(dtype_of(tensor.type)); });
  const DataType type = (real != seen.end() ? *real : seen.front()).type;
  if (std::ranges::count(seen, DataType::kINT64, &PluginTensorDesc::type) > 0) return false;
  if (v2 != nullptr) return v2->supportsFormat(type, TensorFormat::kLINEAR);
  return v1->temperExt() != nullptr ? v1->temperExt()->supportsFormat(type, TensorFormat::kLINEAR)
                                    : type == DataType::kFLOAT;
}

// ---- Running it

void UserPlugin::configure(const Descriptions& inputs, const Descriptions& outputs) {
  const int input_count = count_of_all(inputs);
  const int count = count_of_all(outputs);
  if (v3 != nullptr) {
    return require_success(
        build().configurePlugin(with_ranges(inputs).data(), input_count, with_ranges(outputs).data(), count),
        "configurePlugin");
  }
  if (has_whole_shapes()) {
    return static_cast<IPluginV2DynamicExt*>(v2)->configurePlugin(with_ranges(inputs).data(), input_count,
                                                                  with_ranges(outputs).data(), count);
  }
  const Descriptions in = per_item(inputs);
  const Descriptions out = per_item(outputs);
  if (is_at_least(PluginVersion::kV2_IOEXT))
    return static_cast<IPluginV2IOExt*>(v2)->configurePlugin(in.data(), input_count, out.data(), count);
  const std::vector<Dims> in_dims = members_of(in, &PluginTensorDesc::dims);
  const std::vector<Dims> out_dims = members_of(out, &PluginTensorDesc::dims);
  constexpr TensorFormat kLinear = TensorFormat::kLINEAR;
  if (is_at_least(PluginVersion::kV2_EXT)) {
    const auto never = std::make_unique<bool[]>(input_count + count);
    static_cast<IPluginV2Ext*>(v2)->configurePlugin(
        in_dims.data(), input_count, out_dims.data(), count, members_of(in, &PluginTensorDesc::type).data(),
        members_of(out, &PluginTensorDesc::type).data(), never.get(), never.get(), kLinear, max_batch);
  } else if (v2 != nullptr) {
    v2->configureWithFormat(in_dims.data(), input_count, out_dims.data(), count, out[0].type, kLinear, max_batch);
  } else if (IPluginExt* const ext = v1->temperExt()) {
    ext->configureWithFormat(in_dims.data(), input_count, out_dims.data(), count, out[0].type, kLinear, max_batch);
  } else {
    v1->configure(in_dims.data(), input_count, out_dims.data(), count, max_batch);
  }
}

void UserPlugin::initialize() {
  if (v1 != nullptr) std::call_once(*first_use_, [&] { require_success(v1->initialize(), "initialize"); });
  if (v2 != nullptr && !is_initialized_) require_success(v2->initialize(), "initialize");
  is_initialized_ = true;
}

std::string UserPlugin::state_for_engine() {
  if (!has_been_asked_) return "";
  const std::shared_ptr<UserPlugin> copy = clone();
  const Descriptions outputs = descriptions_of(copy->outputs_for(last_inputs_));
  const Descriptions inputs = descriptions_of(std::span(last_inputs_).first(last_inputs_.size() - shape_input_count));
  if (!has_whole_shapes()) copy->max_batch = std::max(max_batch, batch_of(inputs, outputs));
  // The ranges of its tensors are not known here. Such a plugin is told its shapes before it runs in any case.
  const auto has_fixed_shape = [](const PluginTensorDesc& tensor) { return is_fixed(sizes_of(tensor.dims)); };
  if (!has_whole_shapes() || std::ranges::all_of(inputs, has_fixed_shape)) copy->configure(inputs, outputs);
  if (v3 != nullptr) return FieldList(copy->runtime().getFieldsToSerialize()).serialize();
  copy->initialize();
  std::string state(v1 != nullptr ? v1->getSerializationSize() : copy->v2->getSerializationSize(), '\0');
  if (v1 != nullptr) v1->serialize(state.data());
  if (v2 != nullptr) copy->v2->serialize(state.data());
  return state;
}

size_t UserPlugin::prepare(const Descriptions& inputs, const Descriptions& outputs) {
  const int input_count = count_of_all(inputs);
  const int count = count_of_all(outputs);
  if (v3 != nullptr) {
    // Only its build capability can say what workspace it needs, and only for shapes that it is told.
    size_t size = 0;
    if (v3->getCapabilityInterface(PluginCapabilityType::kBUILD) != nullptr) {
      configure(inputs, outputs);
      size = build().getWorkspaceSize(with_ranges(inputs).data(), input_count, with_ranges(outputs).data(), count);
    }
    if (!attached_) {
      static IPluginResourceContext no_resources;
      std::vector<int32_t> tactics(
          v3->getCapabilityInterface(PluginCapabilityType::kBUILD) ? std::max(build().getNbTactics(), 0) : 0);
      if (!tactics.empty())
        require_success(build().getValidTactics(tactics.data(), count_of_all(tactics)), "getValidTactics");
      attached_ = std::make_unique<UserPlugin>(runtime().attachToContext(&no_resources));
      require_success(attached_->runtime().setTactic(tactics.empty() ? 0 : tactics[0]), "setTactic");
    }
    require_success(attached_->runtime().onShapeChange(inputs.data(), input_count, outputs.data(), count),
                    "onShapeChange");
    return size;
  }
  // With an explicit batch, nothing has said how large that may be.
  const bool has_grown = !has_whole_shapes() && batch_of(inputs, outputs) > max_batch;
  if (has_grown) max_batch = batch_of(inputs, outputs);
  if (has_grown && v2 != nullptr && std::exchange(is_initialized_, false)) v2->terminate();
  const bool needs_first_configuration = v2 != nullptr && origin == Origin::kFields && !is_initialized_;
  if (has_whole_shapes() || has_grown || needs_first_configuration) configure(inputs, outputs);
  initialize();
  if (is_at_least(PluginVersion::kV2_EXT) && !std::exchange(is_attached_, true))
    static_cast<IPluginV2Ext*>(v2)->attachToContext(nullptr, nullptr, nullptr);
  if (has_whole_shapes())
    return static_cast<IPluginV2DynamicExt*>(v2)->getWorkspaceSize(inputs.data(), input_count, outputs.data(), count);
  return v1 != nullptr ? v1->getWorkspaceSize(max_batch) : v2->getWorkspaceSize(max_batch);
}

void UserPlugin::enqueue(const Descriptions& inputs, const Descriptions& outputs, std::span<void*> addresses,
                         void* workspace, cudaStream_t stream) {
  void** const in = addresses.data();
  void** const out = in + inputs.size();
  int32_t status = 0;
  if (v3 != nullptr) {
    status = attached_->runtime().enqueue(inputs.data(), outputs.data(), in, out, workspace, stream);
  } else if (has_whole_shapes()) {
    status = static_cast<IPluginV2DynamicExt*>(v2)->enqueue(inputs.data(), outputs.data(), in, out, workspace, stream);
  } else if (v2 != nullptr) {
    status = v2->enqueue(batch_of(inputs, outputs), in, static_cast<void* const*>(out), workspace, stream);
  } else {
    status = v1->enqueue(batch_of(inputs, outputs), in, out, workspace, stream);
  }
  require_success(status, "enqueue");
}

}  // namespace temper::tensorrt
