// 3x3 convolutions by Winograd's F(m x m, 3 x 3), which takes (m + 2)^2 multiplications for m^2 outputs in place of
// 9 m^2.
//
// A block of tiles goes through three phases: the input transform, a matrix product for each position in a tile, and
// the output transform. Where the weights are small, each thread takes small blocks through all three within its own
// cache. Where they are large, the threads share the phases of large blocks, so that the weights are read seldom.
//
// Transformed weights are up to seven times the size of the originals. Where they would be large they are not stored,
// but made in the cache as they are needed, which is no slower than fetching them from memory.
//
// The transforms mix all the pixels of a tile. So a tile with a NaN, an infinity or a huge number that stands for a
// missing value is convolved directly, and that pixel reaches only the windows that hold it.
#include <algorithm>
#include <cmath>

#include "backends/cpu/gemm/conv_geometry.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/panels.h"
#include "backends/cpu/gemm/winograd_packing.h"
#include "backends/cpu/tactics.h"

namespace temper::cpu {
namespace {

constexpr int kLargestSide = 8;
constexpr int64_t kMostStoredBytes = 5 << 20;
// The K block for weights that are transformed during a run. One line of positions then takes a quarter of L2.
constexpr int64_t kFreshDepth = 128;

struct Variant {
  int m = 4;
  int64_t block_tiles = 0;
  bool is_shared = false;

  int side() const { return m + 2; }
  int positions() const { return side() * side(); }
  bool stores_weights(int64_t weight_count) const {
    return !is_shared || weight_count / kTaps * positions() * int64_t{sizeof(float)} <= kMostStoredBytes;
  }
  std::string str() const { return text("m={} block={} shared={}", m, block_tiles, static_cast<int>(is_shared)); }

  static Variant parse(std::string_view config) {
    return {static_cast<int>(config_value(config, "m", 2, 6)) / 2 * 2, config_value(config, "block", 1, 1024),
            config_value(config, "shared", 0, 1) != 0};
  }
};

/// The tiles along an axis. With a dilation, the pixels of a tile are that far apart, and tiles interleave.
struct TileAxis {
  ConvAxis axis;
  int m = 0;

  int64_t count() const {
    const int64_t span = m * axis.dilation;
    return axis.output / span * axis.dilation + std::min(axis.output % span, axis.dilation);
  }
  int64_t first_output(int64_t tile) const { return tile / axis.dilation * m * axis.dilation + tile % axis.dilation; }
  int64_t outputs_from(int64_t first) const {
    return std::min<int64_t>(m, ceil_div(axis.output - first, axis.dilation));
  }
};

int64_t tile_count(const ConvGeometry& conv, int m) {
  return conv.images * TileAxis{conv.height(), m}.count() * TileAxis{conv.width(), m}.count();
}

class WinogradLaunch final : public PackedLaunch {
 public:
  WinogradLaunch(const Setting& setting, const Variant& variant)
      : PackedLaunch(setting),
        variant_(variant),
        transforms_(winograd_kernels(host_.instructions, variant.m)),
        conv_(*setting.problem.as<ConvProblem>(), setting.bindings),
        height_{conv_.height(), variant.m},
        width_{conv_.width(), variant.m},
        panels_(kernels_, conv_.output_channels, conv_.input_channels),
        blocks_(Partition::at_most(tile_count(conv_, variant.m), variant.block_tiles)),
        zeros_(conv_.input_channels),
        epilogue_(host_, setting.problem, setting.bindings, {int64_t{variant.m} * variant.m, conv_.output_channels},
                  workspace_) {
    if (!variant.is_shared) blocks_.parts = std::min(blocks_.count, round_up(blocks_.parts, host_.threads()));
    const auto add = [&](int64_t channels) {
      const int64_t row_stride = round_up(channels, 16);
      const int64_t stride = position_stride(blocks_.largest() * row_stride);
      return Transformed{workspace_.add<float>(stride * variant.positions(), variant.is_shared ? 1 : host_.threads()),
                         row_stride, stride};
    };
    inputs_ = add(conv_.input_channels);
    products_ = add(conv_.output_channels);
    if (!variant.stores_weights(kTaps * conv_.input_channels * conv_.output_channels))
      fresh_weights_ = workspace_.add<float>(variant.side() * fresh_stride_, host_.threads());
  }

 private:
  /// [positions, tiles of a block, channels]
  struct Transformed {
    Region region;
    int64_t tile_stride = 0;
    int64_t position_stride = 0;
  };
  struct Block {
    int64_t first_tile;
    int64_t tiles;
    float* inputs;
    float* products;
  };
  struct Place {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  Block block_at(int64_t index, void* workspace, int copy) const {
    return {blocks_.begin(index), blocks_.size(index), inputs_.region.in<float>(workspace, copy),
            products_.region.in<float>(workspace, copy)};
  }

  Place place_of(int64_t tile) const {
    const int64_t line = tile / tiles_across_;
    return {line / tiles_down_, height_.first_output(line % tiles_down_), width_.first_output(tile % tiles_across_)};
  }

  /// The channels of the pixel that lies so many taps below and to the right of where the tile's inputs start.
  const float* input_pixel(const float* x, const Place& place, int64_t down, int64_t across) const {
    const ConvAxis& height = height_.axis;
    const ConvAxis& width = width_.axis;
    const int64_t y = height.source(place.y, down);
    const int64_t column = width.source(place.x, across);
    if (!height.contains(y) || !width.contains(column)) return zeros_.data();
    return x + ((place.image * height.input + y) * width.input + column) * conv_.input_channels;
  }

  void transform_input(const Block& block, int64_t tile, const float* x) const {
    const Place place = place_of(block.first_tile + tile);
    const float* pixels[kLargestSide * kLargestSide];
    const float** next = pixels;
    for (int i = 0; i < variant_.side(); ++i)
      for (int j = 0; j < variant_.side(); ++j) *next++ = input_pixel(x, place, i, j);
    transforms_.transform_input(pixels, conv_.input_channels, block.inputs + tile * inputs_.tile_stride,
                                inputs_.position_stride);
  }

  void multiply(const Block& block, int64_t position, const float* weights) const {
    const int64_t stride = position_stride(panels_.elements());
    const float* next = weights + (position + 1) % variant_.positions() * stride;
    panels_.multiply({.rows = {block.tiles, block.inputs + position * inputs_.position_stride, inputs_.tile_stride},
                      .depth = conv_.input_channels,
                      .to = {block.products + position * products_.position_stride, products_.tile_stride}},
                     weights + position * stride, panels_.slice(next, 0, 0, conv_.input_channels));
  }

  /// One panel's share of the products of some lines of positions, from the panels of all nine taps.
  void transform_and_multiply(const Block& block, int64_t task, const float* taps, float* fresh) const {
    const int64_t panel = task / line_groups_.parts;
    const int64_t first_line = line_groups_.begin(task % line_groups_.parts);
    const int64_t lines = line_groups_.size(task % line_groups_.parts);
    const int64_t width = panels_.width(panel);
    const auto tap_slice = [&](int64_t of_panel, int64_t tap, int64_t first, int64_t depth) {
      return tap_panels_.slice(taps, of_panel, tap * conv_.input_channels + first, depth);
    };
    for (int64_t part = 0; part < depths_.parts; ++part) {
      // Meanwhile the taps of the next part are fetched, in equal shares.
      const int64_t next_panel = std::min(panel + (part + 1) / depths_.parts, panels_.count() - 1);
      const int64_t next_part = (part + 1) % depths_.parts;
      const Partition shares{depths_.size(next_part), std::max<int64_t>(1, lines * variant_.side() / kTaps)};
      for (int64_t i = 0; i < lines * variant_.side(); ++i) {
        const int64_t position = first_line * variant_.side() + i;
        const int64_t x = i % variant_.side();
        if (x == 0) {
          transforms_.transform_weight_line(tap_slice(panel, 0, depths_.begin(part), 0).data(),
                                            conv_.input_channels * width, depths_.size(part) * width,
                                            static_cast<int>(position / variant_.side()), fresh, fresh_stride_);
        }
        const float* inputs = block.inputs + position * inputs_.position_stride + depths_.begin(part);
        float* products = block.products + position * products_.position_stride + panels_.first_column(panel);
        PanelGemm product{.rows = {block.tiles, inputs, inputs_.tile_stride},
                          .depth = depths_.size(part),
                          .panel = fresh + x * fresh_stride_,
                          .columns = panels_.columns(panel),
                          .to = {products, products_.tile_stride},
                          .accumulates = part > 0};
        if (const int64_t share = i % shares.parts; i < kTaps * shares.parts) {
          product.fetch_ahead = tap_slice(next_panel, i / shares.parts, depths_.begin(next_part) + shares.begin(share),
                                          shares.size(share));
        }
        kernels_.multiply(product);
      }
    }
  }

  /// Whether a tile's results are finite and not huge. Every input of the tile contributes to every output channel, so
  /// checking one channel is enough.
  bool has_ordinary_products(const float* products) const {
    constexpr float kLargestOrdinary = 0x1p50F;
    bool is_ordinary = true;
    for (int position = 0; position < variant_.positions(); ++position)
      is_ordinary &= std::abs(products[position * products_.position_stride]) < kLargestOrdinary;
    return is_ordinary;
  }

  void convolve_directly(const Place& place, const float* x, const float* weights, std::span<const Destination> lines,
                         int64_t pixels) const {
    if (!fresh_weights_) weights += variant_.positions() * position_stride(panels_.elements());
    std::array<const float*, size_t{kTaps} * kLargestSide> table{};
    for (int line = 0; line < count_of(lines); ++line) {
      for (int tap = 0; tap < kTaps; ++tap)
        for (int64_t i = 0; i < pixels; ++i)
          table[tap * pixels + i] = input_pixel(x, place, line + tap / 3, i + tap % 3);
      tap_panels_.multiply({.rows = {.count = pixels, .stride = pixels, .table = table.data(), .taps = kTaps},
                            .depth = conv_.input_channels,
                            .to = lines[line]},
                           weights);
    }
  }

  void transform_output(const Block& block, int64_t tile, const float* x, const float* weights,
                        const Arguments& arguments, int thread) const {
    const Place place = place_of(block.first_tile + tile);
    const int64_t line_count = height_.outputs_from(place.y);
    const int64_t pixels = width_.outputs_from(place.x);
    const int64_t pixel_step = width_.axis.dilation;
    const auto corner_of = [&](int64_t line) {
      const int64_t y = place.y + line * height_.axis.dilation;
      return Corner{0, (place.image * height_.axis.output + y) * width_.axis.output + place.x, 0};
    };
    std::array<Destination, kLargestSide - 2> lines;
    for (int64_t i = 0; i < line_count; ++i)
      lines[i] = epilogue_.open(arguments, thread, corner_of(i), i * variant_.m, pixel_step);
    const float* products = block.products + tile * products_.tile_stride;
    if (has_ordinary_products(products)) {
      transforms_.transform_output(products, products_.position_stride, conv_.output_channels,
                                   std::span(lines).first(line_count), pixels);
    } else {
      convolve_directly(place, x, weights, std::span(lines).first(line_count), pixels);
    }
    for (int64_t i = 0; i < line_count; ++i) {
      epilogue_.close(arguments, thread, corner_of(i), lines[i], {pixels, conv_.output_channels}, pixel_step);
    }
  }

  /// `for_each(count, body)` calls `body(item, thread)` for each item, and returns when all are done.
  template <class ForEach>
  void run_block(const Block& block, const float* x, const float* weights, const Arguments& arguments,
                 const ForEach& for_each) const {
    for_each(block.tiles, [&](int64_t tile, int /*thread*/) { transform_input(block, tile, x); });
    if (fresh_weights_) {
      for_each(panels_.count() * line_groups_.parts, [&](int64_t task, int thread) {
        transform_and_multiply(block, task, weights, fresh_weights_->in<float>(arguments.workspace, thread));
      });
    } else {
      for_each(variant_.positions(), [&](int64_t position, int /*thread*/) { multiply(block, position, weights); });
    }
    for_each(block.tiles,
             [&](int64_t tile, int thread) { transform_output(block, tile, x, weights, arguments, thread); });
  }

  void compute(const float* x, const float* weights, const Arguments& arguments) const override {
    if (variant_.is_shared) {
      for (int64_t index = 0; index < blocks_.parts; ++index) {
        run_block(block_at(index, arguments.workspace, 0), x, weights, arguments,
                  [&](int64_t count, const auto& body) { host_.pool.run(count, body); });
      }
      return;
    }
    host_.pool.run(blocks_.parts, [&](int64_t index, int thread) {
      run_block(block_at(index, arguments.workspace, thread), x, weights, arguments,
                [&](int64_t count, const auto& body) {
                  for (int64_t item = 0; item < count; ++item) body(item, thread);
                });
    });
  }

  Variant variant_;
  const GemmKernels& kernels_ = gemm_kernels(host_.instructions);
  const WinogradKernels& transforms_;
  ConvGeometry conv_;
  TileAxis height_;
  TileAxis width_;
  int64_t tiles_down_ = height_.count();
  int64_t tiles_across_ = width_.count();
  Panels panels_;
  Partition blocks_;
  std::vector<float> zeros_;
  BoundEpilogue epilogue_;
  Transformed inputs_;
  Transformed products_;
  Panels tap_panels_{kernels_, conv_.output_channels, kTaps * conv_.input_channels};
  // For weights that are not stored transformed.
  Partition depths_ = Partition::at_most(conv_.input_channels, kFreshDepth);
  Partition line_groups_{variant_.side(),
                         std::min<int64_t>(variant_.side(), ceil_div(2 * int64_t{host_.threads()}, panels_.count()))};
  int64_t fresh_stride_ = position_stride(depths_.largest() * kernels_.panel_columns);
  std::optional<Region> fresh_weights_;
};

double estimate_us(const Host& host, const ConvGeometry& conv, const Variant& variant) {
  const int64_t lanes = gemm_kernels(host.instructions).lanes;
  const auto in = static_cast<double>(conv.input_channels);
  const auto out = static_cast<double>(round_up(conv.output_channels, lanes));
  const Partition blocks = Partition::at_most(tile_count(conv, variant.m), variant.block_tiles);
  const double rows = static_cast<double>(blocks.count) * variant.positions();
  const bool is_stored = variant.stores_weights(kTaps * conv.input_channels * conv.output_channels);
  const double weight_bytes = (is_stored ? variant.positions() : kTaps) * in * out * sizeof(float);
  const double block_bytes = static_cast<double>(blocks.largest()) * variant.positions() * (in + out) * sizeof(float);
  const auto cache_bytes = static_cast<double>(host.level2_bytes);

  // Transforming weights costs as much as multiplying four tiles by them.
  const double extra_rows = is_stored ? 0 : 4 * static_cast<double>(blocks.parts) * variant.positions();
  const double arithmetic = (rows + extra_rows) * (in + 8) * out / multiply_adds_per_cycle(host);
  double loads = weight_bytes / kMemoryBytesPerCycle;
  if (weight_bytes + block_bytes > cache_bytes) {
    const double reads =
        static_cast<double>(variant.is_shared ? blocks.parts : std::max<int64_t>(blocks.parts, host.threads()));
    loads += (reads - 1) * weight_bytes /
             (weight_bytes > 8 * cache_bytes ? kMemoryBytesPerCycle : kSharedCacheBytesPerCycle);
  }
  double transforms = rows * (in + out) / static_cast<double>(lanes) * 4;
  if (variant.is_shared || block_bytes > cache_bytes)
    transforms += rows * (in + out) * sizeof(float) / kSharedCacheBytesPerCycle;
  return (std::max(arithmetic, loads) + std::min(arithmetic, loads) / 4 + transforms) / kCyclesPerUs / host.threads();
}

class WinogradTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "winograd"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr int64_t kLeastChannels = 8;
    const auto* conv = problem.as<ConvProblem>();
    if (conv == nullptr || conv->is_transposed || conv->groups != 1 || conv->window.strides != Ints{1, 1} ||
        conv->w.shape[1] != 3 || conv->w.shape[2] != 3) {
      return {};
    }
    if (!is_float(conv->x.dtype) || !fits_f32(conv->x.dtype))
      return Proposal::decline(text("{} is no float that fits f32", conv->x.dtype));
    if (!is_fixed_constant(problem, conv->w)) return Proposal::decline("the weights are not constant");
    const ConvGeometry geometry(*conv, context.typical);
    if (geometry.input_channels < kLeastChannels)
      return Proposal::decline("with so few channels, the transforms cost more than they save");

    Proposal proposal;
    for (const int m : {2, 4, 6}) {
      const Variant shared{m, 120, true};
      std::vector<Variant> variants = {shared};
      if (shared.stores_weights(kTaps * geometry.input_channels * geometry.output_channels))
        variants = {{m, 12, false}, {m, 24, false}, shared};
      for (const Variant& variant : variants)
        proposal.candidates.push_back({variant.str(), estimate_us(host_, geometry, variant)});
    }
    // Transforming large weights takes far longer than a run, so what cannot win is not offered.
    if (geometry.input_channels * geometry.output_channels < 4096) return proposal;
    const auto is_faster = [](const Candidate& a, const Candidate& b) { return a.estimate_us < b.estimate_us; };
    const double limit_us =
        1.35 * std::min_element(proposal.candidates.begin(), proposal.candidates.end(), is_faster)->estimate_us;
    std::erase_if(proposal.candidates, [&](const Candidate& candidate) { return candidate.estimate_us > limit_us; });
    return proposal;
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    const Variant variant = Variant::parse(config);
    const bool is_stored = variant.stores_weights(element_count(GemmOperands::of(problem).w.shape).evaluate({}));
    return make_packed_kernel(
        host_, problem, context, is_stored ? transformed_packing(host_, variant.m) : tap_packing(host_),
        [variant](const PackedLaunch::Setting& setting) { return std::make_unique<WinogradLaunch>(setting, variant); });
  }
};

}  // namespace

std::unique_ptr<Tactic> make_winograd_tactic(const Host& host) { return std::make_unique<WinogradTactic>(host); }

}  // namespace temper::cpu
