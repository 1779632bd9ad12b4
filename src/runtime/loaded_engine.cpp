#include "runtime/loaded_engine.h"

#include <algorithm>

namespace temper {
namespace {

TensorInfo describe(const std::string& name, const TensorType& type, Layout layout) {
  TensorInfo info{.name = name, .dtype = type.dtype, .layout = layout};
  for (const Dim& dim : permute(type.shape, inverse_order(memory_order(layout, type.rank())))) {
    info.shape.push_back(dim.constant().value_or(-1));
    const Atom* symbol = dim.as_symbol();
    info.dim_names.push_back(symbol != nullptr ? symbol->name : dim.is_constant() ? "" : dim.str());
  }
  return info;
}

/// Takes the outputs NAME/rank, of shape [rank, 0], off the end. See `import/onnx/onnx.cpp`.
std::map<int, int> take_rank_outputs(std::vector<TensorInfo>& outputs) {
  std::map<int, int> ranks;
  for (int index = count_of(outputs) - 1; index >= 0; --index) {
    const TensorInfo& last = outputs.back();
    if (last.shape.size() != 2 || last.shape[1] != 0) break;
    if (last.name != outputs[index].name + "/rank") continue;
    outputs.pop_back();
    ranks[index] = count_of(outputs);
  }
  return ranks;
}

}  // namespace

std::vector<TensorInfo> describe(const Graph& graph, const std::vector<Port>& ports,
                                 const std::vector<Layout>& layouts) {
  std::vector<TensorInfo> infos;
  for (size_t index = 0; index < ports.size(); ++index)
    infos.push_back(describe(ports[index].name, graph.type(ports[index].value), layouts[index]));
  return infos;
}

Ints with_rank(const Ints& shape, int64_t rank) {
  const Ints kept(shape.begin(), shape.begin() + std::min<int64_t>(rank, count_of(shape)));
  return checked_product(kept) == checked_product(shape) ? kept : shape;
}

Tensor as_result(const TensorInfo& port, const Tensor& output, const Tensor* rank) {
  const Tensor result = output.permuted(inverse_order(memory_order(port.layout, output.rank())));
  if (rank == nullptr) return result;
  const Ints shape = with_rank(result.shape(), rank->shape().front());
  Ints strides = result.strides_elements();
  strides.resize(shape.size());
  return Tensor::view(result.dtype(), shape, result.data(), result.location(), strides, result.owner());
}

LoadedEngine::LoadedEngine(HeldEngine held_engine, std::vector<std::shared_ptr<const Executable>> by_profile)
    : held(std::move(held_engine)),
      executables(std::move(by_profile)),
      inputs(describe(outline(), outline().inputs, interface().input_layouts)),
      outputs(describe(outline(), outline().outputs, interface().output_layouts)) {
  const States& carried = interface().states;
  for (int slot = 0; slot < carried.count(); ++slot)
    if (carried.slots[slot].is_public())
      states.push_back(
          describe(carried.input(outline(), slot).name, type_in_model(outline(), carried, slot), Layout::kRowMajor));
  inputs.resize(inputs.size() - carried.count());
  outputs.resize(outputs.size() - carried.count());
  rank_outputs = take_rank_outputs(outputs);
  for (const SymbolRanges& ranges : interface().profiles) profiles.push_back({.dims = ranges});
}

LoadedEngine::LoadedEngine(HeldEngine held_engine, std::shared_ptr<Device> absent_device)
    : LoadedEngine(std::move(held_engine), std::vector<std::shared_ptr<const Executable>>()) {
  target = std::move(absent_device);
}

}  // namespace temper
