#include "compiler/port_formats.h"

#include "passes/states.h"
#include "support/dtype.h"
#include "support/fail.h"

namespace temper {
namespace {

std::optional<DType> dtype_of(IoType type) {
  if (type == IoType::kModel) return std::nullopt;
  return type == IoType::kFP16 ? DType::kF16 : DType::kBF16;
}

std::vector<Port> all_ports(const Graph& graph) {
  std::vector<Port> ports = graph.inputs;
  ports.insert(ports.end(), graph.outputs.begin(), graph.outputs.end());
  return ports;
}

}  // namespace

std::map<std::string, DType> named_port_types(const Graph& graph, const BuildOptions& options) {
  std::map<std::string, DType> types;
  for (const auto& [port, name] : options.port_types) {
    const std::optional<DType> dtype = parse_dtype(name);
    if (!dtype)
      fail(Code::kInvalidArgument, "{} is given the type {}, but needs one such as f16 or i32", quote(port),
           quote(name));
    types.emplace(port, *dtype);
  }
  if (const std::optional<DType> rest = dtype_of(options.io_type); rest && !types.empty()) {
    for (const Port& port : all_ports(graph))
      if (graph.type(port.value).dtype == DType::kF32) types.emplace(port.name, *rest);
  }
  return types;
}

std::optional<DType> float_port_type(const BuildOptions& options) {
  return options.port_types.empty() ? dtype_of(options.io_type) : std::nullopt;
}

std::set<std::string> channels_last_ports(const Graph& graph, const BuildOptions& options) {
  std::set<std::string> names;
  std::set<std::string> settable;
  for (const Port& port : all_ports(graph)) {
    const int rank = graph.type(port.value).rank();
    if (options.io_layout == Layout::kChannelsLast && (rank == 4 || rank == 5)) names.insert(port.name);
    settable.insert(port.name);
  }
  for (const auto& [output, input] : find_states(graph, options.states)) {
    for (const std::string& name : {output, input}) {
      names.erase(name);
      settable.erase(name);
    }
  }
  for (const auto& [port, layout] : options.port_layouts) {
    if (!settable.contains(port))
      fail(Code::kInvalidArgument, "{} is given a layout, but is no input or output of the engine", quote(port));
    if (layout == "channels-last") {
      names.insert(port);
    } else if (layout == "row-major") {
      names.erase(port);
    } else {
      fail(Code::kInvalidArgument, "{} is given the layout {}, but needs row-major or channels-last", quote(port),
           quote(layout));
    }
  }
  return names;
}

}  // namespace temper
