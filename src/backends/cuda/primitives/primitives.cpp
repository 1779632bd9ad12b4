#include "backends/cuda/primitives/primitives.h"

#include "backends/cuda/codegen/scalar_code.h"
#include "loop/paged_attention.h"
#include "loop/prologue.h"

namespace temper::cuda {
namespace {

class PrimitiveTactic final : public Tactic {
 public:
  explicit PrimitiveTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "primitive"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    if (problem.as<PrimitiveProblem>() == nullptr || as_paged_attention(problem) ||
        loop::gemm_after_prologue(*problem.body) != nullptr)
      return {};
    if (problem.as<PrimitiveProblem>()->op.is<Recurrence>())
      return {recurrence_candidates(gpu_.info(), problem, context.typical)};
    const auto bytes = static_cast<double>(problem.traffic_bytes().evaluate(context.typical));
    const double estimate_us = 5 + 4 * bytes / gpu_.info().memory_bytes_per_us;
    if (const auto* sort = problem.as<PrimitiveProblem>()->op.as<Sort>())
      return {sort_candidates(*sort, problem.inputs.at(0), context.typical, estimate_us)};
    return {{{"", estimate_us}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    const PrimitiveRequest request{gpu_, problem, context.typical, code, config, context.allow_tf32};
    if (const auto* primitive = problem.as<PrimitiveProblem>()) {
      if (const auto* op = primitive->op.as<Scatter>()) return compile_primitive(request, *op);
      if (const auto* op = primitive->op.as<Scan>()) return compile_primitive(request, *op);
      if (const auto* op = primitive->op.as<Suppress>()) return compile_primitive(request, *op);
      if (const auto* op = primitive->op.as<Recurrence>()) return compile_primitive(request, *op);
      if (const auto* op = primitive->op.as<Sort>()) return compile_primitive(request, *op);
      if (const auto* op = primitive->op.as<ChooseTokens>()) return compile_primitive(request, *op);
    }
    fail(Code::kDamagedEngine, "a {} step cannot run as a primitive", problem.kind());
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<Tactic> make_primitive_tactic(const Gpu& gpu) { return std::make_unique<PrimitiveTactic>(gpu); }

Function PrimitiveRequest::compile(std::string_view file, std::string_view definitions) const {
  const std::string source = text(
      "#include \"backends/cuda/device/math.cuh\"\n{}#include \"backends/cuda/primitives/{}\"\n", definitions, file);
  return {gpu, {problem.name, source}, code};
}

int64_t piece_elements(DType dtype, const Dim& row_size) {
  int64_t count = kOperandAlignment / dtype_size_bytes(dtype);
  while (count > 1 && !provably(divisible(row_size, count))) count /= 2;
  return count;
}

std::string combine_definitions(Combine combine, DType dtype) {
  return text("using Element = {};\nusing Value = {};\nDEVICE Value combine(Value a, Value b) {{ return {}; }}\n",
              element_type(dtype), wide_type(dtype), combine_expression(combine, dtype, "a", "b"));
}

}  // namespace temper::cuda
