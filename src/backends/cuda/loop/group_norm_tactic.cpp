// The tactic for a group norm that is a step of its own.
#include "backends/cuda/loop/group_norm_tiling.h"
#include "backends/cuda/loop/loop_tactic.h"
#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {
namespace {

class GroupNormKernel final : public Kernel {
 public:
  GroupNormKernel(const Gpu& gpu, const Problem& problem, const GroupNormProgram& norm, const NormTiling& tiling,
                  CodeCache& code)
      : tiling_(tiling),
        slabs_(tiling.slabs(norm)),
        slab_groups_(tiling.channels() / norm.group_channels),
        operands_(norm.program),
        function_(gpu, {problem.name, print_group_norm(problem, norm, operands_, tiling.block)}, code) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    constexpr int64_t kMomentBytes = 16;
    const int64_t slabs = slabs_.evaluate(bindings);
    const LaunchShape shape{.grid = {slabs, tiling_.splits},
                            .block = {tiling_.threads()},
                            .cluster = {1, tiling_.kernels == 1 ? tiling_.splits : 1}};
    const auto run = [this, shape, operands = operands_.bind(bindings)](const Arguments& arguments, Stream& stream) {
      for (int kernel = 0; kernel < tiling_.kernels; ++kernel) {
        KernelArguments values;
        operands.add_to(values, arguments);
        values.add(arguments.workspace);
        values.add(kernel == 0);
        values.add(kernel + 1 == tiling_.kernels);
        function_.launch(stream, shape, values);
      }
    };
    const int64_t partials = tiling_.splits > 1 ? slabs * slab_groups_ * tiling_.splits : 0;
    return std::make_unique<SimpleLaunch>(tiling_.kernels, partials * kMomentBytes, run);
  }

 private:
  NormTiling tiling_;
  Dim slabs_;
  int slab_groups_;
  Operands operands_;
  Function function_;
};

class GroupNormTactic final : public Tactic {
 public:
  explicit GroupNormTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "group_norm"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr int kCandidates = 8;
    const std::optional<GroupNormProgram> norm = find_group_norm(problem);
    if (!norm) return {};
    return shortlist(group_norm_options(problem, *norm, context.typical, gpu_.info()), kCandidates);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& /*context*/,
                                  CodeCache& code) const override {
    const std::optional<GroupNormProgram> norm = find_group_norm(problem);
    const auto tiling = parse_tiling<NormTiling>(config);
    require_fit(norm && tiling.fits(*norm, gpu_.info()), config);
    return std::make_unique<GroupNormKernel>(gpu_, problem, norm.value(), tiling, code);
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<Tactic> make_group_norm_tactic(const Gpu& gpu) { return std::make_unique<GroupNormTactic>(gpu); }

}  // namespace temper::cuda
