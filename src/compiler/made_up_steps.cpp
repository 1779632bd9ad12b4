#include "compiler/made_up_steps.h"

#include <algorithm>
#include <cstring>

#include "compiler/samples.h"
#include "compiler/timed_run.h"
#include "support/tensors.h"

namespace temper {
namespace {

// A plain state alternates between two buffers, so the fourth step is the first to use each of them again.
constexpr int kMadeUpSteps = 4;

/// Position `i` along the axis gets the elements at `source(i)`.
Tensor resampled(const Tensor& tensor, int axis, int64_t size, const std::function<int64_t(int64_t)>& source) {
  const Tensor from = tensor.dense();
  Ints shape = from.shape();
  const int64_t old_size = std::exchange(shape[axis], size);
  Tensor result = Tensor::zeros(from.dtype(), shape);
  if (old_size == 0 || result.element_count() == 0) return result;
  const int64_t slab_bytes = dense_strides(shape)[axis] * dtype_size_bytes(from.dtype());
  for (int64_t slab = 0; slab < result.size_bytes() / slab_bytes; ++slab)
    std::memcpy(static_cast<char*>(result.data()) + slab * slab_bytes,
                static_cast<const char*>(from.data()) + (slab / size * old_size + source(slab % size)) * slab_bytes,
                slab_bytes);
  return result;
}

/// How the sizes of the caller's inputs relate to the length of the sequence.
class StepSizes {
 public:
  StepSizes(const Graph& graph, const States& states) : graph_(graph), states_(states) {
    SymbolNames settled = states.per_step_symbols;
    for (int slot = 0; slot < states.count(); ++slot) {
      for (const Dim& size : taken(slot)) add_symbols(size, settled);
      const StateSlot::Kind kind = states.slots[slot].kind;
      if (kind == StateSlot::Kind::kCounter || kind == StateSlot::Kind::kUndoPlaces)
        add_symbols(given(slot)[0], tokens_);
    }
    const auto is_settled = [&](const std::string& name) { return settled.contains(name) || name.starts_with('$'); };
    std::erase_if(tokens_, is_settled);
    // Exporters may have a second name for the number of tokens, which is checked against the first.
    for (const ShapeCheck& check : graph.checks) {
      SymbolNames names;
      add_symbols(check.must_be_zero, names);
      const auto counts = [&](const std::string& name) { return tokens_.contains(name); };
      std::erase_if(names, is_settled);
      if (std::ranges::any_of(names, counts)) tokens_.merge(names);
    }
  }

  bool counts_new_tokens(const std::string& symbol) const { return tokens_.contains(symbol); }
  /// As the length of a mask does.
  bool counts_all_tokens(const std::string& symbol) const { return states_.per_step_symbols.contains(symbol); }

  /// The rows that a run adds.
  int64_t growth(const Bindings& sizes) const {
    for (int slot = 0; slot < states_.unpaged_count(); ++slot) {
      for (size_t axis = 0; axis < taken(slot).size(); ++axis) {
        const Atom* symbol = taken(slot)[axis].as_symbol();
        if (symbol == nullptr || !counts_all_tokens(symbol->name)) continue;
        if (const auto rows = (given(slot)[axis] - taken(slot)[axis]).substitute(sizes).constant()) return *rows;
      }
    }
    return !tokens_.empty() && sizes.contains(*tokens_.begin()) ? sizes.at(*tokens_.begin()) : 1;
  }

 private:
  const Shape& taken(int slot) const { return graph_.type(states_.input(graph_, slot).value).shape; }
  const Shape& given(int slot) const { return graph_.type(states_.output(graph_, slot).value).shape; }

  const Graph& graph_;
  const States& states_;
  SymbolNames tokens_;
};

class StepMaker {
 public:
  explicit StepMaker(const LoadedEngine& engine)
      : engine_(engine), sizes_(engine.outline(), engine.interface().states) {}

  /// `made_up` is for the middle of a sequence, as a timing is.
  TensorMap first(TensorMap made_up, const TensorMap& given) {
    set_flag(made_up, false);
    extend_masks(made_up);
    for (const auto& [name, tensor] : given) made_up[name] = tensor;
    return made_up;
  }

  TensorMap later(TensorMap inputs, int step) {
    for_each_open_axis(inputs, [&](Tensor& tensor, int axis, const std::string& symbol) {
      const int64_t size = tensor.shape()[axis];
      if (sizes_.counts_new_tokens(symbol) && size > 0)
        tensor = resampled(tensor, axis, fewest(symbol), [&](int64_t i) { return (i + step) % size; });
    });
    // Equal rows would hide one that is lost or out of place. Integers may be indices or lengths, and stay as they are.
    for (const TensorInfo& port : engine_.inputs) {
      Tensor& tensor = inputs.at(port.name);
      const auto is_mask = [&](const std::string& symbol) { return sizes_.counts_all_tokens(symbol); };
      if (!is_float(port.dtype) || tensor.rank() == 0 || std::ranges::any_of(port.dim_names, is_mask)) continue;
      const int64_t size = tensor.shape().back();
      tensor = resampled(tensor, tensor.rank() - 1, size, [&](int64_t i) { return (i + step) % size; });
    }
    set_flag(inputs, true);
    extend_masks(inputs);
    return inputs;
  }

 private:
  void for_each_open_axis(TensorMap& inputs, const std::function<void(Tensor&, int, const std::string&)>& visit) const {
    for (const TensorInfo& port : engine_.inputs)
      for (int axis = 0; axis < count_of(port.shape); ++axis)
        if (port.shape[axis] < 0) visit(inputs.at(port.name), axis, port.dim_names[axis]);
  }

  int64_t fewest(const std::string& symbol) const {
    int64_t least = Interval::kHighest;
    for (const Profile& profile : engine_.profiles)
      least = std::min(least, profile.dims.contains(symbol) ? profile.dims.at(symbol).min : 1);
    return std::max<int64_t>(least, 1);
  }

  void set_flag(TensorMap& inputs, bool goes_on) const {
    const std::optional<int> input = engine_.interface().states.continue_input;
    if (!input) return;
    const TensorInfo& port = engine_.inputs[*input];
    inputs[port.name] = tensor_of_ints(DType::kBool, Ints(port.shape.size(), 1), {goes_on ? 1 : 0});
  }

  /// Counts the step's tokens, and repeats each mask's last entry to cover them.
  void extend_masks(TensorMap& inputs) {
    Bindings sizes;
    for_each_open_axis(inputs, [&](Tensor& tensor, int axis, const std::string& symbol) {
      if (!sizes_.counts_all_tokens(symbol)) sizes[symbol] = tensor.shape()[axis];
    });
    length_ += sizes_.growth(sizes);
    for_each_open_axis(inputs, [&](Tensor& tensor, int axis, const std::string& symbol) {
      const int64_t last = tensor.shape()[axis] - 1;
      if (sizes_.counts_all_tokens(symbol))
        tensor = resampled(tensor, axis, length_, [&](int64_t i) { return std::min(i, last); });
    });
  }

  const LoadedEngine& engine_;
  StepSizes sizes_;
  int64_t length_ = 0;
};

}  // namespace

std::vector<TensorMap> made_up_steps(const LoadedEngine& engine, const Profile& sizes, const TensorMap& given) {
  TensorMap inputs = given;
  make_up_inputs(engine, sizes, inputs);
  if (engine.states.empty()) return {inputs};
  in_graph_order(engine.inputs, inputs);  // That checks their places and ranks.
  StepMaker maker(engine);
  std::vector<TensorMap> steps = {maker.first(std::move(inputs), given)};
  for (int step = 1; step < kMadeUpSteps; ++step) steps.push_back(maker.later(steps[0], step));
  return steps;
}

}  // namespace temper
