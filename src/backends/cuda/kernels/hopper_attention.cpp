// The tactic that runs `device/hopper_attention.cuh`.
#include <algorithm>

#include "backends/cuda/kernels/hopper_attention_layout.h"
#include "backends/cuda/kernels/tactics.h"
#include "backends/cuda/kernels/tiling.h"

namespace temper::cuda {
namespace {

/// A view of [batch, rows, heads, columns], as TMA reads it: `box_rows` rows of 64 columns at a time.
class HeadTensor {
 public:
  HeadTensor(const View& view, int box_rows, const Bindings& bindings)
      : box_{64, static_cast<cuuint32_t>(box_rows), 1, 1} {
    constexpr std::array kAxes = {3, 1, 2, 0};
    for (int i = 0; i < count_of(kAxes); ++i) {
      // A map cannot be empty, but nothing is fetched from one that should be.
      sizes_[i] = std::max<int64_t>(view.shape[kAxes[i]].evaluate(bindings), 1);
      if (i > 0) strides_bytes_[i - 1] = sizes_[i] == 1 ? 0 : 2 * view.strides[kAxes[i]].evaluate(bindings);
    }
  }

  CUtensorMap map(const Driver& driver, void* start) const {
    constexpr std::array<cuuint32_t, 4> kSteps = {1, 1, 1, 1};
    CUtensorMap map{};
    driver.check(driver.cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, start, sizes_.data(),
                                               strides_bytes_.data(), box_.data(), kSteps.data(),
                                               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                 "make the tensor map of an operand of attention");
    return map;
  }

 private:
  std::array<cuuint32_t, 4> box_;
  std::array<cuuint64_t, 4> sizes_{};
  std::array<cuuint64_t, 3> strides_bytes_{};
};

class HopperAttentionKernel final : public Kernel {
 public:
  HopperAttentionKernel(const Gpu& gpu, const Problem& problem, const HopperAttentionLayout& layout, CodeCache& code)
      : gpu_(gpu),
        problem_(*problem.as<AttentionProblem>()),
        layout_(layout),
        source_(layout.source()),
        preparation_source_(layout.preparation_source()),
        function_(gpu, {problem.name, source_.str(), true}, code) {
    if (layout.has_dynamic_schedule())
      preparation_.emplace(gpu, KernelSource{problem.name + "_prepare", preparation_source_.str()}, code);
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, bindings);
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const HopperAttentionKernel& kernel, const Bindings& bindings)
        : kernel_(kernel),
          operands_(kernel.problem_, bindings),
          q_(kernel.problem_.q, kernel.layout_.tile_queries(), bindings),
          k_(kernel.problem_.k, kernel.layout_.step_keys(), bindings),
          v_(kernel.problem_.v, kernel.layout_.step_keys(), bindings),
          has_keys_(kernel.problem_.k.shape[1].evaluate(bindings) > 0),
          sizes_(kernel.source_.sizes.bind(bindings)),
          preparation_sizes_(kernel.preparation_source_.sizes.bind(bindings)),
          shape_(kernel.layout_.shape(bindings)),
          preparation_shape_(kernel.layout_.preparation_shape(bindings)),
          workspace_bytes_(kernel.layout_.workspace_bytes(bindings)) {}

    int64_t workspace_bytes() const override { return workspace_bytes_; }
    int kernel_count() const override { return preparation_shape_.grid.x > 0 ? 2 : 1; }

    void run(const Arguments& arguments, Stream& stream) override {
      if (kernel_.preparation_) {
        KernelArguments values(operands_.masks(arguments), arguments.workspace);
        add_sizes(values, preparation_sizes_);
        kernel_.preparation_->launch(stream, preparation_shape_, values);
      }
      const Driver& driver = kernel_.gpu_.driver();
      void* const q = operands_.q.in(arguments);
      // An empty tensor may have any address, which a map may not.
      const std::array maps = {q_.map(driver, q), k_.map(driver, has_keys_ ? operands_.k.in(arguments) : q),
                               v_.map(driver, has_keys_ ? operands_.v.in(arguments) : q)};
      KernelArguments values(maps, operands_.masks(arguments), arguments.workspace, arguments.outputs[0]);
      add_sizes(values, sizes_);
      kernel_.function_.launch(stream, shape_, values);
    }

   private:
    const HopperAttentionKernel& kernel_;
    AttentionOperands operands_;
    HeadTensor q_;
    HeadTensor k_;
    HeadTensor v_;
    bool has_keys_;
    Ints sizes_;
    Ints preparation_sizes_;
    LaunchShape shape_;
    LaunchShape preparation_shape_;
    int64_t workspace_bytes_;
  };

  const Gpu& gpu_;
  const AttentionProblem& problem_;
  HopperAttentionLayout layout_;
  KernelText source_;
  KernelText preparation_source_;
  Function function_;
  std::optional<Function> preparation_;
};

class HopperAttention final : public Tactic {
 public:
  HopperAttention(const Gpu& gpu, int candidates) : gpu_(gpu), candidates_(candidates) {}

  std::string_view name() const override { return "hopper_attention"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const auto* attention = problem.as<AttentionProblem>();
    if (attention == nullptr) return {};
    if (const auto reason = objection(*attention)) return Proposal::decline(*reason);
    // It might win at the typical length, but not once a cache has grown.
    if (attention->q.shape[1] == 1) return Proposal::decline("it cannot split the keys of a single query");
    std::vector<Option> options;
    for (const HopperAttentionLayout::Tiling& tiling : HopperAttentionLayout::tilings(gpu_.info(), *attention)) {
      const HopperAttentionLayout layout(gpu_.info(), *attention, tiling);
      options.push_back(
          {{config_of(tiling), layout.estimate_us(context.typical)}, {tiling.warpgroups, tiling.step_keys}});
    }
    return shortlist(std::move(options), candidates_);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& /*context*/,
                                  CodeCache& code) const override {
    const auto* attention = problem.as<AttentionProblem>();
    require_fit(attention != nullptr && !objection(*attention), config);
    const HopperAttentionLayout layout(gpu_.info(), *attention, parse_tiling<HopperAttentionLayout::Tiling>(config));
    require_fit(layout.fits(), config);
    return std::make_unique<HopperAttentionKernel>(gpu_, problem, layout, code);
  }

 private:
  std::optional<std::string> objection(const AttentionProblem& problem) const {
    const auto& [q, k, v, mask, op, keep] = problem;
    if (gpu_.info().architecture != 90) return "it needs compute capability 9.0";
    if (q.dtype == DType::kF32 || !has_supported_heads({q.dtype, q.shape}) || !has_supported_heads({v.dtype, v.shape}))
      return "it needs f16 or bf16, and heads of 8, 16, ... 512 elements";
    if (row_vector(problem) < 8) return "its rows do not start at multiples of 16 bytes";
    if (!(op.scale > 1e-30 && op.scale < 1e30)) return "it needs a positive scale";
    return std::nullopt;
  }

  const Gpu& gpu_;
  int candidates_;
};

}  // namespace

std::unique_ptr<Tactic> make_hopper_attention_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<HopperAttention>(gpu, candidates.value_or(4));
}

}  // namespace temper::cuda
