// The model's interface. A sequence or an optional NAME becomes the plain tensors NAME, NAME/shapes (for a sequence)
// and NAME/present (for an optional). An output of open rank has NAME/rank too, after all the others.
#include "import/onnx/onnx.h"

#include <algorithm>

#include "import/onnx/detach.h"
#include "import/onnx/operators.h"
#include "import/onnx/plugins.h"
#include "import/onnx/scope.h"
#include "import/wire.h"
#include "support/log.h"

namespace temper::onnx {
namespace {

/// The names of the tensors of an item, in the order of its layout. The metadata gets a line if it is not a plain
/// tensor.
Names port_names(const std::string& name, const Layout& layout, std::string_view role, Model& model) {
  Names names = {name};
  if (layout.sequence) names.push_back(name + "/shapes");
  if (layout.is_optional) names.push_back(name + "/present");
  if (names.size() > 1 || layout.has_strings) {
    const std::string_view kind = layout.sequence ? "sequence" : layout.has_strings ? "strings" : "tensor";
    model.metadata[text("temper.structure.{}.{}", role, name)] =
        text("{}{}", layout.is_optional ? "optional " : "", kind);
  }
  return names;
}

Layout layout_of(const TypeDef& type) {
  Layout layout{.is_optional = type.is_optional, .has_strings = type.element_code == kStringCode && !type.is_sequence};
  if (!type.is_sequence) return layout;
  layout.sequence = ElementType{dtype_of(type.element_code)};
  if (!type.shape) return layout;
  layout.sequence->sizes.emplace();
  for (const DeclaredDim& dim : *type.shape) layout.sequence->sizes->push_back(std::max<int64_t>(dim.size, -1));
  return layout;
}

Items add_inputs(Builder& b, const GraphDef& graph, const ImportOptions& options, Model& model) {
  std::vector<Layout> layouts;
  std::vector<DeclaredInput> declared;
  std::vector<DType> dtypes;
  for (const auto& [name, type] : graph.inputs) {
    at_place([&] { return text("input {}", quote(name)); },
             [&] {
               layouts.push_back(layout_of(type));
               dtypes.push_back(layouts.back().has_strings ? DType::kU8 : dtype_of(type.element_code));
             });
    const Names names = port_names(name, layouts.back(), "input", model);
    declared.push_back({name, type.is_sequence ? std::vector<DeclaredDim>(1) : type.shape});
    if (layouts.back().has_strings && type.shape) declared.back().shape->emplace_back();
    if (type.is_sequence) {
      declared.push_back({names[1], std::vector<DeclaredDim>(2)});
      dtypes.push_back(DType::kI64);
    }
    if (type.is_optional) {
      declared.push_back({names.back(), std::vector<DeclaredDim>()});
      dtypes.push_back(DType::kBool);
    }
  }
  const std::vector<Shape> shapes = resolve_input_shapes(declared, options);
  Values values;
  for (int i = 0; i < count_of(shapes); ++i) values.push_back(b.input(declared[i].name, {dtypes[i], shapes[i]}));
  Items items;
  auto next = values.cbegin();
  for (const Layout& layout : layouts) items.push_back(layout.restore(next));
  return items;
}

bool defines(const GraphDef& graph, const std::string& name) {
  return graph.weights.contains(name) || std::ranges::count(graph.inputs, name, &PortDef::name) > 0 ||
         std::ranges::any_of(graph.nodes,
                             [&](const NodeDef& node) { return std::ranges::count(node.outputs, name) > 0; });
}

std::vector<PortDef> chosen_outputs(const GraphDef& graph, const ImportOptions& options) {
  std::vector<PortDef> requested;
  for (const std::string& name : options.outputs) {
    if (name.empty() || !defines(graph, name)) fail(Code::kInvalidArgument, "the model has no tensor {}", quote(name));
    requested.push_back({name});
  }
  std::vector<PortDef> outputs;
  std::set<std::string> seen;
  for (const PortDef& output : requested.empty() ? graph.outputs : requested) {
    if (seen.insert(output.name).second) outputs.push_back(output);
  }
  if (outputs.empty()) fail(Code::kInvalidModel, "the graph has no outputs");
  return outputs;
}

void add_outputs(Builder& b, const std::vector<PortDef>& outputs, const Items& items, Model& model) {
  std::vector<std::pair<std::string, Value>> ranks;
  for (int index = 0; index < count_of(outputs); ++index) {
    const PortDef& output = outputs[index];
    Layout layout = Layout::of(items[index]);
    if (output.type.element_code != 0) layout.is_optional = output.type.is_optional;
    const Names names = port_names(output.name, layout, "output", model);
    const Values values = layout.flatten(b, items[index]);
    for (int i = 0; i < count_of(names); ++i) b.output(names[i], values[i]);
    if (layout.has_open_rank()) ranks.emplace_back(output.name + "/rank", values.back());
  }
  for (const auto& [name, value] : ranks) b.output(name, value);
}

}  // namespace

// UFF starts with a number in field 1 too, but has another in field 2, where ONNX has the producer's name.
bool recognize(std::string_view bytes) {
  const WireMessage message = scan_message(bytes);
  const WireField* version = message.find(1, WireType::kVarint);
  const bool has_graph = message.find(7, WireType::kBytes) != nullptr;
  if (message.find(2, WireType::kVarint) != nullptr || message.find(1, WireType::kBytes) != nullptr) return false;
  if (version == nullptr) return has_graph && message.find(8, WireType::kBytes) != nullptr;
  return version->value < 64 && (has_graph || !message.is_malformed);
}

Model import(const ModelSource& source, const ImportOptions& options) {
  return import_parsed(parse_model(source.bytes, {source.path, options.weights}), options);
}

Model import_parsed(ModelDef file, const ImportOptions& options) {
  attach_weights(file, options.detached_weights);
  correct_nodes(file, options);
  if (file.opsets.contains("") && file.opsets.at("") > kNewestOpset) {
    log(LogLevel::kWarning, "the model has opset {}, but is read by the rules of opset {}", file.opsets.at(""),
        kNewestOpset);
  }
  Model model{.metadata = file.metadata};
  Builder b;
  ModelImport state{&file, UnsupportedNodes(file), Unread(options)};
  state.note_input = options.note_input;
  const Items inputs = add_inputs(b, file.graph, options, model);
  const std::vector<PortDef> outputs = chosen_outputs(file.graph, options);
  state.unread.report_after([&] {
    try {
      add_outputs(b, outputs, Scope(state, file.opsets, b).import_graph(file.graph, inputs, outputs), model);
    } catch (const NeedsUnsupportedNode&) {
      state.unsupported.report();
    }
  });
  model.graph = b.finish();
  return model;
}

}  // namespace temper::onnx
