#include <cmath>
#include <cstring>

#include "ir/ops.h"
#include "ir/text.h"
#include "ir/text/tokens.h"
#include "support/interruption.h"
#include "support/tensors.h"

namespace temper {
namespace {

constexpr int64_t kMostElementsInPlace = 16;

std::string name_text(std::string_view name) {
  const bool is_reserved = name == "return" || name == "true" || name == "false" || name == "inf" || name == "nan";
  return graph_text::is_word(name) && !is_reserved ? std::string(name) : quote(name);
}

std::string element_text(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (!is_float(dtype)) {
    const int64_t value = load_as_int(dtype, tensor.data(), index);
    if (dtype == DType::kBool) return value != 0 ? "true" : "false";
    return dtype == DType::kU64 ? text("{}", static_cast<std::uint64_t>(value)) : text("{}", value);
  }
  const double value = load_as_double(dtype, tensor.data(), index);
  if (!std::isnan(value)) return dtype == DType::kF64 ? text("{}", value) : text("{}", static_cast<float>(value));
  const int64_t size_bytes = dtype_size_bytes(dtype);
  std::uint64_t bits = 0;
  std::uint64_t usual_bits = 0;
  std::memcpy(&bits, static_cast<const char*>(tensor.data()) + index * size_bytes, size_bytes);
  store_double(dtype, &usual_bits, 0, std::numeric_limits<double>::quiet_NaN());
  return bits == usual_bits ? "nan" : text("{:#x}", bits);
}

std::string bound_text(int64_t bound) {
  return bound == Interval::kLowest ? "-inf" : bound == Interval::kHighest ? "inf" : text("{}", bound);
}

class Printer {
 public:
  explicit Printer(const PrintOptions& options) : options_(options) {}

  std::string whole_text(const Graph& graph) {
    const std::string body = graph_text(graph);
    std::string declarations;
    for (const auto& [name, bounds] : bounded_symbols_) {
      declarations += text("symbol {} in [{},{}]\n", name_text(name), bound_text(bounds.min), bound_text(bounds.max));
    }
    return declarations + body;
  }

 private:
  /// How each value of one graph is written.
  struct Scope {
    std::vector<std::string> names;
    int next_number = 0;

    const std::string& number(ValueId value) { return names[value] = text("%{}", next_number++); }
  };

  std::string graph_text(const Graph& graph) {
    Scope scope{.names = std::vector<std::string>(graph.values.size())};
    std::string result;
    const auto add_line = [&](const std::string& line) { result += indent_ + line + '\n'; };
    std::set<std::string_view> taken = {""};
    for (const Port& port : graph.inputs) {
      const bool is_own_name = options_.with_names && taken.insert(port.name).second;
      std::string head = is_own_name ? scope.names[port.value] = name_text(port.name) : scope.number(port.value);
      if (options_.with_names && !is_own_name && !port.name.empty()) head += " as " + quote(port.name);
      add_line(head + ": " + field_text(&graph.type(port.value)));
    }
    // Ahead of the nodes, so that those which inference finds again keep their order and wording.
    for (const ShapeCheck& check : graph.checks) {
      if (options_.with_names) add_line(check_text(check));
    }
    for (const Node& node : graph.nodes) {
      poll_interruption();
      const auto* constant = node.op.as<Constant>();
      if (!options_.with_names && constant != nullptr && constant->value.element_count() == 1) {
        scope.names[node.outputs[0]] = field_text(&constant->value);
      } else {
        add_line(node_text(node, scope));
      }
    }
    std::vector<std::string> outputs;
    for (const Port& port : graph.outputs) {
      outputs.push_back(" " + scope.names[port.value] + (options_.with_names ? " as " + quote(port.name) : ""));
    }
    add_line("return" + join(outputs, ","));
    return result;
  }

  std::string check_text(const ShapeCheck& check) {
    std::string result = text("check({}, {}", field_text(&check.must_be_zero), quote(check.message));
    for (const Dim& shown : check.shown) result += ", " + field_text(&shown);
    return result + ")";
  }

  std::string node_text(const Node& node, Scope& scope) {
    std::vector<std::string> results;
    for (const ValueId output : node.outputs) results.push_back(scope.number(output));
    std::string line = results.empty() ? "" : join(results, ", ") + " = ";
    if (const auto* constant = node.op.as<Constant>()) {
      line += field_text(&constant->value);
    } else {
      std::vector<std::string> arguments;
      for (const ValueId input : node.inputs) arguments.push_back(scope.names[input]);
      add_fields(node.op, arguments);
      const auto* map = node.op.as<Map>();
      line += text("{}({})", map != nullptr ? info(map->op).name : node.op.name(), join(arguments, ", "));
    }
    if (!options_.with_names || node.layers.empty()) return line;
    std::vector<std::string> layers;
    for (const std::string& layer : node.layers) layers.push_back(quote(layer));
    return line + " from " + bracketed(layers);
  }

  /// Prints the fields that differ from their defaults. A map's operation is its name, and a cast always prints its
  /// type.
  void add_fields(const Op& op, std::vector<std::string>& arguments) {
    if (const auto* map = op.as<Map>()) {
      if (map->op == ScalarOp::kCast || map->op == ScalarOp::kBitcast) arguments.push_back(text("to={}", map->to));
      return;
    }
    auto [defaults, is_new] = default_fields_.try_emplace(op.name());
    if (is_new) defaults->second = field_texts(Op::named(op.name()).value());
    const std::vector<std::string> fields = field_texts(op);
    for (size_t i = 0; i < fields.size(); ++i) {
      if (fields[i] != defaults->second[i]) arguments.push_back(fields[i]);
    }
  }

  std::vector<std::string> field_texts(const Op& op) {
    std::vector<std::string> fields;
    op.read_fields([&](std::string_view name, FieldRef field) {
      fields.push_back(text("{}={}", name, std::visit([&](auto value) { return field_text(value); }, field)));
    });
    return fields;
  }

  template <class T>
    requires std::is_arithmetic_v<T> || std::is_same_v<T, DType>
  std::string field_text(const T* value) {
    return text("{}", *value);
  }

  template <class T>
  std::string field_text(const std::vector<T>* items) {
    std::vector<std::string> texts;
    for (const T& item : *items) texts.push_back(field_text(&item));
    return bracketed(texts);
  }

  static std::string field_text(const std::string* value) { return quote(*value); }
  static std::string field_text(EnumField field) { return std::string(field.names[*field.value]); }
  std::string field_text(const TensorType* type) { return text("{}{}", type->dtype, field_text(&type->shape)); }

  std::string field_text(const Dim* dim) {
    dim->for_each_symbol([&](const Atom& symbol) {
      if (symbol.bounds != Interval{0, Interval::kHighest}) bounded_symbols_.emplace(symbol.name, symbol.bounds);
    });
    return dim->str();
  }

  std::string field_text(const Tensor* tensor) const {
    std::string result = text("{}{}", tensor->dtype(), bracketed(tensor->shape()));
    if (options_.store_weight && tensor->element_count() > kMostElementsInPlace) {
      return text("{}#{}", result, options_.store_weight(*tensor));
    }
    result += '{';
    for (int64_t i = 0; i < tensor->element_count(); ++i) result += (i > 0 ? "," : "") + element_text(*tensor, i);
    return result + '}';
  }

  std::string field_text(const GraphRef* graph) {
    if (*graph == nullptr) return "";
    indent_ += "  ";
    const std::string body = graph_text(**graph);
    indent_.resize(indent_.size() - 2);
    return "{\n" + body + indent_ + "}";
  }

  const PrintOptions& options_;
  std::string indent_;
  std::map<std::string, Interval> bounded_symbols_;
  std::map<std::string_view, std::vector<std::string>> default_fields_;
};

}  // namespace

std::string print_graph(const Graph& graph, const PrintOptions& options) { return Printer(options).whole_text(graph); }

}  // namespace temper
