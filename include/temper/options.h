// What can be asked of building and loading an engine.
//
// Each option is declared once, as an entry of a list below:
//
//   OPTION(type, member, default, effect, help, details...)
//
// The structs' members follow from the lists, and so do the command's flags, the options by name of C and Python
// (temper/option_list.h), and what a refit repeats. That header also explains the effects and the details.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "temper/tensor.h"

namespace temper {

struct TensorInfo;

/// How the model's f32 tensors are stored and computed with. TF32 stores FP32, but rounds the operands of GEMMs for a
/// GPU's tensor cores.
enum class Precision : std::uint8_t { kFP32, kTF32, kFP16, kBF16 };
constexpr auto value_names(Precision /*any*/) {
  return std::to_array<std::string_view>({"fp32", "tf32", "fp16", "bf16"});
}

/// The type of the weights and inputs of matmuls and convolutions, if it is not that of the precision.
/// FP8 is E4M3, and is for matmuls only.
enum class Quantization : std::uint8_t { kNone, kInt8, kFP8 };
constexpr auto value_names(Quantization /*any*/) { return std::to_array<std::string_view>({"none", "int8", "fp8"}); }

/// What the weights of matmuls and embeddings are rounded to, in groups. Activations keep the type of the precision.
enum class WeightQuantization : std::uint8_t { kNone, kInt4, kInt8, kFP8 };
constexpr auto value_names(WeightQuantization /*any*/) {
  return std::to_array<std::string_view>({"none", "int4", "int8", "fp8"});
}

/// Where a quantised tensor saturates: at its extremes, at all but 0.001% of its values, or where the least
/// information is lost.
enum class CalibrationMethod : std::uint8_t { kMinMax, kPercentile, kEntropy };
constexpr auto value_names(CalibrationMethod /*any*/) {
  return std::to_array<std::string_view>({"minmax", "percentile", "entropy"});
}

/// An exception to a build's precision and quantisation.
struct LayerPrecision {
  std::string pattern;  ///< Matches whole names of the model's layers; `*` stands for any text and `?` for one byte.
  Precision precision = Precision::kFP32;  ///< Not TF32.
  bool operator==(const LayerPrecision&) const = default;
};

/// The element type of the inputs and outputs that the model declares as f32.
enum class IoType : std::uint8_t { kModel, kFP16, kBF16 };
constexpr auto value_names(IoType /*any*/) { return std::to_array<std::string_view>({"fp32", "fp16", "bf16"}); }

/// The order of a tensor's elements in memory. It never changes the shape: a channels-last image is still
/// [n, c, h, w], with the strides of [n, h, w, c].
enum class Layout : std::uint8_t { kRowMajor, kChannelsLast };
constexpr auto value_names(Layout /*any*/) { return std::to_array<std::string_view>({"row-major", "channels-last"}); }

/// The sizes that a dimension may have, both ends included, and the size to tune for.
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
  bool operator==(const Profile&) const = default;
};

/// The bytes of a camera's frame. A batch of frames is u8[n, height, width, channels], or if it is planar
/// u8[n, 3, height, width]. Alpha is not read.
enum class PixelFormat : std::uint8_t { kRGB, kBGR, kRGBA, kBGRA, kGrey, kPlanarRGB, kPlanarBGR };
constexpr auto value_names(PixelFormat /*any*/) {
  return std::to_array<std::string_view>({"rgb", "bgr", "rgba", "bgra", "grey", "planar-rgb", "planar-bgr"});
}

/// What a detector gives for each box: its centre and size in the model's pixels, and then scores from 0 to 1.
enum class DetectionHead : std::uint8_t {
  kYoloV8,  ///< [n, 4 + classes, boxes]
  kYoloV5,  ///< [n, boxes, 5 + classes], where the fifth value multiplies the scores.
};
constexpr auto value_names(DetectionHead /*any*/) { return std::to_array<std::string_view>({"yolov8", "yolov5"}); }

/// Takes one sample of calibration data: a tensor on the host for each input. It copies them, or throws `Error`.
using AddSample = std::function<void(const std::map<std::string, Tensor>& sample)>;
/// Given the engine's inputs, returns typical values for them, on the host. It is called at most once.
using CalibrationData = std::function<std::vector<std::map<std::string, Tensor>>(const std::vector<TensorInfo>&)>;
/// The same for more data than memory should hold: it calls `add` with each sample in turn.
using CalibrationStream = std::function<void(const std::vector<TensorInfo>& inputs, const AddSample& add)>;
/// Called often, on the calling thread. Returning false stops the build with `ErrorCode::kCancelled`.
using ProgressCallback = std::function<bool(std::string_view stage, int done, int total)>;

using StringMap = std::map<std::string, std::string>;
using HeightAndWidth = std::array<Range, 2>;

// clang-format off
#define TEMPER_PREPROCESSING_OPTIONS(OPTION)                                                                           \
  OPTION(PixelFormat, format, PixelFormat::kRGB, kGraph, "Take u8 frames of this format", .flag = "--frame")           \
  OPTION(std::vector<std::string>, inputs, {}, kGraph, "Which input takes them (default: the first image)",            \
         .flag = "--frame-input", .form = "NAME")                                                                      \
  OPTION(std::optional<HeightAndWidth>, frame_size, {}, kGraph,                                                        \
         "Either may be MIN:OPT:MAX (default: any, tuned for 1080x1920)", .form = "HxW")                               \
  /* The width and the interleaved channels are then one axis of this size, whose end is not read. */                  \
  OPTION(std::int64_t, pitch_bytes, 0, kGraph, "From one row to the next, if rows are padded; needs a fixed width",    \
         .name = "pitch_bytes", .flag = "--frame-pitch", .form = "BYTES")                                              \
  /* The command has flags of its own for the rest, which serve image files too. */                                    \
  OPTION(bool, letterbox, false, kGraph, "Keep the aspect ratio, and centre the frame on a border", .flag = "")        \
  OPTION(double, border, 114, kGraph, "The pixels of that border", .flag = "")                                         \
  OPTION(bool, antialias, false, kGraph, "Shrink as Pillow's bilinear filter does, and not as OpenCV's", .flag = "")   \
  OPTION(bool, model_is_bgr, false, kGraph, "The model has blue first", .flag = "")                                    \
  OPTION(std::vector<double>, mean, {}, kGraph, "One, or one a channel in the model's order (default: 0)", .flag = "") \
  OPTION(std::vector<double>, scale, {}, kGraph, "Likewise (default: 1/255, or 1 for integer inputs)", .flag = "")

#define TEMPER_DETECTION_OPTIONS(OPTION)                                                                               \
  OPTION(DetectionHead, head, DetectionHead::kYoloV8, kGraph, "Decode this kind of head, and suppress overlaps",       \
         .flag = "--detect")                                                                                           \
  OPTION(std::string, output, {}, kGraph, "The head (default: the first output of rank 3)",                            \
         .flag = "--detect-output", .form = "NAME")                                                                    \
  OPTION(int, classes, 0, kGraph, "Their number, if other values follow the scores")                                   \
  OPTION(double, score_threshold, 0.25, kGraph, "The score of a box's best class must be above this", .form = "SCORE") \
  OPTION(double, iou_threshold, 0.45, kGraph, "Drop a box that overlaps a better one by more", .form = "RATIO")        \
  OPTION(bool, across_classes, false, kGraph, "Boxes of different classes suppress each other")                        \
  OPTION(int, max_candidates, 1024, kGraph, "Compare only this many of the best boxes")                                \
  OPTION(int, max_detections, 100, kGraph, "Boxes to return")

// Both a build and a load have these.
#define TEMPER_DEVICE_OPTIONS(OPTION)                                                                                  \
  OPTION(std::string, device, "auto", kNone, "Where to run", .form = "auto|cpu|cuda|cuda:N")                           \
  OPTION(int, threads, 0, kPlan, "CPU threads (default: as many as the process may use)")                              \
  OPTION(bool, strict, false, kNone, "Fail instead of running slower if a plan, a library or the GPU is missing")

#define TEMPER_LOAD_OPTIONS(OPTION)                                                                                    \
  TEMPER_DEVICE_OPTIONS(OPTION)                                                                                        \
  /* Its slices are not taken to be in range either. */                                                                \
  OPTION(bool, ignore_plans, false, kNone, "Use no machine code from the file: for engines that are not trusted")

#define TEMPER_BUILD_OPTIONS(OPTION)                                                                                   \
  TEMPER_DEVICE_OPTIONS(OPTION)                                                                                        \
  OPTION(StringMap, metadata, {}, kNone, "Stored on top of the source's own", .form = "KEY=TEXT")                      \
  /* The model */                                                                                                      \
  OPTION(std::optional<std::filesystem::path>, weights, {}, kSource,                                                   \
         "The weights, for formats that keep them in a second file")                                                   \
  OPTION(std::vector<std::string>, outputs, {}, kGraph, "A tensor to return instead of the model's outputs",           \
         .flag = "--output-tensor", .form = "NAME")                                                                    \
  OPTION(StringMap, fields, {}, kGraph, "Correct a field of a layer; a list has commas; LAYER.plugin=NAME binds it",   \
         .flag = "--set", .form = "LAYER.FIELD=VALUE", .changes = "layers")                                            \
  OPTION(bool, random_weights, false, kSource, "Use random values for missing weights, to measure speed",              \
         .changes = "weights")                                                                                         \
  OPTION(Precision, precision, Precision::kFP32, kGraph, "How to store and compute f32 tensors")                       \
  OPTION(IoType, io_type, IoType::kModel, kGraph, "The type of the model's f32 inputs and outputs",                    \
         .changes = "input and output formats")                                                                        \
  OPTION(Layout, io_layout, Layout::kRowMajor, kGraph, "The memory order of inputs and outputs of rank 4 and 5",       \
         .changes = "input and output formats")                                                                        \
  OPTION(StringMap, port_types, {}, kGraph, "The type of one input or output, such as f16 or i32",                     \
         .flag = "--port-type", .form = "NAME=TYPE", .changes = "input and output formats")                            \
  OPTION(StringMap, port_layouts, {}, kGraph, "The memory order of one: row-major or channels-last",                   \
         .flag = "--port-layout", .form = "NAME=LAYOUT", .changes = "input and output formats")                        \
  OPTION(bool, refittable, false, kSource, "Keep the model's weights too, so that a refit can replace them",           \
         .changes = "ability to be refitted")                                                                          \
  /* With none, a run may have any shape that the model allows. By name they are `shapes` and `dims`. */               \
  OPTION(std::vector<Profile>, profiles, {}, kGraph, "A run uses the first that admits its inputs",                    \
         .changes = "shapes")                                                                                          \
  /* Such as {"present.*", "past_key_values.*"}. They stay on the device. */                                           \
  OPTION(StringMap, states, {}, kGraph, "An output that becomes an input of the next run; a * matches several",        \
         .flag = "--state", .form = "OUTPUT=INPUT")                                                                    \
  /* Profiles still describe the model's own inputs. */                                                                \
  OPTION(std::optional<Preprocessing>, preprocessing, {}, kGraph,                                                      \
         "For camera frames, which the engine then prepares as it would an image", .changes = "inputs")                \
  OPTION(std::optional<Detection>, detection, {}, kGraph, "For a detector", .changes = "outputs")                      \
  OPTION(bool, runtime_checks, true, kGraph, "Make bad indices, integer divisions by zero and FP16 overflows errors")  \
  /* Precision */                                                                                                      \
  OPTION(std::vector<LayerPrecision>, layer_precisions, {}, kGraph,                                                    \
         "For the layers that match; * is any text, and the last match wins", .flag = "--layer-precision",             \
         .form = "PATTERN=fp32|fp16|bf16", .changes = "precision")                                                     \
  OPTION(CalibrationData, calibration, {}, kSource, "Typical inputs; layers that would overflow on them stay FP32")    \
  OPTION(CalibrationStream, calibration_stream, {}, kSource, "The same, one at a time", .changes = "calibration")      \
  /* It stands in if no data is given, or the same again. Otherwise it is written, unless it is TensorRT's. */         \
  OPTION(std::optional<std::filesystem::path>, calibration_cache, {}, kSource,                                         \
         "Keeps what calibration data shows, for builds without it; or TensorRT's", .changes = "calibration")          \
  OPTION(Quantization, quantize, Quantization::kNone, kGraph,                                                          \
         "Quantise matmuls, and for int8 convolutions; needs calibration data or a cache", .changes = "quantisation")  \
  OPTION(CalibrationMethod, calibration_method, CalibrationMethod::kPercentile, kSource,                               \
         "Where quantised values saturate", .changes = "calibration")                                                  \
  OPTION(std::optional<double>, max_error, {}, kSource,                                                                \
         "Widen layers until each output's relative error on the calibration data is at most this", .form = "ERROR",   \
         .changes = "precision")                                                                                       \
  OPTION(WeightQuantization, quantize_weights, WeightQuantization::kNone, kGraph,                                      \
         "Round the weights of matmuls and embeddings; needs no calibration", .changes = "quantisation")               \
  OPTION(bool, quantize_activations, false, kGraph,                                                                    \
         "Let a CPU round to bytes the activations that such integer weights multiply", .changes = "quantisation")     \
  /* Plans */                                                                                                          \
  OPTION(std::optional<std::int64_t>, memory_limit_bytes, {}, kPlan,                                                   \
         "Make the engine and one context fit this much of the device's memory, such as 4GiB", .form = "SIZE")         \
  /* The remaining steps get their untuned choice. */                                                                  \
  OPTION(double, time_budget_seconds, 40, kNone, "Stop timing candidates after this long; 0 times nothing",            \
         .form = "SECONDS")                                                                                            \
  OPTION(bool, use_timing_cache, true, kNone, "By name it is a `timing_cache` of none", .name = "")                    \
  OPTION(std::optional<std::filesystem::path>, timing_cache, {}, kNone,                                                \
         "Where timings are kept (default: under $XDG_CACHE_HOME or ~/.cache)", .form = "FILE|none")                   \
  /* It may be empty, and two may be concatenated. One build at a time reads and extends it, and no file is used. */   \
  OPTION(std::shared_ptr<std::string>, timing_cache_content, {}, kNone, "A timing cache in memory")                    \
  OPTION(ProgressCallback, progress, {}, kNone, "Shows progress, and cancels")                                         \
  /* `device` then does not count. It needs NVRTC, but no driver. The engine can be saved, but not run. */             \
  OPTION(std::string, target, {}, kNone, "Compile untuned plans for a GPU that is not here, such as sm_87",            \
         .form = "sm_N")                                                                                               \
  OPTION(int, target_cuda, 0, kNone, "The version of CUDA there (default: as here)", .form = "12|13",                  \
         .needs = "--target")                                                                                          \
  /* Finding a faulty rewrite. The debug log has the name and the number of each. */                                   \
  OPTION(std::set<std::string>, disabled_rules, {}, kGraph, "Switch off a rewrite rule", .flag = "--disable-rule",     \
         .form = "NAME", .changes = "graph")                                                                           \
  OPTION(std::optional<std::int64_t>, max_rewrites, {}, kGraph, "Stop rewriting after this many, to bisect",           \
         .changes = "graph")
// clang-format on

#define TEMPER_MEMBER(type, member, initial, ...) type member = initial;

/// Makes the engine take frames where the model takes an image. Each is resized to the model's size, and its pixels
/// become `(pixel - mean) * scale`.
struct Preprocessing {
  TEMPER_PREPROCESSING_OPTIONS(TEMPER_MEMBER)
  bool operator==(const Preprocessing&) const = default;
};

/// Replaces a detector's head by "count" i32[n], "boxes" f32[n, max_detections, 4], and "scores" and i32 "classes"
/// [n, max_detections], best first. A box is left, top, right and bottom; with `Preprocessing`, in the frame's pixels.
struct Detection {
  TEMPER_DETECTION_OPTIONS(TEMPER_MEMBER)
  bool operator==(const Detection&) const = default;
};

struct LoadOptions {
  TEMPER_LOAD_OPTIONS(TEMPER_MEMBER)
};

struct BuildOptions {
  TEMPER_BUILD_OPTIONS(TEMPER_MEMBER)
};

#undef TEMPER_MEMBER

}  // namespace temper
