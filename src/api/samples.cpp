#include "api/samples.h"

#include <algorithm>
#include <cstring>

#include "api/state.h"
#include "backends/open_device.h"
#include "plan/planner.h"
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
    const auto plan = std::make_shared<const Plan>(make_plan(graph_, *device_, planning));
    session_ = std::make_shared<Session>(std::make_shared<const Executable>(plan, device_));
  }

  Graph graph_;
  std::shared_ptr<Device> device_;
  std::shared_ptr<Session> session_;
};

/// Whether the samples differ from what the inputs take only in their batch size, which is fixed, and one does differ.
bool need_regrouping(const std::vector<TensorInfo>& inputs, const std::vector<Tensors>& samples) {
  bool differs = false;
  for (const Tensors& sample : samples) {
    for (int i = 0; i < count_of(inputs); ++i) {
      const Ints& shape = sample[i].shape();
      const Ints& first = samples.front()[i].shape();
      if (shape.empty() || inputs[i].shape[0] < 1 || inputs[i].shape[0] != inputs[0].shape[0] || shape[0] < 1 ||
          shape[0] != sample[0].shape()[0] || sample[i].dtype() != samples.front()[i].dtype() ||
          !std::equal(shape.begin() + 1, shape.end(), first.begin() + 1)) {
        return false;
      }
      differs |= shape[0] != inputs[i].shape[0];
    }
  }
  return differs;
}

/// The last batch is filled up from the start.
std::vector<Tensors> regroup(const std::vector<Tensors>& samples, int64_t batch) {
  std::vector<std::pair<const Tensors*, int64_t>> rows;
  for (const Tensors& sample : samples) {
    for (int64_t row = 0; row < sample[0].shape()[0]; ++row) rows.emplace_back(&sample, row);
  }
  std::vector<Tensors> batches(ceil_div(std::ssize(rows), batch));
  for (int64_t index = 0; index < std::ssize(batches); ++index) {
    for (int i = 0; i < count_of(samples.front()); ++i) {
      Ints shape = samples.front()[i].shape();
      shape[0] = batch;
      const Tensor& stacked = batches[index].emplace_back(Tensor::empty(samples.front()[i].dtype(), shape));
      const int64_t row_bytes = stacked.size_bytes() / batch;
      for (int64_t place = 0; place < batch && row_bytes > 0; ++place) {
        const auto [sample, row] = rows[(index * batch + place) % std::ssize(rows)];
        std::memcpy(static_cast<char*>(stacked.data()) + place * row_bytes,
                    static_cast<const char*>((*sample)[i].data()) + row * row_bytes, row_bytes);
      }
    }
  }
  return batches;
}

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

Samples calibration_samples(const std::vector<TensorInfo>& inputs, const BuildOptions& options) {
  Samples samples;
  if (!options.calibration) return samples;
  samples.read = [inputs, &options] {
    std::vector<Tensors> ordered;
    for (const TensorMap& given : options.calibration(inputs)) {
      const auto place = [&] { return text("sample {}", ordered.size() + 1); };
      ordered.push_back(at_place(place, [&] { return in_graph_order(inputs, given); }));
    }
    return need_regrouping(inputs, ordered) ? regroup(ordered, inputs[0].shape[0]) : ordered;
  };
  if (!options.calibration_cache && !samples.load())
    fail(Code::kInvalidArgument, "the calibration data has no samples");
  samples.make_runner = runner_on(open_device("cpu", options.threads));
  return samples;
}

}  // namespace temper
