// Any convolution in which a group has one input channel: large windows, three axes, several outputs for each input,
// and transposed ones. A task copies a tile of the input, a vector of channels at a time and with its padding, into
// adjacent memory. Its windows then stay in L1, which pixels that are far apart would not, and have no edge cases.
#include <algorithm>
#include <numeric>

#include "backends/cpu/gemm/conv_phases.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/simd/direct_conv.h"
#include "backends/cpu/tactics.h"

namespace temper::cpu {
namespace {

/// How an axis is cut into tiles of outputs, and what they read.
struct DepthwiseAxis {
  std::vector<ConvPhase> phases;
  Partition tiles;
  /// The input positions that a tile's copy has, from `start(tile)` on.
  int64_t span = 1;

  DepthwiseAxis(const ConvAxis& whole, std::vector<ConvPhase> all, int64_t limit, int64_t multiple)
      : phases(std::move(all)), tiles(Partition::at_most(whole.output, limit * phases[0].output_step)) {
    // The phases' first outputs in a tile differ by up to one in their own numbering.
    const int64_t outputs = round_up(ceil_div(tiles.largest(), phases[0].output_step), multiple) + (phases.size() > 1);
    for (const ConvPhase& phase : phases)
      if (!phase.taps.empty()) pad_ = std::max(pad_, phase.axis.pad_before);
    for (const ConvPhase& phase : phases)
      if (!phase.taps.empty()) span = std::max(span, phase.axis.source(outputs - 1, phase.axis.kernel - 1) + pad_ + 1);
  }

  int64_t start(int64_t tile) const { return tiles.begin(tile) / phases[0].output_step * phases[0].axis.stride - pad_; }

 private:
  int64_t pad_ = -(int64_t{1} << 40);
};

class DepthwiseTiles {
 public:
  explicit DepthwiseTiles(const ConvGeometry& conv) : DepthwiseTiles(conv, ConvPhases(conv)) {}

  double pixels() const {
    return static_cast<double>(depth.span) * static_cast<double>(height.span) * static_cast<double>(width.span);
  }
  int64_t count() const { return depth.tiles.parts * height.tiles.parts * width.tiles.parts; }

  DepthwiseAxis depth;
  DepthwiseAxis height;
  DepthwiseAxis width;

 private:
  DepthwiseTiles(const ConvGeometry& conv, const ConvPhases& phases)
      : depth(conv.axes[0], phases.axes[0], 2, 1),
        height(conv.height(), phases.axes[1], conv.axes[0].output > 1 ? 16 : 32, 1),
        width(conv.width(), phases.axes[2], conv.height().output > 1 ? 32 : 512, TapLine::kPixels) {}
};

class TiledDepthwiseLaunch final : public PackedLaunch {
 public:
  explicit TiledDepthwiseLaunch(const Setting& setting)
      : PackedLaunch(setting),
        conv_(*setting.problem.as<ConvProblem>(), setting.bindings),
        epilogue_(host_, setting.problem, setting.bindings, {tiles_.width.tiles.largest(), kTaskChannels}, workspace_),
        copies_(workspace_.add<float>(checked_mul(copy_elements_, kTaskChannels / lanes_), host_.threads())) {
    for (const ConvPhase& depth : tiles_.depth.phases)
      for (const ConvPhase& height : tiles_.height.phases)
        for (const ConvPhase& width : tiles_.width.phases) taps_.push_back(list_taps(depth, height, width));
  }

 private:
  static constexpr int64_t kTaskChannels = 16;  // A cache line.

  struct Task {
    int64_t image;
    int64_t z;
    int64_t y;
    int64_t x;
    int64_t first_channel;
    int64_t channels;
    float* copy;
  };

  int64_t offset_in_copy(int64_t z, int64_t y, int64_t x) const {
    return ((z * tiles_.height.span + y) * tiles_.width.span + x) * lanes_;
  }

  std::vector<VectorTap> list_taps(const ConvPhase& depth, const ConvPhase& height, const ConvPhase& width) const {
    const Ints numbers = taps_of_phases(conv_, depth, height, width);
    std::vector<VectorTap> taps;
    for (int64_t z = 0; z < depth.axis.kernel; ++z) {
      for (int64_t y = 0; y < height.axis.kernel; ++y) {
        for (int64_t x = 0; x < width.axis.kernel; ++x) {
          taps.push_back({offset_in_copy(z * depth.axis.dilation, y * height.axis.dilation, x * width.axis.dilation),
                          numbers[taps.size()] * lanes_});
        }
      }
    }
    return taps;
  }

  /// Each lane gets the input channel of its output channel.
  void copy_pixels(const float* from, int64_t count, int64_t first_channel, int64_t channels, float* to) const {
    if (multiplier_ == 1)
      return kernels_.gather_vectors(from + first_channel, conv_.input_channels, count, channels, to);
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      const float* const channel = from + (first_channel + std::min(lane, channels - 1)) / multiplier_;
      for (int64_t i = 0; i < count; ++i) to[i * lanes_ + lane] = channel[i * conv_.input_channels];
    }
  }

  void copy_tile(const Task& task, const float* x) const {
    const auto& [depth, height, width] = conv_.axes;
    const int64_t span = tiles_.width.span;
    const int64_t first_x = tiles_.width.start(task.x);
    for (int64_t line = 0; line < tiles_.depth.span * tiles_.height.span; ++line) {
      const int64_t z = tiles_.depth.start(task.z) + line / tiles_.height.span;
      const int64_t y = tiles_.height.start(task.y) + line % tiles_.height.span;
      const int64_t begin = std::clamp<int64_t>(-first_x, 0, span);
      const int64_t end =
          depth.contains(z) && height.contains(y) ? std::clamp(width.input - first_x, begin, span) : begin;
      for (int64_t channel = 0; channel < task.channels; channel += lanes_) {
        float* const to = task.copy + channel / lanes_ * copy_elements_ + line * span * lanes_;
        std::fill(to, to + begin * lanes_, 0.F);
        std::fill(to + end * lanes_, to + span * lanes_, 0.F);
        if (begin == end) continue;
        const int64_t pixel = ((task.image * depth.input + z) * height.input + y) * width.input + first_x + begin;
        copy_pixels(x + pixel * conv_.input_channels, end - begin, task.first_channel + channel,
                    std::min(lanes_, task.channels - channel), to + begin * lanes_);
      }
    }
  }

  /// The phase of an output along an axis, and where its first tap reads in the tile's copy.
  static std::pair<int64_t, int64_t> locate(const DepthwiseAxis& axis, int64_t tile, int64_t output) {
    const int64_t step = axis.phases[0].output_step;
    const int64_t phase = step == 1 ? 0 : floor_mod(output - axis.phases[0].first_output, step);
    return {phase, axis.phases[phase].axis.source(step == 1 ? output : output / step, 0) - axis.start(tile)};
  }

  void convolve_line(const Task& task, int64_t z, int64_t y, const float* weights, const Arguments& arguments,
                     int thread) const {
    const auto [depth_phase, plane] = locate(tiles_.depth, task.z, z);
    const auto [height_phase, line] = locate(tiles_.height, task.y, y);
    const int64_t first_pixel = tiles_.width.tiles.begin(task.x);
    const int64_t pixels = tiles_.width.tiles.size(task.x);
    const int64_t step = tiles_.width.phases[0].output_step;
    const int64_t output_line = (task.image * conv_.axes[0].output + z) * conv_.height().output + y;
    const Corner corner{0, output_line * conv_.width().output + first_pixel, task.first_channel};
    const Destination sums = epilogue_.open(arguments, thread, corner);
    for (int64_t pixel = 0; pixel < std::min(step, pixels); ++pixel) {
      const auto [width_phase, column] = locate(tiles_.width, task.x, first_pixel + pixel);
      for (int64_t channel = 0; channel < task.channels; channel += lanes_) {
        Destination to = sums.at(pixel, channel);
        to.row_stride *= step;
        to.residual_stride *= step;
        kernels_.convolve_line(
            {.input = task.copy + channel / lanes_ * copy_elements_ + offset_in_copy(plane, line, column),
             .pixel_stride = tiles_.width.phases[0].axis.stride * lanes_,
             .weights = weights + (task.first_channel + channel) * conv_.taps(),
             .taps = taps_[(depth_phase * std::ssize(tiles_.height.phases) + height_phase) * step + width_phase],
             .pixels = ceil_div(pixels - pixel, step),
             .channels = task.channels - channel,
             .to = to});
      }
    }
    epilogue_.close(arguments, thread, corner, sums, {pixels, task.channels});
  }

  void compute(const float* x, const float* weights, const Arguments& arguments) const override {
    const int64_t strips = ceil_div(conv_.output_channels, kTaskChannels);
    host_.pool.run(conv_.images * tiles_.count() * strips, [&](int64_t index, int thread) {
      const auto next = [&](int64_t count) { return std::exchange(index, index / count) % count; };
      Task task{.first_channel = next(strips) * kTaskChannels, .copy = copies_.in<float>(arguments.workspace, thread)};
      task.channels = std::min(kTaskChannels, conv_.output_channels - task.first_channel);
      task.x = next(tiles_.width.tiles.parts);
      task.y = next(tiles_.height.tiles.parts);
      task.z = next(tiles_.depth.tiles.parts);
      task.image = index;
      copy_tile(task, x);
      for (int64_t z = tiles_.depth.tiles.begin(task.z); z < tiles_.depth.tiles.end(task.z); ++z) {
        for (int64_t y = tiles_.height.tiles.begin(task.y), end = tiles_.height.tiles.end(task.y); y < end; ++y)
          convolve_line(task, z, y, weights, arguments, thread);
      }
    });
  }

  const DirectConvKernels& kernels_ = direct_conv_kernels(host_.instructions);
  int64_t lanes_ = gemm_kernels(host_.instructions).lanes;
  ConvGeometry conv_;
  int64_t multiplier_ = conv_.output_channels / conv_.groups;
  DepthwiseTiles tiles_{conv_};
  int64_t copy_elements_ = checked_product({tiles_.depth.span, tiles_.height.span, tiles_.width.span, lanes_});
  BoundEpilogue epilogue_;
  Region copies_;
  std::vector<std::vector<VectorTap>> taps_;  // By phase.
};

class TiledDepthwiseTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "tiled_depthwise"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr double kMostWindowPixels = 1 << 16;
    const auto* conv = problem.as<ConvProblem>();
    if (conv == nullptr || conv->w.shape.back() != 1 || conv->window.rank() > ConvGeometry::kMostAxes) return {};
    if (!is_float(conv->x.dtype) || !fits_f32(conv->x.dtype))
      return Proposal::decline(text("{} is no float that fits f32", conv->x.dtype));
    if (!ConvPhases::are_few(*conv)) return Proposal::decline("the strides are too long");
    const ConvGeometry geometry(*conv, context.typical);
    // The largest tiles that any size of the input can lead to.
    double most_pixels = 1;
    for (int i = 0; i < ConvGeometry::kMostAxes; ++i) {
      const ConvAxis& axis = geometry.axes[i];
      const int64_t outputs = i < ConvGeometry::kMostAxes - conv->window.rank() ? 1 : i == 0 ? 2 : 32;
      most_pixels *= static_cast<double>((outputs - 1) * (conv->is_transposed ? 1 : axis.stride) + 1) +
                     static_cast<double>(axis.kernel - 1) * static_cast<double>(axis.dilation);
    }
    if (most_pixels > kMostWindowPixels || geometry.output_pixels() == 0 || geometry.taps() == 0)
      return Proposal::decline("a tile of the input would not fit in the cache");

    const DepthwiseTiles tiles(geometry);
    const double phases = conv->is_transposed ? static_cast<double>(checked_product(conv->window.strides)) : 1;
    const double copying = geometry.output_channels == geometry.groups ? 4 : 12;
    const double cycles_each =
        static_cast<double>(geometry.output_pixels()) * (0.7 * static_cast<double>(geometry.taps()) / phases + 10) +
        static_cast<double>(geometry.images * tiles.count()) * tiles.pixels() * copying;
    const int64_t vectors = ceil_div(geometry.output_channels, gemm_kernels(host_.instructions).lanes);
    return {{{"", cycles_each * static_cast<double>(vectors) / kCyclesPerUs / host_.threads()}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    const GemmKernels& kernels = gemm_kernels(host_.instructions);
    // Each vector of channels has a panel of its own: [taps, lanes].
    const auto taps_of = [](const BoundView& w) {
      return std::reduce(w.shape.begin() + 1, w.shape.end(), int64_t{1}, std::multiplies());
    };
    const auto measure = [=, &kernels](const BoundView& w) { return taps_of(w) * round_up(w.shape[0], kernels.lanes); };
    const auto pack = [=, &kernels](const BoundView& w, const float* from, float* to) {
      const int64_t taps = taps_of(w);
      for (int64_t channel = 0; channel < w.shape[0]; channel += kernels.lanes)
        kernels.pack(from + channel * taps, taps, 1, std::min(kernels.lanes, w.shape[0] - channel), taps,
                     to + channel * taps);
    };
    return make_packed_kernel(
        host_, problem, context, {.name = "taps by vector", .measure = measure, .pack = pack},
        [](const PackedLaunch::Setting& setting) { return std::make_unique<TiledDepthwiseLaunch>(setting); });
  }
};

}  // namespace

std::unique_ptr<Tactic> make_tiled_depthwise_tactic(const Host& host) {
  return std::make_unique<TiledDepthwiseTactic>(host);
}

}  // namespace temper::cpu
