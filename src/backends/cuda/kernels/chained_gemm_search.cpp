// Which tilings of back-to-back GEMMs are worth considering, and how long each should take.
#include <algorithm>
#include <cmath>

#include "backends/cuda/kernels/chained_gemm.h"

namespace temper::cuda {
namespace {

using ChainTiling = ChainScheme::Tiling;

/// The ways to load the head, from the most stages to the fewest.
std::vector<ChainTiling> with_head_stages(const GemmChain& chain, ChainTiling tiling, bool is_resident) {
  if (!chain.has_head) return {tiling};
  const HopperGemm outline(chain.first, {.m = 64 * tiling.warpgroups, .k = tiling.k, .taps = tiling.taps});
  const int64_t block_steps = outline.steps() * ceil_div(outline.m_tiles(), chain.first.gpu.sm_count);
  std::vector<ChainTiling> tilings;
  for (int64_t stages = std::min<int64_t>(block_steps, 12); stages >= std::min<int64_t>(block_steps, 3); --stages) {
    tiling.stages = static_cast<int>(stages);
    tiling.b_stages = static_cast<int>(is_resident ? outline.steps() : stages);
    tilings.push_back(tiling);
  }
  return tilings;
}

/// Keeps as many of the weights in shared memory as fit: all, those of the chunks, or none.
std::optional<ChainTiling> with_stages(const GemmChain& chain, ChainTiling tiling) {
  const auto chunks = static_cast<int>(ceil_div(chain.middle().gemm.columns, tiling.chunk));
  const int streamed_slots = chain.has_head ? std::max(2, 128 / tiling.chunk) : 512 / tiling.chunk;
  for (tiling.slots = chunks; tiling.slots >= std::min(chunks, 2);
       tiling.slots = std::min(tiling.slots - 1, streamed_slots)) {
    for (const bool is_resident : {true, false}) {
      if (is_resident && tiling.slots < chunks) continue;
      for (const ChainTiling& staged : with_head_stages(chain, tiling, is_resident))
        if (ChainScheme(chain, staged).fits()) return staged;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Option> ChainScheme::options(const GemmChain& chain) {
  const Gemm& first = chain.first.gemm;
  const int k = first.channels <= 16 ? 16 : first.channels <= 32 || first.channels == 96 ? 32 : 64;
  std::vector<int> tap_counts = {1};
  if (chain.has_head && first.x.kernel > 1 && first.x.stride == 1) tap_counts.push_back(first.x.kernel);
  std::vector<Option> options;
  for (const auto& [warpgroups, ping_pong] : {std::pair(1, 1), {2, 1}, {3, 1}, {4, 1}, {1, 2}, {1, 3}, {1, 4}}) {
    const int64_t tiles = ceil_div(chain.first.rows(), 64);
    if (tiles <= int64_t{warpgroups * ping_pong - 1} * chain.first.gpu.sm_count) continue;
    for (const int chunk : {32, 64, 96, 128}) {
      if (round_up(chain.middle().gemm.columns, chunk) - chain.middle().gemm.columns >= 32) continue;
      for (const int taps : tap_counts) {
        const bool is_long_step = taps * first.columns > 200;
        const std::optional<Tiling> tiling =
            with_stages(chain, {warpgroups, ping_pong, chunk, 1, is_long_step ? std::min(k, 32) : k, taps});
        if (!tiling) continue;
        options.push_back(
            {{config_of(*tiling), ChainScheme(chain, *tiling).estimate_us()}, {warpgroups, ping_pong, chunk, taps}});
      }
    }
  }
  return options;
}

double ChainScheme::estimate_us() const {
  const Tiling& t = tiling_;
  const GpuInfo& gpu = chain_.first.gpu;
  // In cycles, for one warpgroup's 64 rows.
  const double head = head_ ? static_cast<double>(head_->steps()) * head_->multiply_cycles() / t.warpgroups : 0;
  const double multiply = head + static_cast<double>(chunks() * chunk_bytes()) / 64;
  double finish = 0;
  for (const GemmLayer& layer : chain_.layers) {
    const double stores = layer.part->is_needed_outside() ? 0.32 / layer.gemm.epilogue_width() : 0;
    finish += 64.0 * layer.gemm.columns * (count_operations(*layer.gemm.epilogue) / 90 + stores);
  }
  const double waits = 600 + chunks() * (chain_.middle().gemm.epilogue_activations > 0 ? 350 : 150);
  const double load_bytes =
      static_cast<double>((head_ ? head_->tile_load_bytes() : 0) + (t.slots < chunks() ? chunks() * chunk_bytes() : 0));

  // The warpgroups of a block overlap each other's phases.
  const int together = t.warpgroups * t.ping_pong;
  const double busy = soft_maximum(together * std::max(multiply, finish), t.ping_pong * load_bytes / 53, 4);
  const double round = soft_maximum(multiply + finish + waits, busy, 3);
  const auto rounds = static_cast<double>(ceil_div(tiles(), int64_t{gpu.sm_count} * t.ping_pong));
  // A chunk of 32 columns is half a line of memory. Warpgroups in step leave the memory idle during their head.
  const bool splits_lines = t.chunk % 64 != 0 && chain_.middle().part->is_needed_outside();
  const double memory_us = traffic_us(gpu, chain_.first.traffic_bytes) * (splits_lines ? 1.25 : 1.1);
  const double overlap = head_ && t.ping_pong == 1 ? 1.5 : 3;
  return kLaunchUs + soft_maximum(rounds * round / gpu.cycles_per_us(), memory_us, overlap);
}

}  // namespace temper::cuda
