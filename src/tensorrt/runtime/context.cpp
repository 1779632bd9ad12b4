// The methods of `IExecutionContext`.
#include <algorithm>

#include "support/tensors.h"
#include "tensorrt/addresses.h"
#include "tensorrt/runtime/context_state.h"

namespace nvinfer1 {
namespace {

void launch(IExecutionContext& context, std::optional<cudaStream_t> stream, const cudaEvent_t* consumed = nullptr) {
  ContextState& state = *context.state;
  state.run(stream);
  for (cudaEvent_t event : {consumed != nullptr ? *consumed : nullptr, context.getInputConsumedEvent()})
    if (event != nullptr) record_event(event, stream.value_or(nullptr));
  if (context.getDebugSync()) state.context.synchronize();
  if (context.getProfiler() != nullptr && (context.getEnqueueEmitsProfile() || !stream))
    state.report_times(*context.getProfiler());
}

/// The engine's own shape, as far as it is known.
Sizes shape_now(ContextState& state, const EnginePort& port) {
  if (port.is_input) return state.slot(port).shape;
  if (!state.update_inputs().empty()) return port.shape;
  state.update_output_shapes();
  return state.slot(port).shape;
}

}  // namespace

IExecutionContext::IExecutionContext(const ICudaEngine& engine, ExecutionContextAllocationStrategy strategy)
    : IReporting(engine.getLogger(), engine.getErrorRecorder()),
      state(std::make_shared<ContextState>(engine, strategy)) {}

const ICudaEngine& IExecutionContext::getEngine() const noexcept { return state->handle; }

void IExecutionContext::setName(const char* name) noexcept {
  attempt(this, [&] { state->name = required_text(name, "the name of the context"); });
}

const char* IExecutionContext::getName() const noexcept { return state->name.c_str(); }
int32_t IExecutionContext::getOptimizationProfile() const noexcept { return state->profile; }

bool IExecutionContext::setOptimizationProfile(int32_t profile) noexcept {
  return attempt(this, [&] {
    if (profile < 0 || profile >= getEngine().getNbOptimizationProfiles())
      fail(Code::kInvalidArgument, "there is no profile {}; the engine has {}", profile, state->engine.profiles.size());
    state->profile = profile;
  });
}

// ---- Shapes

bool IExecutionContext::setInputShape(const char* name, const Dims& dims) noexcept {
  return attempt(this, [&] {
    const EnginePort& port = state->engine.port(name);
    if (!port.is_input) fail(Code::kInvalidArgument, "{} is an output, so its shape cannot be set", quote(port.name));
    Sizes shape = sizes_of(dims);
    if (port.values_shape) {
      if (shape == *port.values_shape) return;
      fail(Code::kInvalidArgument, "shape input {} has the shape {}", quote(port.name), shape_text(*port.values_shape));
    }
    if (state->engine.has_implicit_batch) shape.insert(shape.begin(), state->slot(port).shape.at(0));
    state->set_shape(port, shape);
  });
}

Dims IExecutionContext::getTensorShape(const char* name) const noexcept {
  return attempt(this, kNoDims, [&] {
    const EnginePort& port = state->engine.port(name);
    return state->engine.shown(port, shape_now(*state, port));
  });
}

Dims IExecutionContext::getTensorStrides(const char* name) const noexcept {
  return attempt(this, kNoDims, [&] {
    const EnginePort& port = state->engine.port(name);
    const Sizes shape = port.values_shape.value_or(shape_now(*state, port));
    const Sizes strides = is_fixed(shape) ? strides_of(port, shape) : Sizes(shape.size(), -1);
    return dims_of(state->engine.has_implicit_batch ? without_batch(strides) : strides);
  });
}

bool IExecutionContext::allInputDimensionsSpecified() const noexcept {
  return std::ranges::all_of(state->engine.ports, [&](const EnginePort& port) {
    return !port.is_input || port.values_shape || is_fixed(state->slot(port).shape);
  });
}

bool IExecutionContext::allInputShapesSpecified() const noexcept {
  return attempt(this, false, [&] {
    return std::ranges::none_of(state->update_inputs(),
                                [](const EnginePort* port) { return port->values_shape.has_value(); });
  });
}

int32_t IExecutionContext::inferShapes(int32_t most, const char** names) noexcept {
  return attempt(this, -1, [&] {
    const std::vector<const EnginePort*> lacking = state->update_inputs();
    if (lacking.empty()) state->update_output_shapes();
    for (int index = 0; names != nullptr && index < most && index < std::ssize(lacking); ++index)
      names[index] = lacking[index]->name.c_str();
    return static_cast<int>(lacking.size());
  });
}

bool IExecutionContext::setInputShapeBinding(int32_t binding, const int32_t* data) noexcept {
  return attempt(this, [&] {
    const EnginePort& port = state->engine.port(getEngine().tensorOf(binding));
    if (!port.values_shape) fail(Code::kInvalidArgument, "{} is not a shape input", quote(port.name));
    state->set_values(port, to_ints(copy_to_host(DType::kI32, {std::ssize(port.offsets)}, data)));
  });
}

bool IExecutionContext::getShapeBinding(int32_t binding, int32_t* data) const noexcept {
  return attempt(this, [&] {
    const EnginePort& port = state->engine.port(getEngine().tensorOf(binding));
    const Sizes& shape = state->slot(port).shape;
    if (!port.values_shape || !is_fixed(shape) || data == nullptr)
      fail(Code::kInvalidArgument, "{} is not a shape input with values", quote(port.name));
    std::ranges::transform(without_batch(shape), port.offsets, data, std::plus());
  });
}

// ---- Memory

bool IExecutionContext::setTensorAddress(const char* name, void* data) noexcept {
  return attempt(this, [&] { state->set_address(state->engine.port(name), data); });
}

void* IExecutionContext::getOutputTensorAddress(const char* name) const noexcept {
  return attempt<void*>(this, nullptr, [&] { return state->slot(state->engine.port(name)).address; });
}

bool IExecutionContext::setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept {
  return attempt(this, [&] { state->set_allocator(state->engine.port(name), allocator); });
}

IOutputAllocator* IExecutionContext::getOutputAllocator(const char* name) const noexcept {
  return attempt<IOutputAllocator*>(this, nullptr, [&] { return state->slot(state->engine.port(name)).allocator; });
}

int64_t IExecutionContext::getMaxOutputSize(const char* name) const noexcept {
  return attempt<int64_t>(this, -1, [&] {
    const EnginePort& port = state->engine.port(name);
    state->update_output_shapes();
    if (state->slot(port).depends_on_data)
      fail(Code::kUnsupported, "the size of {} depends on the data, and has no known bound: give it an allocator",
           quote(port.name));
    return volume(state->slot(port).shape) * dtype_size_bytes(port.dtype);
  });
}

void IExecutionContext::setDeviceMemoryV2(void* memory, int64_t size) noexcept {
  attempt(this, [&] { state->set_memory(memory, size); });
}

size_t IExecutionContext::updateDeviceMemorySizeForShapes() noexcept {
  return attempt<size_t>(this, 0, [&] {
    state->update_output_shapes();
    return state->needed_memory_bytes.emplace(state->context.activation_memory_bytes(state->input_shapes()));
  });
}

// It is taken to be as large as the caller was last told.
void IExecutionContext::setDeviceMemory(void* memory) noexcept {
  setDeviceMemoryV2(memory,
                    state->needed_memory_bytes ? *state->needed_memory_bytes : getEngine().getDeviceMemorySizeV2());
}

// ---- Running

bool IExecutionContext::enqueueV3(cudaStream_t stream) noexcept {
  return attempt(this, [&] { launch(*this, stream); });
}

bool IExecutionContext::enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* consumed) noexcept {
  return attempt(this, [&] {
    state->set_bindings(bindings != nullptr ? bindings + state->profile * state->slots.size() : nullptr);
    launch(*this, stream, consumed);
  });
}

bool IExecutionContext::enqueue(int32_t batch, void* const* bindings, cudaStream_t stream,
                                cudaEvent_t* consumed) noexcept {
  return attempt(this, [&] { state->set_batch(batch); }) && enqueueV2(bindings, stream, consumed);
}

// Release 8 has a run of bindings for each profile here too, and 10 has only one. In 8 the others are left null.
bool IExecutionContext::executeV2(void* const* bindings) noexcept {
  return attempt(this, [&] {
    const size_t count = state->slots.size();
    const bool is_by_profile =
        bindings != nullptr && std::count(bindings, bindings + count, nullptr) == std::ssize(state->slots);
    state->set_bindings(is_by_profile ? bindings + state->profile * count : bindings);
    launch(*this, std::nullopt);
  });
}

bool IExecutionContext::execute(int32_t batch, void* const* bindings) noexcept {
  return attempt(this, [&] { state->set_batch(batch); }) && executeV2(bindings);
}

bool IExecutionContext::reportToProfiler() const noexcept {
  return attempt(this, [&] {
    if (getProfiler() == nullptr) fail(Code::kInvalidArgument, "the context has no profiler");
    state->report_times(*getProfiler());
  });
}

}  // namespace nvinfer1
