#include "backends/cuda/kernels/paged_attention.h"

#include <map>

#include "backends/cuda/kernels/attention_operands.h"
#include "backends/cuda/kernels/device/paged/parameters.cuh"
#include "backends/cuda/kernels/paged_layout.h"
#include "backends/cuda/kernels/tiling.h"

namespace temper::cuda {
namespace {

using PagedStage = PagedLayout::Stage;
using PagedInput = PagedAttention::Input;

class PagedKernel final : public Kernel {
 public:
  PagedKernel(const Gpu& gpu, const Problem& problem, CodeCache& code)
      : problem_(as_paged_attention(problem).value()), layout_(gpu.info(), problem_) {
    const bool may_have_prompts = problem_.operands[PagedInput::kQ].shape[0].bounds().max > 1;
    for (const auto& [stage, suffix] : {std::pair{PagedStage::kDecode, ""},
                                        {PagedStage::kCombine, "_combine"},
                                        {PagedStage::kAppend, "_append"},
                                        {PagedStage::kPrompt, "_prompt"}}) {
      if (may_have_prompts || stage == PagedStage::kDecode || stage == PagedStage::kCombine)
        functions_.emplace(stage, Function(gpu, {problem.name + suffix, layout_.source(stage)}, code));
    }
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, bindings);
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const PagedKernel& kernel, const Bindings& bindings) : has_sinks_(kernel.has_sinks()) {
      const std::vector<View>& operands = kernel.problem_.operands;
      const auto count = [&](PagedInput input, int axis, int64_t unit, std::string_view what) {
        const int64_t size = operands[input].shape[axis].evaluate(bindings);
        if (size > kLargestCount / unit)
          fail(Code::kUnsupported, "paged attention has {} {}, and the most is {}", size, what, kLargestCount / unit);
        return static_cast<int>(size);
      };
      kernels::PagedParameters& p = parameters_;
      p.tokens = count(PagedInput::kQ, 0, operands[PagedInput::kQ].shape[1].value(), "tokens");
      p.sequences = count(PagedInput::kTable, 0, 1, "sequences");
      p.table_width = count(PagedInput::kTable, 1, int64_t{2} * PagedAttention::kBlockTokens, "columns in its table");
      p.blocks = count(PagedInput::kKeyPool, 0, 1, "blocks");
      const PagedLayout::Split split = kernel.layout_.split(
          p.sequences, (int64_t{p.table_width} - PagedAttention::kFirstBlock) * PagedAttention::kBlockTokens);
      p.most_parts = split.most_parts;
      p.splits = split.splits;
      p.is_cluster = static_cast<int>(split.is_cluster);
      workspace_bytes_ = kernel.layout_.partials_bytes(p.sequences, split);

      for (const View& view : operands) starts_.emplace_back(view, bindings);
      for (const auto& [input, rows] : strided_operands(kernel.problem_.op)) {
        const Ints strides = evaluate(operands[input].strides, bindings);
        p.*rows = {nullptr, strides[0], strides.size() > 2 ? strides[1] : 0};
        strided_.emplace_back(input, rows);
      }
      for (const PagedInput pool : {PagedInput::kKeyPool, PagedInput::kValuePool})
        pool_bytes_.push_back(size_bytes({operands[pool].dtype, operands[pool].shape}).evaluate(bindings));

      for (const auto& [stage, function] : kernel.functions_) {
        const bool is_needed = stage == PagedStage::kCombine ? split.needs_combining()
                                                             : stage == PagedStage::kDecode || p.tokens > p.sequences;
        if (is_needed && p.tokens > 0)
          launches_.emplace_back(&function, kernel.layout_.shape(stage, p.tokens, p.sequences, split));
      }
    }

    int64_t workspace_bytes() const override { return workspace_bytes_; }
    int kernel_count() const override { return count_of(launches_); }

    void run(const Arguments& arguments, Stream& stream) override {
      for (const int pool : {0, 1}) {
        const void* const old = starts_[PagedInput::kKeyPool + pool].in(arguments);
        if (old != arguments.outputs[1 + pool]) stream.copy(arguments.outputs[1 + pool], old, pool_bytes_[pool]);
      }
      kernels::PagedParameters& p = parameters_;
      for (const auto& [input, rows] : strided_) (p.*rows).data = starts_[input].in(arguments);
      p.sinks = has_sinks_ ? starts_.back().in(arguments) : nullptr;
      p.table = static_cast<const int*>(starts_[PagedInput::kTable].in(arguments));
      p.result = arguments.outputs[0];
      p.key_pool = arguments.outputs[1];
      p.value_pool = arguments.outputs[2];
      p.partials = arguments.workspace;
      p.status = arguments.status;
      for (const auto& [function, shape] : launches_) function->launch(stream, shape, KernelArguments(p));
    }

   private:
    using StridedOperands = std::vector<std::pair<PagedInput, kernels::PagedRows kernels::PagedParameters::*>>;

    static StridedOperands strided_operands(const PagedAttention& op) {
      using Parameters = kernels::PagedParameters;
      StridedOperands all = {{PagedInput::kQ, &Parameters::q},
                             {PagedInput::kK, &Parameters::k},
                             {PagedInput::kV, &Parameters::v},
                             {PagedInput::kCos, &Parameters::cos},
                             {PagedInput::kSin, &Parameters::sin}};
      if (op.rotary == Rotary::kNone) all.resize(3);
      return all;
    }

    bool has_sinks_;
    kernels::PagedParameters parameters_{};
    int64_t workspace_bytes_ = 0;
    std::vector<ViewStart> starts_;
    StridedOperands strided_;
    Ints pool_bytes_;
    std::vector<std::pair<const Function*, LaunchShape>> launches_;
  };

  bool has_sinks() const { return count_of(problem_.operands) > problem_.op.sinks_input(); }

  PagedAttentionProblem problem_;
  PagedLayout layout_;
  std::map<PagedStage, Function> functions_;  // In the order in which they run.
};

class PagedTactic final : public Tactic {
 public:
  explicit PagedTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "paged_attention"; }

  // The lengths are data, so there is nothing to tune on.
  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const std::optional<PagedAttentionProblem> paged = as_paged_attention(problem);
    if (!paged) return {};
    if (paged->op.layout != PoolLayout::kRows) return Proposal::decline("it needs pools of rows");
    for (const PagedInput input : {PagedInput::kK, PagedInput::kV})
      if (paged->operands[input].shape[2].value() > PagedLayout::kWidestHead)
        return Proposal::decline("its heads are too wide");
    const Dim pool_bytes = size_bytes(problem.outputs[1]) + size_bytes(problem.outputs[2]);
    return {{{"", kLaunchUs + traffic_us(gpu_.info(), static_cast<double>(pool_bytes.evaluate(context.typical)))}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    require_fit(!propose(problem, context).candidates.empty(), config);
    return std::make_unique<PagedKernel>(gpu_, problem, code);
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<Tactic> make_paged_attention_tactic(const Gpu& gpu) { return std::make_unique<PagedTactic>(gpu); }

}  // namespace temper::cuda
