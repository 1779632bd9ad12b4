// How `device/group_norm.cuh` divides an image among blocks and kernels.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cuda/kernels/tiling.h"
#include "backends/cuda/loop/group_norm_source.h"
#include "backends/cuda/loop/loop_tactic.h"
#include "backends/cuda/loop/schedule.h"
#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {
namespace {

struct NormTiling {
  GroupNormBlock block;
  int splits = 1;   ///< The blocks that share the pixels of a slab.
  int kernels = 1;  ///< One, in which those are a cluster, or one to measure and one to apply.

  static void fields(auto& self, auto&& visit) {
    visit("lanes", self.block.lanes);
    visit("vectors", self.block.vectors);
    visit("rows", self.block.rows);
    visit("splits", self.splits);
    visit("kernels", self.kernels);
  }

  int threads() const { return block.vectors * block.rows; }
  int channels() const { return block.vectors * block.lanes; }
  /// Through all images.
  Dim slabs(const GroupNormProgram& norm) const { return floor_div(point_count(norm.program.parallel), channels()); }

  bool fits(const GroupNormProgram& norm, const GpuInfo& gpu) const {
    constexpr int kMostThreads = 512;  // Their moments fill the static shared memory.
    const int largest_cluster = gpu.architecture >= 90 ? 8 : 1;
    return 8 % block.lanes == 0 && block.rows % block.lanes == 0 && norm.channels() % channels() == 0 &&
           channels() % norm.group_channels == 0 && threads() % kWarpThreads == 0 && threads() <= kMostThreads &&
           (kernels == 1 ? splits <= largest_cluster : kernels == 2 && splits > 1);
  }
};

/// A norm on a GPU, at the sizes to be fastest at.
class NormSearch {
 public:
  NormSearch(const Problem& problem, const GroupNormProgram& norm, const Bindings& typical, const GpuInfo& gpu)
      : norm_(norm),
        typical_(typical),
        gpu_(gpu),
        pixels_(point_count(norm.program.reduced).evaluate(typical)),
        element_bytes_(static_cast<int>(dtype_size_bytes(problem.outputs.back().dtype))),
        traffic_bytes_(1.5 * static_cast<double>(problem.traffic_bytes().evaluate(typical))) {}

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
    for (const int splits : {1, 2, 4, 8}) add(splits, 1);
    // The kernel needs up to 80 registers, so a multiprocessor does not hold 1,024 threads.
    for (const int threads : {512, 768})
      if (threads >= tiling.threads()) add(int64_t{gpu_.sm_count} * (threads / tiling.threads()) / slabs, 2);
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
    const int processors =
        tiling.kernels == 1 && tiling.splits > 2 ? std::max(gpu_.sm_count * 9 / 10, 1) : gpu_.sm_count;
    const double busiest_share = static_cast<double>(ceil_div(blocks, processors)) / static_cast<double>(blocks);
    const double memory_us =
        std::max(traffic_us(gpu_, moved), moved * busiest_share / kProcessorBytesPerCycle / gpu_.cycles_per_us());
    const auto waves = static_cast<double>(ceil_div(blocks, gpu_.sm_count * (kResidentThreads / tiling.threads())));
    const auto batches = static_cast<double>(ceil_div(pixels_, int64_t{4} * tiling.splits * tiling.block.rows));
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

class GroupNormKernel final : public Kernel {
 public:
  GroupNormKernel(const Gpu& gpu, const Problem& problem, const GroupNormProgram& norm, const NormTiling& tiling,
                  CodeCache& code)
      : tiling_(tiling),
        slabs_(tiling.slabs(norm)),
        slab_groups_(tiling.channels() / norm.group_channels),
        operands_(norm.program),
        function_(gpu, {problem.name, print_group_norm(problem, norm, operands_, tiling.block)}, code) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    constexpr int64_t kMomentBytes = 16;
    const int64_t slabs = slabs_.evaluate(bindings);
    const LaunchShape shape{.grid = {slabs, tiling_.splits},
                            .block = {tiling_.threads()},
                            .cluster = {1, tiling_.kernels == 1 ? tiling_.splits : 1}};
    const auto run = [this, shape, operands = operands_.bind(bindings)](const Arguments& arguments, Stream& stream) {
      for (int kernel = 0; kernel < tiling_.kernels; ++kernel) {
        KernelArguments values;
        operands.add_to(values, arguments);
        values.add(arguments.workspace);
        values.add(kernel == 0);
        values.add(kernel + 1 == tiling_.kernels);
        function_.launch(stream, shape, values);
      }
    };
    const int64_t partials = tiling_.splits > 1 ? slabs * slab_groups_ * tiling_.splits : 0;
    return std::make_unique<SimpleLaunch>(tiling_.kernels, partials * kMomentBytes, run);
  }

 private:
  NormTiling tiling_;
  Dim slabs_;
  int slab_groups_;
  Operands operands_;
  Function function_;
};

class GroupNormTactic final : public Tactic {
 public:
  explicit GroupNormTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "group_norm"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr int kCandidates = 8;
    const std::optional<GroupNormProgram> norm = norm_of(problem);
    if (!norm) return {};
    return shortlist(NormSearch(problem, *norm, context.typical, gpu_.info()).options(), kCandidates);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& /*context*/,
                                  CodeCache& code) const override {
    const std::optional<GroupNormProgram> norm = norm_of(problem);
    const auto tiling = parse_tiling<NormTiling>(config);
    require_fit(norm && tiling.fits(*norm, gpu_.info()), config);
    return std::make_unique<GroupNormKernel>(gpu_, problem, norm.value(), tiling, code);
  }

 private:
  static std::optional<GroupNormProgram> norm_of(const Problem& problem) {
    return problem.as<LoopProblem>() != nullptr && problem.program ? find_group_norm(*problem.program) : std::nullopt;
  }

  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<Tactic> make_group_norm_tactic(const Gpu& gpu) { return std::make_unique<GroupNormTactic>(gpu); }

}  // namespace temper::cuda
