// Which of the Hopper kernel's tilings are worth considering, and how long each should take.
#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/kernels/hopper_gemm.h"

namespace temper::cuda {
namespace {

using Tiling = HopperGemm::Tiling;

struct Crew {
  int rows;
  int groups;
  int teams;
};
constexpr std::array<Crew, 8> kCrews = {
    {{64, 1, 1}, {128, 2, 1}, {192, 3, 1}, {256, 2, 1}, {64, 1, 2}, {128, 1, 2}, {256, 1, 2}, {128, 2, 2}}};

// The widths that cover the columns with little waste. Narrow stores make long code, so they get narrow tiles.
std::vector<int> widths_for(const Task& task) {
  const int columns = task.product.columns;
  const int widest = task.epilogue_width == 1 ? 64 : 256;
  std::vector<int> widths;
  for (const int width : {16, 32, 48, 64, 96, 128, 144, 160, 192, 256}) {
    const int64_t covered = round_up(columns, width);
    const bool is_round = (width & (width - 1)) == 0 || width % 96 == 0;
    const bool is_tight = covered - columns < 16 || (is_round && covered * 4 <= int64_t{columns} * 5);
    if (width <= widest && is_tight) widths.push_back(width);
  }
  return widths;
}

int depth_for(int channels) {
  if (channels <= 16) return 16;
  return channels <= 32 || channels == 96 ? 32 : 64;
}

// Adds the tiling with as many stages as fit and are of use.
void add_with_stages(const Task& task, Tiling tiling, bool keeps_weights, std::vector<Tiling>& tilings) {
  const HopperGemm outline(task, tiling);
  const int64_t resident = int64_t{task.gpu.sm_count} * tiling.blocks;
  const int64_t rounds = tiling.split > 1 ? 1 : ceil_div(outline.row_tiles() * outline.column_tiles(), resident);
  const int64_t block_steps = ceil_div(outline.steps(), tiling.split) * rounds;
  if ((keeps_weights || tiling.teams > 1) && rounds == 1) return;
  if (keeps_weights && (outline.steps() > 32 || outline.column_tiles() * 8 > resident)) return;
  for (int64_t stages = std::min<int64_t>(block_steps, 16); stages >= std::min<int64_t>(block_steps, 3); --stages) {
    tiling.stages = static_cast<int>(stages);
    tiling.weight_slots = static_cast<int>(keeps_weights ? outline.steps() : stages);
    if (HopperGemm(task, tiling).fits()) return tilings.push_back(tiling);
  }
}

void add_forms(const Task& task, Tiling tiling, std::vector<Tiling>& tilings) {
  const HopperGemm outline(task, tiling);
  const int64_t tiles = outline.row_tiles() * outline.column_tiles();
  const int64_t processors = task.gpu.sm_count;
  for (tiling.blocks = 1; tiling.blocks <= (tiles > 2 * processors ? 4 : 2); ++tiling.blocks) {
    for (const int split : {1, 2, 3, 4, 6, 8}) {
      if (split > 1 && tiles * split > processors * tiling.blocks) break;
      Tiling divided = tiling;
      divided.split = split;
      add_with_stages(task, divided, false, tilings);
    }
    add_with_stages(task, tiling, true, tilings);
    if (tiling.blocks == 1 && 2 * tiles > processors && tiling.columns >= 128 && outline.steps() >= 4) {
      Tiling paired = tiling;
      paired.sharers = 2;
      add_with_stages(task, paired, false, tilings);
    }
  }
}

}  // namespace

std::vector<Tiling> HopperGemm::tilings(const Task& task) {
  std::vector<Tiling> tilings;
  for (const auto& [rows, groups, teams] : kCrews) {
    if (rows - 64 >= task.rows()) continue;
    for (const int columns : widths_for(task)) {
      Tiling tiling{rows, columns, depth_for(task.product.channels), groups, teams};
      add_forms(task, tiling, tilings);
      if (task.product.x.kernel == 1 || task.product.x.stride > 1) continue;
      tiling.taps = task.product.x.kernel;
      if (columns * tiling.taps > 400) tiling.depth = std::min(tiling.depth, 32);
      add_forms(task, tiling, tilings);
    }
  }
  return tilings;
}

double HopperGemm::estimate_us() const {
  const Tiling& t = tiling_;
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t blocks = round_up(row_tiles(), t.sharers) * column_tiles() * t.split;
  const int64_t processors = t.split > 2 ? task_.gpu.sm_count * 10 / 11 : task_.gpu.sm_count;
  const double tiles = real(ceil_div(blocks, processors));
  const double tile_steps = real(ceil_div(steps(), t.split));

  // In cycles, for one step. A narrow product waits for shared memory, not for the tensor cores.
  const double products = real(t.taps * ceil_div(std::min(t.depth, product_.channels), 16) * t.rows / 64);
  const double multiply = products * std::max(t.columns / 2.0, 18 + t.columns / 4.0);
  const bool has_weights_early = keeps_weights() || (tiles == 1 && t.stages >= tile_steps && t.blocks > 1);
  const double step_bytes = real(pixel_stage_bytes() + (has_weights_early ? 0 : weight_stage_bytes() / t.sharers));
  const double busy = std::min(1.0, real(blocks) / task_.gpu.sm_count);
  const double copy = step_bytes / (64 - 22 * busy);
  const double in_flight = t.stages * std::min<double>(t.blocks, tiles) - 1;
  const double latency = t.stages >= tile_steps * tiles ? 0 : 900 / std::max(in_flight, 1.0);
  const double step = std::pow(std::pow(multiply, 4) + std::pow(copy, 4) + std::pow(latency, 4), 0.25);

  const double elements = real(int64_t{t.rows} * t.columns);
  const double stores = elements / (3.0 * std::min(Product::run_for(t.columns), task_.epilogue_width));
  const double finish = 150 + std::max(elements * task_.epilogue_operations / 100, stores) / t.split;
  const double exchange = t.split > 1 ? 500 + elements / 8 : 0;
  const double loop = tile_steps * step;
  const bool overlaps = t.teams > 1 || t.blocks > 1;
  const double steady = overlaps ? std::max(loop, finish) + 0.15 * std::min(loop, finish) : loop + finish;
  const double work_us = ((tiles - 1) * steady + loop + finish + exchange) / kCyclesPerUs;
  const double memory_us = traffic_us(task_.gpu, task_.traffic_bytes);
  const double start_us = kLaunchUs + (t.blocks > 1 ? 0.7 : 1.2);
  return start_us + std::max(work_us, memory_us) + 0.1 * std::min(work_us, memory_us);
}

Ints HopperGemm::traits() const {
  const Tiling& t = tiling_;
  return {t.rows, t.columns, t.teams * 4 + t.groups, t.taps, t.split * 4 + t.sharers, t.blocks};
}

}  // namespace temper::cuda
