// Regions of two steps that are still one `hopper_gemm`: see `gemm_sum.cuh` and `pooled_conv.cuh` in `device/gemm/`.
#include <algorithm>
#include <limits>

#include "backends/cuda/kernels/gemm_layer.h"
#include "backends/cuda/kernels/hopper_gemm.h"
#include "backends/cuda/kernels/region_tactics.h"
#include "support/tensors.h"

namespace temper::cuda {
namespace {

struct OneGemm {
  std::shared_ptr<const RegionPart> part;  ///< What the workload refers to.
  GemmWorkload work;
};
using FoundOneGemm = std::variant<OneGemm, std::string>;

class OneGemmKernel final : public Kernel {
 public:
  OneGemmKernel(std::shared_ptr<const RegionPart> part, std::unique_ptr<Kernel> gemm)
      : part_(std::move(part)), gemm_(std::move(gemm)) {}

  bool reads_input(int input) const override {
    for (int i = 0; i < count_of(part_->inputs); ++i)
      if (part_->inputs[i] == input && gemm_->reads_input(i)) return true;
    return false;
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*part_, gemm_->bind(bindings));
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const RegionPart& part, std::unique_ptr<Launch> gemm) : gemm_(std::move(gemm)), arguments_(part, false) {}
    void run(const Arguments& arguments, Stream& stream) override { gemm_->run(arguments_.of(arguments), stream); }

   private:
    std::unique_ptr<Launch> gemm_;
    PartArguments arguments_;
  };

  std::shared_ptr<const RegionPart> part_;
  std::unique_ptr<Kernel> gemm_;
};

class OneGemmTactic : public RegionTactic {
 public:
  explicit OneGemmTactic(const Gpu& gpu, int candidates) : gpu_(gpu), candidates_(candidates) {}

  Proposal propose(const Problem& problem, const TacticContext& context) const final {
    const FoundOneGemm found = find_checked(problem, context);
    if (const auto* reason = std::get_if<std::string>(&found)) return Proposal::decline(*reason);
    const GemmWorkload& work = std::get<OneGemm>(found).work;
    std::vector<Option> options;
    for (const HopperGemm::Tiling& tiling : HopperGemm::tilings(work))
      if (const HopperGemm scheme(work, tiling); scheme.fits())
        options.push_back({{config_of(tiling), scheme.estimate_us()}, scheme.traits()});
    return shortlist(std::move(options), candidates_);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const final {
    const FoundOneGemm found = find_checked(problem, context);
    require_fit(std::holds_alternative<OneGemm>(found), config);
    const auto& [part, work] = std::get<OneGemm>(found);
    const HopperGemm scheme(work, parse_tiling<HopperGemm::Tiling>(config));
    require_fit(scheme.fits(), config);
    Problem named = part->problem;
    named.name = problem.name;
    return std::make_unique<OneGemmKernel>(
        part, make_gemm_kernel(gpu_, named, work.gemm, scheme.spec(), code, context.shared_weights));
  }

 protected:
  virtual FoundOneGemm find(const Problem& region, std::vector<RegionPart> parts,
                            const TacticContext& context) const = 0;

  FoundOneGemm with_workload(const Problem& region, const GemmLayer& layer, const TacticContext& context) const {
    auto found = find_workload(gpu_.info(), region, layer, context);
    if (auto* reason = std::get_if<std::string>(&found)) return std::move(*reason);
    return OneGemm{layer.part, std::get<GemmWorkload>(std::move(found))};
  }

 private:
  FoundOneGemm find_checked(const Problem& region, const TacticContext& context) const {
    std::vector<RegionPart> parts = parts_if_taken(region);
    if (parts.empty()) return "";
    FoundOneGemm found = find(region, std::move(parts), context);
    const auto* one = std::get_if<OneGemm>(&found);
    std::optional<std::string> objection = one != nullptr ? HopperGemm::objection(one->work) : std::nullopt;
    if (objection) return std::move(*objection);
    return found;
  }

  const Gpu& gpu_;
  int candidates_;
};

class GemmSumTactic final : public OneGemmTactic {
 public:
  using OneGemmTactic::OneGemmTactic;

  std::string_view name() const override { return "hopper_gemm_sum"; }

  bool may_take(std::span<const Problem* const> steps) const override {
    return steps.size() == 2 && is_narrow_gemm_step(*steps[0]) && is_narrow_gemm_step(*steps[1]) &&
           steps[0]->epilogue()->program.parallel[2].extent == steps[1]->epilogue()->program.parallel[2].extent;
  }

 private:
  FoundOneGemm find(const Problem& region, std::vector<RegionPart> parts, const TacticContext& context) const override {
    const std::optional<GemmLayer> sum = sum_of(parts[0], parts[1]);
    if (!sum) return "the second GEMM does not just add the first to its sums";
    return with_workload(region, *sum, context);
  }
};

/// If the step only takes the maxima of windows: how it makes those, as `Pool` expands.
const Node* windows_of_max_pool(const Problem& step) {
  if (step.as<LoopProblem>() == nullptr || step.inputs.size() != 1 || step.outputs.size() != 1) return nullptr;
  const Graph& body = *step.body;
  const Node* node = body.producer(body.outputs[0].value);
  while (node != nullptr && node->op.is<Reshape>()) node = body.producer(node->inputs[0]);
  const Reduce* reduce = node != nullptr ? node->op.as<Reduce>() : nullptr;
  if (reduce == nullptr || reduce->combine != Combine::kMax || reduce->axes != Axes{5, 6}) return nullptr;
  node = body.producer(node->inputs[0]);
  if (node == nullptr || !node->op.is<Reindex>() || body.producer(node->inputs[0]) != nullptr) return nullptr;
  const Shape& shape = node->op.as<Reindex>()->shape;
  return shape.size() == 8 && Shape(shape.begin() + 4, shape.end()) == Shape{1, 2, 2, 1} ? node : nullptr;
}

/// The pool's sizes, if its windows cover the convolution's result side by side, and what lies beyond is ignored.
std::optional<GemmPool> find_pool(const Problem& step, const Gemm& conv) {
  const Node& node = *windows_of_max_pool(step);
  const Reindex& windows = *node.op.as<Reindex>();
  const Shape& shape = windows.shape;
  if (step.inputs[0].shape != Shape{conv.images, conv.y.output, conv.x.output, conv.columns} ||
      shape[0] != conv.images || shape[3] != conv.columns)
    return std::nullopt;
  std::vector<Dim> at;
  for (int axis = 0; axis < count_of(shape); ++axis) at.push_back(shape[axis] == 1 ? Dim(0) : Reindex::position(axis));
  if (windows.index_at(at) != std::vector{at[0], 2 * at[1] + at[5], 2 * at[2] + at[6], at[3]}) return std::nullopt;
  for (const auto& [pooled, whole] : {std::pair(shape[1], conv.y.output), {shape[2], conv.x.output}})
    if (!provably(less_equal(pooled, ceil_div(whole, 2)))) return std::nullopt;
  if (node.inputs.size() > 1) {
    const Node* fill = step.body->producer(node.inputs[1]);
    const Constant* constant = fill != nullptr ? fill->op.as<Constant>() : nullptr;
    if (constant == nullptr || to_doubles(constant->value) != std::vector{-std::numeric_limits<double>::infinity()})
      return std::nullopt;
  }
  const loop::Buffer& result = step.program.value().outputs[0];
  if (result.span_elements != element_count(step.outputs[0].shape)) return std::nullopt;
  return GemmPool{conv.y.output, shape[1], shape[2]};
}

class PooledConvTactic final : public OneGemmTactic {
 public:
  using OneGemmTactic::OneGemmTactic;

  std::string_view name() const override { return "hopper_pooled_conv"; }
  bool stores_intermediates() const override { return true; }

  bool may_take(std::span<const Problem* const> steps) const override {
    return steps.size() == 2 && steps[0]->as<ConvProblem>() != nullptr && is_narrow_gemm_step(*steps[0]) &&
           windows_of_max_pool(*steps[1]) != nullptr;
  }

 private:
  FoundOneGemm find(const Problem& region, std::vector<RegionPart> parts, const TacticContext& context) const override {
    const std::optional<GemmLayer> conv = layer_of(parts[0]);
    if (!conv || conv->gemm.rank != 2) return "it takes f16 or bf16 images, with constant weights";
    if (!can_stay_in_registers(conv->gemm) || parts[1].inputs[0] != parts[0].first_output)
      return "the pool does not read a dense result with a multiple of 8 channels";
    std::optional<GemmPool> pool = find_pool(parts[1].problem, conv->gemm);
    if (!pool) return "the windows do not lie side by side, or their maxima go into a concatenation";
    pool->stores_input = parts[0].is_needed_outside();

    // The pool's result is the next buffer after the convolution's, and becomes its second output.
    Problem& both = parts[0].problem;
    both.outputs.push_back(parts[1].problem.outputs[0]);
    std::get<ConvProblem>(both.form).epilogue.program.outputs.push_back(parts[1].problem.program.value().outputs[0]);
    FoundOneGemm found = with_workload(region, layer_of(std::move(parts[0])).value(), context);
    if (auto* one = std::get_if<OneGemm>(&found)) {
      one->work.pool = std::move(pool);
      one->work.output_height = round_up(one->work.output_height, 2);
      // A line or a pixel may be added to complete the pairs.
      Gemm& upper = one->work.gemm;
      for (ConvAxis* axis : {&upper.x, &upper.y}) axis->pad_after += axis->stride;
      upper.y.stride *= 2;
      upper.y.output = ceil_div(upper.y.output, 2);
    }
    return found;
  }
};

constexpr int kOneGemmCandidates = 5;

}  // namespace

std::unique_ptr<Tactic> make_gemm_sum_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<GemmSumTactic>(gpu, candidates.value_or(kOneGemmCandidates));
}

std::unique_ptr<Tactic> make_pooled_conv_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<PooledConvTactic>(gpu, candidates.value_or(kOneGemmCandidates));
}

}  // namespace temper::cuda
