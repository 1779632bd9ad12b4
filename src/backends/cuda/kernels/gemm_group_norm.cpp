// A GEMM or convolution and the group norm that reads it, without the norm's pass that measures the image.
//
// There are three kernels: the GEMM with `device/gemm/output_moments.cuh`, `device/merge_moments.cuh`, and the half of
// `device/group_norm.cuh` that applies the moments.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "backends/cuda/kernels/gemm_schemes.h"
#include "backends/cuda/kernels/region_tactics.h"
#include "backends/cuda/loop/group_norm_tiling.h"
#include "backends/cuda/loop/schedule.h"

namespace temper::cuda {
namespace {

/// It refers to the region's parts.
struct MeasuredGemm {
  GemmWorkload work;
  GroupNormProgram norm;

  Dim images() const { return point_count({norm.program.parallel.begin(), norm.program.parallel.end() - 1}); }
  Dim pixels() const { return point_count(norm.program.reduced); }
  int64_t groups() const { return norm.channels() / norm.group_channels; }
};

template <class Scheme>
std::variant<MeasuredGemm, std::string> find_measured_gemm(const GpuInfo& gpu, const std::vector<RegionPart>& parts,
                                                           const TacticContext& context) {
  auto found = find_workload(gpu, parts[0].problem, context);
  const auto* whole = std::get_if<GemmWorkload>(&found);
  if (whole == nullptr) return std::get<std::string>(found);
  MeasuredGemm both{whole->with_merged_groups(whole->gemm.groups > 1 ? whole->gemm.merge_counts().back() : 1),
                    find_group_norm(parts[1].problem).value()};
  both.work.may_skip_rows = false;
  both.norm.is_measured = true;

  const Gemm& gemm = both.work.gemm;
  const loop::Program& epilogue = *gemm.epilogue;
  const DType dtype = epilogue.outputs[0].dtype;
  if (gemm.batch_count() != 1) return "it takes no batch of GEMMs";
  if ((dtype != DType::kF16 && dtype != DType::kBF16 && dtype != DType::kF32) || !stores_densely(epilogue, dtype))
    return "the first step does not store one dense image of floats";
  const std::optional<int> input = both.norm.measured_input();
  const bool has_same_shape = epilogue.parallel[2].extent == both.norm.channels() &&
                              epilogue.parallel[1].extent == both.images() * both.pixels() &&
                              (gemm.rank == 0 || gemm.images == both.images());
  if (!input || parts[1].inputs[*input] != parts[0].first_output || !has_same_shape)
    return "the norm does not measure just what the first step makes";
  if (std::optional<std::string> objection = object_to_region<Scheme>(both.work)) return std::move(*objection);
  return both;
}

template <class Scheme>
bool can_measure(const GemmWorkload& work, const typename Scheme::Tiling& tiling) {
  return Scheme(work, tiling).fits() && !warp_tiles(work, tiling).is_split;
}

/// The lines of moments that a GEMM writes: see `device/gemm/output_moments.cuh`.
struct MomentLines {
  MomentLines(const MeasuredGemm& both, const WarpTiles& tiles)
      : images(both.images()),
        image_rows(both.pixels()),
        tile_rows(tiles.rows),
        row_warps(tiles.row_warps),
        phases(both.work.gemm.phase_count()),
        cell_channels(std::gcd(std::gcd(both.work.gemm.run_for(tiles.columns), both.work.epilogue_width),
                               both.norm.group_channels)),
        group_cells(both.norm.group_channels / cell_channels),
        groups(both.groups()) {
    const Gemm& gemm = both.work.gemm;
    if (gemm.rank > 0) image_rows = gemm.z.output * gemm.y.output * (gemm.x.output + tiles.halo);
  }

  Dim count() const { return (ceil_div(images * image_rows, tile_rows) + images) * row_warps * phases; }
  Dim moment_bytes() const { return count() * groups * group_cells * 8; }

  void add_to(KernelSizes& sizes) const {
    sizes.add_count("measures_rows", 0);
    sizes.add_count("measured_images", images);
    sizes.add_count("image_rows", image_rows);
    sizes.add_count("tile_rows", tile_rows);
    sizes.add_count("row_warps", row_warps);
    sizes.add_count("phases", phases);
    sizes.add_count("cell_channels", cell_channels);
    sizes.add_count("measured_channels", groups * group_cells * cell_channels);
  }

  /// The `Lines` of `device/merge_moments.cuh`.
  std::array<int, 6> merge_arguments(const Bindings& bindings) const {
    return {static_cast<int>(groups),
            group_cells,
            cell_channels,
            static_cast<int>(image_rows.evaluate(bindings)),
            tile_rows,
            row_warps * phases};
  }

  /// A thread should have a few cells, and all multiprocessors work.
  LaunchShape merge_shape(const GpuInfo& gpu, const Bindings& bindings) const {
    constexpr int64_t kThreadCells = 4;
    constexpr int64_t kMostThreads = 512;
    constexpr int64_t kMostParts = 16;
    const int64_t blocks = images.evaluate(bindings) * groups;
    const int64_t threads =
        ceil_div(ceil_div(image_rows.evaluate(bindings), tile_rows) * row_warps * phases * group_cells, kThreadCells);
    const int64_t most_parts = std::clamp<int64_t>(int64_t{2} * gpu.sm_count / blocks, 1, kMostParts);
    return {.grid = {blocks, std::min(ceil_div(threads, kMostThreads), most_parts)},
            .block = {std::min(round_up(threads, kWarpThreads), kMostThreads)}};
  }

  Dim images;
  Dim image_rows;
  int tile_rows;
  int row_warps;
  int phases;
  int cell_channels;
  int group_cells;
  int64_t groups;
};

template <class Scheme>
struct MeasuredTiling {
  typename Scheme::Tiling gemm;
  NormTiling norm;

  static void fields(auto& self, auto&& visit) {
    Scheme::Tiling::fields(self.gemm, visit);
    NormTiling::fields(self.norm, visit);
  }
};

class GemmGroupNormKernel final : public Kernel {
 public:
  /// `both` refers to `parts`.
  template <class Scheme>
  GemmGroupNormKernel(const Gpu& gpu, std::vector<RegionPart> parts, const MeasuredGemm& both,
                      const MeasuredTiling<Scheme>& tiling, CodeCache& code, SharedWeights* shared)
      : gpu_(gpu.info()),
        parts_(std::move(parts)),
        lines_(both, warp_tiles(both.work, tiling.gemm)),
        tiling_(tiling.norm),
        slabs_(tiling_.slabs(both.norm)),
        operands_(both.norm.program),
        merge_(gpu, {"merge_moments", "#include \"backends/cuda/kernels/device/merge_moments.cuh\"\n"}, code),
        apply_(gpu, {parts_[1].problem.name, print_group_norm(parts_[1].problem, both.norm, operands_, tiling_.block)},
               code) {
    GemmKernelSpec spec = Scheme(both.work, tiling.gemm).spec();
    lines_.add_to(spec.source.sizes);
    spec.source.sizes.add_count("measured_pixels", both.pixels());
    gemm_ = make_measuring_gemm_kernel(gpu, parts_[0].problem, both.work.gemm, std::move(spec), 2, code, shared);
  }

  bool reads_input(int input) const override {
    for (int i = 0; i < count_of(parts_[0].inputs); ++i)
      if (parts_[0].inputs[i] == input && gemm_->reads_input(i)) return true;
    return std::ranges::count(parts_[1].inputs, input) > 0;
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, bindings);
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const GemmGroupNormKernel& kernel, const Bindings& bindings)
        : kernel_(kernel),
          gemm_(kernel.gemm_->bind(bindings)),
          gemm_arguments_(kernel.parts_[0], false),
          norm_arguments_(kernel.parts_[1], true),
          merge_arguments_(kernel.lines_.merge_arguments(bindings)),
          merge_shape_(kernel.lines_.merge_shape(kernel.gpu_, bindings)),
          operands_(kernel.operands_.bind(bindings)),
          apply_shape_{.grid = {kernel.slabs_.evaluate(bindings), kernel.tiling_.splits},
                       .block = {kernel.tiling_.threads()}} {
      const RegionPart& producer = kernel.parts_[0];
      reserve(producer.is_needed_outside() ? 0 : size_bytes(producer.problem.outputs[0]).evaluate(bindings));
      moments_offset_ = reserve(kernel.lines_.moment_bytes().evaluate(bindings));
      counts_offset_ = reserve(4 * kernel.lines_.count().evaluate(bindings));
      parts_offset_ = reserve(16 * merge_shape_.grid.x * merge_shape_.grid.y);
    }

    int64_t workspace_bytes() const override { return workspace_bytes_; }
    int kernel_count() const override { return 3; }

    void run(const Arguments& arguments, Stream& stream) override {
      const auto at = [&](int64_t offset) -> void* { return static_cast<char*>(arguments.workspace) + offset; };
      const std::array image = {arguments.workspace};
      Arguments first = gemm_arguments_.of(arguments, image);
      const std::array outputs = {first.outputs[0], at(moments_offset_), at(counts_offset_)};
      first.outputs = outputs;
      gemm_->run(first, stream);

      void* const parts = at(parts_offset_);
      kernel_.merge_.launch(stream, merge_shape_, KernelArguments(outputs[1], outputs[2], parts, merge_arguments_));

      KernelArguments values;
      operands_.add_to(values, norm_arguments_.of(arguments, image));
      values.add(parts);
      values.add(static_cast<int>(merge_shape_.grid.y));
      kernel_.apply_.launch(stream, apply_shape_, values);
    }

   private:
    int64_t reserve(int64_t size_bytes) {
      constexpr int64_t kAlignment = 256;
      return std::exchange(workspace_bytes_, checked_add(workspace_bytes_, round_up(size_bytes, kAlignment)));
    }

    const GemmGroupNormKernel& kernel_;
    std::unique_ptr<Launch> gemm_;
    PartArguments gemm_arguments_;
    PartArguments norm_arguments_;
    std::array<int, 6> merge_arguments_;
    LaunchShape merge_shape_;
    BoundOperands operands_;
    LaunchShape apply_shape_;
    // The workspace begins with the image, unless that is an output.
    int64_t workspace_bytes_ = 0;
    int64_t moments_offset_ = 0;
    int64_t counts_offset_ = 0;
    int64_t parts_offset_ = 0;
  };

  const GpuInfo& gpu_;
  std::vector<RegionPart> parts_;
  MomentLines lines_;
  NormTiling tiling_;
  Dim slabs_;
  Operands operands_;
  Function merge_;
  Function apply_;
  std::unique_ptr<Kernel> gemm_;
};

template <class Scheme>
class GemmGroupNormTactic final : public RegionTactic {
 public:
  explicit GemmGroupNormTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return name_; }
  bool stores_intermediates() const override { return true; }

  bool may_take(std::span<const Problem* const> steps) const override {
    return steps.size() == 2 && (steps[0]->as<ConvProblem>() != nullptr || steps[0]->as<MatMulProblem>() != nullptr) &&
           find_group_norm(*steps[1]);
  }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr int kCandidates = 4;
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    if (parts.empty()) return {};
    const auto found = find_measured_gemm<Scheme>(gpu_.info(), parts, context);
    if (const auto* reason = std::get_if<std::string>(&found)) return Proposal::decline(*reason);
    const auto& both = std::get<MeasuredGemm>(found);
    const Proposal applying =
        shortlist(group_norm_options(parts[1].problem, both.norm, context.typical, gpu_.info()), 1);
    if (applying.candidates.empty()) return applying;
    const Candidate& apply = applying.candidates[0];

    // Reading an image again from L2 costs less than measuring it in the GEMM: on an H200, pairs of 5 MB lose 5%, and
    // those of 67 MB gain 3%. A doubled estimate keeps the builder from spending time on the small ones.
    const int64_t image_bytes = size_bytes(parts[0].problem.outputs[0]).evaluate(context.typical);
    const double discouragement = image_bytes < gpu_.info().l2_bytes / 2 ? 2 : 1;

    std::vector<Option> options;
    for (const auto& tiling : Scheme::tilings(both.work)) {
      if (!can_measure<Scheme>(both.work, tiling)) continue;
      const Scheme scheme(both.work, tiling);
      const MomentLines lines(both, warp_tiles(both.work, tiling));
      const auto moment_bytes = static_cast<double>(lines.moment_bytes().evaluate(context.typical));
      const double merging_us = 2 * kLaunchUs + traffic_us(gpu_.info(), 2 * moment_bytes);
      const double estimate_us = scheme.estimate_us() + merging_us + apply.estimate_us;
      options.push_back({{config_of(tiling) + "," + apply.config, discouragement * estimate_us}, scheme.traits()});
    }
    return shortlist(std::move(options), kCandidates);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    std::vector<RegionPart> parts = parts_if_taken(problem);
    require_fit(!parts.empty(), config);
    const auto found = find_measured_gemm<Scheme>(gpu_.info(), parts, context);
    const auto* both = std::get_if<MeasuredGemm>(&found);
    const auto tiling = parse_tiling<MeasuredTiling<Scheme>>(config);
    require_fit(
        both != nullptr && can_measure<Scheme>(both->work, tiling.gemm) && tiling.norm.fits(both->norm, gpu_.info()),
        config);
    return std::make_unique<GemmGroupNormKernel>(gpu_, std::move(parts), *both, tiling, code, context.shared_weights);
  }

 private:
  const Gpu& gpu_;
  std::string name_ = text("{}_group_norm", Scheme::kName);
};

}  // namespace

std::unique_ptr<Tactic> make_hopper_gemm_group_norm_tactic(const Gpu& gpu) {
  return std::make_unique<GemmGroupNormTactic<HopperGemm>>(gpu);
}

std::unique_ptr<Tactic> make_warp_gemm_group_norm_tactic(const Gpu& gpu) {
  return std::make_unique<GemmGroupNormTactic<WarpGemm>>(gpu);
}

}  // namespace temper::cuda
