#include "tensorrt/runtime/context_state.h"

#include <algorithm>

#include "support/tensors.h"
#include "temper/profiler.h"
#include "tensorrt/addresses.h"

namespace temper::tensorrt {
namespace {

constexpr uint64_t kAlignmentBytes = 256;

}  // namespace

ContextState::ContextState(const ICudaEngine& of, ExecutionContextAllocationStrategy strategy)
    : handle(of, of.state),
      engine(*of.state),
      context(engine.engine().create_context()),
      refit_count_(engine.refit_count) {
  for (const EnginePort& port : engine.ports) slots.push_back({port.shape});
  if (engine.has_implicit_batch) set_batch(1);
  IGpuAllocator* const allocator = engine.allocator;
  if (allocator != nullptr && !engine.location.is_host() &&
      strategy != ExecutionContextAllocationStrategy::kUSER_MANAGED) {
    if (const int64_t size = engine.engine().activation_memory_bytes().value_or(0); size > 0) {
      const std::shared_ptr<void> memory(allocator->allocateAsync(size, kAlignmentBytes, 0, nullptr),
                                         [allocator](void* given) {
                                           if (given != nullptr) allocator->deallocateAsync(given, nullptr);
                                         });
      if (!memory) fail(Code::kOutOfMemory, "the GPU allocator did not give {}", byte_count_text(size));
      memory_ = Tensor::view(DType::kU8, {size}, memory.get(), engine.location, {}, memory);
    }
  }
  open();
}

ContextState::~ContextState() {
  // The allocator's memory must not go back while a run still uses it.
  if (memory_ && memory_->owner()) attempt({nullptr, nullptr}, [&] { context.synchronize(); });
}

void ContextState::open() {
  context.set_activation_memory(memory_);
  context.set_output_allocator(
      [this](const TensorInfo& output, int64_t size) { return allocate_output(output, size); });
  is_bound_ = false;
}

// ---- What the caller sets

void ContextState::set_shape(const EnginePort& input, const Sizes& shape) {
  Sizes& known = slot(input).shape;
  if (shape == known && is_fixed(shape)) return;
  const Sizes least = engine.profile_shape(input, profile, OptProfileSelector::kMIN);
  const Sizes most = engine.profile_shape(input, profile, OptProfileSelector::kMAX);
  bool fits = shape.size() == least.size() && is_fixed(shape);
  for (size_t axis = 0; fits && axis < shape.size(); ++axis)
    fits = shape[axis] >= least[axis] && (most[axis] < 0 || shape[axis] <= most[axis]);
  if (!fits) {
    const auto shown = [&](Sizes sizes) {
      if (!input.values_shape) return shape_text(sizes);
      sizes = without_batch(sizes);
      std::ranges::transform(sizes, input.offsets, sizes.begin(), std::plus());
      return shape_text(sizes);
    };
    fail(Code::kInvalidArgument, "input {} is given the {} {}, but the profile is for {} to {}", quote(input.name),
         input.values_shape ? "values" : "shape", shown(shape), shown(least), shown(most));
  }
  known = shape;
  are_shapes_current_ = is_bound_ = false;
}

void ContextState::set_values(const EnginePort& input, const Sizes& values) {
  Sizes shape = {0};
  std::ranges::transform(values, input.offsets, std::back_inserter(shape), std::minus());
  set_shape(input, shape);
}

void ContextState::set_address(const EnginePort& port, void* address) {
  Slot& known = slot(port);
  if (std::exchange(known.address, address) == address) return;
  known.location.reset();
  is_bound_ = false;
}

void ContextState::set_allocator(const EnginePort& output, IOutputAllocator* allocator) {
  if (output.is_input)
    fail(Code::kInvalidArgument, "{} is an input, so it cannot have an allocator", quote(output.name));
  if (std::exchange(slot(output).allocator, allocator) != allocator) is_bound_ = false;
}

void ContextState::set_batch(int size) {
  if (!engine.has_implicit_batch) return;
  if (size < 1 || size > handle.getMaxBatchSize())
    fail(Code::kInvalidArgument, "the batch is {}, but the engine was built for 1 to {}", size,
         handle.getMaxBatchSize());
  for (const EnginePort& port : engine.ports) {
    if (!port.is_input || port.shape.empty() || slot(port).shape[0] == size) continue;
    slot(port).shape[0] = size;
    are_shapes_current_ = is_bound_ = false;
  }
}

void ContextState::set_bindings(void* const* bindings) {
  if (bindings == nullptr) fail(Code::kInvalidArgument, "the list of bindings is null");
  for (size_t index = 0; index < slots.size(); ++index) set_address(engine.ports[index], bindings[index]);
}

void ContextState::set_memory(void* memory, int64_t size_bytes) {
  if (memory_ && memory_->owner()) context.synchronize();
  std::optional<Tensor> given;
  if (memory != nullptr && size_bytes > 0)
    given = Tensor::view(DType::kU8, {size_bytes}, memory, location_of(memory, engine.location, "the device memory"));
  context.set_activation_memory(given);
  memory_ = given;
}

// ---- Shapes

std::vector<const EnginePort*> ContextState::update_inputs() {
  std::vector<const EnginePort*> lacking;
  for (const EnginePort& port : engine.ports) {
    if (port.values_shape && slot(port).address != nullptr)
      set_values(port, to_ints(copy_to_host(port.dtype, {std::ssize(port.offsets)}, slot(port).address)));
    if (port.is_input && !is_fixed(slot(port).shape)) lacking.push_back(&port);
  }
  return lacking;
}

ShapeMap ContextState::input_shapes() const {
  ShapeMap shapes;
  for (size_t index = 0; index < slots.size() && engine.ports[index].is_input; ++index)
    shapes[engine.ports[index].name] = slots[index].shape;
  return shapes;
}

void ContextState::update_output_shapes() {
  for (const EnginePort* input : update_inputs()) {
    if (input->values_shape) fail(Code::kInvalidArgument, "shape input {} has no address", quote(input->name));
    fail(Code::kInvalidArgument, "input {} has the shape {}, but every size must be given", quote(input->name),
         shape_text(slot(*input).shape));
  }
  if (are_shapes_current_) return;
  const ShapeMap shapes = context.output_shapes(input_shapes());
  for (const EnginePort& port : engine.ports) {
    if (port.is_input) continue;
    slot(port).shape = shapes.at(port.name);
    slot(port).depends_on_data = !is_fixed(slot(port).shape);
  }
  are_shapes_current_ = true;
  is_bound_ = false;
}

// ---- Running

Tensor ContextState::view_of(const EnginePort& port) {
  Slot& known = slot(port);
  if (port.values_shape) return Tensor::view(port.dtype, known.shape, nullptr, engine.location);
  if (known.address == nullptr && volume(known.shape) > 0)
    fail(Code::kInvalidArgument, "tensor {} has no address", quote(port.name));
  if (!known.location) known.location = location_of(known.address, engine.location, port.name);
  return Tensor::view(port.dtype, known.shape, known.address, *known.location, strides_of(port, known.shape));
}

// Without an allocator, the address is taken to have room for the largest result, as it must in TensorRT.
Tensor ContextState::allocate_output(const TensorInfo& output, int64_t size_bytes) {
  const EnginePort& port = engine.port(output.name.c_str());
  Slot& known = slot(port);
  known.shape = output.shape;
  void* address = known.address;
  if (known.allocator != nullptr) {
    address = known.allocator->reallocateOutputAsync(port.name.c_str(), address, size_bytes, kAlignmentBytes, stream_);
    known.allocator->notifyShape(port.name.c_str(), engine.shown(port, output.shape));
  }
  if (address == nullptr && size_bytes > 0) {
    if (known.allocator != nullptr)
      fail(Code::kOutOfMemory, "the allocator of output {} did not give {} bytes", quote(port.name), size_bytes);
    fail(Code::kInvalidArgument, "output {} has no address and no allocator", quote(port.name));
  }
  return Tensor::view(DType::kU8, {size_bytes}, address, location_of(address, engine.location, port.name));
}

void ContextState::bind() {
  TensorMap inputs;
  TensorMap outputs;
  for (const EnginePort& port : engine.ports) {
    if (port.is_input) {
      inputs[port.name] = view_of(port);
    } else if (slot(port).allocator == nullptr && !slot(port).depends_on_data) {
      outputs[port.name] = view_of(port);
    }
  }
  context.bind(inputs, outputs);
  is_bound_ = true;
}

void ContextState::run(std::optional<cudaStream_t> stream) {
  if (const int count = engine.refit_count; count != refit_count_) {
    context = engine.engine().create_context();
    refit_count_ = count;
    open();
  }
  update_output_shapes();
  if (!is_bound_) bind();
  const PluginScope scope(engine.plugins);
  stream_ = stream.value_or(nullptr);
  context.enqueue(stream_);
  if (!stream) context.synchronize();
}

void ContextState::report_times(IProfiler& profiler) {
  update_output_shapes();
  context.synchronize();
  if (const ShapeMap shapes = input_shapes(); shapes != timed_shapes_ || times_.steps.empty()) {
    TensorMap inputs;
    for (const EnginePort& port : engine.ports) {
      if (!port.is_input) continue;
      const Tensor copy = copy_to_host(port.dtype, slot(port).shape, slot(port).address);
      inputs[port.name] =
          Tensor::view(port.dtype, copy.shape(), copy.data(), {}, strides_of(port, copy.shape()), copy.owner());
    }
    const PluginScope scope(engine.plugins);
    times_ = Profiler(engine.engine(), inputs).time_steps();
    timed_shapes_ = shapes;
  }
  for (const StepInfo& step : times_.steps)
    profiler.reportLayerTime(step_name(step).c_str(), static_cast<float>(step.time_us / 1000));
}

}  // namespace temper::tensorrt
