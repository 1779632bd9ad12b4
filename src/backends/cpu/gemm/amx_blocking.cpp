#include "backends/cpu/gemm/amx_blocking.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/simd/amx.h"

namespace temper::cpu {
namespace {

class TilePlanner {
 public:
  TilePlanner(const Host& host, const ConvGeometry& conv, const TileSteps& steps, int64_t row_bytes)
      : host_(host), conv_(conv), steps_(steps), row_bytes_(row_bytes) {}

  TileTasks plan() const {
    TileTasks best{.cycles = std::numeric_limits<double>::infinity()};
    const int64_t panels = ceil_div(conv_.output_channels / conv_.groups, kTileBlockSide);
    const int64_t most_parts = 2 * int64_t{host_.threads()};
    const int64_t fewest = cut_rows(1).boxes.parts;
    for (int64_t wanted = fewest; wanted < fewest + most_parts; ++wanted) {
      TileTasks tasks = cut_rows(wanted);
      for (int64_t parts = 1; parts <= std::min(panels, most_parts); ++parts) {
        tasks.panels = {panels, parts};
        estimate(tasks);
        if (tasks.cycles < best.cycles) best = tasks;
      }
    }
    return best;
  }

 private:
  static int64_t halo_of(const ConvAxis& axis) { return (axis.kernel - 1) * axis.dilation / axis.stride; }

  /// What each pixel of the output adds to a patch.
  int64_t pixel_bytes() const {
    const auto& [depth, height, width] = conv_.axes;
    return 2 * conv_.groups * steps_.channels * depth.kernel * std::min(height.stride, height.kernel) * width.stride;
  }

  int64_t bytes_of(const PixelBox& box) const {
    return (box.lines + halo_of(conv_.height())) * (box.pixels + halo_of(conv_.width())) * pixel_bytes();
  }

  /// Into at least `wanted` parts that fit, if there are rows for so many.
  TileTasks cut_rows(int64_t wanted) const {
    constexpr int64_t kLinesWorthTheirHalo = 8;
    const auto& [depth, height, width] = conv_.axes;
    TileTasks tasks{.planes = conv_.images * depth.output, .line_pixels = width.output};
    const int64_t wanted_each = ceil_div(wanted, tasks.planes);
    const int64_t pixel_limit = row_bytes_ / pixel_bytes();

    const int64_t least_lines = std::min(height.output, halo_of(height) == 0 ? 1 : kLinesWorthTheirHalo);
    const int64_t tiles = ceil_div(width.output, kTileBlockSide);
    const int64_t across =
        std::max(Partition::at_most(tiles, pixel_limit / (least_lines + halo_of(height)) / kTileBlockSide).parts,
                 ceil_div(wanted_each, height.output));
    tasks.box_pixels = std::min(width.output, ceil_div(tiles, across) * kTileBlockSide);
    const int64_t boxes_across = ceil_div(width.output, tasks.box_pixels);

    tasks.lines =
        Partition::at_most(height.output, pixel_limit / (tasks.box_pixels + halo_of(width)) - halo_of(height));
    tasks.lines.parts = std::clamp(ceil_div(wanted_each, boxes_across), tasks.lines.parts, height.output);
    const int64_t boxes = tasks.planes * tasks.lines.parts * boxes_across;
    tasks.boxes = Partition::at_most(boxes, row_bytes_ / bytes_of(tasks.largest_box()));
    tasks.boxes.parts = std::clamp(wanted, tasks.boxes.parts, boxes);
    return tasks;
  }

  void estimate(TileTasks& tasks) const {
    constexpr double kStepCycles = 100;   // For a block of four tiles, against 64 at the peak.
    constexpr double kBlockCycles = 400;  // To store it, and for its epilogue.
    constexpr double kTaskCycles = 1000;
    constexpr double kWeightBytesPerCycle = 5;
    constexpr double kRowBytesPerCycle = 10;
    const PixelBox box = tasks.largest_box();
    const auto boxes = static_cast<double>(tasks.boxes.largest());
    const auto panels = static_cast<double>(tasks.panels.largest());
    const int64_t rows = (box.lines - 1) * (box.pixels + halo_of(conv_.width())) + box.pixels;
    const double arithmetic = boxes * panels * static_cast<double>(ceil_div(rows, kTileSide)) / 2 *
                              (static_cast<double>(steps_.count) * kStepCycles + kBlockCycles);
    const double weight_bytes =
        panels * static_cast<double>(steps_.count * steps_.depth * kTileBlockSide) * sizeof(float);
    const double row_cycles = boxes * static_cast<double>(bytes_of(box)) / kRowBytesPerCycle;
    const int64_t column_parts = conv_.groups * tasks.panels.parts;
    const auto each = static_cast<double>(ceil_div(tasks.boxes.parts * column_parts, host_.threads()));

    tasks.weights_stay =
        weight_bytes * static_cast<double>(conv_.groups) <= static_cast<double>(host_.level2_bytes) / 3;
    tasks.threads_own_rows = !tasks.weights_stay || tasks.panels.parts == 1;
    const double first =
        std::max(arithmetic, weight_bytes / kWeightBytesPerCycle) + weight_bytes / kWeightBytesPerCycle / 4;
    const double later = tasks.weights_stay ? arithmetic : first;
    // A thread's consecutive tasks on the same boxes share their patches.
    const double row_loads = tasks.threads_own_rows ? std::ceil(each / static_cast<double>(column_parts)) : each;
    tasks.cycles = first + (each - 1) * later + row_loads * row_cycles + each * kTaskCycles;
    // Threads do not run at one speed, and smaller tasks let the faster ones take over more.
    if (host_.threads() > 1) tasks.cycles += 0.1 * later;
  }

  const Host& host_;
  const ConvGeometry& conv_;
  const TileSteps& steps_;
  int64_t row_bytes_;
};

}  // namespace

PixelBox TileTasks::box(int64_t index) const {
  const int64_t across = ceil_div(line_pixels, box_pixels);
  const int64_t first_pixel = index % across * box_pixels;
  const int64_t part = index / across % lines.parts;
  return {index / across / lines.parts, lines.begin(part), lines.size(part), first_pixel,
          std::min(box_pixels, line_pixels - first_pixel)};
}

TileTasks plan_tile_tasks(const Host& host, const ConvGeometry& conv, const TileSteps& steps, int64_t row_bytes) {
  return TilePlanner(host, conv, steps, row_bytes).plan();
}

}  // namespace temper::cpu
