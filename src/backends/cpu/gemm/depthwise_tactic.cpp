// Convolutions in one or two dimensions in which each channel is its own group, or groups are smaller than a vector.
#include <algorithm>

#include "backends/cpu/gemm/conv_geometry.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/tactics.h"

namespace temper::cpu {
namespace {

int64_t depthwise_multiply_adds(const ConvGeometry& conv) {
  return conv.output_pixels() * conv.input_channels * conv.taps() * (conv.input_channels / conv.groups);
}

class DepthwiseLaunch final : public PackedLaunch {
 public:
  explicit DepthwiseLaunch(const Setting& setting)
      : PackedLaunch(setting, band_size_for(ConvGeometry(*setting.problem.as<ConvProblem>(), setting.bindings), 1)),
        kernel_(depthwise_kernel(host_.instructions)),
        conv_(*setting.problem.as<ConvProblem>(), setting.bindings),
        piece_pixels_(std::min(conv_.width().output, round_up(ceil_div(kPieceElements, conv_.input_channels), 8))),
        pieces_(ceil_div(conv_.width().output, piece_pixels_)),
        tasks_(split_into_tasks(host_, conv_.images * conv_.height().output * pieces_,
                                static_cast<double>(depthwise_multiply_adds(conv_)) / 16)),
        epilogue_(host_, setting.problem, setting.bindings, {piece_pixels_, conv_.input_channels}, workspace_,
                  is_integer(GemmOperands::of(setting.problem).x.dtype) ? Rescaling::Sums::kAsFloats
                                                                        : Rescaling::Sums::kInDestination) {}

 private:
  // Output lines are cut into pieces that an epilogue finds in the cache.
  static constexpr int64_t kPieceElements = 8192;

  void run_piece(int64_t index, const float* x, const float* weights, const Arguments& arguments, int thread) const {
    const ConvAxis& height = conv_.height();
    const ConvAxis& width = conv_.width();
    const int64_t channels = conv_.input_channels;
    const int64_t line = index / pieces_;
    const int64_t first_pixel = index % pieces_ * piece_pixels_;
    const int64_t y = line % height.output;
    int64_t first_tap = 0;
    while (first_tap < height.kernel && !height.contains(height.source(y, first_tap))) ++first_tap;
    int64_t end_tap = first_tap;
    while (end_tap < height.kernel && height.contains(height.source(y, end_tap))) ++end_tap;

    x = readable(x, band_for(conv_, line, line), arguments.workspace, thread);
    const int64_t tap_stride = round_up(channels, gemm_kernels(host_.instructions).lanes);
    const Corner corner{0, line * width.output + first_pixel, 0};
    DepthwiseLine work{
        .input = x + (line / height.output * height.input + height.source(y, first_tap)) * width.input * channels,
        .input_line_stride = height.dilation * width.input * channels,
        .input_lines = end_tap - first_tap,
        .input_width = width.input,
        .channels = channels,
        .weights = weights + first_tap * width.kernel * tap_stride,
        .kernel_width = width.kernel,
        .stride = width.stride,
        .dilation = width.dilation,
        .first_x = width.source(first_pixel, 0),
        .pixels = std::min(piece_pixels_, width.output - first_pixel),
        .to = epilogue_.open(arguments, thread, corner),
        .group_size = channels / conv_.groups,
        .rotation_stride = conv_.taps() * tap_stride};
    if (streams_) {
      work.next_input = work.input + work.input_lines * work.input_line_stride +
                        first_pixel * width.stride * height.stride * channels;
      work.next_output = work.to.data + width.output * channels;
    }
    kernel_(work);
    epilogue_.close(arguments, thread, corner, work.to, {work.pixels, channels});
  }

  void compute(const float* x, const float* weights, const Arguments& arguments) const override {
    host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
      for (int64_t piece = tasks_.begin(task); piece < tasks_.end(task); ++piece)
        run_piece(piece, x, weights, arguments, thread);
    });
  }

  DepthwiseFunction kernel_;
  ConvGeometry conv_;
  int64_t piece_pixels_;
  int64_t pieces_;
  Partition tasks_;
  BoundEpilogue epilogue_;
};

int64_t taps_of(const BoundView& w) { return w.shape[1] * (w.rank() == 4 ? w.shape[2] : 1); }

/// One wide panel of [taps, channels] for each rotation of the groups.
Packing rotated_packing(const GemmKernels& kernels) {
  const auto measure = [&kernels](const BoundView& w) {
    return w.size_from_end(1) * taps_of(w) * round_up(w.shape[0], kernels.lanes);
  };
  const auto pack = [&kernels](const BoundView& w, const float* from, float* to) {
    const int64_t size = w.size_from_end(1);
    const int64_t taps = taps_of(w);
    if (size == 1) return kernels.pack(from, taps, 1, w.shape[0], taps, to);
    const int64_t width = round_up(w.shape[0], kernels.lanes);
    for (int64_t row = 0; row < size * taps; ++row, to += width) {
      for (int64_t channel = 0; channel < w.shape[0]; ++channel) {
        const int64_t input = channel & (size - 1);
        const int64_t output = channel - input + ((input + row / taps) & (size - 1));
        to[channel] = from[(output * taps + row % taps) * size + input];
      }
      std::fill(to + w.shape[0], to + width, 0.F);
    }
  };
  return {.name = "taps", .measure = measure, .pack = pack};
}

/// Whether the kernel has a form that loads each input once for all the pixels that see it.
bool is_common(const ConvAxis& width, int64_t group_size) {
  const bool is_small = width.kernel == 3 || (width.kernel == 5 && group_size == 1);
  return width.dilation == 1 &&
         (is_small ? width.stride <= 2 : width.kernel == 7 && width.stride == 1 && group_size == 1);
}

class DepthwiseTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "depthwise"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const auto* conv = problem.as<ConvProblem>();
    if (conv == nullptr || conv->is_transposed) return {};
    const int64_t lanes = gemm_kernels(host_.instructions).lanes;
    const int64_t group_size = conv->w.shape.back().constant().value_or(0);
    if (group_size == 0 || lanes % group_size != 0 || conv->w.shape[0] != Dim(conv->groups) * group_size ||
        (group_size > 1 && conv->groups == 1))
      return {};
    if (conv->window.rank() < 1 || conv->window.rank() > 2)
      return Proposal::decline("it needs one or two spatial axes");
    if (!fits_f32(conv->x.dtype) || !fits_f32(conv->w.dtype))
      return Proposal::decline(text("{} does not fit f32", conv->x.dtype));
    const ConvGeometry geometry(*conv, context.typical);
    // Bytes are summed as f32.
    constexpr int64_t kMostExactTaps = (1 << 24) / (255 * 255);
    if (is_integer(conv->x.dtype) && (!static_sizes(conv->w.shape) || geometry.taps() * group_size > kMostExactTaps))
      return Proposal::decline("with so many taps, its sums would not be exact");
    const int64_t vectors = ceil_div(geometry.input_channels, lanes);
    const double tap_cycles = is_common(geometry.width(), group_size) ? (group_size > 1 ? 0.6 : 0.8) : 2;
    const double cycles = static_cast<double>(geometry.output_pixels() * vectors) *
                          (tap_cycles * static_cast<double>(geometry.taps() * group_size) + 4);
    return {{{"", cycles / kCyclesPerUs / host_.threads()}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    return make_packed_kernel(
        host_, problem, context, rotated_packing(gemm_kernels(host_.instructions)),
        [](const PackedLaunch::Setting& setting) { return std::make_unique<DepthwiseLaunch>(setting); });
  }
};

}  // namespace

std::unique_ptr<Tactic> make_depthwise_tactic(const Host& host) { return std::make_unique<DepthwiseTactic>(host); }

}  // namespace temper::cpu
