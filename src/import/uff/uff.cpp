#include "import/uff/uff.h"

#include <array>

#include "import/layers/layer_graph.h"
#include "import/layers/message.h"
#include "import/layers/unread.h"
#include "import/tensorflow/operators.h"
#include "support/log.h"
#include "support/tensors.h"

namespace temper::uff {
namespace {

constexpr Key kValues{"val", 1};

bool is_text(std::string_view bytes) {
  return starts_with_text_field(bytes, {"version", "descriptor_core_version", "descriptors", "graphs"});
}

std::string type_name(const Message& data) {
  constexpr std::array kCodes = {Key{"DT_FLOAT32", 0x20020}, Key{"DT_FLOAT16", 0x20010}, Key{"DT_INT8", 0x10008},
                                 Key{"DT_INT16", 0x10010},   Key{"DT_INT32", 0x10020},   Key{"DT_INT64", 0x10040},
                                 Key{"DT_INVALID", 0}};
  const int64_t code = data.integer({"dtype", 101}, kCodes);
  return text("{}{}", code >> 16 == 2 ? 'f' : 'i', code & 0xffff);  // A kind, and a width in bits.
}

std::optional<FieldValue> plain_value(const Message& data) {
  const auto words = [](const std::vector<std::string_view>& views) { return Words(views.begin(), views.end()); };
  if (constexpr Key kKey{"s", 1}; data.has(kKey)) return words(data.strings(kKey));
  if (constexpr Key kKey{"s_list", 2}; data.has(kKey)) return words(data.child(kKey).strings(kValues));
  if (constexpr Key kKey{"d", 3}; data.has(kKey)) return to_doubles(data.reals(kKey, DType::kF64));
  if (constexpr Key kKey{"d_list", 4}; data.has(kKey)) return to_doubles(data.child(kKey).reals(kValues, DType::kF64));
  for (const Key key : {Key{"b", 5}, Key{"i", 7}}) {
    if (data.has(key)) return data.integers(key);
  }
  for (const Key key : {Key{"b_list", 6}, Key{"i_list", 8}}) {
    if (data.has(key)) return data.child(key).integers(kValues);
  }
  if (data.has({"dtype", 101})) return Words{type_name(data)};
  return std::nullopt;
}

Tensor read_constant(const Layer& layer, std::string_view bytes, bool may_be_random) {
  const DType dtype = dtype_field(layer.fields, "dtype", DType::kF32);
  const Ints shape = layer.fields.integers("shape");
  const int64_t count = checked_product(shape);
  if (bytes.starts_with("(...") && bytes.ends_with(" bytes skipped...)")) {
    if (may_be_random)
      return convert(random_weights(layer.name, shape, shape.size() > 1 ? floor_div(count, shape.back()) : count),
                     dtype);
    throw Error(Code::kInvalidModel, "this text dump leaves out the weights")
        .add_note("give the binary .uff file, or use --random-weights to measure speed only");
  }
  if (std::ssize(bytes) != checked_mul(count, dtype_size_bytes(dtype))) {
    fail(Code::kInvalidModel, "a tensor {}{} has {} bytes of values", dtype, bracketed(shape), bytes.size());
  }
  return Tensor::copy_of(dtype, shape, bytes.data());
}

constexpr NoEffect kUnreadInUff[] = {
    {"*", "order*"},  // The layouts of operands: they are read where axes have roles.
    {"Gather GatherV2", "axis_dtype indices_dtype params_dtype"},
    {"Input", "shape input*"},  // Graph editors leave it the inputs of the nodes that it replaced.
};

/// Nodes keep the attributes that they had in TensorFlow, and plugins those of the nodes that they replaced.
bool has_no_effect(const SourceLayer& layer, std::string_view field) {
  return is_listed(kUnreadInUff, layer.type, field) || tensorflow::has_no_effect(layer.type, field);
}

class GraphReader {
 public:
  GraphReader(const Message& file, const ImportOptions& options) : options_(options) {
    for (const Message& entry : file.children({"referenced_data", 5})) {
      referenced_[entry.string({"key", 1})] = entry.child({"value", 2});
    }
    const std::vector<Message> graphs = file.children({"graphs", 4});
    if (graphs.empty()) fail(Code::kInvalidModel, "the UFF file has no graph: it may be truncated");
    const std::vector<Message> nodes = graphs[0].children({"nodes", 2});
    for (const Message& node : nodes) add_node(node);
    network_.has_no_effect = has_no_effect;
    network_.apply_corrections(options);
    const LayerNames names(network_.layers);
    for (size_t i = 0; i < nodes.size(); ++i) connect(network_.layers[i], nodes[i], names);
    set_outputs(names);
    for (SourceLayer& layer : network_.layers) {
      if (layer.type == "Input") declare_input(layer);
    }
  }

  const LayerGraph& network() const { return network_; }

 private:
  Message resolve(const Message& data) const {
    constexpr Key kReference{"ref", 100};
    if (!data.has(kReference)) return data;
    const auto found = referenced_.find(data.string(kReference));
    if (found == referenced_.end()) {
      fail(Code::kInvalidModel, "the data {} is missing: the file may be truncated", quote(data.string(kReference)));
    }
    return found->second;
  }

  void add_node(const Message& node) {
    SourceLayer layer{.name = std::string(node.string({"id", 1})), .type = std::string(node.string({"operation", 3}))};
    // The converter puts `_` before any operation that it does not know: a plugin, or an operator of TensorFlow.
    const bool is_foreign = layer.type.starts_with('_');
    if (is_foreign) layer.type.erase(0, 1);
    layer.convert = is_foreign ? tensorflow::find_operator(layer.type) : find_in(operators(), layer.type);
    for (const Message& entry : node.children({"fields", 4})) {
      const std::string_view key = entry.string({"key", 1});
      const Message data = resolve(entry.child({"value", 2}));
      if (key == "inputs_orders") {
        add_layouts(data, layer.fields);
      } else if (key == "values" && layer.type == "Const") {
        layer.convert = [data, may_be_random = options_.random_weights](const Layer& call) {
          return Values{call.b.constant(read_constant(call, data.string({"blob", 9}), may_be_random))};
        };
      } else if (!key.starts_with('_')) {  // Those are the notes of TensorFlow's tools.
        layer.fields.set(std::string(key.substr(0, key.rfind("_u_"))), plain_value(data).value_or(Words()));
      }
    }
    network_.layers.push_back(std::move(layer));
  }

  static void add_layouts(const Message& data, Fields& fields) {
    int input = 0;
    for (const Message& layout : data.child({"dim_orders_list", 104}).children(kValues)) {
      fields.set(text("order{}", input++), layout.child({"orders", 1}).child({"value", 2}).integers(kValues));
    }
  }

  /// The converter drops the output's number from a name, so a plugin's outputs can only be named all at once.
  LayerOutput all_if_plugin(LayerOutput output) const {
    const SourceLayer& layer = network_.layers[output.layer];
    const bool is_plugin = !layer.convert && layer.type != "Input";
    return is_plugin && output.index == 0 ? LayerOutput{output.layer, LayerOutput::kAll} : output;
  }

  void connect(SourceLayer& layer, const Message& node, const LayerNames& names) const {
    if (layer.fields.has("plugin")) layer.convert = nullptr;
    if (layer.type.starts_with("GridAnchor")) return;  // Its inputs are left over from the nodes that it replaced.
    for (const std::string_view input : node.strings({"inputs", 2})) {
      if (!input.starts_with('^')) layer.inputs.push_back(names.input_of(layer, input));
    }
    const bool joins = layer.type == "Concat" || layer.type == "FlattenConcat_TRT";
    if (joins && layer.inputs.size() == 1) layer.inputs[0] = all_if_plugin(layer.inputs[0]);
  }

  void set_outputs(const LayerNames& names) {
    for (const std::string& name : options_.outputs) {
      std::string numbered = name;  // The second output of `NMS` is `NMS_1`.
      if (const size_t mark = name.rfind('_'); mark != std::string::npos) numbered[mark] = ':';
      network_.outputs.emplace_back(name, names.requested(!names.find(name) && names.find(numbered) ? numbered : name));
    }
    if (!options_.outputs.empty()) return;
    for (const SourceLayer& layer : network_.layers) {
      if (layer.type != "MarkOutput") continue;
      for (const LayerOutput& output : layer.inputs) {
        const std::string& name = network_.layers[output.layer].name;
        network_.outputs.emplace_back(output.index == 0 ? name : text("{}_{}", name, output.index),
                                      all_if_plugin(output));
      }
    }
  }

  /// The channels that the first convolution takes, if it reads `input` channels-last, perhaps after some arithmetic.
  std::optional<int64_t> expected_channels(const SourceLayer& input) const {
    const auto source = [&](const SourceLayer& layer, size_t i) { return &network_.layers[layer.inputs[i].layer]; };
    for (const SourceLayer& conv : network_.layers) {
      const Ints channels_last = {0, 2, kOtherSpatialAxes, 1};
      if (conv.type != "Conv" || conv.inputs.size() < 2 ||
          conv.fields.integers("order0", channels_last) != channels_last)
        continue;
      const SourceLayer* layer = source(conv, 0);
      constexpr int kMostHops = 8;
      for (int hop = 0; hop < kMostHops && !layer->inputs.empty(); ++hop) {
        if (layer->type != "Binary" && layer->type != "Pad" && layer->type != "Identity") break;
        layer = source(*layer, source(*layer, 0)->type == "Const" ? layer->inputs.size() - 1 : 0);
      }
      const Ints filters = source(conv, 1)->fields.integers("shape");
      if (layer == &input && filters.size() == 4) return filters[2];
    }
    return std::nullopt;
  }

  /// An application told TensorRT the layout that it feeds, so files declare channels-first inputs to channels-last
  /// networks. The field `transpose` says so where the sizes do not.
  void declare_input(SourceLayer& layer) const {
    Shape shape = to_shape(layer.fields.integers("shape"));
    if (const auto given = options_.input_shapes.find(layer.name); given != options_.input_shapes.end()) {
      shape = given->second;
    } else if (!shape.empty()) {
      layer.input_shape = declare_shape(layer.fields.integers("shape"));
    }
    layer.input_dtype = dtype_field(layer.fields, "dtype", DType::kF32);
    const std::optional<int64_t> channels = expected_channels(layer);
    const bool looks_channels_first = channels && shape.size() == 4 && shape[1] == *channels && shape[3] != *channels;
    const bool transposes = layer.fields.flag("transpose", looks_channels_first);
    if (transposes) log(LogLevel::kInfo, "input {} is taken as channels-first", quote(layer.name));
    layer.convert = [transposes](const Layer& call) {
      return Values{transposes ? call.b.to_channels_last(call.input(0, 4)) : call.input(0)};
    };
  }

  const ImportOptions& options_;
  std::map<std::string_view, Message> referenced_;
  LayerGraph network_;
};

}  // namespace

bool recognize(std::string_view bytes) {
  // A binary file starts with its two version fields, both 1. An ONNX file also starts with a number in field 1, but
  // has a string in field 2.
  return is_text(bytes) || bytes.starts_with("\x08\x01\x10\x01");
}

Model import(const ModelSource& source, const ImportOptions& options) {
  const Message file =
      is_text(source.bytes) ? Message::from_text(source.bytes) : Message::from_binary(source.bytes, "UFF file");
  return {convert_layers(GraphReader(file, options).network(), options), {}};
}

}  // namespace temper::uff
