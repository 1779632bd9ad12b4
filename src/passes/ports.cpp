#include "passes/ports.h"

#include <algorithm>
#include <functional>

#include "ir/builder.h"

namespace temper {
namespace {

struct PortChange {
  std::function<TensorType(const std::string& name, TensorType type)> input_type;
  /// From the new input to the old, and from the old output to the new.
  std::function<Value(Builder& b, const std::string& name, Value input, const TensorType& old_type)> enter;
  std::function<Value(Builder& b, const std::string& name, Value output)> leave;
};

Graph with_ports(const Graph& graph, const PortChange& change) {
  Builder b(Folding::kOff);
  Values inputs;
  for (const Port& port : graph.inputs) {
    const TensorType& type = graph.type(port.value);
    b.set_layers({port.name});
    inputs.push_back(change.enter(b, port.name, b.input(port.name, change.input_type(port.name, type)), type));
  }
  b.set_layers({});
  const Values outputs = b.inline_graph(graph, inputs);
  for (int i = 0; i < count_of(outputs); ++i) {
    const std::string& name = graph.outputs[i].name;
    b.set_layers({name});
    b.output(name, change.leave(b, name, outputs[i]));
  }
  return b.finish();
}

Graph with_cast_ports(const Graph& graph, const std::function<DType(const std::string& name, DType old)>& changed) {
  PortChange change;
  change.input_type = [&](const std::string& name, const TensorType& type) {
    return TensorType{changed(name, type.dtype), type.shape};
  };
  change.enter = [](Builder& b, const std::string& /*name*/, Value input, const TensorType& old_type) {
    return b.cast(input, old_type.dtype);
  };
  change.leave = [&](Builder& b, const std::string& name, Value output) {
    return b.cast(output, changed(name, output.dtype()));
  };
  return with_ports(graph, change);
}

void require_image_ports(const Graph& graph, std::set<std::string> names) {
  std::vector<std::string> known;
  const std::set<std::string> wanted = names;
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) {
      known.push_back(quote(port.name));
      names.erase(port.name);
      if (wanted.contains(port.name) && graph.type(port.value).rank() < 3) {
        fail(Code::kInvalidArgument, "{} is {}, but channels-last needs a batch, channels and a spatial axis",
             quote(port.name), graph.type(port.value));
      }
    }
  }
  if (!names.empty()) {
    fail(Code::kInvalidArgument, "{} cannot be made channels-last: the inputs and outputs are {}",
         quote(*names.begin()), join(known, ", "));
  }
}

}  // namespace

Graph with_channels_last_ports(const Graph& graph, const std::set<std::string>& names) {
  require_image_ports(graph, names);
  PortChange change;
  change.input_type = [&](const std::string& name, TensorType type) {
    if (names.contains(name)) std::rotate(type.shape.begin() + 1, type.shape.begin() + 2, type.shape.end());
    return type;
  };
  change.enter = [&](Builder& b, const std::string& name, Value input, const TensorType& /*old_type*/) {
    return names.contains(name) ? b.to_channels_first(input) : input;
  };
  change.leave = [&](Builder& b, const std::string& name, Value output) {
    return names.contains(name) ? b.to_channels_last(output) : output;
  };
  return with_ports(graph, change);
}

Graph with_float_ports(const Graph& graph, DType dtype) {
  return with_cast_ports(graph,
                         [&](const std::string& /*name*/, DType old) { return old == DType::kF32 ? dtype : old; });
}

Graph with_port_types(const Graph& graph, const std::map<std::string, DType>& types) {
  for (const auto& [name, dtype] : types) {
    if (std::ranges::count(graph.inputs, name, &Port::name) + std::ranges::count(graph.outputs, name, &Port::name) == 0)
      fail(Code::kInvalidArgument, "{} is given a type, but is no input or output", quote(name));
  }
  return with_cast_ports(graph, [&](const std::string& name, DType old) {
    const DType dtype = types.contains(name) ? types.at(name) : old;
    if (is_float(dtype) != is_float(old))
      fail(Code::kInvalidArgument, "{} is {}, so it cannot become {}", quote(name), old, dtype);
    return dtype;
  });
}

}  // namespace temper
