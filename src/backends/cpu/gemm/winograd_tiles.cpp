#include "backends/cpu/gemm/winograd_tiles.h"

#include <algorithm>

#include "backends/cpu/gemm/tap_packing.h"

namespace temper::cpu {
namespace {

/// The first taps of the pieces along a tiled axis.
Ints first_taps_of_threes(int64_t kernel, int64_t stride) {
  Ints taps;
  for (int64_t tap = 0; tap < kernel; ++tap)
    if (tap / stride % 3 == 0) taps.push_back(tap);
  return taps;
}

}  // namespace

std::optional<WindowPieces> WindowPieces::of(const ConvProblem& conv) {
  ConvPoint kernel{1, 1, 1};
  ConvPoint strides{1, 1, 1};
  for (int i = 0; i < conv.window.rank(); ++i) {
    kernel[ConvGeometry::kMostAxes - conv.window.rank() + i] = conv.w.shape[i + 1].value();
    strides[ConvGeometry::kMostAxes - conv.window.rank() + i] = conv.window.strides[i];
  }
  std::vector<int> tiled;
  std::array<Ints, ConvGeometry::kMostAxes> first_taps;
  for (int axis = ConvGeometry::kMostAxes - 1; axis >= 0; --axis) {
    first_taps[axis] = first_taps_of_threes(kernel[axis], strides[axis]);
    // For four outputs, a piece takes six multiplications and a tap four.
    if (tiled.size() < 2 && 6 * std::ssize(first_taps[axis]) < 4 * kernel[axis]) {
      tiled.push_back(axis);
    } else {
      first_taps[axis] = first_taps_of_threes(kernel[axis], kernel[axis]);
    }
  }
  if (tiled.empty()) return std::nullopt;

  WindowPieces pieces;
  pieces.rank_ = count_of(tiled);
  pieces.across_ = tiled[0];
  pieces.down_ = pieces.rank_ == 2 ? tiled[1] : (tiled[0] + 1) % ConvGeometry::kMostAxes;
  for (const int64_t z : first_taps[0])
    for (const int64_t y : first_taps[1])
      for (const int64_t x : first_taps[2]) pieces.first_taps_.push_back({z, y, x});
  for (int i = 0; i < pieces.taps_each(); ++i) {
    for (ConvPoint tap : pieces.first_taps_) {
      tap[pieces.down_] += i / 3 * strides[pieces.down_];
      tap[pieces.across_] += i % 3 * strides[pieces.across_];
      const bool exists = std::ranges::equal(tap, kernel, std::less());
      pieces.taps_.push_back(exists ? (tap[0] * kernel[1] + tap[1]) * kernel[2] + tap[2] : kNoTap);
    }
  }
  return pieces;
}

WinogradTiles::WinogradTiles(const ConvGeometry& conv, const WindowPieces& pieces, int m)
    : conv_(conv), pieces_(pieces), m_(m) {
  int64_t stride = conv.input_channels;
  for (int i = ConvGeometry::kMostAxes - 1; i >= 0; --i) {
    const ConvAxis& axis = conv.axes[i];
    const int64_t span = outputs_each(i) * axis.dilation;
    counts_[i] = axis.output / span * axis.dilation + std::min(axis.output % span, axis.dilation);
    input_strides_[i] = std::exchange(stride, stride * axis.input);
  }
}

int64_t WinogradTiles::outputs_each(int axis) const {
  return axis == pieces_.across() || (axis == pieces_.down() && pieces_.rank() == 2) ? m_ : 1;
}

WinogradTiles::Tile WinogradTiles::at(int64_t index) const {
  Tile tile;
  for (int i = ConvGeometry::kMostAxes - 1; i >= 0; --i) {
    if (counts_[i] == 1) continue;
    const int64_t place = index % counts_[i];
    const int64_t dilation = conv_.axes[i].dilation;
    tile.first_output[i] =
        dilation == 1 ? place * outputs_each(i) : place / dilation * outputs_each(i) * dilation + place % dilation;
    index /= counts_[i];
  }
  tile.image = index;
  return tile;
}

void WinogradTiles::find_inputs(const Tile& tile, int64_t piece, const float* x, const float* zeros,
                                const float** pixels) const {
  // Negative in the padding.
  const auto offset_along = [&](int i, int64_t position) {
    const ConvAxis& axis = conv_.axes[i];
    const int64_t place = axis.source(tile.first_output[i], pieces_.first_tap(piece)[i] + position * axis.stride);
    return axis.contains(place) ? place * input_strides_[i] : -1;
  };
  const int64_t plane = offset_along(3 - pieces_.down() - pieces_.across(), 0);
  x += tile.image * conv_.axes[0].input * input_strides_[0];
  std::array<int64_t, kLargestSide> columns{};
  for (int j = 0; j < side(); ++j) columns[j] = offset_along(pieces_.across(), j);
  for (int i = 0; i < input_lines(); ++i) {
    const int64_t line = offset_along(pieces_.down(), i);
    for (int j = 0; j < side(); ++j)
      *pixels++ = (plane | line | columns[j]) < 0 ? zeros : x + plane + line + columns[j];
  }
}

int64_t WinogradTiles::outputs_along(int axis, const Tile& tile) const {
  return std::min(outputs_each(axis),
                  ceil_div(conv_.axes[axis].output - tile.first_output[axis], conv_.axes[axis].dilation));
}

int64_t WinogradTiles::first_row(const Tile& tile) const {
  int64_t row = tile.image;
  for (int i = 0; i < ConvGeometry::kMostAxes; ++i) row = row * conv_.axes[i].output + tile.first_output[i];
  return row;
}

int64_t WinogradTiles::row_step(int axis) const {
  int64_t step = conv_.axes[axis].dilation;
  for (int i = axis + 1; i < ConvGeometry::kMostAxes; ++i) step *= conv_.axes[i].output;
  return step;
}

}  // namespace temper::cpu
