#include "runtime/plugin_runner.h"

#include <algorithm>

#include "ir/ops/plugin_call.h"
#include "plan/choices.h"
#include "plugins/registry.h"
#include "support/log.h"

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

PluginRunner::PluginRunner(const Graph& graph, const Node& node, const ResolvedPlugin& resolved, Device& device,
                           OutputSizes sizes)
    : graph_(&graph),
      node_(&node),
      device_(&device),
      is_host_fallback_(resolved.is_host_fallback),
      instance_(*resolved.plugin, resolved.settings),
      is_capturable_(sizes == OutputSizes::kKnown && !device.location().is_host() && !resolved.is_host_fallback &&
                     plugins::is_capturable(*resolved.plugin)) {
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

bool PluginRunner::has_last_shapes(const Bindings& bindings) const {
  const auto is_size = [&](const Dim& dim, int64_t size) { return dim.evaluate(bindings) == size; };
  for (size_t i = 0; i < inputs_.size(); ++i)
    if (!std::ranges::equal(graph_->type(node_->inputs[i]).shape, inputs_[i].shape, is_size)) return false;
  return true;
}

bool PluginRunner::may_be_recorded(const Bindings& bindings) const {
  return probe_ && probe_->has_passed() && has_last_shapes(bindings);
}

void PluginRunner::note_shapes(const Bindings& bindings, Stream& stream) {
  if (!has_last_shapes(bindings)) {
    ++shape_changes_;
    finished_runs_ = 0;
    if (std::exchange(probe_, nullptr)) runs_before_probing_ *= 2;
  }
  if (probe_ || finished_runs_ < runs_before_probing_) return;
  if (std::ranges::all_of(outputs_, [](const Operand& output) { return output.size_bytes() == 0; })) return;
  if (auto* const source = dynamic_cast<CaptureProbeSource*>(&stream)) probe_ = source->create_probe();
}

void PluginRunner::probe(const std::function<void(void*)>& enqueue, const PlaceOutput& place) {
  std::vector<void*> operands;
  operands.reserve(inputs_.size() + outputs_.size());
  for (const Operand& input : inputs_) operands.push_back(input.address);
  for (int i = 0; i < count_of(outputs_); ++i) operands.push_back(place(i, outputs_[i].shape, output_bytes(i)));
  probe_->run(enqueue, operands);
  if (probe_->objection().empty()) return;
  log(LogLevel::kWarning, "{}: the plugin runs outside the CUDA graph, because {}", place_of(*node_),
      probe_->objection());
  is_capturable_ = false;
  probe_.reset();
}

void PluginRunner::run(const std::function<void*(ValueId)>& address_of, const PlaceOutput& place,
                       const Bindings& bindings, Stream& stream) {
  if (is_capturable_) note_shapes(bindings, stream);
  std::vector<temper_tensor> views;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Operand& input = inputs_[i];
    input.shape = evaluate(graph_->type(node_->inputs[i]).shape, bindings);
    input.address = address_of(node_->inputs[i]);
    views.push_back(expose(input));
    if (is_host_fallback_ && input.size_bytes() > 0)
      stream.download(input.view.data, input.address, input.size_bytes());
  }

  const plugins::RunServices services{
      [&](int index, const std::optional<Ints>& shape) { return give_output(index, shape, place, bindings); },
      [&](int64_t size_bytes) { return give_workspace(size_bytes, stream); }};
  const bool is_on_host = device_->location().is_host() || is_host_fallback_;
  const auto call = [&](void* native_stream) {
    for (Operand& output : outputs_) output.is_given = false;
    is_on_host ? instance_.run_cpu(views, services) : instance_.run_cuda(views, services, native_stream);
  };
  if (is_on_host) {
    call(nullptr);
  } else if (probe_) {
    probe(call, place);
  } else {
    stream.lend(call);
  }

  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Operand& output = outputs_[i];
    if (!output.is_given)
      fail(Code::kInvalidArgument, "plugin {} did not write output {}", quote(instance_.plugin().name), i);
    if (is_host_fallback_ && output.size_bytes() > 0)
      stream.upload(output.address, output.view.data, output.size_bytes());
  }
  ++finished_runs_;
}

}  // namespace temper
