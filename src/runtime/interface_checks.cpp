#include "runtime/interface_checks.h"

#include <algorithm>

namespace temper {
namespace {

std::string describe(Location location) { return location.is_host() ? "the CPU" : text("cuda:{}", location.index); }

std::string describe(Interval bounds) {
  return bounds.max == Interval::kHighest ? text("{} or more", bounds.min) : text("{} to {}", bounds.min, bounds.max);
}

/// The first input with a dimension that is this symbol, at that size.
size_t input_with(const Graph& graph, const Dim& symbol, const std::function<const Ints&(size_t)>& shape_of,
                  int64_t size) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const Shape& shape = graph.type(graph.inputs[i].value).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis] == symbol && shape_of(i)[axis] == size) return i;
  }
  return 0;
}

/// The option that gives each open size of an input a range around the size that it has.
std::string shape_option(const Graph& graph, size_t input, const Ints& sizes) {
  constexpr int64_t kUsualLargest = 4096;
  const Shape& shape = graph.type(graph.inputs[input].value).shape;
  std::vector<std::string> ranges;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Interval bounds = shape[axis].bounds();
    const int64_t size = sizes[axis];
    const int64_t largest = std::max(size, bounds.max == Interval::kHighest ? kUsualLargest : bounds.max);
    ranges.push_back(shape[axis].is_constant()
                         ? text("{}", shape[axis])
                         : text("{}:{}:{}", std::min(size, std::max<int64_t>(bounds.min, 1)), size, largest));
  }
  const std::string option = text("{}={}", graph.inputs[input].name, join(ranges, "x"));
  const bool is_plain = quote(option) == '"' + option + '"' && option.find(' ') == std::string::npos;
  return "--shape " + (is_plain ? option : quote(option));
}

std::string how_to_untie(const Graph& graph, const std::function<const Ints&(size_t)>& shape_of, size_t first,
                         size_t second) {
  return text(
      "\nnote: dimensions of one name are equal. To untie them, build the model with a different range for each "
      "(`shapes=` in Python), such as {}{}",
      shape_option(graph, first, shape_of(first)),
      first == second ? "" : " " + shape_option(graph, second, shape_of(second)));
}

}  // namespace

void bind_inputs(const Graph& graph, const std::function<const Ints&(size_t)>& shape_of, Bindings& bindings) {
  const auto fail_shape = [&](size_t i, std::string_view why) {
    fail(Code::kInvalidArgument, "input {} has shape {}, but the engine takes {}{}", quote(graph.inputs[i].name),
         bracketed(shape_of(i)), bracketed(graph.type(graph.inputs[i].value).shape), why);
  };
  // Backwards, so that the first input to have a symbol decides it.
  for (size_t i = graph.inputs.size(); i-- > 0;) {
    const Shape& shape = graph.type(graph.inputs[i].value).shape;
    if (shape.size() != shape_of(i).size()) fail_shape(i, "");
    bind_symbols(shape, shape_of(i), bindings);
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const Shape& shape = graph.type(graph.inputs[i].value).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t size = shape_of(i)[axis];
      const int64_t expected = shape[axis].evaluate(bindings);
      const Atom* symbol = shape[axis].as_symbol();
      if (symbol == nullptr) {
        if (size != expected) fail_shape(i, "");
      } else if (size != expected) {
        const size_t other = input_with(graph, shape[axis], shape_of, expected);
        fail_shape(i, text(", where {} is {} as in input {}{}", shape[axis], expected, quote(graph.inputs[other].name),
                           how_to_untie(graph, shape_of, other, i)));
      } else if (size < symbol->bounds.min || size > symbol->bounds.max) {
        fail_shape(i, text(", where {} is {}", shape[axis], describe(symbol->bounds)));
      }
    }
  }
}

void check_dtype(const Graph& graph, const Port& port, const Tensor& tensor, std::string_view role) {
  const DType expected = graph.type(port.value).dtype;
  if (tensor.dtype() != expected)
    fail(Code::kInvalidArgument, "{} {} has type {}, but the engine needs {}", role, quote(port.name), tensor.dtype(),
         expected);
}

void check_location(const Port& port, const Tensor& tensor, Location device, std::string_view role) {
  if (!tensor.location().is_host() && tensor.location() != device)
    fail(Code::kInvalidArgument, "{} {} is on {}, but the engine runs on {}", role, quote(port.name),
         describe(tensor.location()), describe(device));
}

void check_output_shape(const Graph& graph, const Port& port, const Tensor& tensor, const Bindings& bindings) {
  const Shape& shape = graph.type(port.value).shape;
  bool fits = shape.size() == tensor.shape().size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis)
    fits = shape[axis].evaluate(bindings) == tensor.shape()[axis];
  if (!fits)
    fail(Code::kInvalidArgument, "the buffer for output {} has shape {}, but the output has {}", quote(port.name),
         bracketed(tensor.shape()), bracketed(evaluate(shape, bindings)));
}

}  // namespace temper
