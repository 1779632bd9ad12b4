// Two linear layers of one input, of which the second's epilogue reads the first's result, as in SwiGLU and GeGLU.
//
// They are one GEMM with their columns interleaved, so that a thread holds both sums of each of its outputs.
// The first result is rounded and checked as if it were stored.
#include <algorithm>
#include <array>
#include <type_traits>

#include "backends/cuda/kernels/hopper_gemm.h"
#include "backends/cuda/kernels/region_tactics.h"
#include "backends/cuda/kernels/warp_gemm.h"
#include "loop/epilogue_reader.h"

namespace temper::cuda {
namespace {

/// The columns that each layer has in turn.
constexpr int kGateWidth = 8;

bool have_same_a_and_shape(const RegionPart& gate, const Gemm& a, const RegionPart& gated, const Gemm& b) {
  const auto axes = [](const Gemm& gemm) { return gemm.epilogue->parallel; };
  return gate.inputs[a.a.input] == gated.inputs[b.a.input] && a.a.offset == b.a.offset &&
         a.a.line_stride == b.a.line_stride && a.channels == b.channels &&
         std::ranges::equal(axes(a), axes(b), [](const loop::Axis& x, const loop::Axis& y) {
           return x.variable == y.variable && x.extent == y.extent;
         });
}

/// The second step with the first's inputs after its own, and both epilogues. Nothing unless it reads the first's
/// result at its own point only.
std::optional<RegionPart> with_gate(const RegionPart& gate, const RegionPart& gated) {
  using Kind = loop::Instruction::Kind;
  const loop::Program& first = gate.problem.epilogue()->program;
  const loop::Program& second = gated.problem.epilogue()->program;
  const DType dtype = first.outputs[0].dtype;
  if (!is_narrow_float(dtype) || !stores_densely(first, dtype)) return std::nullopt;

  RegionPart both = gated;
  loop::Program& program = std::get<MatMulProblem>(both.problem.form).epilogue.program;
  const auto append = [](auto& to, const auto& from) { to.insert(to.end(), from.begin(), from.end()); };
  append(both.inputs, gate.inputs);
  append(both.problem.inputs, gate.problem.inputs);
  append(both.problem.constants, gate.problem.constants);
  append(program.inputs, first.inputs);
  program.code = first.code;
  for (loop::Instruction& instruction : program.code)
    if (instruction.kind == Kind::kLoad) instruction.buffer += count_of(second.inputs);

  for (loop::Register r = 0; r < count_of(second.code); ++r) {
    loop::Instruction& instruction = program.code.emplace_back(second.code[r]);
    for (loop::Register& operand : instruction.operands) operand += count_of(first.code);
    if (instruction.kind == Kind::kAccumulator) instruction.buffer = 1;
    if (instruction.kind != Kind::kLoad || gated.inputs[instruction.buffer] != gate.first_output) continue;
    if (!loop::EpilogueReader(second).as_full_input(r, dtype)) return std::nullopt;
    instruction = {.kind = Kind::kNarrow, .operands = {first.stores[0].value}, .narrow = dtype};
  }
  for (loop::Store& store : program.stores) store.value += count_of(first.code);
  return both;
}

/// It must stay where it is, since the workload refers to the step.
struct GatedGemm {
  RegionPart step;
  std::optional<GemmWorkload> work;  ///< Its weights are still the second layer's.
};

template <class Scheme>
std::variant<std::unique_ptr<GatedGemm>, std::string> find_gated_gemm(const GpuInfo& gpu, const Problem& region,
                                                                      const std::vector<RegionPart>& parts,
                                                                      const TacticContext& context) {
  const std::optional<Gemm> gate = narrow_gemm_of(parts[0]);
  const std::optional<Gemm> gated = narrow_gemm_of(parts[1]);
  if (!gate || !gated) return "it takes f16 or bf16, with constant weights";
  if (!have_same_a_and_shape(parts[0], *gate, parts[1], *gated)) return "the matmuls differ in their input or shape";
  if (gate->columns % kGateWidth != 0) return text("the columns are not a multiple of {}", kGateWidth);
  std::optional<RegionPart> step = with_gate(parts[0], parts[1]);
  if (!step) return "the second matmul is not gated by the first";

  auto both = std::make_unique<GatedGemm>(GatedGemm{std::move(*step), {}});
  auto found = find_workload(gpu, both->step.problem, context);
  if (auto* reason = std::get_if<std::string>(&found)) return std::move(*reason);
  GemmWorkload& work = both->work.emplace(std::get<GemmWorkload>(found));
  work.gemm.columns *= 2;
  work.gemm.is_gated = true;
  work.may_skip_rows = false;
  work.epilogue_width = kGateWidth;
  work.epilogue_operations /= 2;
  work.traffic_bytes = static_cast<double>(region.traffic_bytes().evaluate(context.typical));
  // Each candidate takes time to compile, so only the faster main loop is tried.
  if (std::is_same_v<Scheme, WarpGemm> && !HopperGemm::objection(work)) return "Hopper's main loop takes it";
  if (std::optional<std::string> objection = Scheme::objection(work)) return std::move(*objection);
  return both;
}

int warp_columns(const HopperGemm::Tiling& tiling) { return tiling.n; }
int warp_columns(const WarpGemm::Tiling& tiling) { return tiling.n / tiling.n_warps; }

/// A quad of threads must have a whole run each.
template <class Scheme>
bool fits_gated(const GemmWorkload& work, const typename Scheme::Tiling& tiling) {
  return warp_columns(tiling) % (4 * 2 * kGateWidth) == 0 && Scheme(work, tiling).fits();
}

PackedWeights interleaved_weights(const std::vector<RegionPart>& parts) {
  const std::array layers = {narrow_gemm_of(parts[0]).value(), narrow_gemm_of(parts[1]).value()};
  PackedWeights weights;
  weights.reserve(int64_t{2} * layers[0].columns * layers[0].channel_bytes());
  for (int64_t column = 0; column < layers[0].columns; column += kGateWidth) {
    for (const Gemm& layer : layers) {
      const PackedWeights rows = pack_rows(layer, column, kGateWidth, 0, layer.channels);
      weights.insert(weights.end(), rows.begin(), rows.end());
    }
  }
  return weights;
}

class GatedGemmKernel final : public Kernel {
 public:
  GatedGemmKernel(std::unique_ptr<GatedGemm> both, std::unique_ptr<Kernel> gemm)
      : both_(std::move(both)), gemm_(std::move(gemm)) {}

  bool reads_input(int input) const override {
    const Gemm& gemm = both_->work.value().gemm;
    const std::vector<int>& inputs = both_->step.inputs;
    return inputs[gemm.a.input] == input || std::ranges::any_of(gemm.epilogue->code, [&](const auto& instruction) {
             return instruction.kind == loop::Instruction::Kind::kLoad && inputs[instruction.buffer] == input;
           });
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(gemm_->bind(bindings), both_->step);
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(std::unique_ptr<Launch> gemm, const RegionPart& step) : gemm_(std::move(gemm)), arguments_(step, true) {}

    void run(const Arguments& arguments, Stream& stream) override { gemm_->run(arguments_.of(arguments), stream); }

   private:
    std::unique_ptr<Launch> gemm_;
    PartArguments arguments_;
  };

  std::unique_ptr<GatedGemm> both_;
  std::unique_ptr<Kernel> gemm_;
};

template <class Scheme>
class GatedGemmTactic final : public RegionTactic {
 public:
  explicit GatedGemmTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return name_; }

  bool may_take(std::span<const Problem* const> steps) const override {
    if (steps.size() != 2) return false;
    const auto* gate = steps[0]->as<MatMulProblem>();
    const auto* gated = steps[1]->as<MatMulProblem>();
    return gate != nullptr && gated != nullptr && gate->w.shape == gated->w.shape && gate->x.shape == gated->x.shape;
  }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr int kCandidates = 6;
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    if (parts.empty()) return {};
    const auto found = find_gated_gemm<Scheme>(gpu_.info(), problem, parts, context);
    if (const auto* reason = std::get_if<std::string>(&found)) return Proposal::decline(*reason);
    const GemmWorkload& work = std::get<0>(found)->work.value();
    std::vector<Option> options;
    for (const auto& tiling : Scheme::tilings(work))
      if (const Scheme scheme(work, tiling); fits_gated<Scheme>(work, tiling))
        options.push_back({{config_of(tiling), scheme.estimate_us()}, scheme.traits()});
    return shortlist(std::move(options), kCandidates);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    require_fit(!parts.empty(), config);
    auto found = find_gated_gemm<Scheme>(gpu_.info(), problem, parts, context);
    require_fit(!std::holds_alternative<std::string>(found), config);
    std::unique_ptr<GatedGemm> both = std::get<0>(std::move(found));
    GemmWorkload work = both->work.value();
    const auto tiling = parse_tiling<typename Scheme::Tiling>(config);
    require_fit(fits_gated<Scheme>(work, tiling), config);

    const PackedWeights weights = interleaved_weights(parts);
    work.gemm.weights = weights.data();
    work.gemm.b.major = Major::kK;
    work.gemm.b.line_stride = work.gemm.channels;
    both->step.problem.name = problem.name;
    std::unique_ptr<Kernel> gemm = make_gemm_kernel(gpu_, both->step.problem, work.gemm, Scheme(work, tiling).spec(),
                                                    code, context.shared_weights);
    return std::make_unique<GatedGemmKernel>(std::move(both), std::move(gemm));
  }

 private:
  const Gpu& gpu_;
  std::string name_ = text("{}_gated", Scheme::kName);
};

}  // namespace

std::unique_ptr<Tactic> make_hopper_gemm_gated_tactic(const Gpu& gpu) {
  return std::make_unique<GatedGemmTactic<HopperGemm>>(gpu);
}

std::unique_ptr<Tactic> make_warp_gemm_gated_tactic(const Gpu& gpu) {
  return std::make_unique<GatedGemmTactic<WarpGemm>>(gpu);
}

}  // namespace temper::cuda
