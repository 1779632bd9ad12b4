// A block of tiles goes through three phases: the input transform, a matrix product for each position in a tile, and
// the output transform. Where the weights are small, each thread takes small blocks through all three within its own
// cache. Where they are large, the threads share the phases of large blocks, so that the weights are read seldom.
//
// Transformed weights are up to seven times the size of the originals. Where they would be large they are not stored,
// but made in the cache as they are needed, which is no slower than fetching them from memory.
//
// The transforms mix all the pixels of a tile. So a tile with a NaN, an infinity or a huge number that stands for a
// missing value is convolved directly, and that pixel reaches only the windows that hold it.
#include "backends/cpu/gemm/winograd_launch.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/gemm/panels.h"
#include "backends/cpu/gemm/tap_packing.h"
#include "backends/cpu/gemm/winograd_packing.h"

namespace temper::cpu {
namespace {

constexpr int kLargestSide = WinogradTiles::kLargestSide;
// The K block for weights that are transformed during a run. One line of positions then takes a quarter of L2.
constexpr int64_t kFreshDepth = 128;
constexpr int64_t kLongestRun = 8;

class WinogradLaunch final : public PackedLaunch {
 public:
  WinogradLaunch(const Setting& setting, const WindowPieces& pieces, const WinogradVariant& variant)
      : PackedLaunch(setting),
        pieces_(pieces),
        variant_(variant),
        transforms_(winograd_kernels(host_.instructions, pieces.rank(), variant.m)),
        conv_(*setting.problem.as<ConvProblem>(), setting.bindings),
        blocks_(Partition::at_most(tiles_.count(), variant.block_tiles)),
        zeros_(channels_),
        epilogue_(host_, setting.problem, setting.bindings, {run_tiles_ * variant.m * variant.m, columns_}, workspace_),
        table_(workspace_.add<const float*>(std::ssize(pieces.taps()) * variant.m, host_.threads())) {
    if (!variant.is_shared && conv_.groups == 1)
      blocks_.parts = std::min(blocks_.count, round_up(blocks_.parts, host_.threads()));
    const auto add = [&](int64_t channels) {
      // A transform writes whole vectors, so the last piece of a tile may overrun its channels.
      const int64_t row_stride = round_up(channels, 16);
      const int64_t stride = position_stride(checked_mul(blocks_.largest(), row_stride));
      return Transformed{workspace_.add<float>(stride * tiles_.positions(), variant.is_shared ? 1 : host_.threads()),
                         row_stride, stride};
    };
    inputs_ = add(depth_ - channels_ + round_up(channels_, kernels_.lanes));
    products_ = add(columns_);
    if (!variant.stores_weights)
      fresh_weights_ = workspace_.add<float>(fresh_panels_.largest() * tiles_.side() * fresh_stride_, host_.threads());
  }

 private:
  using Tile = WinogradTiles::Tile;
  using Pixels = std::array<const float*, size_t{kLargestSide} * kLargestSide>;

  /// [positions, tiles of a block, channels]
  struct Transformed {
    Region region;
    int64_t tile_stride = 0;
    int64_t position_stride = 0;
  };
  /// Some tiles of one group.
  struct Block {
    int64_t first_tile;
    int64_t tiles;
    int64_t first_column;
    const float* x;
    const float* weights;  ///< Transformed, if they are stored.
    const float* taps;
    float* inputs;
    float* products;
  };

  // Groups share their pixels, so they are neighbours.
  Block block_at(int64_t index, const float* x, const float* weights, void* workspace, int copy) const {
    const int64_t group = index % conv_.groups;
    const int64_t transformed = variant_.stores_weights ? tiles_.positions() * weight_stride_ : 0;
    return {blocks_.begin(index / conv_.groups),
            blocks_.size(index / conv_.groups),
            group * columns_,
            x + group * channels_,
            weights + group * transformed,
            weights + conv_.groups * transformed + group * tap_panels_.elements(),
            inputs_.region.in<float>(workspace, copy),
            products_.region.in<float>(workspace, copy)};
  }

  void transform_input(const Block& block, int64_t index) const {
    const Tile tile = tiles_.at(block.first_tile + index);
    Pixels pixels;
    for (int64_t piece = 0; piece < pieces_.count(); ++piece) {
      tiles_.find_inputs(tile, piece, block.x, zeros_.data(), pixels.data());
      transforms_.transform_input(pixels.data(), channels_, variant_.m * conv_.input_channels,
                                  block.inputs + index * inputs_.tile_stride + piece * channels_,
                                  inputs_.position_stride);
    }
  }

  /// Some panels' share of the products at one position.
  void multiply(const Block& block, int64_t task) const {
    const int64_t position = task / panel_groups_.parts;
    const int64_t part = task % panel_groups_.parts;
    const float* const weights = block.weights + position * weight_stride_;
    const float* const next = block.weights + (position + 1) % tiles_.positions() * weight_stride_;
    float* const products = block.products + position * products_.position_stride;
    for (int64_t panel = panel_groups_.begin(part), end = panel_groups_.end(part); panel < end; ++panel) {
      kernels_.multiply({.rows = {block.tiles, block.inputs + position * inputs_.position_stride, inputs_.tile_stride},
                         .depth = depth_,
                         .panel = weights + panels_.offset(panel),
                         .columns = panels_.columns(panel),
                         .to = {products + panels_.first_column(panel), products_.tile_stride},
                         .fetch_ahead = panel + 1 < panels_.count() ? panels_.slice(weights, panel + 1, 0, depth_)
                                                                    : panels_.slice(next, 0, 0, depth_)});
    }
  }

  /// A few panels' share of the products of some lines of positions, from the panels of all taps.
  void transform_and_multiply(const Block& block, int64_t task, float* fresh) const {
    const int64_t side = tiles_.side();
    const int64_t first_panel = fresh_panels_.begin(task / line_groups_.parts);
    const int64_t panels = fresh_panels_.size(task / line_groups_.parts);
    const int64_t first_line = line_groups_.begin(task % line_groups_.parts);
    const int64_t lines = line_groups_.size(task % line_groups_.parts);
    const auto tap_slice = [&](int64_t panel, int64_t tap, int64_t first, int64_t depth) {
      return tap_panels_.slice(block.taps, std::min(panel, panels_.count() - 1), tap * depth_ + first, depth);
    };
    for (int64_t part = 0; part < depths_.parts; ++part) {
      const int64_t first_k = depths_.begin(part);
      const int64_t depth = depths_.size(part);
      // Meanwhile the taps of the next part are fetched, in equal shares.
      const int64_t next_part = (part + 1) % depths_.parts;
      const Partition shares{depths_.size(next_part), std::max<int64_t>(1, lines * side / pieces_.taps_each())};
      for (int64_t i = 0; i < lines * side; ++i) {
        const int64_t position = first_line * side + i;
        const int64_t x = i % side;
        const int64_t share = i % shares.parts;
        const float* const inputs = block.inputs + position * inputs_.position_stride + first_k;
        float* const products = block.products + position * products_.position_stride;
        for (int64_t panel = first_panel; panel < first_panel + panels; ++panel) {
          float* const line = fresh + (panel - first_panel) * side * fresh_stride_;
          if (x == 0) {
            const int64_t width = panels_.width(panel);
            transforms_.transform_weight_line(tap_slice(panel, 0, first_k, 0).data(), depth_ * width, depth * width,
                                              static_cast<int>(position / side), line, fresh_stride_);
          }
          PanelGemm product{.rows = {block.tiles, inputs, inputs_.tile_stride},
                            .depth = depth,
                            .panel = line + x * fresh_stride_,
                            .columns = panels_.columns(panel),
                            .to = {products + panels_.first_column(panel), products_.tile_stride},
                            .accumulates = part > 0};
          if (i < pieces_.taps_each() * shares.parts) {
            product.fetch_ahead = tap_slice(next_part == 0 ? panel + panels : panel, i / shares.parts,
                                            depths_.begin(next_part) + shares.begin(share), shares.size(share));
          }
          kernels_.multiply(product);
        }
      }
    }
  }

  /// Whether a tile's results are finite and not huge. Every input of the tile contributes to every output channel, so
  /// checking one channel is enough.
  bool has_ordinary_products(const float* products) const {
    constexpr float kLargestOrdinary = 0x1p50F;
    bool is_ordinary = true;
    for (int position = 0; position < tiles_.positions(); ++position)
      is_ordinary &= std::abs(products[position * products_.position_stride]) < kLargestOrdinary;
    return is_ordinary;
  }

  void convolve_directly(const Block& block, const Tile& tile, std::span<const Destination> lines, int64_t pixels,
                         const float** table) const {
    Pixels inputs;
    for (int64_t line = 0; line < std::ssize(lines); ++line) {
      for (int64_t piece = 0; piece < pieces_.count(); ++piece) {
        tiles_.find_inputs(tile, piece, block.x, zeros_.data(), inputs.data());
        for (int tap = 0; tap < pieces_.taps_each(); ++tap) {
          const int64_t run = tap * pieces_.count() + piece;
          for (int64_t i = 0; i < pixels; ++i) {
            table[run * pixels + i] =
                pieces_.taps()[run] == kNoTap ? zeros_.data() : inputs[(line + tap / 3) * tiles_.side() + i + tap % 3];
          }
        }
      }
      tap_panels_.multiply(
          {.rows = {.count = pixels, .stride = pixels, .table = table, .taps = std::ssize(pieces_.taps())},
           .depth = channels_,
           .to = lines[line]},
          block.taps);
    }
  }

  /// Tiles that follow each other along their lines, which an epilogue can take together.
  struct Run {
    int64_t tiles = 0;
    int64_t lines = 0;
    int64_t pixels = 0;
    int64_t first_row = 0;
    std::array<Tile, kLongestRun> members;
  };

  Run run_from(int64_t first_tile, int64_t most) const {
    Run run;
    for (; run.tiles < most; ++run.tiles) {
      const Tile& tile = run.members[run.tiles] = tiles_.at(first_tile + run.tiles);
      const int64_t lines = tiles_.outputs_along(pieces_.down(), tile);
      if (run.tiles == 0) {
        run.lines = lines;
        run.first_row = tiles_.first_row(tile);
      } else if (lines != run.lines || tiles_.first_row(tile) != run.first_row + run.pixels * pixel_step_) {
        break;
      }
      run.pixels += tiles_.outputs_along(pieces_.across(), tile);
    }
    return run;
  }

  void transform_run(const Block& block, int64_t index, const Run& run, const Arguments& arguments, int thread) const {
    const auto corner_of = [&](int64_t line) {
      return Corner{0, run.first_row + line * line_step_, block.first_column};
    };
    std::array<Destination, kLargestSide - 2> starts;
    for (int64_t i = 0; i < run.lines; ++i)
      starts[i] = epilogue_.open(arguments, thread, corner_of(i), i * run.pixels, pixel_step_);
    auto places = starts;
    const std::span<Destination> lines = std::span(places).first(run.lines);
    for (int64_t member = 0; member < run.tiles; ++member) {
      const Tile& tile = run.members[member];
      const int64_t pixels = tiles_.outputs_along(pieces_.across(), tile);
      const float* products = block.products + (index + member) * products_.tile_stride;
      if (has_ordinary_products(products)) {
        transforms_.transform_output(products, products_.position_stride, columns_, lines, pixels);
      } else {
        convolve_directly(block, tile, lines, pixels, table_.in<const float*>(arguments.workspace, thread));
      }
      if (member + 1 == run.tiles) break;
      for (Destination& line : lines) line = line.at(pixels, 0);
    }
    const int64_t lines_together = pixel_step_ == 1 && line_step_ == run.pixels ? run.lines : 1;
    for (int64_t i = 0; i < run.lines; i += lines_together)
      epilogue_.close(arguments, thread, corner_of(i), starts[i], {lines_together * run.pixels, columns_}, pixel_step_);
  }

  void transform_outputs(const Block& block, int64_t first, int64_t end, const Arguments& arguments, int thread) const {
    while (first < end) {
      const Run run = run_from(block.first_tile + first, std::min(end - first, epilogue_.is_direct() ? 1 : run_tiles_));
      transform_run(block, first, run, arguments, thread);
      first += run.tiles;
    }
  }

  /// `for_each(count, body)` calls `body(item, thread)` for each item, and returns when all are done.
  template <class ForEach>
  void run_block(const Block& block, const Arguments& arguments, const ForEach& for_each) const {
    for_each(block.tiles, [&](int64_t tile, int /*thread*/) { transform_input(block, tile); });
    if (fresh_weights_) {
      for_each(fresh_panels_.parts * line_groups_.parts, [&](int64_t task, int thread) {
        transform_and_multiply(block, task, fresh_weights_->in<float>(arguments.workspace, thread));
      });
    } else {
      for_each(tiles_.positions() * panel_groups_.parts, [&](int64_t task, int /*thread*/) { multiply(block, task); });
    }
    const Partition outputs{block.tiles, parts_for_balance(1, block.tiles)};
    for_each(outputs.parts, [&](int64_t part, int thread) {
      transform_outputs(block, outputs.begin(part), outputs.end(part), arguments, thread);
    });
  }

  void compute(const float* x, const float* weights, const Arguments& arguments) const override {
    if (variant_.is_shared) {
      for (int64_t index = 0; index < blocks_.parts * conv_.groups; ++index) {
        run_block(block_at(index, x, weights, arguments.workspace, 0), arguments,
                  [&](int64_t count, const auto& body) { host_.pool.run(count, body); });
      }
      return;
    }
    host_.pool.run(blocks_.parts * conv_.groups, [&](int64_t index, int thread) {
      run_block(block_at(index, x, weights, arguments.workspace, thread), arguments,
                [&](int64_t count, const auto& body) {
                  for (int64_t item = 0; item < count; ++item) body(item, thread);
                });
    });
  }

  /// Into how many parts each of `count` tasks is cut, to give every thread a few.
  int64_t parts_for_balance(int64_t count, int64_t most) const {
    return variant_.is_shared ? std::min(most, ceil_div(4 * int64_t{host_.threads()}, count)) : 1;
  }

  // Inputs that do not stay in L2 are worth reading for more columns than a narrow panel has.
  Partition cut_fresh_panels() const {
    constexpr int64_t kColumns = 64;
    const int64_t input_bytes = blocks_.largest() * tiles_.positions() * depth_ * int64_t{sizeof(float)};
    if (input_bytes <= 2 * host_.level2_bytes) return {panels_.count(), panels_.count()};
    const int64_t parts = Partition::at_most(panels_.count(), kColumns / kernels_.panel_columns).parts;
    const int64_t for_threads = variant_.is_shared ? ceil_div(host_.threads(), tiles_.input_lines()) : 1;
    return {panels_.count(), std::min(panels_.count(), std::max(parts, for_threads))};
  }

  const WindowPieces& pieces_;
  WinogradVariant variant_;
  const GemmKernels& kernels_ = gemm_kernels(host_.instructions);
  const WinogradKernels& transforms_;
  ConvGeometry conv_;
  WinogradTiles tiles_{conv_, pieces_, variant_.m};
  int64_t line_step_ = tiles_.row_step(pieces_.down());
  int64_t pixel_step_ = tiles_.row_step(pieces_.across());
  // Of one group.
  int64_t channels_ = conv_.input_channels / conv_.groups;
  int64_t columns_ = conv_.output_channels / conv_.groups;
  int64_t depth_ = pieces_.count() * channels_;
  Panels panels_{kernels_, columns_, depth_};
  Panels tap_panels_{kernels_, columns_, pieces_.taps_each() * depth_};
  int64_t weight_stride_ = position_stride(panels_.elements());
  Partition panel_groups_{panels_.count(), parts_for_balance(tiles_.positions(), panels_.count())};
  // The sums of a run stay in L1.
  int64_t run_tiles_ = std::clamp<int64_t>(6144 / (columns_ * variant_.m * variant_.m), 1, kLongestRun);
  Partition blocks_;
  std::vector<float> zeros_;
  BoundEpilogue epilogue_;
  Region table_;
  Transformed inputs_;
  Transformed products_;
  // For weights that are not stored transformed.
  Partition depths_ = Partition::at_most(depth_, kFreshDepth);
  Partition fresh_panels_ = cut_fresh_panels();
  Partition line_groups_{tiles_.input_lines(), parts_for_balance(2 * fresh_panels_.parts, tiles_.input_lines())};
  int64_t fresh_stride_ = position_stride(depths_.largest() * kernels_.panel_columns);
  std::optional<Region> fresh_weights_;
};

}  // namespace

std::unique_ptr<Launch> make_winograd_launch(const PackedLaunch::Setting& setting, const WindowPieces& pieces,
                                             const WinogradVariant& variant) {
  return std::make_unique<WinogradLaunch>(setting, pieces, variant);
}

}  // namespace temper::cpu
