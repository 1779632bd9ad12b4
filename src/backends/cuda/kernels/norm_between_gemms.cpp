// A GEMM, the layer or RMS norm of its result, and the linear layer that reads that, as two kernels with
// `device/gemm/row_moments.cuh`. Unlike in `hopper_normed_gemm` each element is measured once, and not once for each
// of the second GEMM's tiles along N.
#include <algorithm>
#include <array>

#include "backends/cuda/kernels/normed_gemm.h"
#include "backends/cuda/kernels/region_tactics.h"

namespace temper::cuda {
namespace {

/// It refers to the region's parts.
struct GemmsAroundNorm {
  GemmWorkload first;
  NormedGemm second;
};

struct TilingPair {
  HopperGemm::Tiling first;
  HopperGemm::Tiling second;

  static void fields(auto& self, auto&& visit) {
    HopperGemm::Tiling::fields(self.first, visit);
    HopperGemm::Tiling::fields(self.second, visit);
  }
};

/// The region of the norm and the second GEMM. Its last input is the first GEMM's result, so buffers keep their
/// numbers.
Problem rest_of_region(const Problem& region, const RegionPart& first) {
  Problem rest = region;
  rest.inputs.push_back(first.problem.outputs[0]);
  return rest;
}

std::variant<GemmsAroundNorm, std::string> find_gemms_around_norm(const GpuInfo& gpu, const Problem& region,
                                                                  const std::vector<RegionPart>& parts,
                                                                  const TacticContext& context) {
  const std::optional<Gemm> gemm = narrow_gemm_of(parts[0]);
  if (!gemm || gemm->groups > 1) return "the first step is no GEMM of f16 or bf16 by constant weights";
  if (!stores_densely(*gemm->epilogue, gemm->mma.a)) return "the first step does not store one dense matrix";
  if (parts[1].is_needed_outside()) return "the norm has other readers";
  auto normed = find_normed_gemm(gpu, rest_of_region(region, parts[0]), std::span(parts).last(2), context);
  auto* second = std::get_if<NormedGemm>(&normed);
  if (second == nullptr) return std::get<std::string>(normed);
  if (parts[1].inputs[second->norm.x] != parts[0].first_output || second->norm.channels != gemm->columns ||
      second->work.gemm.rows() != gemm->rows())
    return "the norm does not measure just what the first step makes";
  auto found = find_workload(gpu, parts[0].problem, context);
  auto* first = std::get_if<GemmWorkload>(&found);
  if (first == nullptr) return std::get<std::string>(found);
  if (std::optional<std::string> objection = HopperGemm::objection(*first)) return std::move(*objection);
  first->may_skip_rows = false;
  second->work.normalises_rows = false;
  return GemmsAroundNorm{*first, *second};
}

bool has_whole_sums(const GemmWorkload& work, const HopperGemm::Tiling& tiling) {
  return tiling.split_k == 1 && HopperGemm(work, tiling).fits();
}

/// The second GEMM holds a row's parts in registers.
bool has_few_parts(const GemmWorkload& work, const HopperGemm::Tiling& tiling) {
  constexpr int kMostParts = 16;
  return has_whole_sums(work, tiling) && work.gemm.tiles_of(tiling.n) <= kMostParts;
}

class NormBetweenGemmsKernel final : public Kernel {
 public:
  /// `gemms` refers to `parts`.
  NormBetweenGemmsKernel(const Gpu& gpu, const Problem& region, std::vector<RegionPart> parts,
                         const GemmsAroundNorm& gemms, const TilingPair& tilings, const TacticContext& context,
                         CodeCache& code)
      : parts_(std::move(parts)),
        moment_bytes_(gemms.first.gemm.rows() * gemms.first.gemm.tiles_of(tilings.first.n) * 8),
        second_(make_normed_gemm_kernel(gpu, rest_of_region(region, parts_[0]), {parts_[1], parts_[2]}, tilings.second,
                                        tilings.first.n, context, code)) {
    GemmKernelSpec spec = HopperGemm(gemms.first, tilings.first).spec();
    spec.is_measured = true;
    add_row_part_sizes(spec.source.sizes, gemms.second.norm, tilings.first.n);
    // No store has this output, but it gives the epilogue the address of the moments.
    Problem& problem = parts_[0].problem;
    auto* const conv = std::get_if<ConvProblem>(&problem.form);
    Epilogue& epilogue = conv != nullptr ? conv->epilogue : std::get<MatMulProblem>(problem.form).epilogue;
    epilogue.program.outputs.push_back({DType::kF32, 0});
    first_ = make_gemm_kernel(gpu, problem, gemms.first.gemm, std::move(spec), code, context.shared_weights);
  }

  bool reads_input(int input) const override {
    for (int i = 0; i < count_of(parts_[0].inputs); ++i)
      if (parts_[0].inputs[i] == input && first_->reads_input(i)) return true;
    return second_->reads_input(input);
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, bindings);
  }

 private:
  /// The workspace has the moments, and then the first result unless that is an output.
  class Bound final : public Launch {
   public:
    Bound(const NormBetweenGemmsKernel& kernel, const Bindings& bindings)
        : first_(kernel.first_->bind(bindings)),
          second_(kernel.second_->bind(bindings)),
          first_arguments_(kernel.parts_[0], false),
          second_inputs_(kernel.parts_[0].first_output + 1),
          result_offset_(round_up(kernel.moment_bytes_.evaluate(bindings), 256)),
          result_bytes_(kernel.parts_[0].is_needed_outside()
                            ? 0
                            : size_bytes(kernel.parts_[0].problem.outputs[0]).evaluate(bindings)) {}

    int64_t workspace_bytes() const override { return checked_add(result_offset_, result_bytes_); }
    int kernel_count() const override { return 2; }

    void run(const Arguments& arguments, Stream& stream) override {
      const std::array<void*, 1> result = {static_cast<char*>(arguments.workspace) + result_offset_};
      Arguments first = first_arguments_.of(arguments, result);
      const std::array outputs = {first.outputs[0], arguments.workspace};
      first.outputs = outputs;
      first_->run(first, stream);
      *std::ranges::copy(arguments.inputs, second_inputs_.begin()).out = outputs[0];
      second_->run({second_inputs_, arguments.outputs, arguments.workspace, arguments.status}, stream);
    }

   private:
    std::unique_ptr<Launch> first_;
    std::unique_ptr<Launch> second_;
    PartArguments first_arguments_;
    std::vector<void*> second_inputs_;
    int64_t result_offset_;
    int64_t result_bytes_;
  };

  std::vector<RegionPart> parts_;
  Dim moment_bytes_;
  std::unique_ptr<Kernel> second_;
  std::unique_ptr<Kernel> first_;
};

class NormBetweenGemmsTactic final : public RegionTactic {
 public:
  explicit NormBetweenGemmsTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "hopper_norm_between_gemms"; }
  bool stores_intermediates() const override { return true; }

  bool may_take(std::span<const Problem* const> steps) const override {
    return steps.size() == 3 && steps[0]->epilogue() != nullptr && steps[1]->as<LoopProblem>() != nullptr &&
           steps[2]->as<MatMulProblem>() != nullptr && dtype_size_bytes(steps[1]->outputs[0].dtype) == 2 &&
           find_row_norm(*steps[1], steps[1]->outputs[0].dtype);
  }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr double kMomentsUs = 0.6;
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    if (parts.empty()) return {};
    const auto found = find_gemms_around_norm(gpu_.info(), problem, parts, context);
    if (const auto* reason = std::get_if<std::string>(&found)) return Proposal::decline(*reason);
    const auto& [first, second] = std::get<GemmsAroundNorm>(found);
    const Proposal firsts = best_tilings(first, has_few_parts);
    const Proposal seconds = best_tilings(second.work, has_whole_sums);
    Proposal proposal;
    for (const Candidate& one : firsts.candidates)
      for (const Candidate& other : seconds.candidates)
        proposal.candidates.push_back(
            {one.config + "," + other.config, one.estimate_us + other.estimate_us + kMomentsUs});
    return !proposal.candidates.empty() ? proposal : firsts.candidates.empty() ? firsts : seconds;
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    std::vector<RegionPart> parts = parts_if_taken(problem);
    require_fit(!parts.empty(), config);
    const auto found = find_gemms_around_norm(gpu_.info(), problem, parts, context);
    const auto* gemms = std::get_if<GemmsAroundNorm>(&found);
    const auto tilings = parse_tiling<TilingPair>(config);
    require_fit(gemms != nullptr && has_few_parts(gemms->first, tilings.first), config);
    return std::make_unique<NormBetweenGemmsKernel>(gpu_, problem, std::move(parts), *gemms, tilings, context, code);
  }

 private:
  static Proposal best_tilings(const GemmWorkload& work, decltype(has_whole_sums)* fits) {
    constexpr int kCandidates = 3;
    std::vector<Option> options;
    for (const HopperGemm::Tiling& tiling : HopperGemm::tilings(work))
      if (const HopperGemm scheme(work, tiling); fits(work, tiling))
        options.push_back({{config_of(tiling), scheme.estimate_us()}, scheme.traits()});
    return shortlist(std::move(options), kCandidates);
  }

  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<Tactic> make_norm_between_gemms_tactic(const Gpu& gpu) {
  return std::make_unique<NormBetweenGemmsTactic>(gpu);
}

}  // namespace temper::cuda
