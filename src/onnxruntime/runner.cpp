#include "onnxruntime/runner.h"

#include <algorithm>
#include <utility>

#include "onnxruntime/gpu_tensors.h"

namespace temper::ort {
namespace {

Location location_named(const std::string& device) {
  if (device == "cpu") return {};
  return {Location::Kind::kCuda, std::stoi(device.substr(device.find(':') + 1))};
}

}  // namespace

/// A context, with what its last run worked out.
struct Runner::Lane {
  Context context;
  TensorMap inputs;
  TensorMap outputs;
  std::optional<ShapeMap> output_shapes;  // For the shapes of `inputs`.
  OrtKernelContext* call = nullptr;
  std::vector<std::pair<Tensor, Tensor>> staged_outputs;  // On the host, each with its destination.
};

Runner::Runner(const Engine& engine, std::vector<Output> outputs)
    : engine_(engine), location_(location_named(engine.device())), outputs_(std::move(outputs)) {
  idle_.push_back(new_lane());  // An engine that cannot run says so now.
}

Runner::~Runner() = default;

std::unique_ptr<Runner::Lane> Runner::new_lane() const {
  auto lane = std::make_unique<Lane>(engine_.create_context());
  lane->context.set_output_allocator([this, &lane = *lane](const TensorInfo& output, std::int64_t /*size_bytes*/) {
    return place_output(lane, std::ranges::find(outputs_, output.name, &Output::name) - outputs_.begin(), output.shape);
  });
  return lane;
}

std::unique_ptr<Runner::Lane> Runner::take_lane() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return new_lane();
  std::unique_ptr<Lane> lane = std::move(idle_.back());
  idle_.pop_back();
  return lane;
}

void Runner::run(std::span<const Tensor> inputs, OrtKernelContext* call, void* stream) {
  std::unique_ptr<Lane> lane = take_lane();
  run_on(*lane, inputs, call, stream);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(lane));
}

Tensor Runner::place_output(Lane& lane, std::size_t index, const Tensor::Sizes& shape) const {
  OrtValue* value = nullptr;
  check(api().KernelContext_GetOutput(lane.call, index, shape.data(), shape.size(), &value));
  const Tensor output = view_of(value);
  return can_use(output) ? output
                         : lane.staged_outputs.emplace_back(Tensor::empty(output.dtype(), shape), output).first;
}

void Runner::run_on(Lane& lane, std::span<const Tensor> inputs, OrtKernelContext* call, void* stream) const {
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& given = inputs[index];
    Tensor& input = lane.inputs[engine_.inputs()[index].name];
    if (input.shape() != given.shape()) lane.output_shapes.reset();
    // The option `device` can put an engine elsewhere than ONNX Runtime keeps the provider's tensors.
    input = can_use(given) ? given : Tensor::empty(given.dtype(), given.shape());
    if (!can_use(given)) copy_tensor(given, input, stream);
  }
  if (!lane.output_shapes) {
    ShapeMap shapes;
    for (const auto& [name, input] : lane.inputs) shapes.emplace(name, input.shape());
    lane.output_shapes = lane.context.output_shapes(shapes);
  }

  // Kernels write straight into an output that is there before the run. The others wait for the output allocator.
  lane.call = call;
  for (std::size_t index = 0; index < outputs_.size(); ++index) {
    const auto& [name, has_fixed_rank] = outputs_[index];
    const Tensor::Sizes& shape = lane.output_shapes->at(name);
    if (has_fixed_rank && std::ranges::count(shape, -1) == 0) {
      lane.outputs[name] = place_output(lane, index, shape);
    } else {
      lane.outputs.erase(name);
    }
  }
  lane.context.run(lane.inputs, lane.outputs, location_.is_host() ? std::nullopt : std::optional(stream));
  for (const auto& [staged, output] : std::exchange(lane.staged_outputs, {})) copy_tensor(staged, output, stream);
}

}  // namespace temper::ort
