#include "backends/cuda/kernels/normed_gemm.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/scalar_code.h"
#include "backends/cuda/kernels/region_tactics.h"
#include "loop/epilogue_reader.h"
#include "support/tensors.h"

namespace temper::cuda {
namespace {

std::optional<int> sole_bias_input(const Problem& problem, DType dtype) {
  const loop::Program& program = problem.epilogue()->program;
  const std::optional<EpilogueBias> bias = find_bias(problem, program);
  const auto input = bias ? loop::EpilogueReader(program).as_column_input(bias->load, dtype) : std::nullopt;
  const auto is_use = [&](const loop::Instruction& instruction) {
    const bool loads = instruction.kind == loop::Instruction::Kind::kLoad && instruction.buffer == input;
    return loads || std::ranges::count(instruction.operands, bias.value().load) > 0;
  };
  return input && std::ranges::count_if(program.code, is_use) == 2 ? input : std::nullopt;
}

class NormedGemmKernel final : public Kernel {
 public:
  NormedGemmKernel(const Gpu& gpu, const Problem& region, std::vector<RegionPart> parts,
                   const HopperGemm::Tiling& tiling, std::optional<int> measured_tile_columns,
                   const TacticContext& context, CodeCache& code)
      : parts_(std::move(parts)) {
    const std::string config = config_of(tiling);
    auto found = find_normed_gemm(gpu.info(), region, parts_, context);
    require_fit(std::holds_alternative<NormedGemm>(found), config);
    auto& [work, norm, bias] = std::get<NormedGemm>(found);
    work.normalises_rows = !measured_tile_columns;
    const HopperGemm scheme(work, tiling);
    require_fit(scheme.fits() && tiling.split_k == 1, config);
    x_ = parts_[0].inputs[norm.x];

    Problem& problem = parts_[1].problem;
    problem.name = region.name;
    const FoldedWeights folded = fold_norm(parts_[0].problem, norm, work.gemm);
    work.gemm.weights = static_cast<const std::byte*>(folded.weights.data());
    work.gemm.b.major = Major::kK;
    work.gemm.b.line_stride = norm.channels;
    if (norm.shifts) upload_bias(gpu, bias.value(), folded.shifts, context.shared_weights);
    loop::Program& epilogue = std::get<MatMulProblem>(problem.form).epilogue.program;
    // No store has this output, but it gives the epilogue the address of the moments.
    if (measured_tile_columns) epilogue.outputs.push_back({DType::kF32, 0});
    if (norm.check) {
      // Nothing reads its result, but it gives the epilogue the status word.
      epilogue.code.push_back({.kind = loop::Instruction::Kind::kAccumulator});
      epilogue.code.push_back(
          {.kind = norm.check->kind, .operands = {count_of(epilogue.code) - 1}, .op = norm.check->op});
    }
    // The weights' values stay out of the source, which layers of one shape share.
    GemmKernelSpec spec = scheme.spec(define_norm(work.gemm, norm, measured_tile_columns.has_value()));
    if (measured_tile_columns) add_row_part_sizes(spec.source.sizes, norm, *measured_tile_columns);
    spec.source.sizes.add_count("weight_exponent", Dim::index(kExponent, 2 * kExponentBias) - kExponentBias);
    exponent_ = folded.exponent;
    gemm_ = make_gemm_kernel(gpu, problem, work.gemm, std::move(spec), code, context.shared_weights);
  }

  bool reads_input(int input) const override {
    for (int i = 0; i < count_of(parts_[1].inputs); ++i)
      if (parts_[1].inputs[i] == input && i != bias_input_ && gemm_->reads_input(i)) return true;
    return input == x_;
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    Bindings all = bindings;
    all[kExponent] = exponent_ + kExponentBias;
    return std::make_unique<Bound>(*this, all);
  }

 private:
  static constexpr const char* kExponent = "@exponent";
  static constexpr int64_t kExponentBias = 128;

  class Bound final : public Launch {
   public:
    Bound(const NormedGemmKernel& kernel, const Bindings& bindings)
        : kernel_(kernel),
          gemm_(kernel.gemm_->bind(bindings)),
          arguments_(kernel.parts_[1], true),
          outputs_(kernel.parts_[1].problem.outputs.size() + 1) {}

    void run(const Arguments& arguments, Stream& stream) override {
      // The GEMM reads the norm's input in the place of its result.
      Arguments own = arguments_.of(arguments, arguments.inputs.subspan(kernel_.x_, 1));
      *std::ranges::copy(own.outputs, outputs_.begin()).out = arguments.workspace;
      own.outputs = outputs_;
      if (kernel_.bias_input_) arguments_.set_input(*kernel_.bias_input_, kernel_.bias_.get());
      gemm_->run(own, stream);
    }

   private:
    const NormedGemmKernel& kernel_;
    std::unique_ptr<Launch> gemm_;
    PartArguments arguments_;
    std::vector<void*> outputs_;  // And then the moments.
  };

  static std::string define_norm(const Gemm& gemm, const RowNorm& norm, bool is_measured) {
    return text(
        "struct NormConstants {{\n"
        "  static constexpr float kEpsilon = {};\n"
        "  static constexpr int kCheck = {};\n"
        "  static DEVICE auto moments(const Epilogue& epilogue) {{ return epilogue.out{}; }}\n"
        "}};\n"
        "using Norm = {};\n",
        float_literal(DType::kF32, norm.epsilon), norm.check ? norm.check->int_value : -1,
        gemm.epilogue->outputs.size() - 1,
        is_measured ? "MeasuredRowNorm<Sizes, NormConstants>"
                    : text("RowNorm<Tile, {}, /*Centres=*/{}, NormConstants>", gemm.mma.a, norm.centres));
  }

  void upload_bias(const Gpu& gpu, int input, std::vector<double> sums, SharedWeights* shared) {
    Problem& problem = parts_[1].problem;
    std::ranges::transform(to_doubles(problem.constants[input].value()), sums, sums.begin(), std::plus<>());
    std::get<MatMulProblem>(problem.form).epilogue.program.inputs[input].dtype = DType::kF32;
    const Tensor bias = tensor_of_doubles(DType::kF32, {std::ssize(sums)}, sums);
    const auto* bytes = static_cast<const std::byte*>(bias.data());
    bias_ = upload_weights(gpu, {bytes, bytes + bias.size_bytes()}, shared);
    bias_input_ = input;
  }

  std::vector<RegionPart> parts_;
  int x_ = 0;  // An input of the region.
  int exponent_ = 0;
  std::optional<int> bias_input_;
  Memory bias_;
  std::unique_ptr<Kernel> gemm_;
};

class NormedGemmTactic final : public RegionTactic {
 public:
  explicit NormedGemmTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "hopper_normed_gemm"; }

  bool may_take(std::span<const Problem* const> steps) const override {
    return steps.size() == 2 && steps[0]->as<LoopProblem>() != nullptr && steps[1]->as<MatMulProblem>() != nullptr &&
           dtype_size_bytes(steps[0]->outputs[0].dtype) == 2 && find_row_norm(*steps[0], steps[0]->outputs[0].dtype);
  }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr int kCandidates = 5;
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    if (parts.empty()) return {};
    const auto found = find_normed_gemm(gpu_.info(), problem, parts, context);
    if (const auto* reason = std::get_if<std::string>(&found)) return Proposal::decline(*reason);
    const GemmWorkload& work = std::get<NormedGemm>(found).work;
    // On an H200, ConvNeXt and Whisper's encoder were no faster for regions that were timed as 2 to 6% faster.
    constexpr double kHandicap = 1.1;
    std::vector<Option> options;
    for (const HopperGemm::Tiling& tiling : HopperGemm::tilings(work))
      if (const HopperGemm scheme(work, tiling); scheme.fits())
        options.push_back({{config_of(tiling), scheme.estimate_us(), kHandicap}, scheme.traits()});
    return shortlist(std::move(options), kCandidates);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    std::vector<RegionPart> parts = parts_if_taken(problem);
    require_fit(!parts.empty(), config);
    return make_normed_gemm_kernel(gpu_, problem, std::move(parts), parse_tiling<HopperGemm::Tiling>(config), {},
                                   context, code);
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::variant<NormedGemm, std::string> find_normed_gemm(const GpuInfo& gpu, const Problem& region,
                                                       std::span<const RegionPart> parts,
                                                       const TacticContext& context) {
  const std::optional<Gemm> gemm = narrow_gemm_of(parts[1]);
  if (!gemm) return "it takes f16 or bf16, with constant weights";
  const std::optional<RowNorm> norm = find_row_norm(parts[0].problem, gemm->mma.a);
  if (!norm) return "the first step is no plain layer or RMS norm";
  if (norm->channels % 16 != 0) return "the channels are not a multiple of 16";
  if (!reads_result_of(parts[0], parts[1], *gemm, static_cast<int>(norm->channels)) ||
      reads_intermediate(region, parts[1], *gemm->epilogue))
    return "the matmul does not read just what the norm makes";
  const std::optional<int> bias = sole_bias_input(parts[1].problem, gemm->mma.a);
  if (norm->shifts && !bias) return "the matmul has no bias to take up the norm's";
  auto found = find_workload(gpu, parts[1].problem, context);
  auto* work = std::get_if<GemmWorkload>(&found);
  if (work == nullptr) return std::get<std::string>(found);
  if (std::optional<std::string> objection = HopperGemm::objection(*work)) return std::move(*objection);
  work->normalises_rows = true;
  return NormedGemm{*work, *norm, bias};
}

void add_row_part_sizes(KernelSizes& sizes, const RowNorm& norm, int tile_columns) {
  sizes.add_count("norm_channels", norm.channels);
  sizes.add_count("norm_tile_columns", tile_columns);
  sizes.add_count("norm_centres", norm.centres ? 1 : 0);
}

std::unique_ptr<Kernel> make_normed_gemm_kernel(const Gpu& gpu, const Problem& region, std::vector<RegionPart> parts,
                                                const HopperGemm::Tiling& tiling,
                                                std::optional<int> measured_tile_columns, const TacticContext& context,
                                                CodeCache& code) {
  return std::make_unique<NormedGemmKernel>(gpu, region, std::move(parts), tiling, measured_tile_columns, context,
                                            code);
}

std::unique_ptr<Tactic> make_normed_gemm_tactic(const Gpu& gpu) { return std::make_unique<NormedGemmTactic>(gpu); }

}  // namespace temper::cuda
