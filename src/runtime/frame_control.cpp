// The control operators, which run on the host. Each waits for the device, since what comes next depends on a value
// there.
#include <algorithm>

#include "runtime/frame.h"

namespace temper {

template <class T>
T Frame::read_scalar(const void* address) {
  T value{};
  machine_->stream->download(&value, address, sizeof value);
  return value;
}

void Frame::evaluate_into(const Shape& shape, Ints& sizes) const {
  sizes.clear();
  for (const Dim& dim : shape) sizes.push_back(dim.evaluate(machine_->bindings));
}

const Ints& Frame::output_sizes(int index) {
  const Graph& graph = *routine_->graph;
  evaluate_into(graph.type(graph.outputs[index].value).shape, sizes_);
  return sizes_;
}

void Frame::accept_shape(const Shape& declared, const Ints& sizes, const SymbolNames& definable,
                         std::string_view what) {
  for (size_t axis = 0; axis < declared.size(); ++axis)
    if (const Atom* symbol = declared[axis].as_symbol(); symbol != nullptr && definable.contains(symbol->name))
      machine_->bindings[symbol->name] = sizes[axis];
  const auto fits = [&](const Dim& dim, int64_t size) { return dim.evaluate(machine_->bindings) == size; };
  if (!std::equal(declared.begin(), declared.end(), sizes.begin(), sizes.end(), fits))
    fail(Code::kInvalidArgument, "{} has shape {}, but must have {}", what, bracketed(sizes),
         bracketed(evaluate(declared, machine_->bindings)));
}

void Frame::take_result(ValueId result, const void* data, int64_t size_bytes, int64_t offset_bytes) {
  void* const place = reserve(routine_->storage_of(result), checked_add(offset_bytes, size_bytes), offset_bytes);
  if (size_bytes > 0) machine_->stream->copy(static_cast<char*>(place) + offset_bytes, data, size_bytes);
}

void Frame::call_host(const HostCall& call, std::vector<Frame>& callees) {
  if (call.node->op.is<ReadDim>()) return read_dim(*call.node);
  if (call.node->op.is<If>()) return branch(call, callees);
  if (call.plugin) return call_plugin(call);
  if (call.runs) {
    const int64_t count = call.runs->fetch_add(1);
    return machine_->stream->upload(reserve(routine_->storage_of(call.node->outputs[0]), sizeof count), &count,
                                    sizeof count);
  }
  iterate(call, callees[0]);
}

void Frame::read_dim(const Node& node) {
  const Atom& symbol = *node.op.as<ReadDim>()->symbol.as_symbol();
  const auto value = read_scalar<int64_t>(address(node.inputs[0]));
  if (value < symbol.bounds.min || value > symbol.bounds.max)
    fail(Code::kInvalidArgument, "a size or position that comes from the data is {}, but must be at {} {}", value,
         value < symbol.bounds.min ? "least" : "most",
         value < symbol.bounds.min ? symbol.bounds.min : symbol.bounds.max);
  machine_->bindings[symbol.name] = value;
  take_result(node.outputs[0], address(node.inputs[0]), sizeof value);
}

void Frame::branch(const HostCall& call, std::vector<Frame>& branches) {
  const Node& node = *call.node;
  const Graph& graph = *routine_->graph;
  Frame& taken = branches[read_scalar<std::uint8_t>(address(node.inputs[0])) != 0 ? 0 : 1];
  const Graph& inner = *taken.routine_->graph;
  for (int i = 0; i < count_of(inner.inputs); ++i) {
    const ValueId given = node.inputs[i + 1];
    evaluate_into(graph.type(given).shape, sizes_);
    accept_shape(inner.type(inner.inputs[i].value).shape, sizes_, taken.routine_->input_symbols,
                 "an input of the branch");
    taken.set_input(i, address(given));
  }
  // The session gives a result the memory of an operand only where both branches can update it in place.
  const auto is_in_place = [&](int result) {
    const int input = taken.routine_->updated_inputs[result];
    return input >= 0 && is_callers_[routine_->storage_of(node.outputs[result])] &&
           address(node.outputs[result]) == address(node.inputs[input + 1]);
  };
  for (int i = 0; i < count_of(node.outputs); ++i)
    taken.set_output(i, is_in_place(i) ? address(node.outputs[i]) : nullptr);
  taken.run();
  for (int i = 0; i < count_of(node.outputs); ++i) {
    const TensorType& type = graph.type(node.outputs[i]);
    accept_shape(type.shape, taken.output_sizes(i), call.defines, "a result of the branch");
    if (!is_in_place(i)) take_result(node.outputs[i], taken.output(i), size_bytes(type).evaluate(machine_->bindings));
  }
}

// The states live in the body's staged inputs, so that every trip has the same addresses and replays one recording.
// Nothing is written to a result before its shape is accepted, since that memory may be the caller's.
void Frame::iterate(const HostCall& call, Frame& body) {
  const Node& node = *call.node;
  const Graph& graph = *routine_->graph;
  const Graph& inner = *body.routine_->graph;
  const int state_count = node.op.as<Loop>()->state_count;
  Stream& stream = *machine_->stream;
  const auto bytes_of = [&](int result, const Ints& sizes) {
    return checked_mul(checked_product(sizes), dtype_size_bytes(graph.type(node.outputs[result]).dtype));
  };
  const auto set_state = [&](int i, const void* data, int64_t size_bytes) {
    void* const place = body.stage_input(i + 1, size_bytes);
    if (size_bytes > 0) stream.copy(place, data, size_bytes);
  };

  // Of the body's inputs after the trip number: the states, then the captures.
  std::vector<Ints>& input_sizes = body.input_sizes_;
  input_sizes.resize(node.inputs.size() - 2);
  for (int i = 0; i + 2 < count_of(node.inputs); ++i) {
    evaluate_into(graph.type(node.inputs[i + 2]).shape, input_sizes[i]);
    if (i < state_count) {
      set_state(i, address(node.inputs[i + 2]), bytes_of(i, input_sizes[i]));
    } else {
      body.set_input(i + 1, address(node.inputs[i + 2]));
    }
  }

  const auto max_trips = read_scalar<int64_t>(address(node.inputs[0]));
  bool goes_on = read_scalar<std::uint8_t>(address(node.inputs[1])) != 0;
  std::vector<Ints>& result_sizes = body.result_sizes_;
  result_sizes.resize(node.outputs.size());
  for (Ints& sizes : result_sizes) sizes.clear();
  int64_t trip = 0;
  for (; goes_on && trip < max_trips; ++trip) {
    for (int i = 0; i < count_of(input_sizes); ++i)
      accept_shape(inner.type(inner.inputs[i + 1].value).shape, input_sizes[i], body.routine_->input_symbols,
                   "a state of the loop");
    stream.upload(body.stage_input(0, sizeof trip), &trip, sizeof trip);
    body.run();
    goes_on = read_scalar<std::uint8_t>(body.output(0)) != 0;

    for (int i = 0; i < count_of(node.outputs); ++i) {
      const Ints& sizes = body.output_sizes(i + 1);
      const int64_t size_bytes = bytes_of(i, sizes);
      if (i < state_count) {
        set_state(i, body.output(i + 1), size_bytes);
        input_sizes[i] = sizes;
        continue;
      }
      if (trip > 0 && sizes != result_sizes[i])
        fail(Code::kInvalidArgument, "the loop collects values of shapes {} and {}, which cannot be stacked",
             bracketed(result_sizes[i]), bracketed(sizes));
      result_sizes[i] = sizes;
      take_result(node.outputs[i], body.output(i + 1), size_bytes, checked_mul(trip, size_bytes));
    }
  }

  for (int i = 0; i < count_of(node.outputs); ++i) {
    const Shape& declared = graph.type(node.outputs[i]).shape;
    Ints& sizes = i < state_count ? input_sizes[i] : result_sizes[i];
    if (i >= state_count) {
      for (size_t axis = 1; trip == 0 && axis < declared.size(); ++axis) {
        const Atom* symbol = declared[axis].as_symbol();
        sizes.push_back(
            symbol != nullptr && call.defines.contains(symbol->name) ? 0 : declared[axis].evaluate(machine_->bindings));
      }
      sizes.insert(sizes.begin(), trip);
    }
    accept_shape(declared, sizes, call.defines, "a result of the loop");
    if (i < state_count) take_result(node.outputs[i], body.address(inner.inputs[i + 1].value), bytes_of(i, sizes));
    if (i >= state_count && trip == 0) take_result(node.outputs[i], nullptr, 0);
  }
}

}  // namespace temper
