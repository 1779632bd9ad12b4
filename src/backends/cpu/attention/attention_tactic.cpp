// Attention without storing its scores.
#include "backends/cpu/attention/attention_launches.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/tactics.h"

namespace temper::cpu {
namespace {

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Host& host, const AttentionProblem& problem) : host_(host), problem_(problem) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    AttentionOperands operands = AttentionOperands::of(host_, problem_, bindings);
    const bool is_rowwise = operands.queries() <= kMostRowwiseQueries || operands.keys() == 0;
    return (is_rowwise ? make_rowwise_attention : make_flash_attention)(host_, std::move(operands));
  }

 private:
  const Host& host_;
  const AttentionProblem& problem_;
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
    return {{{"", cycles / kCyclesPerUs / host_.threads()}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& /*context*/,
                                  CodeCache& /*code*/) const override {
    TEMPER_CHECK(problem.as<AttentionProblem>() != nullptr && takes_attention(problem.outputs[0].dtype));
    return std::make_unique<AttentionKernel>(host_, *problem.as<AttentionProblem>());
  }
};

}  // namespace

bool takes_attention(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16; }

std::unique_ptr<Tactic> make_attention_tactic(const Host& host) { return std::make_unique<AttentionTactic>(host); }

}  // namespace temper::cpu
