// Which of the Hopper kernel's tilings are worth considering, and how long each should take.
#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/kernels/hopper_gemm.h"

namespace temper::cuda {
namespace {

using Tiling = HopperGemm::Tiling;

double real(int64_t value) { return static_cast<double>(value); }

// The larger of two costs that overlap, and a little more when they are close.
double soft_maximum(double a, double b, double power) {
  return std::pow(std::pow(a, power) + std::pow(b, power), 1 / power);
}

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
    if (!HopperGemm(task, tiling).fits()) continue;
    // In a single round, the same stages with room for a second block are as good or better.
    Tiling roomier = tiling;
    roomier.blocks = 2;
    if (tiling.blocks > 1 || rounds > 1 || !HopperGemm(task, roomier).fits()) tilings.push_back(tiling);
    return;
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

// The constants of these estimates are a least-squares fit to 1,471 timings of 55 layers on an H200. On those layers,
// the tiling with the best estimate is 5% slower than the fastest on average, and the best of the first eight 0.5%.

int64_t HopperGemm::tile_count() const {
  return round_up(row_tiles(), tiling_.sharers) * column_tiles() * tiling_.split;
}

double HopperGemm::rounds() const {
  const int64_t resident = int64_t{task_.gpu.sm_count} * tiling_.blocks;
  // Large clusters leave some multiprocessors out, and so does keeping a block to one column of tiles.
  double processors = task_.gpu.sm_count * (tiling_.split > 2 ? 0.91 : 1);
  if (keeps_weights() && tile_count() > resident) {
    processors = real(std::max<int64_t>(resident / column_tiles(), 1) * column_tiles()) / tiling_.blocks;
  }
  return std::ceil(real(tile_count()) / processors);
}

double HopperGemm::step_cycles() const {
  const Tiling& t = tiling_;
  // A narrow product waits for shared memory, not for the tensor cores.
  const double products = real(t.taps * ceil_div(std::min(t.depth, product_.channels), 16) * t.rows / 64);
  const double multiply = 54 + products * std::max(t.columns / 2.0, 15 + t.columns / 4.0);

  // Where there is room beside the previous kernel, the first weights cost nothing.
  const double tile_steps = real(ceil_div(steps(), t.split));
  const double all_steps = tile_steps * rounds();
  const bool starts_early =
      2 * tile_count() <= int64_t{task_.gpu.sm_count} * t.blocks || (t.blocks > 1 && rounds() == 1);
  const double late_steps =
      (keeps_weights() ? tile_steps : all_steps) - (starts_early ? std::min<double>(t.stages, tile_steps) : 0);
  const double bytes = real(pixel_stage_bytes()) + real(weight_stage_bytes()) / t.sharers * late_steps / all_steps;
  const double copy = bytes / (95 - 42 * std::min(1.0, real(tile_count()) / task_.gpu.sm_count));
  return soft_maximum(multiply, copy, 4);
}

double HopperGemm::finish_cycles() const {
  const Tiling& t = tiling_;
  const int vector = std::min(product_.run_for(t.columns), task_.epilogue_width);
  const double cycles = 64 + t.rows * t.columns * (task_.epilogue_operations / 155 + 0.32 / vector) / t.split;
  // Operands for which there are no registers are fetched late, and waited for.
  const double wanted = product_.epilogue_activations * sum_registers() / 2.0 + t.columns / 8.0 + 16;
  const double shortfall = std::max(0.0, 1 - spare_registers() / wanted);
  return cycles * (1 + shortfall * (product_.epilogue_activations > 0 ? 1 : 0.1));
}

double HopperGemm::estimate_us() const {
  const Tiling& t = tiling_;
  const double loop = real(ceil_div(steps(), t.split)) * step_cycles();
  const double finish = finish_cycles();
  const double exchange = t.split > 1 ? 250 + t.rows * t.columns / 3.4 : 0;
  const bool overlaps = t.teams > 1 || t.blocks > 1;
  const double steady = overlaps ? std::max(loop, finish) + 0.42 * std::min(loop, finish) : loop + finish;
  const double work_us = ((rounds() - 1) * steady + loop + finish + exchange) / kCyclesPerUs;
  const bool shares_cache_lines = column_tiles() > 1 && (t.columns % 64 != 0 || product_.columns % 64 != 0);
  const double memory_us = traffic_us(task_.gpu, task_.traffic_bytes) * (shares_cache_lines ? 1.2 : 1);
  return kLaunchUs + (t.sharers > 1 ? 0.9 : 0) + soft_maximum(work_us, memory_us, 3);
}

Ints HopperGemm::traits() const {
  const Tiling& t = tiling_;
  return {t.rows, t.columns, t.teams * 4 + t.groups, t.taps, t.split * 4 + t.sharers, t.blocks};
}

}  // namespace temper::cuda
