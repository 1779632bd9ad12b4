#include "import/onnx/plugins.h"

#include "import/layers/message.h"
#include "import/layers/plugins.h"
#include "import/onnx/no_effect.h"
#include "import/onnx/operators.h"
#include "import/onnx/unsupported.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

std::optional<FieldValue> field_value(const Attribute& attribute) {
  if (const auto* value = std::get_if<int64_t>(&attribute)) return Ints{*value};
  if (const auto* value = std::get_if<double>(&attribute)) return Reals{*value};
  if (const auto* value = std::get_if<std::string>(&attribute)) return Words{*value};
  if (const auto* values = std::get_if<Ints>(&attribute)) return *values;
  if (const auto* values = std::get_if<Reals>(&attribute)) return *values;
  if (const auto* values = std::get_if<Names>(&attribute)) return *values;
  const auto* stored = std::get_if<StoredTensor>(&attribute);
  if (stored == nullptr) return std::nullopt;
  const Tensor tensor = stored->get();
  return is_float(tensor.dtype()) ? FieldValue(to_doubles(tensor)) : FieldValue(to_ints(tensor));
}

Fields fields_of(const NodeDef& node) {
  Fields fields;
  for (const auto& [name, attribute] : node.attributes) fields.set(name, field_value(attribute).value_or(Words()));
  for (const auto& [name, written] : node.corrections) fields.correct(name, written);
  return fields;
}

/// An attribute of the kind that `written` looks like.
Attribute default_like(const std::string& written) {
  if (parse_integer(written)) return int64_t{0};
  if (parse_real(written)) return 0.0;
  if (written.find_first_of(",[") == std::string::npos) return std::string();
  return written.find('.') == std::string::npos ? Attribute(Ints()) : Attribute(Reals());
}

void correct_attribute(NodeDef& node, const std::string& name, const std::string& written) {
  Fields given;
  given.correct(name, written);
  Attribute& attribute = node.attributes.try_emplace(name, default_like(written)).first->second;
  if (std::holds_alternative<int64_t>(attribute)) {
    attribute = given.integer(name);
  } else if (std::holds_alternative<double>(attribute)) {
    attribute = given.real(name);
  } else if (std::holds_alternative<Ints>(attribute)) {
    attribute = given.integers(name);
  } else if (std::holds_alternative<Reals>(attribute)) {
    attribute = given.reals(name);
  } else if (std::holds_alternative<std::string>(attribute)) {
    attribute = written;
  } else {
    fail(Code::kInvalidArgument, "attribute {} is neither numbers nor a word, so it cannot be set", quote(name));
  }
}

}  // namespace

void correct_nodes(ModelDef& model, const ImportOptions& options) {
  Corrections corrections(options);
  for (NodeDef& node : model.graph.nodes) {
    node.corrections = corrections.take(node.name);
    const bool is_known = find_operator(node) != nullptr || find_function(model, node) != nullptr;
    if (node.corrections.contains("plugin") || !is_known) continue;
    for (const auto& entry : node.corrections) {
      at_place([&] { return text("node {}", quote(node.name)); },
               [&] { correct_attribute(node, entry.first, entry.second); });
    }
  }
  corrections.require_all_applied();
}

bool is_plugin(const NodeDef& node) {
  return node.corrections.contains("plugin") || (find_operator(node) == nullptr && has_plugin(node.op));
}

Items apply_plugin(Builder& b, const NodeDef& node, const Items& inputs, Unread& unread) {
  const Fields fields = fields_of(node);
  Layer layer{b, node.name, {}, fields, count_of(node.outputs)};
  for (const Item& input : inputs) {
    if (input.has_strings) fail(Code::kUnsupported, "a plugin cannot take strings");
    layer.inputs.push_back(input.tensor);
  }
  while (!layer.inputs.empty() && !layer.inputs.back()) layer.inputs.pop_back();
  const Values outputs = find_plugin(node.op, fields)(layer);
  unread.add(layer, node.op, [&](std::string_view field) { return has_no_effect(node, field); });
  return {outputs.begin(), outputs.end()};
}

}  // namespace temper::onnx
