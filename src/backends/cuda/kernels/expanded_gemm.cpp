#include "backends/cuda/kernels/expanded_gemm.h"

#include <algorithm>

#include "backends/cuda/function.h"
#include "loop/quantized_matmul.h"

namespace temper::cuda {
namespace {

constexpr int64_t kExpandingWarps = 8;

std::string expansion_source(const QuantizedLayout& layout, DType dtype) {
  return text(
      "#include \"backends/cuda/kernels/device/gemm/expand_weights.cuh\"\n\n"
      "namespace kernels {{\n{}\n"
      "extern \"C\" __global__ void KERNEL_NAME(const Weights weights, {}* dense) {{\n"
      "  expand_weights(weights, dense);\n"
      "}}\n"
      "}}\n",
      layout.definition(), dtype);
}

/// The typical sizes, grown as far as their bounds allow until there are the rows of a prompt.
Bindings with_many_rows(Bindings sizes, const Dim& rows) {
  constexpr int64_t kPromptRows = 512;
  for (int64_t doubling = 1; doubling < kPromptRows; doubling *= 2) {
    rows.for_each_symbol([&](const Atom& symbol) {
      if (rows.evaluate(sizes) >= kPromptRows) return;
      int64_t& size = sizes.at(symbol.name);
      size = std::min(2 * std::clamp<int64_t>(size, 1, INT32_MAX), symbol.bounds.max);
    });
  }
  return sizes;
}

class ExpandedGemm final : public Kernel {
 public:
  ExpandedGemm(const Gpu& gpu, const Problem& problem, Memory packed, std::unique_ptr<const Problem> dense_problem,
               std::unique_ptr<Kernel> dense, CodeCache& code)
      : layout_(StreamedMatMul::of(problem).value()),
        packed_(std::move(packed)),
        dense_problem_(std::move(dense_problem)),
        dense_(std::move(dense)),
        expand_(gpu, {problem.name + "_expand", expansion_source(layout_, dense_problem_->inputs.back().dtype)}, code) {
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, dense_->bind(bindings));
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const ExpandedGemm& kernel, std::unique_ptr<Launch> dense)
        : kernel_(kernel),
          dense_(std::move(dense)),
          weight_bytes_(round_up(size_bytes(kernel.dense_problem_->inputs.back()).value(), 256)),
          inputs_(kernel.dense_problem_->inputs.size()) {}

    int64_t workspace_bytes() const override { return weight_bytes_ + dense_->workspace_bytes(); }
    int kernel_count() const override { return 1 + dense_->kernel_count(); }

    void run(const Arguments& arguments, Stream& stream) override {
      const QuantizedLayout& layout = kernel_.layout_;
      kernel_.expand_.launch(
          stream, {{ceil_div(layout.tiles() * layout.steps(), kExpandingWarps)}, {kExpandingWarps * kWarpThreads}},
          KernelArguments(layout.loader_at(kernel_.packed_, arguments), arguments.workspace));
      std::ranges::copy(arguments.inputs, inputs_.begin());
      inputs_.back() = arguments.workspace;
      dense_->run(
          {inputs_, arguments.outputs, static_cast<char*>(arguments.workspace) + weight_bytes_, arguments.status},
          stream);
    }

   private:
    const ExpandedGemm& kernel_;
    std::unique_ptr<Launch> dense_;
    int64_t weight_bytes_;
    std::vector<void*> inputs_;
  };

  QuantizedLayout layout_;
  Memory packed_;
  std::unique_ptr<const Problem> dense_problem_;
  std::unique_ptr<Kernel> dense_;
  Function expand_;
};

}  // namespace

std::unique_ptr<Kernel> make_expanded_gemm(const Gpu& gpu, const Problem& problem, const Memory& packed,
                                           std::span<const std::unique_ptr<Tactic>> dense_tactics,
                                           const TacticContext& context, CodeCache& code) {
  auto dense = std::make_unique<const Problem>(loop::with_dense_weights(problem));
  const Bindings sizes = with_many_rows(context.typical, problem.as<QuantizedMatMulProblem>()->m);
  const TacticContext for_many_rows{sizes, context.allow_tf32};
  for (const std::unique_ptr<Tactic>& tactic : dense_tactics) {
    const std::vector<Candidate> candidates = tactic->propose(*dense, for_many_rows).candidates;
    if (candidates.empty()) continue;
    const Candidate& best = *std::ranges::min_element(candidates, {}, &Candidate::estimate_us);
    std::unique_ptr<Kernel> kernel = tactic->compile(*dense, best.config, for_many_rows, code);
    return std::make_unique<ExpandedGemm>(gpu, problem, packed, std::move(dense), std::move(kernel), code);
  }
  return nullptr;
}

}  // namespace temper::cuda
