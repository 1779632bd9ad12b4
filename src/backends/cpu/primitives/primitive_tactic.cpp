#include "backends/cpu/primitives/primitives.h"
#include "backends/cpu/tactics.h"
#include "loop/paged_attention.h"

namespace temper::cpu {
namespace {

class PrimitiveKernel final : public Kernel {
 public:
  PrimitiveKernel(const Host& host, const Problem& problem) : host_(host), problem_(problem) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    Operands inputs;
    for (const TensorType& type : problem_.inputs) inputs.push_back({type.dtype, evaluate(type.shape, bindings)});
    const Op& op = problem_.as<PrimitiveProblem>()->op;
    if (const auto* scatter = op.as<Scatter>()) return bind_scatter(host_, *scatter, inputs);
    if (const auto* scan = op.as<Scan>()) return bind_scan(host_, *scan, inputs[0]);
    if (const auto* sort = op.as<Sort>()) return bind_sort(host_, *sort, inputs[0], bindings);
    if (const auto* dft = op.as<Dft>()) return bind_dft(host_, *dft, inputs[0], bindings);
    if (op.is<ChooseTokens>()) return bind_choose_tokens(host_, inputs);
    TEMPER_CHECK(op.is<Suppress>());
    return bind_suppress(host_, *op.as<Suppress>(), inputs[0], bindings);
  }

 private:
  const Host& host_;
  const Problem& problem_;
};

class PrimitiveTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "primitive"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    if (problem.as<PrimitiveProblem>() == nullptr || as_paged_attention(problem)) return {};
    constexpr double kBytesPerUs = 2000;
    return {{{"", static_cast<double>(problem.traffic_bytes().evaluate(context.typical)) / kBytesPerUs}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& /*context*/,
                                  CodeCache& /*code*/) const override {
    TEMPER_CHECK(problem.as<PrimitiveProblem>() != nullptr);
    if (const auto* op = problem.as<PrimitiveProblem>()->op.as<Recurrence>())
      return compile_recurrence(host_, *op, problem);
    return std::make_unique<PrimitiveKernel>(host_, problem);
  }
};

}  // namespace

std::unique_ptr<Tactic> make_primitive_tactic(const Host& host) { return std::make_unique<PrimitiveTactic>(host); }

}  // namespace temper::cpu
