#include "runtime/plugin_runner.h"

#include <algorithm>

#include "ir/ops/plugin_call.h"
#include "plugins/registry.h"

namespace temper {

ResolvedPlugin resolve_plugin(const Node& node, const Device& device) {
  const PluginCall& op = *node.op.as<PluginCall>();
  const temper_plugin& plugin = plugins::find(op.name, op.version);
  const bool uses_cuda = !device.location().is_host() && plugin.run_cuda != nullptr;
  if (!uses_cuda && plugin.run_cpu == nullptr) {
    fail(Code::kUnsupported, "plugin {} has no implementation for the CPU", quote(op.name));
  }
  return {&plugin,
          at_place([&] { return "plugin " + quote(op.name); },
                   [&] { return plugins::parse_settings(op.settings, plugin); }),
          !device.location().is_host() && !uses_cuda};
}

PluginRunner::PluginRunner(const Graph& graph, const Node& node, const ResolvedPlugin& resolved, Device& device)
    : graph_(&graph),
      node_(&node),
      device_(&device),
      is_host_fallback_(resolved.is_host_fallback),
      instance_(*resolved.plugin, resolved.settings) {
  const auto operand = [&](ValueId value) {
    return Operand{graph.type(value).dtype, std::string(dtype_name(graph.type(value).dtype))};
  };
  for (const ValueId input : node.inputs) inputs_.push_back(operand(input));
  for (const ValueId output : node.outputs) outputs_.push_back(operand(output));
}

const temper_tensor& PluginRunner::expose(Operand& operand) const {
  if (is_host_fallback_ && (operand.host_copy.shape() != operand.shape || operand.host_copy.dtype() != operand.dtype)) {
    operand.host_copy = Tensor::empty(operand.dtype, operand.shape);
  }
  const bool is_on_gpu = !device_->location().is_host() && !is_host_fallback_;
  return operand.view = {.name = "",
                         .dtype = operand.dtype_text.c_str(),
                         .rank = count_of(operand.shape),
                         .shape = operand.shape.data(),
                         .strides = nullptr,
                         .data = is_host_fallback_ ? operand.host_copy.data() : operand.address,
                         .is_on_gpu = is_on_gpu ? 1 : 0};
}

const temper_tensor* PluginRunner::give_output(int index, const std::optional<Ints>& shape, const PlaceOutput& place,
                                               const Bindings& bindings) {
  if (index < 0 || index >= count_of(outputs_) || outputs_[index].is_given) {
    fail(Code::kInvalidArgument, "it asked for output {}, but may ask once for each of {}", index, outputs_.size());
  }
  Operand& output = outputs_[index];
  const TensorType& type = graph_->type(node_->outputs[index]);
  output.shape = shape ? *shape : evaluate(type.shape, bindings);
  if (count_of(output.shape) != type.rank() ||
      std::any_of(output.shape.begin(), output.shape.end(), [](int64_t size) { return size < 0; })) {
    fail(Code::kInvalidArgument, "it gave shape {} to output {}, which is {}", bracketed(output.shape), index, type);
  }
  output.address = place(index, output.shape, output.size_bytes());
  output.is_given = true;
  return &expose(output);
}

void* PluginRunner::give_workspace(int64_t size_bytes, Stream& stream) {
  if (size_bytes < 0) fail(Code::kInvalidArgument, "it asked for a workspace of {} bytes", size_bytes);
  if (!is_host_fallback_) return workspace_.reserve(*device_, stream, size_bytes);
  if (host_workspace_.size_bytes() <= size_bytes)
    host_workspace_ = Tensor::empty(DType::kU8, {checked_add(size_bytes, 1)});
  return host_workspace_.data();
}

void PluginRunner::run(const std::function<void*(ValueId)>& address_of, const PlaceOutput& place,
                       const Bindings& bindings, Stream& stream) {
  std::vector<temper_tensor> views;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Operand& input = inputs_[i];
    input.shape = evaluate(graph_->type(node_->inputs[i]).shape, bindings);
    input.address = address_of(node_->inputs[i]);
    views.push_back(expose(input));
    if (is_host_fallback_ && input.size_bytes() > 0)
      stream.download(input.view.data, input.address, input.size_bytes());
  }
  for (Operand& output : outputs_) output.is_given = false;

  const plugins::RunServices services{
      [&](int index, const std::optional<Ints>& shape) { return give_output(index, shape, place, bindings); },
      [&](int64_t size_bytes) { return give_workspace(size_bytes, stream); }};
  if (device_->location().is_host() || is_host_fallback_) {
    instance_.run_cpu(views, services);
  } else {
    stream.lend([&](void* native_stream) { instance_.run_cuda(views, services, native_stream); });
  }

  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Operand& output = outputs_[i];
    if (!output.is_given)
      fail(Code::kInvalidArgument, "plugin {} did not write output {}", quote(instance_.plugin().name), i);
    if (is_host_fallback_ && output.size_bytes() > 0)
      stream.upload(output.address, output.view.data, output.size_bytes());
  }
}

}  // namespace temper
