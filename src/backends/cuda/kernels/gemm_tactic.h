// What the tactics for GEMMs share. Each is a `Scheme`, which says how its kernel tiles a GEMM; `GemmTactic` makes a
// tactic of that.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "backends/cuda/kernels/gemm_source.h"
#include "backends/cuda/kernels/gemm_tensor_maps.h"
#include "backends/cuda/kernels/packing.h"
#include "backends/cuda/kernels/tiling.h"

namespace temper::cuda {

struct GemmKernelSpec {
  GemmSource source;
  PackedWeights weights;  ///< Empty if B is read in place.
  int epilogue_width = 1;
  LaunchShape shape;
  Dim blocks;                    ///< Takes the place of `shape.grid.x`.
  int blocks_per_processor = 0;  ///< As in `GemmSource::str`.
  /// For a kernel that uses Hopper's own instructions, and takes what it reads in place as tensor maps.
  std::optional<TmaBox> tma = std::nullopt;
  bool skips_rows = false;  ///< As in `EpilogueRole`, like the next.
  bool is_intermediate = false;
  std::optional<Gemm> addend = std::nullopt;  ///< A second tensor map, of its A, follows the first.
  bool takes_ballast = false;                 ///< See `ballast.h`.
  /// Whether the kernel also measures its output: see `device/gemm/row_moments.cuh`.
  bool is_measured = false;
};

std::unique_ptr<Kernel> make_gemm_kernel(const Gpu& gpu, const Problem& problem, const Gemm& gemm, GemmKernelSpec spec,
                                         CodeCache& code, SharedWeights* shared);

/// `shared` may be null.
Memory upload_weights(const Gpu& gpu, const PackedWeights& weights, SharedWeights* shared);

/// A rough count of an epilogue's instructions for each element.
double count_operations(const loop::Program& program);

/// A 2x2 max pool of a convolution's result: see `device/gemm/pooled_conv.cuh`.
struct GemmPool {
  Dim input_height;
  Dim height;
  Dim width;
  bool stores_input = false;
};

/// A GEMM on a GPU, with the sizes to be fastest at.
struct GemmWorkload {
  const GpuInfo& gpu;
  Gemm gemm;
  int64_t batches;
  int64_t planes;  ///< Of output pixels, through all images.
  int64_t output_height;
  int64_t output_width;
  int epilogue_width;
  double traffic_bytes;
  double epilogue_operations;    ///< A rough count of instructions for each element.
  bool may_skip_rows;            ///< It is a plain matrix by weights, whose epilogue has a `loop::RowMask`.
  bool normalises_rows = false;  ///< See `device/gemm/row_norm.cuh`.
  std::optional<Gemm> addend = std::nullopt;    ///< See `device/gemm/gemm_sum.cuh`.
  std::optional<GemmPool> pool = std::nullopt;  ///< The GEMM is then that of the upper line of each pair.

  int64_t rows() const { return planes * output_height * output_width; }
  int channel_bytes() const { return std::max(gemm.channel_bytes(), addend ? addend->channel_bytes() : 0); }
  GemmWorkload with_merged_groups(int count) const;
};

/// The workload, or why there is none, as `find_gemm` gives it.
std::variant<GemmWorkload, std::string> find_workload(const GpuInfo& gpu, const Problem& problem,
                                                      const TacticContext& context);

/// Why the tensor cores are not for this GEMM, if they are not. Split products err by about as much at any K, and FMA
/// by less the shorter K is: from `shortest_split_k` on, the kernel's error is under twice FMA's.
std::optional<std::string> object_to_tensor_cores(const Gemm& gemm, int shortest_split_k);
/// For mma.sync, whose sums are promoted after each step, and for wgmma, after every four.
inline constexpr int kShortestWarpSplitK = 16;
inline constexpr int kShortestWarpgroupSplitK = 32;

/// A `Scheme` is made from a workload and a tiling. It has:
///   kName, kCandidates         the tactic's name, and how many configurations it proposes
///   kMergesGroups              whether it is given narrow groups merged; a configuration then starts with how many
///   objection(workload)        static: why it cannot take the workload, if it cannot
///   tilings(workload)          static: those worth considering
///   fits()                     whether the tiling, whatever it holds, gives a kernel that works
///   estimate_us(), traits()    see `Option`
///   spec()
template <class Scheme>
class GemmTactic final : public Tactic {
 public:
  GemmTactic(const Gpu& gpu, std::optional<int> candidates)
      : gpu_(gpu), candidates_(candidates.value_or(Scheme::kCandidates)) {}

  std::string_view name() const override { return Scheme::kName; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const auto found = find_workload(gpu_.info(), problem, context);
    const auto* whole = std::get_if<GemmWorkload>(&found);
    if (whole == nullptr) return Proposal::decline(std::get<std::string>(found));
    std::vector<Option> options;
    std::optional<std::string> objection;
    for (const int count : merges(*whole) ? whole->gemm.merge_counts() : std::vector{1}) {
      const GemmWorkload workload = whole->with_merged_groups(count);
      if ((objection = Scheme::objection(workload))) continue;
      const std::string prefix = merges(*whole) ? text("{}={},", kMergedGroups, count) : "";
      for (const auto& tiling : Scheme::tilings(workload)) {
        const Scheme scheme(workload, tiling);
        if (!scheme.fits()) continue;
        options.push_back({{prefix + config_of(tiling), scheme.estimate_us()}, scheme.traits()});
        options.back().traits.push_back(count);
      }
    }
    return options.empty() && objection ? Proposal::decline(*objection) : shortlist(std::move(options), candidates_);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    const auto found = find_workload(gpu_.info(), problem, context);
    const auto* whole = std::get_if<GemmWorkload>(&found);
    require_fit(whole != nullptr, config);
    std::string_view settings = config;
    const int count = merges(*whole) ? take_setting(settings, kMergedGroups) : 1;
    require_fit(count == 1 || whole->gemm.can_merge_groups(count), config);
    const GemmWorkload workload = whole->with_merged_groups(count);
    require_fit(!Scheme::objection(workload), config);
    const Scheme scheme(workload, parse_tiling<typename Scheme::Tiling>(settings));
    require_fit(scheme.fits(), config);
    return make_gemm_kernel(gpu_, problem, workload.gemm, scheme.spec(), code, context.shared_weights);
  }

 private:
  static constexpr std::string_view kMergedGroups = "merged_groups";

  static bool merges(const GemmWorkload& workload) { return Scheme::kMergesGroups && workload.gemm.groups > 1; }

  const Gpu& gpu_;
  int candidates_;
};

}  // namespace temper::cuda
