#include "import/caffe/prototxt.h"

#include <algorithm>
#include <array>

#include "import/layers/layer_graph.h"
#include "support/log.h"

namespace temper::caffe {
namespace {

constexpr std::array kPhases = {Key{"TRAIN", 0}, Key{"TEST", 1}};

Words words_of(const Message& message, std::string_view name) {
  const std::vector<std::string_view> views = message.strings({name});
  return {views.begin(), views.end()};
}

bool rule_matches(const Message& rule, const Message& state) {
  if (rule.has({"phase"}) && rule.integer({"phase"}, kPhases) == 0) return false;
  const int64_t level = state.integer({"level"});
  if (rule.has({"min_level"}) && level < rule.integer({"min_level"})) return false;
  if (rule.has({"max_level"}) && level > rule.integer({"max_level"})) return false;
  const Words stages = words_of(state, "stage");
  const auto is_on = [&](const std::string& stage) { return std::count(stages.begin(), stages.end(), stage) > 0; };
  const Words wanted = words_of(rule, "stage");
  const Words unwanted = words_of(rule, "not_stage");
  return std::all_of(wanted.begin(), wanted.end(), is_on) && std::none_of(unwanted.begin(), unwanted.end(), is_on);
}

bool takes_part(const Message& layer, const Message& state) {
  const auto any_matches = [&](std::string_view name) {
    const std::vector<Message> rules = layer.children({name});
    return std::any_of(rules.begin(), rules.end(), [&](const Message& rule) { return rule_matches(rule, state); });
  };
  return layer.has({"include"}) ? any_matches("include") : !any_matches("exclude");
}

/// Whether a field or a block only matters to training, to logging or to the choice of Caffe's own kernels.
bool is_irrelevant(std::string_view name) {
  constexpr std::array<std::string_view, 10> kNames = {
      "engine",    "force_nd_im2col",     "moving_average_fraction", "save_file",       "save_output_param",
      "visualize", "visualize_threshold", "stable_prod_grad",        "transform_param", "module"};
  return name.ends_with("filler") || std::count(kNames.begin(), kNames.end(), name) > 0;
}

void add_fields(const TextField& block, Fields& fields) {
  for (const TextField& field : block.children) {
    if (is_irrelevant(field.name)) continue;
    if (field.is_message) {
      add_fields(field, fields);
    } else {
      fields.append(field.name == "dim" ? block.name : field.name, field.value);
    }
  }
}

LayerDef read_layer(const Message& message) {
  const TextField& block = *message.as_text();
  if (message.has({"layer"})) {
    throw Error(Code::kUnsupported, text("line {}: this layer is in Caffe's first syntax, from 2013", block.line))
        .add_note("convert the file with Caffe's upgrade_net_proto_text");
  }
  LayerDef layer{.name = std::string(message.string({"name"})),
                 .type = std::string(message.string({"type"})),
                 .bottoms = words_of(message, "bottom"),
                 .tops = words_of(message, "top"),
                 .blobs = message.children({"blobs"})};
  if (layer.type.empty()) fail(Code::kInvalidModel, "line {}: layer {} has no type", block.line, quote(layer.name));
  if (layer.name.empty() && !layer.tops.empty()) layer.name = layer.tops[0];
  for (const TextField& field : block.children) {
    if (field.name.ends_with("_param") && !is_irrelevant(field.name)) add_fields(field, layer.fields);
  }
  if (block.name == "layers") {
    layer.blob_names = words_of(message, "param");
  } else {
    for (const Message& spec : message.children({"param"})) layer.blob_names.emplace_back(spec.string({"name"}));
  }
  return layer;
}

/// There may be a shape for each name, one for all, or none.
void add_inputs(const Words& names, const std::vector<Ints>& shapes, NetDef& net) {
  if (shapes.size() > 1 && shapes.size() != names.size()) {
    fail(Code::kInvalidModel, "inputs {} have {} shapes", bracketed(names), shapes.size());
  }
  for (size_t i = 0; i < names.size(); ++i) {
    net.inputs.push_back({names[i], shapes.empty() ? std::nullopt : declare_shape(shapes[i % shapes.size()])});
  }
}

std::vector<Ints> shapes_in(const Message& message, std::string_view name) {
  std::vector<Ints> shapes;
  for (const Message& shape : message.children({name})) shapes.push_back(shape.integers({"dim"}));
  return shapes;
}

void add_net_inputs(const Message& root, NetDef& net) {
  std::vector<Ints> shapes = shapes_in(root, "input_shape");
  const Words names = words_of(root, "input");
  const Ints sizes = root.integers({"input_dim"});
  if (!sizes.empty() && sizes.size() != 4 * (names.size() - shapes.size())) {
    fail(Code::kInvalidModel, "there are {} input_dim values for inputs {}, which need four each", sizes.size(),
         bracketed(names));
  }
  for (auto first = sizes.begin(); first != sizes.end(); first += 4) shapes.emplace_back(first, first + 4);
  add_inputs(names, shapes, net);
}

/// A layer that reads a data set gives images and then labels. Mostly only the data set knows the images' size.
void add_data_inputs(const Message& message, const LayerDef& layer, const ImportOptions& options, NetDef& net) {
  if (layer.tops.empty()) return;
  const std::string& images = layer.tops[0];
  const int64_t crop = message.child({"transform_param"}).integer({"crop_size"});
  const auto size = [&](const std::string& name) {
    const int64_t given = crop > 0 ? crop : layer.fields.integer(name, layer.fields.integer("new_" + name, 0));
    if (given > 0 || options.input_shapes.contains(images)) return given;
    if (!options.random_weights) {
      throw Error(Code::kInvalidArgument,
                  text("input {} comes from a data set, so its shape is unknown", quote(images)))
          .add_note(text("give it one, such as --shape {}=1x3x224x224", images));
    }
    constexpr int64_t kGuess = 32;  // Networks that do not crop are those for MNIST and CIFAR.
    log(LogLevel::kWarning, "the {} of input {} is unknown: taking {}; --shape gives another", name, quote(images),
        kGuess);
    return kGuess;
  };
  const DeclaredDim batch{-1, "batch"};
  net.inputs.push_back({images, {{batch, {layer.fields.integer("channels", 3)}, {size("height")}, {size("width")}}}});
  for (size_t i = 1; i < layer.tops.size(); ++i) {
    const bool is_given = options.input_shapes.contains(layer.tops[i]);
    net.inputs.push_back({layer.tops[i], is_given ? std::nullopt : DeclaredShape(std::vector{batch})});
  }
}

}  // namespace

std::string plain_type(std::string_view type) {
  std::string plain;
  for (const char letter : type) {
    if (letter != '_') plain += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  return plain == "softmaxloss" ? "softmaxwithloss" : plain;
}

NetDef read_prototxt(std::string_view bytes, const ImportOptions& options) {
  const Message root = Message::from_text(bytes);
  if (root.has({"base_lr"}) || root.has({"net"}) || root.has({"train_net"})) {
    throw Error(Code::kInvalidModel, "this is a Caffe solver, which says how to train a network")
        .add_note("give the network's own .prototxt, often named deploy.prototxt");
  }
  NetDef net{.name = std::string(root.string({"name"}))};
  add_net_inputs(root, net);
  for (const Message& message : root.children({root.has({"layer"}) ? "layer" : "layers"})) {
    if (!takes_part(message, root.child({"state"}))) continue;
    LayerDef layer = read_layer(message);
    const std::string type = plain_type(layer.type);
    if (type == "input") {
      add_inputs(layer.tops, shapes_in(message.child({"input_param"}), "shape"), net);
    } else if (type == "dummydata") {
      add_inputs(layer.tops, shapes_in(message.child({"dummy_data_param"}), "shape"), net);
    } else if (type.ends_with("data") && layer.bottoms.empty()) {
      add_data_inputs(message, layer, options, net);
    } else {
      net.layers.push_back(std::move(layer));
    }
  }
  return net;
}

}  // namespace temper::caffe
