#include "import/tensorflow/tensorflow.h"

#include <algorithm>

#include "import/layers/layer_graph.h"
#include "import/layers/unread.h"
#include "import/tensorflow/attributes.h"
#include "import/tensorflow/operators.h"
#include "support/log.h"

namespace temper::tensorflow {
namespace {

bool is_text(std::string_view bytes) { return starts_with_text_field(bytes, {"node", "versions", "library"}); }

bool is_placeholder(const SourceLayer& layer) { return layer.type == "Placeholder" || layer.type == "PlaceholderV2"; }

constexpr NoEffect kUnreadInTensorFlow[] = {
    // The types and the number of the operands, which have them themselves.
    {"*",
     "Index N SrcT T TI T_threshold Ta Taxis Tb Tblock_shape Tcrops Tdim Tidx Tindices Tk Tlen Tmultiples Tpaddings "
     "Tparams Tperm Tshape dtype"},
    {"Fill", "index_type"},
    {"Placeholder*", "shape"},

    // For training, for debugging, and hints to TensorFlow's kernels. Results are always sorted.
    {"BatchMatMul* MatMul", "grad_a grad_b grad_x grad_y"},
    {"CheckNumerics PreventGradient", "message"},
    {"Conv* DepthwiseConv2dNative", "use_cudnn_on_gpu"},
    {"Equal NotEqual", "incompatible_shape_error"},
    {"FusedBatchNorm*", "U exponential_avg_factor"},
    {"Gather* ResourceGather", "validate_indices"},
    {"TopK TopKV2", "sorted"},

    // These are read wherever the node's mode gives them a meaning.
    {"AvgPool* Conv* DepthwiseConv2dNative MaxPool*", "explicit_paddings"},
    {"BatchNormWithGlobalNormalization", "input4"},
    {"BlockLSTM*", "input5 input6 input7"},
    {"Dequantize", "narrow_range"},
    {"FusedBatchNorm*", "input3 input4"},
    {"StridedSlice", "begin_mask ellipsis_mask end_mask new_axis_mask shrink_axis_mask"},
};

Values ensure_shape(const Layer& layer) {
  if (!layer.fields.has("shape")) return {layer.input(0)};
  const Ints sizes = layer.fields.integers("shape");
  const Value x = layer.input(0, count_of(sizes));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (sizes[axis] >= 0) layer.b.require_equal(x.dim(axis), sizes[axis], "a size is {}, but EnsureShape requires {}");
  }
  return {x};
}

/// Only the output on the side that the predicate picks has a value.
Values switch_branches(const Layer& layer) {
  const std::optional<double> predicate = layer.input(1).scalar();
  if (!predicate) fail(Code::kUnsupported, "the predicate must be known when the model is built, but depends on data");
  return *predicate != 0 ? Values{Value(), layer.input(0)} : Values{layer.input(0), Value()};
}

Values given_value(const Layer& layer) {
  const DType dtype = dtype_field(layer.fields, "dtype");
  const double value =
      is_float(dtype) ? layer.fields.real("value") : static_cast<double>(layer.fields.integer("value"));
  return {layer.b.scalar(value, dtype)};
}

[[noreturn]] Values input_of_other_type(const Layer& layer) {
  fail(Code::kUnsupported, "inputs of type {} are not supported", layer.fields.word("dtype"));
}

[[noreturn]] Values variable(const Layer& /*layer*/) {
  throw Error(Code::kInvalidModel, "the graph is not frozen: this variable's value is in a checkpoint")
      .add_note("freeze it with tf.compat.v1.graph_util.convert_variables_to_constants");
}

class GraphReader {
 public:
  GraphReader(const Message& graph, const ImportOptions& options)
      : options_(options), producer_version_(graph.child({"versions", 4}).integer({"producer", 1})) {
    const std::vector<Message> nodes = graph.children({"node", 1});
    for (const Message& node : nodes) add_node(node);
    network_.has_no_effect = [](const SourceLayer& layer, std::string_view field) {
      return has_no_effect(layer.type, field);
    };
    network_.apply_corrections(options);
    const LayerNames names(network_.layers);
    for (size_t i = 0; i < nodes.size(); ++i) connect_data(network_.layers[i], nodes[i], names);
    for (size_t i = 0; i < nodes.size(); ++i) connect_branches(network_.layers[i], nodes[i], names);
    for (const std::string& name : options.outputs) network_.outputs.emplace_back(name, names.requested(name));
    if (options.outputs.empty()) guess_outputs();
    fix_training_flags();
    for (SourceLayer& layer : network_.layers) {
      if (is_placeholder(layer) || layer.type == "PlaceholderWithDefault") declare_input(layer);
    }
  }

  const LayerGraph& network() const { return network_; }

 private:
  void add_node(const Message& node) {
    Attributes attributes = read_attributes(node);
    SourceLayer layer{.name = std::string(node.string({"name", 1})),
                      .type = std::string(node.string({"op", 2})),
                      .fields = std::move(attributes.fields)};
    layer.joins_branches = layer.type == "Merge";
    layer.convert = find_operator(layer.type);
    if (layer.type == "Const") {
      layer.convert = [tensor = attributes.tensor](const Layer& call) { return Values{read_tensor(call.b, tensor)}; };
    }
    network_.layers.push_back(std::move(layer));
  }

  static void connect_data(SourceLayer& layer, const Message& node, const LayerNames& names) {
    if (layer.fields.has("plugin")) layer.convert = nullptr;
    if (layer.type == "NextIteration") return;  // A loop is reported as its operators, not as a cycle.
    for (const std::string_view input : node.strings({"input", 3})) {
      if (!input.starts_with('^')) layer.inputs.push_back(names.input_of(layer, input));
    }
  }

  /// Control dependencies matter only if they put a node on one side of a `Switch`.
  void connect_branches(SourceLayer& layer, const Message& node, const LayerNames& names) const {
    for (const std::string_view input : node.strings({"input", 3})) {
      const std::optional<LayerOutput> earlier = input.starts_with('^') ? names.find(input.substr(1)) : std::nullopt;
      if (earlier && starts_branch(network_.layers[earlier->layer]))
        layer.inputs.push_back({earlier->layer, LayerOutput::kNone});
    }
  }

  /// Null if it has none.
  const SourceLayer* source_of(const SourceLayer& layer, size_t input) const {
    return input < layer.inputs.size() ? &network_.layers[layer.inputs[input].layer] : nullptr;
  }

  bool starts_branch(const SourceLayer& layer) const {
    return layer.type == "Identity" && source_of(layer, 0) != nullptr && source_of(layer, 0)->type == "Switch";
  }

  /// The nodes that nobody reads, that depend on an input, and that do not only serve training or saving.
  void guess_outputs() {
    const std::vector<SourceLayer>& layers = network_.layers;
    std::vector<std::vector<int>> readers(layers.size());
    std::vector<int> pending;
    for (int i = 0; i < count_of(layers); ++i) {
      for (const LayerOutput& input : layers[i].inputs) readers[input.layer].push_back(i);
      if (is_placeholder(layers[i]) || options_.input_shapes.contains(layers[i].name)) pending.push_back(i);
    }
    std::vector<bool> follows_input(layers.size(), pending.empty());
    while (!pending.empty()) {
      const int layer = pending.back();
      pending.pop_back();
      for (const int reader : readers[layer]) {
        if (!follows_input[reader]) pending.push_back(reader);
        follows_input[reader] = true;
      }
    }
    for (int i = 0; i < count_of(layers); ++i) {
      if (follows_input[i] && readers[i].empty() && !is_bookkeeping(layers[i])) {
        network_.outputs.push_back({layers[i].name, {i, 0}});
      }
    }
    network_.has_guessed_outputs = true;
  }

  bool is_bookkeeping(const SourceLayer& layer) const {
    for (const std::string_view start :
         {"NoOp", "Assert", "Assign", "Apply", "ResourceApply", "Save", "Restore", "Switch"}) {
      if (layer.type.starts_with(start)) return true;
    }
    return layer.type.ends_with("Summary") || layer.name.starts_with("gradients/") || starts_branch(layer);
  }

  /// A bool input that steers a `Switch` chooses between training and inference.
  void fix_training_flags() {
    for (const SourceLayer& layer : network_.layers) {
      if (layer.type != "Switch" || layer.inputs.size() < 2) continue;
      SourceLayer* flag = &network_.layers[layer.inputs[1].layer];
      constexpr int kMostHops = 8;
      for (int hop = 0;
           hop < kMostHops && !flag->inputs.empty() && (flag->type == "Identity" || flag->type == "Squeeze"); ++hop) {
        flag = &network_.layers[flag->inputs[0].layer];
      }
      if (!is_placeholder(*flag) || flag->fields.has("value")) continue;
      log(LogLevel::kInfo,
          "input {} picks a branch: taking false, as for inference; --set {}.value=true takes the other",
          quote(flag->name), flag->name);
      flag->fields.set("value", Ints{0});
    }
  }

  void declare_input(SourceLayer& layer) const {
    const bool is_given = options_.input_shapes.contains(layer.name);
    if (layer.fields.has("value")) {
      layer.inputs.clear();
      layer.convert = given_value;
      return;
    }
    if (!is_placeholder(layer) && !is_given) return;
    layer.inputs.clear();
    layer.input_dtype = parse_dtype(layer.fields.word("dtype", "f32"));
    if (!layer.input_dtype) layer.convert = input_of_other_type;
    // Until version 22 of the format, an unknown shape was written as that of a scalar.
    const Ints sizes = layer.fields.integers("shape");
    const bool is_scalar = layer.fields.has("shape") && producer_version_ >= 22 && !is_given;
    if (!sizes.empty() || is_scalar) layer.input_shape = declare_shape(sizes);
  }

  const ImportOptions& options_;
  int64_t producer_version_;
  LayerGraph network_;
};

}  // namespace

LayerFunction find_operator(std::string_view name) {
  static const LayerTable kOperators = [] {
    LayerTable all = {
        {"Switch", switch_branches}, {"Variable", variable}, {"VariableV2", variable}, {"VarHandleOp", variable}};
    for (const char* same :
         {"CheckNumerics", "Identity", "Merge", "Placeholder", "PlaceholderV2", "PlaceholderWithDefault",
          "PreventGradient", "ReadVariableOp", "Snapshot", "StopGradient"}) {
      all.emplace(same, unary_layer(identity));
    }
    all.emplace("IdentityN", [](const Layer& layer) { return layer.all_inputs(); });
    all.emplace("EnsureShape", ensure_shape);
    for (LayerTable group :
         {math_operators(), array_operators(), indexing_operators(), image_operators(), recurrent_operators()}) {
      all.merge(group);
    }
    return all;
  }();
  return find_in(kOperators, name);
}

bool has_no_effect(std::string_view op, std::string_view field) { return is_listed(kUnreadInTensorFlow, op, field); }

bool recognize(std::string_view bytes) {
  if (is_text(bytes)) return true;
  const WireMessage graph = scan_message(bytes);
  if (graph.fields.empty() || graph.fields[0].number != 1 || graph.fields[0].type != WireType::kBytes) return false;
  const WireMessage node = scan_message(graph.fields[0].bytes);
  return !node.is_malformed && node.find(1, WireType::kBytes) != nullptr && node.find(2, WireType::kBytes) != nullptr;
}

Model import(const ModelSource& source, const ImportOptions& options) {
  const Message graph =
      is_text(source.bytes) ? Message::from_text(source.bytes) : Message::from_binary(source.bytes, "TensorFlow graph");
  return {convert_layers(GraphReader(graph, options).network(), options), {}};
}

}  // namespace temper::tensorflow
