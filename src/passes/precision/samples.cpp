#include "passes/precision/samples.h"

#include "support/tensors.h"

namespace temper {

Runner reference_runner(const Graph& graph) {
  return [graph](const Tensors& inputs) { return evaluate_graph(graph, inputs); };
}

Tensors as_inputs_of(const Graph& graph, Tensors inputs) {
  for (int i = 0; i < count_of(inputs); ++i) {
    const DType dtype = graph.type(graph.inputs.at(i).value).dtype;
    if (is_float(dtype) && is_float(inputs[i].dtype())) inputs[i] = convert(inputs[i], dtype);
  }
  return inputs;
}

void Samples::for_each(const Graph& graph, std::string_view stage,
                       const std::function<void(const Tensors&)>& use) const {
  const Runner runner = make_runner(graph);
  for (int i = 0; i < inputs.size(); ++i) {
    if (!stage.empty()) progress(stage, i, inputs.size());
    const auto place = [&] { return text("sample {}", i + 1); };
    use(at_place(place, [&] { return runner(as_inputs_of(graph, inputs[i])); }));
  }
}

SampleList Samples::run(const Graph& graph, std::string_view stage) const {
  SampleList collected;
  for_each(graph, stage, [&](const Tensors& outputs) { collected.push_back(outputs); });
  return collected;
}

}  // namespace temper
