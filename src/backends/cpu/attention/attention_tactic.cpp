// Attention without storing its scores.
#include "backends/cpu/attention/attention_launches.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/simd/bf16_pairs.h"
#include "backends/cpu/tactics.h"

namespace temper::cpu {
namespace {

constexpr std::string_view kPairsConfig = "bf16_pairs";
constexpr std::string_view kTilesConfig = "amx";

bool can_use_pairs(const Host& host, const AttentionProblem& problem) {
  return problem.q.dtype == DType::kBF16 && problem.q.shape.back().bounds().min > 0 &&
         can_multiply_bf16_pairs(host.instructions);
}

bool can_use_tiles(const Host& host, const AttentionProblem& problem) {
  return host.tiles != nullptr && can_use_pairs(host, problem);
}

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Host& host, const AttentionProblem& problem, Factors factors)
      : host_(host), problem_(problem), factors_(factors) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    AttentionOperands operands = AttentionOperands::of(host_, problem_, bindings);
    if (operands.queries() == 1 && operands.keys() > kSplitKvSpan)
      return make_split_kv_attention(host_, std::move(operands));
    const bool is_rowwise = operands.queries() <= kMostRowwiseQueries || operands.keys() == 0;
    return is_rowwise ? make_rowwise_attention(host_, std::move(operands))
                      : make_flash_attention(host_, std::move(operands), factors_);
  }

 private:
  const Host& host_;
  const AttentionProblem& problem_;
  Factors factors_;
};

class AttentionTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "attention"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    if (problem.as<AttentionProblem>() == nullptr) return {};
    if (!takes_attention(problem.outputs[0].dtype)) return Proposal::decline("it needs f32, f16 or bf16");
    const double cycles =
        static_cast<double>(problem.flops().evaluate(context.typical)) / multiply_adds_per_cycle(host_);
    const double estimate_us = cycles / kCyclesPerUs / host_.threads();
    Proposal proposal{{{"", estimate_us}}};
    // The GEMMs' time halves, or else triples, and the softmax's stays.
    if (can_use_pairs(host_, *problem.as<AttentionProblem>()))
      proposal.candidates.push_back({std::string(kPairsConfig), estimate_us * (are_bf16_pairs_fast(host_) ? 0.7 : 3)});
    if (can_use_tiles(host_, *problem.as<AttentionProblem>()))
      proposal.candidates.push_back({std::string(kTilesConfig), 0.3 * estimate_us});
    return proposal;
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& /*context*/,
                                  CodeCache& /*code*/) const override {
    TEMPER_CHECK(problem.as<AttentionProblem>() != nullptr && takes_attention(problem.outputs[0].dtype));
    const AttentionProblem& attention = *problem.as<AttentionProblem>();
    Factors factors = Factors::kF32;
    if (config == kPairsConfig && can_use_pairs(host_, attention)) factors = Factors::kBF16Pairs;
    if (config == kTilesConfig && can_use_tiles(host_, attention)) factors = Factors::kBF16Tiles;
    return std::make_unique<AttentionKernel>(host_, attention, factors);
  }
};

}  // namespace

bool takes_attention(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16; }

std::unique_ptr<Tactic> make_attention_tactic(const Host& host) { return std::make_unique<AttentionTactic>(host); }

}  // namespace temper::cpu
