#include "backends/cuda/loop/group_norm_tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cuda/loop/schedule.h"
#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {
namespace {

/// A norm on a GPU, at the sizes to be fastest at.
class NormSearch {
 public:
  NormSearch(const Problem& problem, const GroupNormProgram& norm, const Bindings& typical, const GpuInfo& gpu)
      : norm_(norm),
        typical_(typical),
        gpu_(gpu),
        pixels_(point_count(norm.program.reduced).evaluate(typical)),
        element_bytes_(static_cast<int>(dtype_size_bytes(problem.outputs.back().dtype))),
        traffic_bytes_((norm.is_measured ? 1 : 1.5) * static_cast<double>(problem.traffic_bytes().evaluate(typical))) {}

  std::vector<Option> options() && {
    constexpr int kWidestSlabBytes = 256;
    const int lanes = widest_lanes(norm_.program, Along::kParallel, element_bytes_ < 4 ? 8 : 4);
    const int fewest = std::lcm(norm_.group_channels, lanes) / lanes;
    for (int vectors = fewest; vectors == fewest || vectors * lanes * element_bytes_ <= kWidestSlabBytes;
         vectors += fewest) {
      for (int rows = lanes; rows <= 512; rows *= 2)
        if (const NormTiling tiling{{lanes, vectors, rows}}; tiling.threads() >= 128 && tiling.fits(norm_, gpu_))
          add_splits(tiling);
    }
    return std::move(options_);
  }

 private:
  void add_splits(NormTiling tiling) {
    const int64_t slabs = std::max<int64_t>(tiling.slabs(norm_).evaluate(typical_), 1);
    const auto add = [&](int64_t splits, int kernels) {
      tiling.splits = static_cast<int>(std::min<int64_t>(splits, 1024));
      tiling.kernels = kernels;
      if (!tiling.fits(norm_, gpu_) || (splits > 1 && splits * tiling.block.rows > pixels_)) return;
      options_.push_back({{cuda::config_of(tiling), estimate_us(tiling, slabs)},
                          {tiling.block.vectors, tiling.block.rows, tiling.splits, kernels}});
    };
    // The kernel needs about 70 registers, so a multiprocessor does not hold 1,024 threads.
    const auto filling = [&](int threads) { return int64_t{gpu_.sm_count} * (threads / tiling.threads()) / slabs; };
    if (norm_.is_measured) {
      add(1, 1);
      for (const int threads : {512, 768})
        if (filling(threads) > 1) add(filling(threads), 1);
      return;
    }
    for (const int splits : {1, 2, 4, 8}) add(splits, 1);
    for (const int threads : {512, 768}) add(filling(threads), 2);
  }

  double estimate_us(const NormTiling& tiling, int64_t slabs) const {
    constexpr double kSectorBytes = 32;
    constexpr double kProcessorBytesPerCycle = 32;
    constexpr int kResidentThreads = 768;
    const int64_t blocks = slabs * tiling.splits;
    const double slab_bytes = tiling.channels() * element_bytes_;
    const bool splits_sectors = std::fmod(slab_bytes, kSectorBytes) != 0;
    const double moved = traffic_bytes_ * (1 + (splits_sectors ? kSectorBytes : kSectorBytes / 2) / slab_bytes);
    // Large clusters leave some multiprocessors out.
    const bool is_cluster = tiling.kernels == 1 && !norm_.is_measured;
    const int processors = is_cluster && tiling.splits > 2 ? std::max(gpu_.sm_count * 9 / 10, 1) : gpu_.sm_count;
    const double busiest_share = static_cast<double>(ceil_div(blocks, processors)) / static_cast<double>(blocks);
    const double memory_us =
        std::max(traffic_us(gpu_, moved), moved * busiest_share / kProcessorBytesPerCycle / gpu_.cycles_per_us());
    const auto waves = static_cast<double>(ceil_div(blocks, gpu_.sm_count * (kResidentThreads / tiling.threads())));
    const auto batches = static_cast<double>(ceil_div(pixels_, int64_t{4} * tiling.splits * tiling.block.rows));
    // Each block gathers the moments for itself: on an H200, 792 small ones took 2.7 us more than 396.
    if (norm_.is_measured)
      return kLaunchUs + 0.006 * static_cast<double>(blocks) + std::hypot(memory_us, 0.4 * waves * batches);
    const double gathered = static_cast<double>(tiling.splits) * tiling.channels() / norm_.group_channels;
    const double merging_us = 0.8 + (tiling.splits > 1 ? 0.7 + 0.1 * gathered / tiling.threads() : 0);
    return tiling.kernels * kLaunchUs + waves * merging_us + std::hypot(memory_us, 0.8 * waves * batches);
  }

  const GroupNormProgram& norm_;
  const Bindings& typical_;
  const GpuInfo& gpu_;
  int64_t pixels_;
  int element_bytes_;
  double traffic_bytes_;
  std::vector<Option> options_;
};

}  // namespace

Dim NormTiling::slabs(const GroupNormProgram& norm) const {
  return floor_div(point_count(norm.program.parallel), channels());
}

bool NormTiling::fits(const GroupNormProgram& norm, const GpuInfo& gpu) const {
  constexpr int kMostThreads = 512;  // Their moments fill the static shared memory.
  const int largest_cluster = gpu.architecture >= 90 ? 8 : 1;
  const bool has_kernels = norm.is_measured ? kernels == 1
                           : kernels == 1   ? splits <= largest_cluster
                                            : kernels == 2 && splits > 1;
  return has_kernels && 8 % block.lanes == 0 && block.rows % block.lanes == 0 && norm.channels() % channels() == 0 &&
         channels() % norm.group_channels == 0 && threads() % kWarpThreads == 0 && threads() <= kMostThreads;
}

std::vector<Option> group_norm_options(const Problem& problem, const GroupNormProgram& norm, const Bindings& typical,
                                       const GpuInfo& gpu) {
  return NormSearch(problem, norm, typical, gpu).options();
}

}  // namespace temper::cuda
