// The tactic that runs `device/attention.cuh`.
#include <cmath>

#include "backends/cuda/kernels/attention_layout.h"
#include "backends/cuda/kernels/mma.h"
#include "backends/cuda/kernels/tactics.h"
#include "backends/cuda/kernels/tiling.h"

namespace temper::cuda {
namespace {

constexpr int kCandidates = 6;

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Gpu& gpu, const Problem& problem, const AttentionLayout& layout, CodeCache& code)
      : problem_(*problem.as<AttentionProblem>()),
        layout_(layout),
        source_(layout.source()),
        merge_source_(layout.merge_source()),
        function_(gpu, {problem.name, source_.str(), layout.uses_wgmma()}, code) {
    if (layout.may_split()) merge_.emplace(gpu, KernelSource{problem.name + "_merge", merge_source_.str()}, code);
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, bindings);
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const AttentionKernel& kernel, const Bindings& bindings)
        : kernel_(kernel),
          operands_(kernel.problem_, bindings),
          sizes_(kernel.source_.sizes.bind(bindings)),
          merge_sizes_(kernel.merge_source_.sizes.bind(bindings)),
          shape_(kernel.layout_.shape(bindings)),
          merge_shape_(kernel.layout_.merge_shape(bindings)),
          split_(kernel.layout_.key_split(bindings)),
          workspace_bytes_(kernel.layout_.workspace_bytes(bindings)) {}

    int64_t workspace_bytes() const override { return workspace_bytes_; }
    int kernel_count() const override { return split_.count > 1 ? 2 : 1; }

    void run(const Arguments& arguments, Stream& stream) override {
      KernelArguments values(operands_.q.in(arguments), operands_.k.in(arguments), operands_.v.in(arguments),
                             operands_.masks(arguments), arguments.outputs[0], arguments.workspace);
      values.add_member(split_.steps);
      add_sizes(values, sizes_);
      kernel_.function_.launch(stream, shape_, values);
      if (split_.count == 1 || !kernel_.merge_) return;
      KernelArguments merge_values(arguments.workspace, split_.count, arguments.outputs[0]);
      add_sizes(merge_values, merge_sizes_);
      kernel_.merge_->launch(stream, merge_shape_, merge_values);
    }

   private:
    const AttentionKernel& kernel_;
    AttentionOperands operands_;
    Ints sizes_;
    Ints merge_sizes_;
    LaunchShape shape_;
    LaunchShape merge_shape_;
    AttentionLayout::KeySplit split_;
    int64_t workspace_bytes_;
  };

  const AttentionProblem& problem_;
  AttentionLayout layout_;
  KernelText source_;
  KernelText merge_source_;
  Function function_;
  std::optional<Function> merge_;
};

class FlashAttention final : public Tactic {
 public:
  FlashAttention(const Gpu& gpu, int candidates) : gpu_(gpu), candidates_(candidates) {}

  std::string_view name() const override { return "flash_attention"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const auto* attention = problem.as<AttentionProblem>();
    if (attention == nullptr) return {};
    if (!takes(*attention)) {
      return Proposal::decline(
          "it needs compute capability 8.0, or 7.5 for f16, and heads of 8, 16, ... 512 elements, or 160 in f32");
    }
    std::vector<Option> options;
    for (AttentionLayout::Tiling tiling : AttentionLayout::tilings(*attention, context.typical)) {
      // Without cp.async, further stages would overlap nothing, and only take the room of other blocks.
      if (gpu_.info().architecture < kAmpere) {
        if (tiling.stages > 2) continue;
        tiling.stages = 1;
      }
      const AttentionLayout layout(gpu_.info(), *attention, tiling, context.allow_tf32);
      if (!layout.fits()) continue;
      options.push_back(
          {{config_of(tiling), layout.estimate_us(context.typical)},
           {tiling.query_warps, tiling.m_tiles * 32 + tiling.key_warps, tiling.mma_warps, tiling.warp_keys}});
    }
    return shortlist(std::move(options), candidates_);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    const auto* attention = problem.as<AttentionProblem>();
    require_fit(attention != nullptr && takes(*attention), config);
    const AttentionLayout layout(gpu_.info(), *attention, parse_tiling<AttentionLayout::Tiling>(config),
                                 context.allow_tf32);
    require_fit(layout.fits(), config);
    return std::make_unique<AttentionKernel>(gpu_, problem, layout, code);
  }

 private:
  bool takes(const AttentionProblem& problem) const {
    Types types;
    for (const View* view : {&problem.q, &problem.k, &problem.v}) types.push_back({view->dtype, view->shape});
    return flash_attention_takes(gpu_.info(), problem.op, types);
  }

  const Gpu& gpu_;
  int candidates_;
};

}  // namespace

bool flash_attention_takes(const GpuInfo& gpu, const Attention& op, const Types& inputs) {
  const int oldest = inputs[0].dtype == DType::kF16 ? kTuring : kAmpere;
  return gpu.architecture >= oldest && std::abs(op.scale) < 1e30 && has_supported_heads(inputs[0]) &&
         has_supported_heads(inputs[2]);
}

std::unique_ptr<Tactic> make_flash_attention_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<FlashAttention>(gpu, candidates.value_or(kCandidates));
}

}  // namespace temper::cuda
