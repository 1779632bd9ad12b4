// What can be asked of building and loading an engine.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "temper/tensor.h"

namespace temper {

struct TensorInfo;

/// How the model's f32 tensors are stored and computed with. TF32 is FP32 with tensor-core products on a GPU.
enum class Precision : std::uint8_t { kFP32, kTF32, kFP16, kBF16 };

/// The type of the weights and inputs of matmuls and convolutions, if it is not that of the precision.
/// FP8 is E4M3, and is for matmuls only.
enum class Quantization : std::uint8_t { kNone, kInt8, kFP8 };

/// Where a quantised tensor saturates: at its extremes, at all but 0.001% of its values, or where the least
/// information is lost.
enum class CalibrationMethod : std::uint8_t { kMinMax, kPercentile, kEntropy };

/// An exception to a build's precision and quantisation.
struct LayerPrecision {
  std::string pattern;  ///< Matches whole names of the model's layers; `*` stands for any text and `?` for one byte.
  Precision precision = Precision::kFP32;  ///< Not TF32.
};

/// The element type of the inputs and outputs that the model declares as f32.
enum class IoType : std::uint8_t { kModel, kFP16, kBF16 };

/// The order of a tensor's elements in memory. It never changes the shape: a channels-last image is still
/// [n, c, h, w], with the strides of [n, h, w, c].
enum class Layout : std::uint8_t { kRowMajor, kChannelsLast };

/// The sizes that a dimension may have, both ends included, and the one to be fastest at.
struct Range {
  Range(std::int64_t size = 1) : Range(size, size, size) {}  // NOLINT(google-explicit-constructor): a fixed size.
  Range(std::int64_t least, std::int64_t best, std::int64_t most) : min(least), opt(best), max(most) {}
  bool operator==(const Range&) const = default;

  std::int64_t min;
  std::int64_t opt;
  std::int64_t max;
};

/// A family of input shapes that gets a plan of its own. Dimensions that it leaves out stay as the model has them.
struct Profile {
  std::map<std::string, std::vector<Range>> shapes;  ///< By input.
  std::map<std::string, Range> dims;                 ///< By the model's name for a dimension, in all inputs at once.
};

/// The bytes of a camera's frame. A batch of frames is u8[n, height, width, channels], or if it is planar
/// u8[n, 3, height, width]. Alpha is not read.
enum class PixelFormat : std::uint8_t { kRGB, kBGR, kRGBA, kBGRA, kGrey, kPlanarRGB, kPlanarBGR };

/// Makes the engine take frames where the model takes an image. Each is resized to the model's size, and its pixels
/// become `(pixel - mean) * scale`.
struct Preprocessing {
  PixelFormat format = PixelFormat::kRGB;
  std::vector<std::string> inputs;  ///< By default, the first that has the shape of a batch of images.
  /// Height and width. By default frames may have any size, and the engine is tuned for 1080 x 1920.
  std::optional<std::array<Range, 2>> frame_size;
  /// If not zero, the width and the interleaved channels are one axis of this size, whose end is not read. That needs
  /// a fixed width.
  std::int64_t pitch_bytes = 0;

  bool letterbox = false;  ///< Keeps the aspect ratio, and centres the frame on a border.
  double border = 114;     ///< The pixels of that border.
  bool antialias = false;  ///< Shrinks as Pillow's bilinear filter does, and not as OpenCV's.

  bool model_is_bgr = false;
  // One value, or one for each channel in the model's order.
  std::vector<double> mean;   ///< By default 0.
  std::vector<double> scale;  ///< By default 1/255, or 1 if the model takes integers.
};

/// What a detector gives for each box: its centre and size in the model's pixels, and then scores from 0 to 1.
enum class DetectionHead : std::uint8_t {
  kYoloV8,  ///< [n, 4 + classes, boxes]
  kYoloV5,  ///< [n, boxes, 5 + classes], where the fifth value multiplies the scores.
};

/// Replaces a detector's head by "count" i32[n], "boxes" f32[n, max_detections, 4], and "scores" and i32 "classes"
/// [n, max_detections], best first. A box is left, top, right and bottom; with `Preprocessing`, in the frame's pixels.
struct Detection {
  DetectionHead head = DetectionHead::kYoloV8;
  std::string output;             ///< By default, the first of rank 3.
  int classes = 0;                ///< Zero: all the values that follow the box.
  double score_threshold = 0.25;  ///< The score of a box's best class must be above it.
  double iou_threshold = 0.45;    ///< A box is dropped if its overlap with a better one is above it.
  bool across_classes = false;    ///< Boxes of different classes also drop each other.
  int max_candidates = 1024;      ///< Only this many of the best boxes are compared.
  int max_detections = 100;
};

/// Takes one sample of calibration data: a tensor on the host for each input. It copies them, or throws `Error`.
using AddSample = std::function<void(const std::map<std::string, Tensor>& sample)>;

struct LoadOptions {
  std::string device = "auto";  ///< "auto", "cpu", "cuda" or "cuda:N".
  int threads = 0;              ///< On the CPU. Zero means as many as the process may use.
  /// Refuse an engine that has no plan for this device, or whose plan needs a missing library, instead of being slower.
  bool strict = false;
  /// For engines that are not trusted: use none of the file's machine code, and do not take its slices to be in range.
  bool ignore_plans = false;
};

struct BuildOptions {
  std::string device = "auto";
  int threads = 0;
  std::map<std::string, std::string> metadata;  ///< Stored on top of the source's own.

  // These describe a model. An engine has them fixed already.
  std::optional<std::filesystem::path> weights;  ///< For formats that keep them in a second file.
  std::vector<std::string> outputs;              ///< Tensors to return instead of the model's own outputs.
  /// Corrects fields of layers: `{"NMS.numClasses", "5"}`. A list has commas. The field `plugin` binds a layer to one.
  std::map<std::string, std::string> fields;
  bool random_weights = false;  ///< Seeded random values stand in for the weights that the files lack.
  Precision precision = Precision::kFP32;
  IoType io_type = IoType::kModel;
  Layout io_layout = Layout::kRowMajor;  ///< Of the inputs and outputs of rank 4 and 5.
  /// Keeps the model's own weights in the engine too, so that `refit` can replace them.
  bool refittable = false;
  /// A run uses the first profile that admits its inputs. With none, it may have any shape that the model allows.
  std::vector<Profile> profiles;
  /// Outputs that become inputs of a context's next run, and stay on the device: `{"present.*", "past_key_values.*"}`.
  /// A `*` stands for the same text in both names.
  std::map<std::string, std::string> states;
  std::optional<Preprocessing> preprocessing;  ///< Profiles still describe the model's own inputs.
  std::optional<Detection> detection;
  /// Makes it an error when a run meets an index out of range, an integer division by zero, or an overflow of FP16.
  bool runtime_checks = true;

  std::vector<LayerPrecision> layer_precisions;  ///< The last that matches a layer wins.
  /// Given the engine's inputs, returns typical values for them, on the host. Layers that would overflow FP16 on those
  /// stay FP32. It is called at most once.
  std::function<std::vector<std::map<std::string, Tensor>>(const std::vector<TensorInfo>& inputs)> calibration;
  /// Instead of that, for more data than memory should hold: it calls `add` with each sample in turn.
  std::function<void(const std::vector<TensorInfo>& inputs, const AddSample& add)> calibration_stream;
  /// A file of what calibration found: Temper's own, or TensorRT's. It stands in for the data if none is given, or the
  /// same again. Otherwise the data is measured, and the file is written unless it is TensorRT's.
  std::optional<std::filesystem::path> calibration_cache;
  Quantization quantize = Quantization::kNone;  ///< Needs calibration data, or a cache.
  CalibrationMethod calibration_method = CalibrationMethod::kPercentile;
  /// The most relative error that any output may have on the calibration data. Sensitive layers are widened to meet it.
  std::optional<double> max_error;

  /// The most bytes of the device's memory that the engine and one context may need, at each profile's largest sizes.
  std::optional<std::int64_t> memory_limit_bytes;
  /// Timing candidates stops after this long; the remaining steps get their untuned choice. Zero times nothing.
  double time_budget_seconds = 40;
  bool use_timing_cache = true;
  /// By default it is under `$XDG_CACHE_HOME` or `~/.cache`.
  std::optional<std::filesystem::path> timing_cache;
  /// Called often, on the calling thread. Returning false stops the build with `ErrorCode::kCancelled`.
  std::function<bool(std::string_view stage, int done, int total)> progress;
};

}  // namespace temper
