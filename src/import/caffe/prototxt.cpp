#include "import/caffe/prototxt.h"

#include <algorithm>
#include <array>

#include "import/layers/layer_graph.h"
#include "import/layers/unread.h"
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

// The names of fields and of whole blocks that are left out, by the block that has them.
constexpr NoEffect kLeftOut[] = {
    // What is read elsewhere.
    {"net", "input input_dim input_shape layer layers name state"},
    {"layer layers", "blobs bottom exclude include name param top type"},
    {"input_param dummy_data_param", "shape"},
    {"python_param", "module"},

    // For training and for logging.
    {"net", "debug_info force_backward global_grad_scale* mem_param reduce_buckets"},
    {"layer layers", "blob_share_mode blobs_lr debug loss_weight propagate_down weight_decay"},
    {"*", "moving_average_fraction save_file save_output_param stable_prod_grad visualize visualize_threshold"},

    // The choice of Caffe's own kernels, and of their precision in NVIDIA's and Intel's forks.
    {"net", "compile_net_state default_*"},
    {"layer layers", "backward_math backward_type forward_math forward_type"},
    {"*", "conv_algos_override cudnn_math_override engine force_nd_im2col"},

    // Where a data layer finds its samples, and how it varies them at random. An engine is given its samples.
    {"annotated_data_param data_param hdf5_data_param image_data_param memory_data_param video_data_param "
     "window_data_param",
     "anno_type backend batch_sampler batch_size bg_threshold cache cache_images context_pad crop_mode device_id "
     "fg_fraction fg_threshold label_map_file mirror parser_threads prefetch rand_skip root_folder shuffle skip_frames "
     "source threads video_file video_type"},
    {"transform_param", "distort_param emit_constraint expand_param mirror noise_param use_gpu_transform"},
    {"resize_param", "height_scale interp_mode pad_mode pad_value prob resize_mode width_scale"},
};

bool is_data_layer(const LayerDef& layer) {
  const std::string type = plain_type(layer.type);
  return type.ends_with("data") && type != "dummydata" && layer.bottoms.empty();
}

/// Whether Caffe itself passes over the block in this layer. Deployed networks often keep such blocks from training, or
/// have a `transform_param` as a note for their users.
bool is_for_other_layers(const std::string& block, const LayerDef& layer) {
  constexpr std::string_view kStock =
      "absval accuracy argmax batchnorm batchreindex bias bnll clip concat convolution crop deconvolution dropout "
      "eltwise elu exp flatten innerproduct log loss lrn mvn pooling power prelu reduction relu reshape scale sigmoid "
      "slice softmax softmaxwithloss split swish tanh threshold tile";
  constexpr NoEffect kOfStockCaffe[] = {{kStock, kStock}};
  constexpr NoEffect kBorrowed[] = {{"deconvolution", "convolution"}, {"softmaxwithloss", "loss softmax"}};
  if (block == "transform_param") return !is_data_layer(layer);
  if (!block.ends_with("_param")) return false;
  const std::string type = plain_type(layer.type);
  const std::string owner = plain_type(block.substr(0, block.rfind('_')));
  return owner != type && is_listed(kOfStockCaffe, type, owner) && !is_listed(kBorrowed, type, owner);
}

void add_fields(const TextField& block, std::string_view block_name, const LayerDef& layer, Fields& fields) {
  for (const TextField& field : block.children) {
    if (field.name.ends_with("filler") || is_listed(kLeftOut, block_name, field.name)) continue;
    if (!field.is_message) {
      fields.append(field.name == "dim" ? block.name : field.name, field.value);
    } else if (!is_for_other_layers(field.name, layer)) {
      add_fields(field, field.name, layer, fields);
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
  add_fields(block, block.name, layer, layer.fields);
  if (block.name == "layers") {
    layer.blob_names = words_of(message, "param");
  } else {
    for (const Message& spec : message.children({"param"})) layer.blob_names.emplace_back(spec.string({"name"}));
  }
  return layer;
}

/// There may be a shape for each name, one for all, or none.
void add_inputs(const Words& names, const std::vector<Ints>& shapes, const Fields& fields, NetDef& net) {
  if (shapes.size() > 1 && shapes.size() != names.size()) {
    fail(Code::kInvalidModel, "inputs {} have {} shapes", bracketed(names), shapes.size());
  }
  for (size_t i = 0; i < names.size(); ++i) {
    net.inputs.push_back(
        {{names[i], shapes.empty() ? std::nullopt : declare_shape(shapes[i % shapes.size()])}, fields});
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
  add_inputs(names, shapes, {}, net);
}

/// Older files give each axis as a field, with one value for all tops or one for each.
std::vector<Ints> dummy_shapes(const Message& layer, const Fields& fields) {
  std::vector<Ints> shapes = shapes_in(layer.child({"dummy_data_param"}), "shape");
  if (!shapes.empty()) return shapes;
  const std::array axes = {fields.integers("num"), fields.integers("channels"), fields.integers("height"),
                           fields.integers("width")};
  if (std::ranges::any_of(axes, &Ints::empty)) return {};
  shapes.resize(layer.strings({"top"}).size());
  for (size_t top = 0; top < shapes.size(); ++top) {
    for (const Ints& sizes : axes) shapes[top].push_back(sizes[top % sizes.size()]);
  }
  return shapes;
}

/// A layer that reads a data set gives images and then labels. Mostly only the data set knows the images' size.
void add_data_inputs(const LayerDef& layer, const ImportOptions& options, NetDef& net) {
  if (layer.tops.empty()) return;
  const std::string& images = layer.tops[0];
  const Fields& fields = layer.fields;
  const int64_t crop = fields.integer("crop_size", 0);
  const auto size = [&](const std::string& name) {
    const int64_t stored = fields.integer(name, fields.integer("new_" + name, 0));
    const int64_t given = crop > 0 ? crop : stored;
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
  fields.dismiss({"force_color", "force_encoded_color", "force_gray"});
  const bool is_grey = !fields.flag("is_color", true) || fields.flag("force_gray", false);
  const DeclaredShape shape = {
      {batch, {fields.integer("channels", is_grey ? 1 : 3)}, {size("height")}, {size("width")}}};
  net.inputs.push_back({{images, shape}, fields});
  for (size_t i = 1; i < layer.tops.size(); ++i) {
    const bool is_given = options.input_shapes.contains(layer.tops[i]);
    net.inputs.push_back({{layer.tops[i], is_given ? std::nullopt : DeclaredShape(std::vector{batch})}});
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
  if (root.has({"layer"}) && root.has({"layers"}))
    fail(Code::kInvalidModel, "the network has both `layer` and the older `layers`, which Caffe does not allow");
  add_fields(*root.as_text(), "net", {}, net.fields);
  add_net_inputs(root, net);
  for (const Message& message : root.children({root.has({"layer"}) ? "layer" : "layers"})) {
    if (!takes_part(message, root.child({"state"}))) continue;
    LayerDef layer = read_layer(message);
    const std::string type = plain_type(layer.type);
    if (type == "input") {
      add_inputs(layer.tops, shapes_in(message.child({"input_param"}), "shape"), layer.fields, net);
    } else if (type == "dummydata") {
      add_inputs(layer.tops, dummy_shapes(message, layer.fields), layer.fields, net);
    } else if (is_data_layer(layer)) {
      add_data_inputs(layer, options, net);
    } else {
      net.layers.push_back(std::move(layer));
    }
  }
  return net;
}

}  // namespace temper::caffe
