#include <algorithm>
#include <cmath>

#include "cli/files/image.h"
#include "cli/inputs.h"
#include "support/tensors.h"

namespace temper::cli {
namespace {

struct Arrangement {
  int channel_axis = -1;  ///< None for a grey image without one.
  int height_axis = 0;    ///< The width's is the next.
  int64_t channels = 1;
};

Arrangement arrangement_of(const TensorInfo& input) {
  const Ints& shape = input.shape;
  const int rank = count_of(shape);
  const auto holds_channels = [&](int axis) { return shape[axis] == 1 || shape[axis] == 3; };
  if (rank == 2) return {};
  if (rank == 3 || (rank == 4 && shape[0] <= 1)) {
    const int first = rank - 3;
    if (holds_channels(first)) return {first, first + 1, shape[first]};
    if (holds_channels(rank - 1)) return {rank - 1, first, shape[rank - 1]};
    if (shape[first] < 0) return {first, first + 1, rank == 4 ? 3 : 1};
  }
  fail(Code::kInvalidArgument, "input {} is {}, which is not the shape of one image of 1 or 3 channels",
       quote(input.name), type_text(input));
}

/// Resamples the first axis of f32[n, m, c] with a triangle filter that widens when shrinking, as Pillow's bilinear
/// does. The result is [m, size, c], so doing it twice resizes both axes and restores their order.
Tensor resample_and_swap(const Tensor& image, int64_t size) {
  const Ints& shape = image.shape();
  const int64_t row_length = shape[1] * shape[2];
  const Tensor result = Tensor::zeros(DType::kF32, {size, shape[1], shape[2]});
  const std::span<const float> from = image.elements<const float>();
  const double step = static_cast<double>(shape[0]) / static_cast<double>(size);
  const double radius = std::max(step, 1.0);
  for (int64_t row = 0; row < size; ++row) {
    const std::span<float> sums = result.elements<float>().subspan(row * row_length, row_length);
    const double centre = (static_cast<double>(row) + 0.5) * step - 0.5;
    const int64_t last = std::min(static_cast<int64_t>(centre + radius), shape[0] - 1);
    float total = 0;
    for (auto tap = static_cast<int64_t>(std::max(std::ceil(centre - radius), 0.0)); tap <= last; ++tap) {
      const auto weight = static_cast<float>(1 - std::abs(static_cast<double>(tap) - centre) / radius);
      for (int64_t i = 0; i < row_length; ++i) sums[i] += weight * from[tap * row_length + i];
      total += weight;
    }
    for (float& sum : sums) sum /= total;
  }
  return result.permuted(std::array{1, 0, 2}).dense();
}

std::vector<double> per_channel(std::vector<double> values, double otherwise, int64_t channels,
                                std::string_view option) {
  if (values.size() <= 1) values.assign(channels, values.empty() ? otherwise : double{values.front()});
  if (std::ssize(values) != channels)
    fail(Code::kInvalidArgument, "{} has {} values, but the input has {} channels", option, values.size(), channels);
  return values;
}

/// From f32[h, w, 3] to [h, w, channels] of that type.
Tensor normalise(const Tensor& rgb, DType dtype, int64_t channels, const ImageOptions& options) {
  const std::vector<double> mean = per_channel(options.mean, 0, channels, "--mean");
  const std::vector<double> scale = per_channel(options.scale, is_float(dtype) ? 1.0 / 255 : 1.0, channels, "--scale");
  Tensor result = Tensor::empty(dtype, {rgb.shape()[0], rgb.shape()[1], channels});
  const std::span<const float> pixels = rgb.elements<const float>();
  for (int64_t index = 0; index < result.element_count(); ++index) {
    const int64_t channel = index % channels;
    const std::span<const float> pixel = pixels.subspan(index / channels * 3, 3);
    const double luma = 0.299 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2];  // ITU-R BT.601
    const double value =
        ((channels == 1 ? luma : pixel[options.is_bgr ? 2 - channel : channel]) - mean[channel]) * scale[channel];
    store_double(dtype, result.data(), index, is_float(dtype) ? value : std::round(value));
  }
  return result;
}

}  // namespace

Tensor image_as_input(const Tensor& pixels, const TensorInfo& input, const ImageOptions& options) {
  const Arrangement arrangement = arrangement_of(input);
  Ints shape(input.shape.size(), 1);
  if (arrangement.channel_axis >= 0) shape[arrangement.channel_axis] = arrangement.channels;
  Tensor image = convert(pixels, DType::kF32);
  for (int side = 0; side < 2; ++side) {
    const int axis = arrangement.height_axis + side;
    shape[axis] = options.size             ? options.size->at(side)
                  : input.shape[axis] >= 0 ? input.shape[axis]
                                           : pixels.shape()[side];
    if (shape[axis] == 0) fail(Code::kInvalidArgument, "an image cannot be resized to nothing");
    image = resample_and_swap(image, shape[axis]);
  }
  image = normalise(image, input.dtype, arrangement.channels, options);
  if (arrangement.channel_axis < arrangement.height_axis) image = image.permuted(std::array{2, 0, 1}).dense();
  return image.reshaped(shape);
}

}  // namespace temper::cli
