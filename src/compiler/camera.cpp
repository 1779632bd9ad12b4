#include "compiler/camera.h"

#include <algorithm>
#include <charconv>

#include "import/detection/yolo.h"
#include "import/frames/preprocess.h"
#include "support/boundary.h"
#include "support/ports.h"

namespace temper {
namespace {

// JPEG's limit, which keeps pixel offsets within 32 bits.
constexpr int64_t kLongestSide = 65535;

std::string format_key(std::string_view input) { return text("{}.pixel_format", input); }
std::string width_key(std::string_view input) { return text("{}.frame_width", input); }

std::optional<ImageAxes> image_axes(const TensorType& type) {
  Ints sizes;
  for (const Dim& dim : type.shape) sizes.push_back(dim.constant().value_or(-1));
  return type.dtype == DType::kBool ? std::nullopt : ImageAxes::of(sizes);
}

std::string ports_text(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<std::string> entries;
  for (const Port& port : ports) entries.push_back(text("{} {}", quote(port.name), graph.type(port.value)));
  return entries.empty() ? "none" : join(entries, ", ");
}

/// The port of that name. Without a name, the first that `suits`, or else the only one.
int find_port(const Graph& graph, const std::vector<Port>& ports, std::string_view name,
              bool (*suits)(const TensorType&), std::string_view role) {
  for (int index = 0; index < count_of(ports); ++index)
    if (name.empty() ? suits(graph.type(ports[index].value)) || ports.size() == 1 : ports[index].name == name)
      return index;
  fail(Code::kInvalidArgument, "the model has no {}{}; it has {}", role, name.empty() ? "" : " named " + quote(name),
       ports_text(graph, ports));
}

std::set<std::string> image_inputs(const Graph& graph, const Preprocessing& options) {
  const auto is_batch_of_images = [](const TensorType& type) { return type.rank() == 4 && image_axes(type); };
  std::set<std::string> names;
  for (const std::string& name : options.inputs.empty() ? std::vector<std::string>(1) : options.inputs)
    names.insert(graph.inputs[find_port(graph, graph.inputs, name, is_batch_of_images, "image input")].name);
  return names;
}

class Stages {
 public:
  explicit Stages(ProfiledModel& profiled) : model_(profiled.model), profiles_(profiled.profiles) {
    for (const TensorType& type : model_.graph.input_types())
      for (const Dim& dim : type.shape) add_symbols(dim, model_symbols_);
  }

  Builder& builder() { return b_; }

  Value frame_input(const std::string& name, const TensorType& type, const Preprocessing& options) {
    const std::optional<ImageAxes> axes = image_axes(type);
    if (!axes) fail(Code::kInvalidArgument, "it is {}, which is not the shape of images of 1 or 3 channels", type);
    const bool has_open_size = !type.dim(axes->height).is_constant() || !type.dim(axes->height + 1).is_constant();
    if ((has_open_size && (options.letterbox || options.frame_size)) ||
        (axes->channel >= 0 && !type.dim(axes->channel).is_constant()))
      fail(Code::kInvalidArgument,
           "it is {}, which does not say what to resize frames to\nnote: give it a shape, such as --shape "
           "{}=1x3x640x640",
           type, printable(name));

    const auto [height, width] =
        options.frame_size.value_or(std::array{Range(1, 1080, kLongestSide), Range(1, 1920, kLongestSide)});
    const FrameLayout layout{options.format, type.rank() == 4 ? type.dim(0) : 1,
                             frame_side("frame_height", height, type.dim(axes->height)),
                             frame_side("frame_width", width, type.dim(axes->height + 1)), options.pitch_bytes};
    b_.set_layers({"preprocessing"});
    const Prepared prepared = preprocess(b_.input(name, layout.type()), layout, type, *axes, options);
    if (!first_frame_) first_frame_ = prepared;
    describe_frames(name, options, model_.metadata);
    return prepared.input;
  }

  void detection_outputs(Value head, const Detection& options) {
    // Ultralytics puts masks, key points and angles after the scores, and only this tells them apart.
    if (const auto task = model_.metadata.find("task");
        task != model_.metadata.end() && options.classes == 0 &&
        std::set<std::string>{"segment", "pose", "obb"}.contains(task->second))
      fail(Code::kInvalidArgument,
           "the model's task is {}, so not all that follows a box is a score\nnote: give the number of classes",
           quote(task->second));
    b_.set_layers({"detection"});
    Detections found = select_from_head(head, options);
    if (first_frame_) found.boxes = boxes_in_frame(found.boxes, *first_frame_);
    const Detections padded = found.padded(options.max_detections, -1);
    output("count", found.counts());
    output("boxes", padded.boxes);
    output("scores", padded.scores);
    output("classes", padded.classes);
  }

  void output(const std::string& name, Value value) {
    if (!output_names_.insert(name).second)
      fail(Code::kInvalidArgument,
           "detection adds an output named {}, but the model has one too\nnote: leave it out with --output-tensor",
           quote(name));
    b_.output(name, value);
  }

 private:
  /// A side that the model leaves open is not resized.
  Dim frame_side(std::string name, const Range& range, const Dim& model_side) {
    if (!model_side.is_constant()) return model_side;
    if (range.min < 1 || range.min > range.opt || range.opt > range.max || range.max > kLongestSide)
      fail(Code::kInvalidArgument, "{} is given {}, but needs 1 <= min <= opt <= max <= {}", name, range_text(range),
           kLongestSide);
    if (range.min == range.max) return range.min;
    while (model_symbols_.contains(name)) name += '_';
    for (SymbolRanges& profile : profiles_) profile[name] = range;
    return Dim::symbol(name, {range.min, range.max});
  }

  Model& model_;
  std::vector<SymbolRanges>& profiles_;
  SymbolNames model_symbols_;
  Builder b_;
  std::optional<Prepared> first_frame_;
  std::set<std::string> output_names_;
};

}  // namespace

std::set<std::string> attach_camera_stages(ProfiledModel& profiled, const BuildOptions& options) {
  if (!options.preprocessing && !options.detection) return {};
  if (options.detection && options.max_error)
    fail(Code::kInvalidArgument,
         "an error budget cannot be measured on detections, which come and go with the least change\n"
         "note: find the sensitive layers in a build without detection, and set their precision");
  const Graph& graph = profiled.model.graph;
  const std::set<std::string> frames =
      options.preprocessing ? image_inputs(graph, *options.preprocessing) : std::set<std::string>();
  const auto is_head = [](const TensorType& type) { return type.rank() == 3; };
  const int head =
      options.detection ? find_port(graph, graph.outputs, options.detection->output, is_head, "detection head") : -1;

  Stages stages(profiled);
  Builder& b = stages.builder();
  Values inputs;
  for (const Port& port : graph.inputs) {
    const TensorType& type = graph.type(port.value);
    const auto from_frames = [&] { return stages.frame_input(port.name, type, *options.preprocessing); };
    inputs.push_back(frames.contains(port.name) ? at_place([&] { return "input " + quote(port.name); }, from_frames)
                                                : b.input(port.name, type));
  }
  b.set_layers({});
  const Values outputs = b.inline_graph(graph, inputs);
  for (int index = 0; index < count_of(outputs); ++index) {
    const std::string& name = graph.outputs[index].name;
    if (index != head) {
      stages.output(name, outputs[index]);
      continue;
    }
    at_place([&] { return "output " + quote(name); },
             [&] { stages.detection_outputs(outputs[index], *options.detection); });
  }
  profiled.model.graph = remove_dead_nodes(b.finish());
  return frames;
}

void describe_frames(const std::string& input, const Preprocessing& options, Metadata& metadata) {
  metadata[format_key(input)] = info(options.format).name;
  if (options.pitch_bytes != 0 && options.frame_size)
    metadata[width_key(input)] = text("{}", (*options.frame_size)[1].opt);
}

std::optional<FrameLayout> frame_layout_of(const TensorInfo& input, const Metadata& metadata) {
  const auto named = metadata.find(format_key(input.name));
  if (named == metadata.end() || input.dtype != DType::kU8) return std::nullopt;
  const auto pitched = metadata.find(width_key(input.name));
  for (const PixelFormatInfo& pixel : pixel_formats()) {
    if (pixel.name != named->second || input.shape.size() != (pitched != metadata.end() && !pixel.is_planar ? 3 : 4))
      continue;
    const int rows = pixel.is_planar ? 2 : 1;
    if (pitched == metadata.end()) return FrameLayout{pixel.format, 1, input.shape[rows], input.shape[rows + 1]};
    int width = 0;
    std::from_chars(pitched->second.data(), pitched->second.data() + pitched->second.size(), width);
    return FrameLayout{pixel.format, 1, input.shape[rows], width, input.shape[rows + 1]};
  }
  return std::nullopt;
}

}  // namespace temper
