#include "backends/cpu/gemm/bands.h"

#include <algorithm>

namespace temper::cpu {
namespace {

int64_t line_elements(const ConvGeometry& conv) { return conv.width().input * conv.input_channels; }

}  // namespace

BandSize band_size_for(const ConvGeometry& conv, int64_t output_lines) {
  const ConvAxis& depth = conv.axes[0];
  const ConvAxis& height = conv.height();
  const int64_t reach = (height.kernel - 1) * height.dilation + 1;
  const bool is_flat = depth.input == 1 && depth.output == 1 && depth.kernel == 1 && depth.pad_before == 0;
  const bool has_plain_padding =
      std::min(height.pad_before, height.pad_after) >= 0 && std::max(height.pad_before, height.pad_after) < reach;
  if (conv.is_transposed || !is_flat || !has_plain_padding || height.output == 0) return {};
  // From an image's last window to the next one's first is less than a stride and a reach.
  const int64_t crossings = std::min(conv.images - 1, ceil_div(output_lines - 1, height.output));
  const int64_t lines = (output_lines - 1) * height.stride + (1 + crossings) * reach;
  return {std::min(lines, conv.images * height.input) * line_elements(conv), true};
}

Band band_for(const ConvGeometry& conv, int64_t first_line, int64_t last_line) {
  const ConvAxis& height = conv.height();
  const auto offset = [&](int64_t line, int64_t tap, int64_t past) {
    const int64_t y = std::clamp<int64_t>(height.source(line % height.output, tap) + past, 0, height.input);
    return (line / height.output * height.input + y) * line_elements(conv);
  };
  return {offset(first_line, 0, 0), offset(last_line, height.kernel - 1, 1)};
}

std::optional<Bands> Bands::find(const Host& host, const BoundView& view, BandSize size, WorkspaceLayout& workspace) {
  // With room to spare, a band that overlaps the last one only adds to it.
  constexpr int64_t kLeastSlidingElements = 32 << 10;
  if (view.dtype == DType::kF32 || size.most_elements <= 0) return std::nullopt;
  const int64_t whole = checked_product(view.shape);
  const int64_t capacity =
      size.overlaps ? std::min(whole, std::max(2 * size.most_elements, kLeastSlidingElements)) : size.most_elements;
  const bool is_small = capacity * int64_t{sizeof(float)} <= host.level2_bytes / 2;
  if (!is_small && capacity > whole / host.threads()) return std::nullopt;
  return Bands(host, view, capacity, workspace);
}

Bands::Bands(const Host& host, const BoundView& view, int64_t capacity, WorkspaceLayout& workspace)
    : view_(view),
      element_bytes_(dtype_size_bytes(view.dtype)),
      threads_(host.threads()),
      capacity_(capacity),
      convert_(host.instructions, view.dtype, DType::kF32),
      held_(workspace.add<Band>(1, threads_)),
      widened_(workspace.add<float>(capacity, threads_)) {}

const float* Bands::open(const Arguments& arguments) const {
  for (int thread = 0; thread < threads_; ++thread) *held_.in<Band>(arguments.workspace, thread) = {};
  return static_cast<const float*>(view_.address(arguments));
}

const float* Bands::widen(const float* opened, Band band, void* workspace, int thread) const {
  TEMPER_CHECK(band.end - band.begin <= capacity_);
  Band& held = *held_.in<Band>(workspace, thread);
  if (band.begin < held.begin || band.begin > held.end || band.end - held.begin > capacity_)
    held = {band.begin, band.begin};
  float* const widened = widened_.in<float>(workspace, thread);
  if (band.end > held.end) {
    convert_(reinterpret_cast<const std::byte*>(opened) + held.end * element_bytes_, widened + (held.end - held.begin),
             band.end - held.end);
    held.end = band.end;
  }
  return widened - held.begin;
}

}  // namespace temper::cpu
