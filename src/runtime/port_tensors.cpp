#include "runtime/port_tensors.h"

#include <algorithm>
#include <utility>

#include "runtime/pitched.h"
#include "runtime/profiles.h"

namespace temper {
namespace {

Tensor borrowed(const Tensor& tensor) {
  return Tensor::view(tensor.dtype(), tensor.shape(), tensor.data(), tensor.location(), tensor.strides_elements());
}

Tensor in_memory_order(const TensorInfo& port, const Tensor& tensor, std::string_view role, bool must_be_dense) {
  require_logical_shape(port, tensor.shape(), role);
  Tensor view = borrowed(tensor).permuted(memory_order(port.layout, tensor.rank()));
  if (must_be_dense && !view.is_dense() && !(role == "input" && is_pitched(view)))
    fail(Code::kInvalidArgument, "{} {} has strides {}, but must be dense in {} order", role, quote(port.name),
         bracketed(tensor.strides_elements()), port.layout == Layout::kChannelsLast ? "channels-last" : "row-major");
  return view;
}

// Searching the ports for each name is quadratic, which tells when a model's weights are among its inputs.
void require_names_of(const TensorMap& given, const std::vector<TensorInfo>& ports, std::string_view role) {
  const auto is_given = [&](const TensorInfo& port) { return given.contains(port.name); };
  if (std::ranges::count_if(ports, is_given) != std::ssize(given)) require_known_names(given, ports, role);
}

bool is_unchanged(const std::optional<Tensor>& before, const Tensor& now) {
  return before && before->is_same_view(now);
}

void make_up_states(const LoadedEngine& engine, std::vector<Tensor>& inputs) {
  const Graph& graph = engine.outline();
  Bindings sizes;
  for (size_t index = 0; index < engine.inputs.size(); ++index)
    if (const TensorType& type = graph.type(graph.inputs[index].value); type.rank() == inputs[index].rank())
      bind_symbols(type.shape, inputs[index].shape(), sizes);
  add_state_sizes(graph, engine.interface().states, sizes);
  for (size_t index = engine.inputs.size(); index < inputs.size(); ++index) {
    const TensorType& type = graph.type(graph.inputs[index].value);
    inputs[index] = Tensor::zeros(type.dtype, evaluate(type.shape, sizes));
  }
}

}  // namespace

void require_logical_shape(const TensorInfo& port, const Ints& shape, std::string_view role) {
  const auto fits = [](int64_t size, int64_t declared) { return declared < 0 || size == declared; };
  if (port.layout == Layout::kChannelsLast &&
      !std::equal(shape.begin(), shape.end(), port.shape.begin(), port.shape.end(), fits))
    fail(Code::kInvalidArgument,
         "{} {} has shape {}, but the engine needs {}\nnote: a channels-last tensor keeps its channels on axis 1; "
         "only its strides differ",
         role, quote(port.name), bracketed(shape), bracketed(port.shape));
}

PortTensors::PortTensors(const LoadedEngine& engine)
    : inputs(engine.outline().inputs.size()),
      outputs(engine.outline().outputs.size()),
      engine_(engine),
      given_inputs_(engine.inputs.size()),
      given_outputs_(engine.outputs.size()),
      input_shapes_(inputs.size()) {}

void PortTensors::set(const TensorMap& given_inputs, const TensorMap& given_outputs) {
  require_names_of(given_inputs, engine_.inputs, "input");
  require_names_of(given_outputs, engine_.outputs, "output");
  for (size_t index = 0; index < given_inputs_.size(); ++index) {
    const TensorInfo& port = engine_.inputs[index];
    const auto found = given_inputs.find(port.name);
    if (found == given_inputs.end())
      fail(Code::kInvalidArgument, "input {} is missing; the engine needs {}", quote(port.name),
           names_of(engine_.inputs));
    if (!is_unchanged(given_inputs_[index], found->second)) {
      given_inputs_[index].reset();
      inputs[index] = in_memory_order(port, found->second, "input", !found->second.location().is_host());
      given_inputs_[index] = borrowed(found->second);
    }
  }
  for (size_t index = 0; index < given_outputs_.size(); ++index) {
    const auto found = given_outputs.find(engine_.outputs[index].name);
    if (found != given_outputs.end() && is_unchanged(given_outputs_[index], found->second)) continue;
    given_outputs_[index].reset();
    outputs[index].reset();
    if (found == given_outputs.end()) continue;
    outputs[index] = in_memory_order(engine_.outputs[index], found->second, "output", true);
    given_outputs_[index] = borrowed(found->second);
  }
}

void PortTensors::complete(StateMemory* memory) {
  if (inputs.size() > given_inputs_.size()) {
    if (memory != nullptr) {
      memory->lend(inputs, outputs);
    } else {
      make_up_states(engine_, inputs);
    }
  }
  for (size_t index = 0; index < inputs.size(); ++index) input_shapes_[index] = &inputs[index].shape();
  profile = choose_profile(engine_.held, input_shapes_);
}

void PortTensors::collect(TensorMap& results) {
  for (size_t index = 0; index < given_outputs_.size(); ++index) {
    if (given_outputs_[index]) continue;
    const TensorInfo& port = engine_.outputs[index];
    const auto rank = engine_.rank_outputs.find(static_cast<int>(index));
    results.emplace(port.name,
                    as_result(port, std::exchange(outputs[index], std::nullopt).value(),
                              rank != engine_.rank_outputs.end() ? &outputs[rank->second].value() : nullptr));
  }
}

void PortTensors::drop_allocated() {
  for (size_t index = 0; index < given_outputs_.size(); ++index)
    if (!given_outputs_[index]) outputs[index].reset();
}

bool PortTensors::any_input_is_on_gpu() const {
  return std::any_of(inputs.begin(), inputs.begin() + std::ssize(given_inputs_),
                     [](const Tensor& input) { return !input.location().is_host(); });
}

}  // namespace temper
