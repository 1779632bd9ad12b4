// Which tilings of an inverted bottleneck are worth considering, and how long each should take.
#include <algorithm>
#include <cmath>

#include "backends/cuda/kernels/inverted_bottleneck.h"

namespace temper::cuda {
namespace {

using BottleneckTiling = BottleneckScheme::Tiling;

/// Those of `sizes` that cover `length` with little waste.
std::vector<int> covering(int64_t length, std::initializer_list<int> sizes) {
  std::vector<int> result;
  for (const int size : sizes)
    if (result.empty() || round_up(length, size) * 6 <= length * 7) result.push_back(size);
  return result;
}

/// For each element. A bias costs nothing, and a clamp takes pairs.
double finishing_instructions(const Bottleneck& layers, size_t layer) {
  return std::max(1.7 * (layers.epilogue_operations.at(layer) - 4), 1.5);
}

/// The strips follow from the rest: those that take the fewest instructions, and fit.
std::optional<BottleneckTiling> with_best_strips(const Bottleneck& layers, BottleneckTiling tiling) {
  constexpr int kLargestStrip = 16;
  std::optional<BottleneckTiling> best;
  double fewest = 0;
  for (const int height : {1, 2, 4, 7}) {
    for (const int width : {1, 2, 4, 7, 8}) {
      if (tiling.height % height != 0 || tiling.width % width != 0 || height * width > kLargestStrip) continue;
      tiling.strip_height = height;
      tiling.strip_width = width;
      const BottleneckScheme scheme(layers, tiling);
      if (!scheme.fits() || (best && scheme.convolving_instructions() >= fewest)) continue;
      best = tiling;
      fewest = scheme.convolving_instructions();
    }
  }
  return best;
}

void add_bottleneck_forms(const Bottleneck& layers, BottleneckTiling tiling, std::vector<Option>& options) {
  const int64_t chunks = BottleneckScheme(layers, tiling).chunks();
  const int64_t tiles =
      layers.images * ceil_div(layers.output_height, tiling.height) * ceil_div(layers.output_width, tiling.width);
  const int64_t processors = layers.gpu.sm_count;
  for (tiling.splits = 1; tiling.splits <= chunks; ++tiling.splits) {
    if (tiling.splits > 1 && tiles * tiling.splits > (layers.project ? 2 : 8) * processors) break;
    const int64_t block_chunks = ceil_div(chunks, tiling.splits);
    if (ceil_div(chunks, block_chunks) != tiling.splits) continue;
    // The most blocks that fit, of those that are of use. One more leaves room for the next kernel to start.
    std::optional<BottleneckTiling> found;
    const int64_t wanted = std::min<int64_t>(ceil_div(tiles * tiling.splits, processors) + 1, 32 / tiling.warps);
    for (tiling.blocks = static_cast<int>(wanted); tiling.blocks >= 1 && !found; --tiling.blocks) {
      for (tiling.stages = static_cast<int>(std::min<int64_t>(block_chunks, 3));
           !found && tiling.stages >= std::min<int64_t>(block_chunks, 2); --tiling.stages)
        found = with_best_strips(layers, tiling);
    }
    if (!found) continue;
    options.push_back({{config_of(*found), BottleneckScheme(layers, *found).estimate_us()},
                       {found->height * 64 + found->width, found->chunk, found->warps}});
  }
}

}  // namespace

std::vector<Option> BottleneckScheme::options(const Bottleneck& layers) {
  const bool is_line = layers.depthwise.rank == 1;
  const std::vector<int> widths = is_line ? covering(layers.output_width, {16, 32, 48, 64, 96, 128, 192})
                                          : covering(layers.output_width, {4, 7, 8, 14, 16, 28});
  std::vector<Option> options;
  for (const int height : covering(layers.output_height, {1, 2, 4, 7, 8, 14, 16})) {
    for (const int width : widths) {
      // A tile and its transpose take the same time.
      if ((height > width && layers.output_height <= 2 * layers.output_width) ||
          (height * width < 7 && width < widths.back()))
        continue;
      for (const int chunk : covering(layers.depthwise.groups, {16, 32, 48, 64, 96, 128})) {
        for (const int warps : {4, 8, 16})
          add_bottleneck_forms(layers, {.height = height, .width = width, .chunk = chunk, .warps = warps}, options);
      }
    }
  }
  return options;
}

// The constants were fitted on an H200 to MobileNetV2's blocks at batches 1 and 32, where most estimates are within
// 15%.

double BottleneckScheme::convolving_instructions() const {
  if (!layers_.convolves()) return 0;
  const Tiling& t = tiling_;
  const Gemm& depthwise = layers_.depthwise;
  const int strip = t.strip_height * t.strip_width;
  const auto rounds = static_cast<double>(ceil_div(tile_pixels() / strip, threads() / (t.chunk / 2)));
  return rounds * (40 + 3 * depthwise.y.patch(t.strip_height) * depthwise.x.patch(t.strip_width) + depthwise.taps() +
                   2 * strip * (depthwise.taps() + finishing_instructions(layers_, 1)));
}

double BottleneckScheme::estimate_us() const {
  const Tiling& t = tiling_;
  const auto number = [](int64_t value) { return static_cast<double>(value); };
  const auto multiplying = [&](const Product& p) {
    return number(p.steps * (10 * p.warp_slabs * p.warp_groups + 6 * (p.warp_slabs + p.warp_groups)));
  };
  // Instructions of a warp.
  const double per_chunk = 70 + multiplying(expansion_) +
                           number(expansion_.sums()) * finishing_instructions(layers_, 0) + convolving_instructions() +
                           multiplying(projection_) + number(weight_bytes()) / threads() / 3;
  const double input_bytes = 2.0 * window_height_ * window_width_ *
                             (layers_.expand ? layers_.expand->channels : number(block_chunks() * t.chunk));
  const double issued = 200 + number(block_chunks()) * per_chunk + 1.5 * input_bytes / threads() +
                        number(projection_.sums()) * (layers_.epilogue_operations[2] + 3);
  // Cycles of a block.
  const double exchanging = partial_bytes() > 0 ? 300 + number(partial_bytes()) / 14 : 0;
  const double chunk_latency = layers_.expand ? 150 + 25 * number(expansion_.steps) : 700;
  const double waiting = 250 + 45 * t.warps + number(block_chunks()) * chunk_latency + exchanging;
  const double loading = (input_bytes + number(block_chunks() * weight_bytes())) / 60;

  const int64_t blocks =
      layers_.images * ceil_div(layers_.output_height, t.height) * ceil_div(layers_.output_width, t.width) * t.splits;
  // Large clusters leave some multiprocessors out.
  const bool has_large_clusters = layers_.project && t.splits > 2;
  const int64_t each = ceil_div(blocks, std::max(layers_.gpu.sm_count * (has_large_clusters ? 9 : 10) / 10, 1));
  const double busy = number(each) * std::hypot(issued * t.warps / 4, loading);
  const double waves = each < int64_t{2} * t.blocks ? number(ceil_div(each, t.blocks)) : number(each) / t.blocks;
  const double serial = waves * (waiting + issued * std::max(2.0, t.warps / 4.0 + 0.7));
  const double work_us = std::hypot(busy, serial) / layers_.gpu.cycles_per_us();
  return 0.5 * kLaunchUs + std::hypot(work_us, traffic_us(layers_.gpu, layers_.traffic_bytes));
}

}  // namespace temper::cuda
