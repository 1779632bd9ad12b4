#include "tensorrt/runtime/refitter.h"

#include "support/tensors.h"
#include "tensorrt/addresses.h"
#include "tensorrt/network/emitter.h"

namespace temper::tensorrt {

RefitterState::RefitterState(std::shared_ptr<EngineState> of) : engine(std::move(of)) {
  for (const TensorInfo& info : engine->engine().weights()) {
    known[info.name] = info;
    for (int value = 0; value < EnumMax<WeightsRole>(); ++value) {
      const std::string ending = " " + role_name(static_cast<WeightsRole>(value));
      if (info.name.ends_with(ending))
        by_layer.emplace_back(info.name.substr(0, info.name.size() - ending.size()), static_cast<WeightsRole>(value));
    }
  }
}

const TensorInfo& RefitterState::weight(const char* name) const {
  const auto found = known.find(required_text(name, "the name of the weights"));
  if (found != known.end()) return found->second;
  fail(Code::kInvalidArgument, "the engine has no weight named {}{}", quote(name),
       engine->engine().is_refittable() ? "" : ": it was built without BuilderFlag.REFIT");
}

}  // namespace temper::tensorrt

namespace nvinfer1 {

IRefitter::IRefitter(ICudaEngine& engine, ILogger& logger)
    : IReporting(&logger), state(std::make_shared<RefitterState>(engine.state)) {}

bool IRefitter::setWeights(const char* layer, WeightsRole role, Weights weights) noexcept {
  return attempt(this, false, [&] {
    return setNamedWeights(text("{} {}", required_text(layer, "the name of the layer"), role_name(role)).c_str(),
                           weights);
  });
}

bool IRefitter::setNamedWeights(const char* name, Weights weights, TensorLocation) noexcept {
  return attempt(this, [&] {
    const TensorInfo& info = state->weight(name);
    Tensor values = tensor_of(weights, info.shape, "weight " + quote(name));
    if (!values.owner()) values = copy_to_host(values.dtype(), values.shape(), values.data());
    state->given[name] = is_float(values.dtype()) && is_float(info.dtype) ? convert(values, info.dtype) : values;
  });
}

bool IRefitter::unsetNamedWeights(const char* name) noexcept { return name != nullptr && state->given.erase(name) > 0; }

Weights IRefitter::getWeightsPrototype(const char* name) const noexcept {
  return attempt(this, Weights{DataType::kFLOAT, nullptr, -1}, [&] {
    return Weights{data_type_of(state->weight(name).dtype), nullptr, volume(state->weight(name).shape)};
  });
}

Weights IRefitter::getNamedWeights(const char* name) const noexcept {
  const auto found = state->given.find(optional_text(name));
  if (found == state->given.end()) return {DataType::kFLOAT, nullptr, 0};
  return {data_type_of(found->second.dtype()), found->second.data(), found->second.element_count()};
}

int32_t IRefitter::getAll(int32_t size, const char** layers, WeightsRole* roles) noexcept {
  for (int index = 0; index < size && index < std::ssize(state->by_layer); ++index) {
    if (layers != nullptr) layers[index] = state->by_layer[index].first.c_str();
    if (roles != nullptr) roles[index] = state->by_layer[index].second;
  }
  return static_cast<int32_t>(state->by_layer.size());
}

int32_t IRefitter::getAllWeights(int32_t size, const char** names) noexcept {
  int count = 0;
  for (const auto& entry : state->known) {
    if (names != nullptr && count < size) names[count] = entry.first.c_str();
    ++count;
  }
  return count;
}

bool IRefitter::refitCudaEngine() noexcept {
  return attempt(this, [&] {
    const PluginScope scope(state->engine->plugins);
    state->engine->replace(refit(state->engine->engine(), state->given));
  });
}

}  // namespace nvinfer1
