// 3x3 convolutions of bytes by Winograd's F(2 x 2, 3 x 3), in 16-bit integers, which is exact.
//
// Without VNNI, a processor multiplies pairs of i16 as fast as it does bytes, so the method's 2.25 times fewer
// multiplications are all gain. A direct INT8 convolution would be slower there than Winograd's method in f32.
#include <algorithm>
#include <array>

#include "backends/cpu/gemm/conv_geometry.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/panels.h"
#include "backends/cpu/gemm/quads.h"
#include "backends/cpu/gemm/winograd_packing.h"
#include "backends/cpu/simd/integer_winograd.h"
#include "backends/cpu/tactics.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace integer_winograd {
namespace {

constexpr int kSide = IntegerWinogradKernels::kSide;
constexpr int kPositions = IntegerWinogradKernels::kPositions;
constexpr int kWindow = 3;
constexpr int kQuadBytes = 4;
/// Four times the largest sum must fit an i32.
constexpr int64_t kMostChannels = (int64_t{1} << 29) / (kWindow * kWindow * 255 * 128);

/// The transformed weights: for each position, panels whose elements are pairs of i16.
struct WeightLayout {
  int64_t outputs;
  int64_t channels;
  Panels panels;
  int64_t stride = position_stride(panels.elements());

  /// `w` is in quads.
  WeightLayout(const GemmKernels& kernels, const BoundView& w)
      : outputs(w.shape[0]), channels(kQuadBytes * w.size_from_end(1)), panels(kernels, outputs, channels / 2) {}

  /// Calls `visit(offset of the first tap in the weights, offset of the first position in i16)` for each window.
  template <class Visit>
  void for_each_window(int64_t panel, const Visit& visit) const {
    const int64_t width = panels.width(panel);
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t packed = 2 * (panels.offset(panel) + channel / 2 * width) + channel % 2;
      const int64_t plain = panels.first_column(panel) * kWindow * kWindow * channels + channel;
      for (int64_t column = 0; column < panels.columns(panel); ++column)
        visit(plain + column * kWindow * kWindow * channels, packed + 2 * column);
    }
  }
};

std::array<int, kSide> spread(int a, int b, int c) { return {2 * a, a + b + c, a - b + c, 2 * c}; }
std::array<int, kWindow> gathered(int a, int b, int c, int d) { return {a / 2, (b - c) / 2, d / 2}; }

void pack_panel(const WeightLayout& layout, int64_t panel, const int8_t* from, int16_t* to) {
  if (layout.panels.columns(panel) != layout.panels.width(panel)) {
    for (int position = 0; position < kPositions; ++position)
      std::fill_n(to + 2 * (position * layout.stride + layout.panels.offset(panel)),
                  layout.channels * layout.panels.width(panel), 0);
  }
  layout.for_each_window(panel, [&](int64_t plain, int64_t packed) {
    const auto tap = [&](int y, int x) { return from[plain + (y * kWindow + x) * layout.channels]; };
    std::array<std::array<int, kSide>, kWindow> lines;
    for (int y = 0; y < kWindow; ++y) lines[y] = spread(tap(y, 0), tap(y, 1), tap(y, 2));
    for (int x = 0; x < kSide; ++x) {
      const std::array<int, kSide> column = spread(lines[0][x], lines[1][x], lines[2][x]);
      for (int y = 0; y < kSide; ++y)
        to[packed + 2 * layout.stride * (y * kSide + x)] = static_cast<int16_t>(column[y]);
    }
  });
}

void unpack_panel(const WeightLayout& layout, int64_t panel, const int16_t* from, int8_t* to) {
  layout.for_each_window(panel, [&](int64_t plain, int64_t packed) {
    const auto at = [&](int y, int x) { return from[packed + 2 * layout.stride * (y * kSide + x)]; };
    std::array<std::array<int, kWindow>, kSide> lines;
    for (int y = 0; y < kSide; ++y) lines[y] = gathered(at(y, 0), at(y, 1), at(y, 2), at(y, 3));
    for (int x = 0; x < kWindow; ++x) {
      const std::array<int, kWindow> column = gathered(lines[0][x], lines[1][x], lines[2][x], lines[3][x]);
      for (int y = 0; y < kWindow; ++y)
        to[plain + (y * kWindow + x) * layout.channels] = static_cast<int8_t>(column[y]);
    }
  });
}

Packing packing_for(const Host& host) {
  const GemmKernels& kernels = gemm_kernels(host.instructions);
  const auto measure = [&kernels](const BoundView& w) {
    return checked_mul(kPositions, WeightLayout(kernels, w).stride);
  };
  const auto pack = [&host, &kernels](const BoundView& w, const float* from, float* to) {
    const WeightLayout layout(kernels, w);
    host.pool.run(layout.panels.count(), [&](int64_t panel, int /*thread*/) {
      pack_panel(layout, panel, reinterpret_cast<const int8_t*>(from), reinterpret_cast<int16_t*>(to));
    });
  };
  const auto unpack = [&kernels](const BoundView& w, const void* packed, void* to) {
    const WeightLayout layout(kernels, w);
    for (int64_t panel = 0; panel < layout.panels.count(); ++panel)
      unpack_panel(layout, panel, static_cast<const int16_t*>(packed), static_cast<int8_t*>(to));
  };
  return {.name = "integer winograd", .measure = measure, .pack = pack, .unpack = unpack};
}

int64_t tiles_along(const ConvAxis& axis) { return ceil_div(axis.output, 2); }
int64_t count_tiles(const ConvGeometry& conv) {
  return conv.images * tiles_along(conv.height()) * tiles_along(conv.width());
}

/// A task takes a block of tiles through all three phases, for some panels.
class WinogradLaunch final : public PackedLaunch {
 public:
  WinogradLaunch(const Setting& setting, int64_t block_tiles)
      : PackedLaunch(setting),
        conv_(*setting.problem.as<ConvProblem>(), setting.bindings),
        layout_(kernels_, BoundView(GemmOperands::of(setting.problem).w, setting.bindings)),
        blocks_(Partition::at_most(count_tiles(conv_), block_tiles)),
        panel_parts_(cut_panels()),
        most_columns_(round_up(panel_parts_.largest() * kernels_.panel_columns, kRowMultiple)),
        zeros_(layout_.channels),
        epilogue_(host_, setting.problem, setting.bindings, {kSide * blocks_.largest(), most_columns_}, workspace_),
        inputs_(add_phase(round_up(layout_.channels, kRowMultiple) / 2)),
        products_(add_phase(most_columns_)) {}

 private:
  static constexpr int64_t kRowMultiple = IntegerWinogradKernels::kRowMultiple;

  /// [positions, tiles of a block, row], in elements of four bytes.
  struct Phase {
    Region region;
    int64_t tile_stride = 0;
    int64_t position_stride = 0;
  };
  /// Of a tile's first output.
  struct Place {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  /// So that the products stay in L2, and a few blocks still give every thread equal work.
  Partition cut_panels() const {
    constexpr int64_t kEnoughTasksEach = 4;
    const int64_t column_bytes = kPositions * std::max<int64_t>(1, blocks_.largest()) * int64_t{sizeof(int32_t)};
    Partition parts =
        Partition::at_most(layout_.panels.count(), host_.level2_bytes / column_bytes / kernels_.panel_columns);
    const auto is_even = [&](int64_t tasks) {
      return tasks % host_.threads() == 0 || tasks > kEnoughTasksEach * host_.threads();
    };
    while (parts.parts < parts.count && !is_even(parts.parts * blocks_.parts)) ++parts.parts;
    return parts;
  }

  Phase add_phase(int64_t row) {
    const int64_t stride = position_stride(blocks_.largest() * row);
    return {workspace_.add<float>(kPositions * stride, host_.threads()), row, stride};
  }

  Place place_of(int64_t tile) const {
    const int64_t line = tile / tiles_along(conv_.width());
    return {line / tiles_along(conv_.height()), 2 * (line % tiles_along(conv_.height())),
            2 * (tile % tiles_along(conv_.width()))};
  }

  /// Calls `visit(place, first, count)` for each stretch of the block's tiles that lies in one line.
  template <class Visit>
  void for_each_stretch(int64_t block, const Visit& visit) const {
    for (int64_t first = 0, count = 0; first < blocks_.size(block); first += count) {
      const Place place = place_of(blocks_.begin(block) + first);
      count = std::min(blocks_.size(block) - first, tiles_along(conv_.width()) - place.x / 2);
      visit(place, first, count);
    }
  }

  void transform_inputs(int64_t block, const uint8_t* x, float* inputs) const {
    const ConvAxis& height = conv_.height();
    const ConvAxis& width = conv_.width();
    for_each_stretch(block, [&](const Place& place, int64_t first, int64_t count) {
      for (int64_t tile = 0; tile < count; ++tile) {
        const uint8_t* pixels[kPositions];
        for (int position = 0; position < kPositions; ++position) {
          const int64_t y = height.source(place.y, position / kSide);
          const int64_t column = width.source(place.x + 2 * tile, position % kSide);
          pixels[position] = height.contains(y) && width.contains(column)
                                 ? x + ((place.image * height.input + y) * width.input + column) * layout_.channels
                                 : zeros_.data();
        }
        transforms_.transform_input(pixels, layout_.channels,
                                    reinterpret_cast<int16_t*>(inputs + (first + tile) * inputs_.tile_stride),
                                    2 * inputs_.position_stride);
      }
    });
  }

  void multiply(int64_t tiles, int64_t part, const float* inputs, const float* weights, float* products) const {
    const Panels& panels = layout_.panels;
    const int64_t depth = layout_.channels / 2;
    const int64_t first = panel_parts_.begin(part);
    const int64_t end = panel_parts_.end(part);
    for (int position = 0; position < kPositions; ++position) {
      const float* own = weights + position * layout_.stride;
      const float* next = weights + (position + 1) % kPositions * layout_.stride;
      for (int64_t panel = first; panel < end; ++panel) {
        float* to = products + position * products_.position_stride + (panel - first) * kernels_.panel_columns;
        kernels_.multiply_i16_pairs({.rows = {tiles, inputs + position * inputs_.position_stride, inputs_.tile_stride},
                                     .depth = depth,
                                     .panel = own + panels.offset(panel),
                                     .columns = panels.width(panel),
                                     .to = {to, products_.tile_stride},
                                     .fetch_ahead = panel + 1 < end ? panels.slice(own, panel + 1, 0, depth)
                                                                    : panels.slice(next, first, 0, depth)});
      }
    }
  }

  void transform_outputs(int64_t block, int64_t part, const float* products, const Arguments& arguments,
                         int thread) const {
    const int64_t first_column = layout_.panels.first_column(panel_parts_.begin(part));
    const int64_t columns = layout_.panels.first_column(panel_parts_.end(part)) - first_column;
    const int64_t width = conv_.width().output;
    for_each_stretch(block, [&](const Place& place, int64_t first, int64_t count) {
      const Corner corner{0, (place.image * conv_.height().output + place.y) * width + place.x, first_column};
      const Destination upper = epilogue_.open(arguments, thread, corner);
      for (int64_t tile = 0; tile < count; ++tile) {
        transforms_.transform_output(
            reinterpret_cast<const int32_t*>(products + (first + tile) * products_.tile_stride),
            products_.position_stride, columns, reinterpret_cast<int32_t*>(upper.at(2 * tile, 0).data),
            upper.row_stride, 2 * count * upper.row_stride);
      }
      const TileSize line{std::min(2 * count, width - place.x), columns};
      epilogue_.close(arguments, thread, corner, upper, line);
      if (place.y + 1 < conv_.height().output)
        epilogue_.close(arguments, thread, {0, corner.row + width, first_column}, upper.at(2 * count, 0), line);
    });
  }

  void compute(const float* x, const float* weights, const Arguments& arguments) const override {
    host_.pool.run(blocks_.parts * panel_parts_.parts, [&](int64_t task, int thread) {
      poll_interruption();
      const int64_t block = task / panel_parts_.parts;
      const int64_t part = task % panel_parts_.parts;
      auto* const inputs = inputs_.region.in<float>(arguments.workspace, thread);
      auto* const products = products_.region.in<float>(arguments.workspace, thread);
      transform_inputs(block, reinterpret_cast<const uint8_t*>(x), inputs);
      multiply(blocks_.size(block), part, inputs, weights, products);
      transform_outputs(block, part, products, arguments, thread);
    });
  }

  const GemmKernels& kernels_ = gemm_kernels(host_.instructions);
  const IntegerWinogradKernels& transforms_ = integer_winograd_kernels(host_.instructions);
  ConvGeometry conv_;
  WeightLayout layout_;
  Partition blocks_;
  Partition panel_parts_;
  int64_t most_columns_;
  std::vector<uint8_t> zeros_;
  BoundEpilogue epilogue_;
  Phase inputs_;
  Phase products_;
};

double estimate_us(const Host& host, const ConvGeometry& conv, int64_t block_tiles) {
  // A lane takes a pair in each step, and a step takes two instructions.
  constexpr double kChannelsPerStep = 2;
  const int64_t lanes = gemm_kernels(host.instructions).lanes;
  const auto in = static_cast<double>(conv.input_channels);
  const auto out = static_cast<double>(round_up(conv.output_channels, lanes));
  const Partition blocks = Partition::at_most(count_tiles(conv), block_tiles);
  const double rows = static_cast<double>(blocks.count) * kPositions;
  const double arithmetic = rows * (in / kChannelsPerStep + 8) * out / multiply_adds_per_cycle(host);
  const double transforms = rows * (in / 2 + out) / static_cast<double>(lanes) * 2;
  const double weight_bytes = kPositions * in * out * sizeof(int16_t);
  const double rereads =
      weight_bytes > static_cast<double>(host.level2_bytes) / 2 ? static_cast<double>(blocks.parts) : 0;
  const double loads = weight_bytes / kMemoryBytesPerCycle + rereads * weight_bytes / kSharedCacheBytesPerCycle;
  return (std::max(arithmetic, loads) + std::min(arithmetic, loads) / 4 + transforms) / kCyclesPerUs / host.threads();
}

class WinogradTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "integer_winograd"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    // With fewer, weights that are 3.6 times as large take as long to fetch as the method saves.
    constexpr int64_t kLeastTiles = 24;
    if (!is_candidate(problem)) return {};
    if (const std::string_view obstacle = find_obstacle(problem); !obstacle.empty())
      return Proposal::decline(std::string(obstacle));
    // NEON takes four instructions for a pair, where SDOT takes one for a quad.
    if (host_.instructions == InstructionSet::kBaseline && has_int8_dot(host_.instructions))
      return Proposal::decline("Arm's dot product is faster");
    const ConvGeometry conv(*problem.as<ConvProblem>(), context.typical);
    if (count_tiles(conv) < kLeastTiles) return Proposal::decline("there are too few pixels");
    Proposal proposal;
    for (const int64_t block_tiles : {18, 54})
      proposal.candidates.push_back({text("block={}", block_tiles), estimate_us(host_, conv, block_tiles)});
    return proposal;
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    if (!is_candidate(problem) || !find_obstacle(problem).empty())
      fail(Code::kUnsupported, "{} does not take this {}", name(), problem.kind());
    const auto quads = std::make_shared<const Problem>(*in_quads(problem));  // The kernel keeps it alive.
    return make_packed_kernel(
        host_, *quads, context, packing_for(host_),
        [quads, tiles = config_value(config, "block", 1, 1024)](const WinogradLaunch::Setting& setting) {
          return std::make_unique<WinogradLaunch>(setting, tiles);
        });
  }

 private:
  static bool is_candidate(const Problem& problem) {
    const auto* conv = problem.as<ConvProblem>();
    return conv != nullptr && is_integer(conv->x.dtype) && !conv->is_transposed && conv->groups == 1 &&
           conv->window.strides == Ints{1, 1} && conv->window.dilations == Ints{1, 1} && conv->w.shape[1] == kWindow &&
           conv->w.shape[2] == kWindow;
  }

  static std::string_view find_obstacle(const Problem& problem) {
    if (!in_quads(problem)) return "it needs u8 times constant i8, with a multiple of four channels";
    const int64_t channels = problem.as<ConvProblem>()->w.shape.back().value();
    return channels == 0 || channels > kMostChannels ? "its sums would not be exact with that many channels" : "";
  }
};

}  // namespace
}  // namespace integer_winograd

std::unique_ptr<Tactic> make_integer_winograd_tactic(const Host& host) {
  return std::make_unique<integer_winograd::WinogradTactic>(host);
}

}  // namespace temper::cpu
