#include "backends/cpu/gemm/amx_rows.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/simd/amx.h"

namespace temper::cpu {
namespace {

int64_t reach_of(const ConvAxis& axis) { return (axis.kernel - 1) * axis.dilation; }

/// The first layer of a network has millions of such pixels, and a call for each would take longer than its GEMM.
template <int kChannels>
void pad_few_channels(const std::uint16_t* from, int64_t stride, int64_t pixels, std::uint16_t* to) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel, from += stride, to += kChannels + 1) {
    std::memcpy(to, from, kChannels * sizeof *to);
    to[kChannels] = 0;
  }
}

}  // namespace

ConvGeometry geometry_as_conv(const Problem& problem, const Bindings& bindings) {
  if (const auto* conv = problem.as<ConvProblem>()) return {*conv, bindings};
  const BoundView x(GemmOperands::of(problem).x, bindings);
  ConvGeometry conv;
  conv.axes.back().input = conv.axes.back().output = x.size_from_end(2);
  conv.images = checked_product({x.shape.begin(), x.shape.end() - 2});
  conv.input_channels = x.size_from_end(1);
  conv.output_channels = BoundView(GemmOperands::of(problem).w, bindings).size_from_end(2);
  return conv;
}

// Padding is with zeros on both sides. Reading on into the next pixel instead would spread its NaNs.
TileSteps TileSteps::of(const ConvGeometry& conv) {
  const int64_t given = conv.input_channels / conv.groups;
  const int64_t run_taps = conv.groups == 1 && conv.width().dilation == 1 ? conv.width().kernel : 1;
  const auto with_channels = [&](int64_t channels) {
    const int64_t run = run_taps * channels / 2;
    int64_t depth = kTileSide;
    while (run % depth != 0) --depth;
    return TileSteps{channels, run_taps, depth, conv.taps() / run_taps * (run / depth)};
  };
  TileSteps best = with_channels(round_up(given, 2));
  for (int64_t channels = best.channels + 2; channels <= round_up(given, 2 * kTileSide); channels += 2) {
    // A padded copy is slower than a plain one, so it has to save over a fifth of the steps.
    const TileSteps padded = with_channels(channels);
    if (5 * padded.count < (best.channels == given ? 4 : 5) * best.count) best = padded;
  }
  return best;
}

TileRows::TileRows(const ConvGeometry& conv, const BoundView& x, bool is_matmul, const TileSteps& steps,
                   const PixelBox& largest)
    : conv_(conv),
      x_(x),
      is_matmul_(is_matmul),
      steps_(steps),
      pixel_pairs_(conv.groups * steps.channels / 2),
      row_stride_(pixel_pairs_ * conv.width().stride),
      pitch_(largest.pixels + reach_of(conv.width()) / conv.width().stride) {
  const bool starts_on_pairs =
      x.offset % 2 == 0 && std::all_of(x.strides.begin(), x.strides.end() - 1, [](int64_t n) { return n % 2 == 0; });
  if (!is_matmul || steps.channels != conv.input_channels || !starts_on_pairs) {
    lay_out_patch(largest.lines);
    return;
  }
  row_stride_ = x.stride_from_end(2) / 2;
  for (int64_t step = 0; step < steps.count; ++step) step_offsets_.push_back(step * steps.depth);
}

void TileRows::lay_out_patch(int64_t box_lines) {
  const auto& [depth, height, width] = conv_.axes;
  const auto layer_of = [&](int64_t depth_tap, int64_t phase) -> Layer& {
    const auto found = std::ranges::find_if(
        layers_, [&](const Layer& layer) { return layer.depth_tap == depth_tap && layer.phase == phase; });
    return found != layers_.end() ? *found : layers_.emplace_back(Layer{depth_tap, phase});
  };
  const int64_t line_taps = depth.kernel * height.kernel;
  const auto below_first = [&](int64_t tap) { return tap % conv_.height().kernel * conv_.height().dilation; };
  for (int64_t tap = 0; tap < line_taps; ++tap)
    layer_of(tap / height.kernel, below_first(tap) % height.stride).extra_lines = below_first(tap) / height.stride;
  int64_t lines = 0;
  for (Layer& layer : layers_) layer.first_line = std::exchange(lines, lines + box_lines + layer.extra_lines);
  patch_bytes_ = checked_product({lines, pitch_, row_stride_, int64_t{sizeof(float)}});

  for (int64_t tap = 0; tap < line_taps; ++tap) {
    const int64_t line =
        layer_of(tap / height.kernel, below_first(tap) % height.stride).first_line + below_first(tap) / height.stride;
    for (int64_t pixel_tap = 0; pixel_tap < width.kernel; pixel_tap += steps_.run_taps) {
      const int64_t run = line * pitch_ * row_stride_ + pixel_tap * width.dilation * pixel_pairs_;
      for (int64_t k = 0; k < steps_.run_taps * steps_.channels / 2; k += steps_.depth)
        step_offsets_.push_back(run + k);
    }
  }
}

const std::uint16_t* TileRows::image_of(const Arguments& arguments, int64_t image) const {
  return static_cast<const std::uint16_t*>(x_.address(arguments)) +
         (is_matmul_ ? x_.matrix_offset(image) : image * x_.strides.front());
}

void TileRows::copy_line(const std::uint16_t* line, const PixelBox& box, std::uint16_t* to) const {
  const ConvAxis& width = conv_.width();
  const int64_t pixel_size = 2 * pixel_pairs_;
  const int64_t first = width.source(box.first_pixel, 0);
  const int64_t count = (box.pixels - 1) * width.stride + reach_of(width) + 1;
  const int64_t begin = std::clamp<int64_t>(-first, 0, count);
  const int64_t end = line == nullptr ? begin : std::clamp(width.input - first, begin, count);
  std::memset(to, 0, begin * pixel_size * sizeof *to);
  std::memset(to + end * pixel_size, 0, (count - end) * pixel_size * sizeof *to);
  if (begin == end) return;

  const int64_t stride = x_.stride_from_end(2);
  const int64_t given = conv_.input_channels / conv_.groups;
  const std::uint16_t* from = line + (first + begin) * stride;
  to += begin * pixel_size;
  if (given == steps_.channels && stride == pixel_size) {
    std::copy_n(from, (end - begin) * pixel_size, to);
  } else if (pixel_size == given + 1 && given <= 3) {
    (given == 1 ? pad_few_channels<1> : pad_few_channels<3>)(from, stride, end - begin, to);
  } else {
    for (int64_t pixel = begin; pixel < end; ++pixel, from += stride) {
      for (int64_t group = 0; group < conv_.groups; ++group)
        to = std::fill_n(std::copy_n(from + group * given, given, to), steps_.channels - given, 0);
    }
  }
}

void TileRows::prepare(const Arguments& arguments, const PixelBox& box, std::byte* patch) const {
  const auto& [depth, height, width] = conv_.axes;
  const std::uint16_t* const image = image_of(arguments, box.plane / depth.output);
  for (const Layer& layer : layers_) {
    const int64_t z = depth.source(box.plane % depth.output, layer.depth_tap);
    for (int64_t line = 0; line < box.lines + layer.extra_lines; ++line) {
      const int64_t y = height.source(box.first_line + line, 0) + layer.phase;
      const bool exists = depth.contains(z) && height.contains(y);
      copy_line(exists ? image + (z * height.input + y) * width.input * x_.stride_from_end(2) : nullptr, box,
                reinterpret_cast<std::uint16_t*>(patch) + 2 * (layer.first_line + line) * pitch_ * row_stride_);
    }
  }
}

const float* TileRows::first_row(const Arguments& arguments, const PixelBox& box, const std::byte* patch) const {
  if (!layers_.empty()) return reinterpret_cast<const float*>(patch);
  return reinterpret_cast<const float*>(image_of(arguments, box.plane)) + box.first_pixel * row_stride_;
}

}  // namespace temper::cpu
