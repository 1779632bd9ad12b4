#include "compiler/samples.h"

#include <algorithm>

#include "plan/device_graph.h"
#include "plan/planner.h"
#include "runtime/loaded_engine.h"
#include "runtime/session.h"

namespace temper {
namespace {

class SessionRunner {
 public:
  SessionRunner(Graph graph, std::shared_ptr<Device> device) : graph_(std::move(graph)), device_(std::move(device)) {}

  Tensors operator()(const Tensors& inputs) {
    if (!session_) open(inputs);
    std::vector<std::optional<Tensor>> outputs(graph_.outputs.size());
    session_->run(inputs, outputs);
    Tensors results;
    for (const std::optional<Tensor>& output : outputs) results.push_back(output.value());
    return results;
  }

 private:
  void open(const Tensors& inputs) {
    PlanOptions planning{.tuning_budget_seconds = 0};
    for (int i = 0; i < count_of(inputs); ++i) {
      bind_symbols(graph_.type(graph_.inputs[i].value).shape, inputs[i].shape(), planning.typical);
    }
    const auto plan = std::make_shared<const Plan>(make_plan(graph_for_device(graph_, *device_), *device_, planning));
    session_ = std::make_shared<Session>(std::make_shared<const Executable>(plan, device_));
  }

  Graph graph_;
  std::shared_ptr<Device> device_;
  std::shared_ptr<Session> session_;
};

}  // namespace

MakeRunner runner_on(std::shared_ptr<Device> device) {
  return [device = std::move(device)](const Graph& graph) { return SessionRunner(graph, device); };
}

Tensors in_graph_order(const std::vector<TensorInfo>& inputs, const TensorMap& given) {
  for (const auto& entry : given) {
    if (std::none_of(inputs.begin(), inputs.end(),
                     [&](const TensorInfo& input) { return input.name == entry.first; })) {
      fail(Code::kInvalidArgument, "the model has no input named {}; it has {}", quote(entry.first), names_of(inputs));
    }
  }
  Tensors tensors;
  for (const TensorInfo& input : inputs) {
    const auto found = given.find(input.name);
    if (found == given.end()) {
      fail(Code::kInvalidArgument, "input {} is missing; the model needs {}", quote(input.name), names_of(inputs));
    }
    const Tensor& tensor = found->second;
    if (!tensor.location().is_host()) fail(Code::kInvalidArgument, "input {} must be on the host", quote(input.name));
    if (tensor.rank() != count_of(input.shape)) {
      fail(Code::kInvalidArgument, "input {} has shape {}, but the model needs {} axes", quote(input.name),
           bracketed(tensor.shape()), input.shape.size());
    }
    tensors.push_back(tensor.permuted(memory_order(input.layout, tensor.rank())).dense());
  }
  return tensors;
}

}  // namespace temper
