#include "backends/cuda/codegen/scalar_code.h"
#include "backends/cuda/primitives/parameters.cuh"
#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {
namespace {

class ChooseTokensKernel final : public Kernel {
 public:
  explicit ChooseTokensKernel(const PrimitiveRequest& request)
      : logits_(request.problem.inputs.at(ChooseTokens::kLogits)),
        edit_count_(request.problem.inputs.at(ChooseTokens::kEdits).dim(0)),
        function_(request.compile(
            "choose_tokens.cuh",
            text("using Element = {};\nconstexpr int kVocabulary = {};\nconstexpr int kPiece = {};\n",
                 element_type(logits_.dtype), logits_.dim(1), piece_elements(logits_.dtype, logits_.dim(1))))) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const int64_t rows = logits_.dim(0).evaluate(bindings);
    const int64_t edits = edit_count_.evaluate(bindings);
    const int64_t groups = ceil_div(logits_.dim(1).evaluate(bindings), ChooseTokens::kGroup);
    const int64_t summary_bytes = round_up(checked_mul(rows, groups * kGroupSummaryBytes), kOperandAlignment);
    const int64_t edited_bytes = edits > 0 ? checked_mul(rows, groups * ChooseTokens::kGroup * 4) : 0;
    const auto run = [=, this](const Arguments& arguments, Stream& stream) {
      const std::span<void* const> in = arguments.inputs;
      void* const edited = edits > 0 ? advanced(arguments.workspace, summary_bytes) : nullptr;
      const auto start = [&](ChoicePhase phase, Extent3 grid, int threads) {
        function_.launch(stream, {.grid = grid, .block = {threads}},
                         KernelArguments(in[0], in[1], in[2], in[3], in[4], arguments.outputs[0], arguments.workspace,
                                         edited, rows, edits, phase));
      };
      constexpr int kThreads = 128;
      const Extent3 by_groups = {rows, ceil_div(groups, kThreads)};
      if (edits > 0) {
        start(ChoicePhase::kWiden, by_groups, kThreads);
        start(ChoicePhase::kEdit, {ceil_div(edits, kThreads)}, kThreads);
      }
      start(ChoicePhase::kSummarise, by_groups, kThreads);
      start(ChoicePhase::kChoose, {rows}, kChoiceThreads);
    };
    return std::make_unique<SimpleLaunch>(edits > 0 ? 4 : 2, checked_add(summary_bytes, edited_bytes), run);
  }

 private:
  TensorType logits_;
  Dim edit_count_;
  Function function_;
};

}  // namespace

std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const ChooseTokens& /*op*/) {
  return std::make_unique<ChooseTokensKernel>(request);
}

}  // namespace temper::cuda
