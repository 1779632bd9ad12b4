// Which of the Hopper kernel's tilings are worth considering, and how long each should take.
#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "backends/cuda/kernels/hopper_gemm.h"

namespace temper::cuda {
namespace {

using Tiling = HopperGemm::Tiling;

double real(int64_t value) { return static_cast<double>(value); }

struct TileLayout {
  int m;
  int warpgroups;
  int ping_pong;
};
constexpr std::array<TileLayout, 8> kTileLayouts = {
    {{64, 1, 1}, {128, 2, 1}, {192, 3, 1}, {256, 2, 1}, {64, 1, 2}, {128, 1, 2}, {256, 1, 2}, {128, 2, 2}}};
// A warpgroup that pools has two slabs.
constexpr std::array<TileLayout, 4> kPoolingLayouts = {{{128, 1, 1}, {256, 2, 1}, {128, 1, 2}, {256, 2, 2}}};

// The widths that cover the columns with little waste. Narrow stores make long code, so they get narrow tiles.
std::vector<int> widths_for(const GemmWorkload& work) {
  const int columns = work.gemm.columns;
  const int granule = work.pool ? 32 : HopperGemm::n_granule(work.gemm);
  const int widest = work.epilogue_width == 1 ? 64 : 256;
  std::vector<int> widths;
  for (const int width : {16, 32, 48, 64, 96, 128, 144, 160, 192, 256}) {
    const int64_t covered = round_up(columns, width);
    const bool is_round = (width & (width - 1)) == 0 || width % 96 == 0;
    const bool is_tight = covered - columns < granule || (is_round && covered * 4 <= int64_t{columns} * 5);
    if (width <= widest && width % granule == 0 && is_tight) widths.push_back(width);
  }
  return widths;
}

int row_bytes_for(int channel_bytes) {
  if (channel_bytes <= 32) return 32;
  return channel_bytes <= 64 || channel_bytes == 192 ? 64 : 128;
}

// How many taps may share a load: a whole line of the kernel, or part of a long one.
std::vector<int> shared_taps_for(const ConvAxis& x) {
  constexpr int kMostTaps = 32;
  constexpr int kShortLine = 8;
  std::vector<int> counts;
  if (x.kernel == 1 || x.stride > 1) return counts;
  if (x.kernel <= kMostTaps) counts.push_back(x.kernel);
  int part = kShortLine;
  while (x.kernel % part != 0) --part;
  if (part > 1 && part < x.kernel) counts.push_back(part);
  return counts;
}

// Adds the tiling with as many stages as fit and are of use.
void add_with_stages(const GemmWorkload& work, Tiling tiling, bool is_b_resident, std::vector<Tiling>& tilings) {
  const HopperGemm outline(work, tiling);
  const int64_t resident = int64_t{work.gpu.sm_count} * tiling.blocks;
  const int64_t rounds = tiling.split_k > 1 ? 1 : ceil_div(outline.m_tiles() * outline.n_tiles(), resident);
  const int64_t block_steps = ceil_div(outline.steps(), tiling.split_k) * rounds;
  if ((is_b_resident || tiling.ping_pong > 1) && rounds == 1) return;
  if (is_b_resident && (outline.steps() > 32 || outline.n_tiles() * 8 > resident)) return;
  for (int64_t stages = std::min<int64_t>(block_steps, 16); stages >= std::min<int64_t>(block_steps, 3); --stages) {
    tiling.stages = static_cast<int>(stages);
    tiling.b_stages = static_cast<int>(is_b_resident ? outline.steps() : stages);
    if (!HopperGemm(work, tiling).fits()) continue;
    // In a single round, the same stages with room for a second block are as good or better.
    Tiling roomier = tiling;
    roomier.blocks = 2;
    if (tiling.blocks > 1 || rounds > 1 || !HopperGemm(work, roomier).fits()) tilings.push_back(tiling);
    return;
  }
}

void add_forms(const GemmWorkload& work, Tiling tiling, std::vector<Tiling>& tilings) {
  const HopperGemm outline(work, tiling);
  const int64_t tiles = outline.m_tiles() * outline.n_tiles();
  const int64_t processors = work.gpu.sm_count;
  for (tiling.blocks = 1; tiling.blocks <= (tiles > 2 * processors ? 4 : 2); ++tiling.blocks) {
    for (const int split : {1, 2, 3, 4, 6, 8}) {
      if (split > 1 && tiles * split > processors * tiling.blocks) break;
      Tiling divided = tiling;
      divided.split_k = split;
      add_with_stages(work, divided, false, tilings);
    }
    add_with_stages(work, tiling, true, tilings);
    if (tiling.blocks == 1 && 2 * tiles > processors && tiling.n >= 128 && outline.steps() >= 4) {
      Tiling paired = tiling;
      paired.multicast = 2;
      add_with_stages(work, paired, false, tilings);
    }
  }
}

}  // namespace

std::vector<Tiling> HopperGemm::tilings(const GemmWorkload& work) {
  std::vector<Tiling> tilings;
  const Gemm& gemm = work.gemm;
  const int k = row_bytes_for(work.channel_bytes()) / gemm.element_bytes();
  using Layouts = std::span<const TileLayout>;
  for (const auto& [m, warpgroups, ping_pong] : work.pool ? Layouts(kPoolingLayouts) : Layouts(kTileLayouts)) {
    if (m - 64 >= work.rows()) continue;
    for (const int n : widths_for(work)) {
      add_forms(work, {m, n, k, warpgroups, ping_pong}, tilings);
      for (const int taps : shared_taps_for(gemm.x)) {
        const bool is_long_step = n * taps * (gemm.mma.is_split ? 2 : 1) > 400;
        const int short_k = std::min(k, 64 / gemm.element_bytes());
        add_forms(work, {m, n, is_long_step ? short_k : k, warpgroups, ping_pong, taps}, tilings);
      }
    }
  }
  return tilings;
}

// For 16-bit GEMMs of one group, the constants of these estimates are a least-squares fit to 1,471 timings of 55 layers
// on an H200. On those layers, the tiling with the best estimate is 5% slower than the fastest on average, and the best
// of the first eight 0.5%.

double HopperGemm::rounds() const {
  const int64_t resident = int64_t{work_.gpu.sm_count} * tiling_.blocks;
  // Large clusters leave some multiprocessors out, and so does keeping a block to one tile along N.
  double processors = work_.gpu.sm_count * (tiling_.split_k > 2 ? 0.91 : 1);
  if (is_b_resident() && tile_count() > resident) {
    processors = real(std::max<int64_t>(resident / n_tiles(), 1) * n_tiles()) / tiling_.blocks;
  }
  return std::ceil(real(tile_count()) / processors);
}

double HopperGemm::multiply_cycles() const {
  const Tiling& t = tiling_;
  const double mmas = real(int64_t{t.taps} * mmas_per_tap() * t.m / 64);
  // A narrow MMA waits for shared memory, not for the tensor cores.
  const double each = std::max(t.n / 2.0, 15 + t.n / 4.0);
  if (!gemm_.mma.is_split) return 54 + mmas * (work_.normalises_rows ? std::hypot(each, 48) : each);
  // Splitting A and adding up take their turn at the registers, and a warpgroup that is alone also waits for each.
  const double tensor = 3 * mmas * t.n / 2;
  const double slabs = real(int64_t{t.taps} * t.m / 64);
  const double side_by_side = t.warpgroups * std::min<double>(t.blocks, rounds());
  return soft_maximum(tensor + slabs * (50 + 25 * mmas_per_tap()), (tensor + slabs * 400) / side_by_side, 8);
}

double HopperGemm::step_cycles() const {
  const Tiling& t = tiling_;
  // Where there is room beside the previous kernel, the first weights cost nothing.
  const double tile_steps = real(ceil_div(steps(), t.split_k));
  const double all_steps = tile_steps * rounds();
  const bool has_room = 2 * tile_count() <= int64_t{work_.gpu.sm_count} * t.blocks || (t.blocks > 1 && rounds() == 1);
  const bool starts_early = has_room && gemm_.weights != nullptr;
  const double late_steps =
      (is_b_resident() ? tile_steps : all_steps) - (starts_early ? std::min<double>(t.stages, tile_steps) : 0);
  // A narrow group takes a little of each line of memory, at nearly the cost of the whole.
  const double a_bytes = real(a_stage_bytes()) * (gemm_.groups > 1 ? std::max(1.0, 96.0 / row_bytes()) : 1);
  const double bytes = a_bytes + real(b_stage_bytes()) / t.multicast * late_steps / all_steps;
  const double copy = bytes / (95 - 42 * std::min(1.0, real(tile_count()) / work_.gpu.sm_count));
  return soft_maximum(multiply_cycles(), copy, 4);
}

double HopperGemm::finish_cycles() const {
  const Tiling& t = tiling_;
  const int vector = std::min(gemm_.run_for(t.n), work_.epilogue_width);
  const double stores = 0.32 / vector + (gemm_.weights == nullptr ? 1.0 / 32 : 0);
  const double cycles = 64 + t.m * t.n * (work_.epilogue_operations / 155 + stores) / t.split_k;
  // Operands for which there are no registers are fetched late, and waited for.
  const double wanted =
      (gemm_.epilogue_activations * sum_registers() / 2.0 + t.n / 8.0) * (gemm_.element_bytes() == 4 ? 2 : 1) + 16;
  const double shortfall = std::max(0.0, 1 - spare_registers() / wanted);
  return cycles * (1 + shortfall * (gemm_.epilogue_activations == 0 ? 0.1 : gemm_.element_bytes() == 4 ? 4 : 1));
}

double HopperGemm::estimate_us() const {
  const Tiling& t = tiling_;
  const double loop = real(ceil_div(steps(), t.split_k)) * step_cycles();
  const double finish = finish_cycles();
  const double exchange = t.split_k > 1 ? 250 + t.m * t.n / 3.4 : 0;
  const bool overlaps = t.ping_pong > 1 || t.blocks > 1;
  const double steady = overlaps ? std::max(loop, finish) + 0.42 * std::min(loop, finish) : loop + finish;
  const double work_us = ((rounds() - 1) * steady + loop + finish + exchange) / work_.gpu.cycles_per_us();
  const int line_columns = gemm_.element_bytes() == 4 ? 32 : 64;
  const bool shares_cache_lines = n_tiles() > 1 && (t.n % line_columns != 0 || gemm_.columns % line_columns != 0);
  const double memory_us = traffic_us(work_.gpu, work_.traffic_bytes) * (shares_cache_lines ? 1.2 : 1);
  return kLaunchUs + (t.multicast > 1 ? 0.9 : 0) + soft_maximum(work_us, memory_us, 3);
}

Ints HopperGemm::traits() const {
  const Tiling& t = tiling_;
  return {t.m, t.n, t.ping_pong * 4 + t.warpgroups, t.taps, t.split_k * 4 + t.multicast, t.blocks};
}

}  // namespace temper::cuda
