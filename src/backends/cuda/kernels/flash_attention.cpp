// The tactic that runs `device/attention.cuh`.
#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/kernels/kernel_text.h"
#include "backends/cuda/kernels/tactics.h"
#include "backends/cuda/kernels/tiling.h"

namespace temper::cuda {
namespace {

constexpr int kCandidates = 6;
constexpr int64_t kLargestHead = 256;

struct Tiling {
  int query_warps = 4;
  int slabs = 1;
  int key_warps = 1;
  int warp_keys = 64;
  int stages = 2;

  static void fields(auto& self, auto&& visit) {
    visit("query_warps", self.query_warps);
    visit("slabs", self.slabs);
    visit("key_warps", self.key_warps);
    visit("warp_keys", self.warp_keys);
    visit("stages", self.stages);
  }
};

// The most elements of a row, up to 8, that one aligned access can always read.
int vector_of(const View& view) {
  int vector = 8;
  const auto divides = [&](const Dim& value) { return provably(divisible(value, vector)); };
  const auto divides_stride = [&](int axis) { return view.shape[axis] == 1 || divides(view.strides[axis]); };
  while (vector > 1 && !(divides(view.offset) && divides_stride(0) && divides_stride(1) && divides_stride(2)))
    vector /= 2;
  return vector;
}

class Layout {
 public:
  Layout(const GpuInfo& gpu, const AttentionProblem& problem, const Tiling& tiling)
      : gpu_(gpu),
        problem_(problem),
        tiling_(tiling),
        head_(round_up(problem.q.shape[3].value(), 16)),
        value_(round_up(problem.v.shape[3].value(), 16)) {}

  bool fits() const {
    return tiling_.warp_keys % 16 == 0 && tiling_.query_warps * tiling_.key_warps <= 16 &&
           registers() <= register_budget(threads(), 1) && shared_bytes() <= shared_budget_bytes(gpu_, 1);
  }

  Dim blocks() const {
    return problem_.q.shape[0] * problem_.q.shape[2] * ceil_div(problem_.q.shape[1], block_queries());
  }
  LaunchShape shape(const Bindings& bindings) const {
    return {{blocks().evaluate(bindings)}, {threads()}, {}, static_cast<int>(shared_bytes())};
  }

  double estimate_us(const Bindings& typical) const {
    const Tiling& t = tiling_;
    const int64_t keys = problem_.k.shape[1].evaluate(typical);
    const auto steps = static_cast<double>(ceil_div(keys, step_keys()));
    const auto rounds = static_cast<double>(ceil_div(blocks().evaluate(typical), gpu_.sm_count));
    const auto size = static_cast<double>(head_ + value_);
    // In cycles: a warp's step on its quarter of a multiprocessor, and what the whole block fetches.
    const double warp_step = t.warp_keys * (size * (0.05 * t.slabs + 0.03) + 3.5 * t.slabs) + 80 * t.slabs;
    const double warps = std::max(1.0, threads() / 128.0);
    const double fetch = (static_cast<double>(keys) + static_cast<double>(block_queries())) * size / 20;
    const double compute = steps * warp_step * warps + 60 * t.key_warps * t.slabs;
    const double overlap = std::min<double>(blocks_per_processor(), rounds);
    const double block = std::max(compute, fetch) + (std::min(compute, fetch) + 900 + steps * warp_step / 2) / overlap;
    return kLaunchUs + rounds * block / kCyclesPerUs;
  }

  KernelText source() const {
    const auto& [q, k, v, mask, op] = problem_;
    KernelText source("attention.cuh");
    source.set_flag("kIsBf16", q.dtype == DType::kBF16).set_flag("kIsCausal", op.causal);
    source.set_flag("kHasMask", mask.has_value());
    source.add(text("using MaskElement = {};\n", mask && mask->dtype == DType::kF32 ? "float" : "unsigned short"));
    source.add(text("constexpr float kScale = {:a}f;\n", static_cast<float>(op.scale)));
    source.set("kHeadSize", q.shape[3].value()).set("kValueSize", v.shape[3].value());
    source.set("kVector", std::min({vector_of(q), vector_of(k), vector_of(v)}));
    source.set("kQueryWarps", tiling_.query_warps).set("kSlabs", tiling_.slabs).set("kKeyWarps", tiling_.key_warps);
    source.set("kWarpKeys", tiling_.warp_keys).set("kStages", tiling_.stages).set("kThreads", threads());
    source.set("kBlocksPerProcessor", blocks_per_processor()).set("kSharedBytes", shared_bytes());
    source.sizes.add_count("queries", q.shape[1]);
    source.sizes.add_count("keys", k.shape[1]);
    source.sizes.add_count("heads", q.shape[2]);
    source.sizes.add_count("key_heads", k.shape[2]);
    const auto add_strides = [&](std::string_view operand, const Shape& strides, const auto& axes) {
      for (int i = 0; i < count_of(axes); ++i)
        source.sizes.add_stride(text("{}_{}_stride", operand, axes[i]), strides[i]);
    };
    constexpr std::array kAxes = {"batch", "row", "head"};
    add_strides("q", q.strides, kAxes);
    add_strides("k", k.strides, kAxes);
    add_strides("v", v.strides, kAxes);
    add_strides("mask", mask ? mask->strides : Shape(4), std::array{"batch", "head", "query", "key"});
    return source;
  }

 private:
  int threads() const { return kWarpThreads * tiling_.query_warps * tiling_.key_warps; }
  int64_t block_queries() const { return int64_t{16} * tiling_.query_warps * tiling_.slabs; }
  int64_t step_keys() const { return int64_t{tiling_.key_warps} * tiling_.warp_keys; }
  int64_t registers() const { return tiling_.slabs * (head_ / 4 + value_ / 2 + tiling_.warp_keys / 2 + 4) + 36; }

  int64_t shared_bytes() const {
    const int64_t operands = block_queries() * (head_ + 8) + tiling_.stages * step_keys() * (head_ + value_ + 16);
    return std::max(2 * operands, 4 * block_queries() * tiling_.key_warps * (value_ + 8));
  }

  int blocks_per_processor() const {
    int blocks = 4;
    while (blocks > 1 &&
           (registers() > register_budget(threads(), blocks) || shared_bytes() > shared_budget_bytes(gpu_, blocks))) {
      --blocks;
    }
    return blocks;
  }

  const GpuInfo& gpu_;
  const AttentionProblem& problem_;
  Tiling tiling_;
  int64_t head_;
  int64_t value_;
};

std::vector<Tiling> tilings_for(int64_t queries, int64_t keys) {
  std::vector<Tiling> tilings;
  for (const auto& [query_warps, slabs, key_warps] : std::initializer_list<std::array<int, 3>>{{1, 1, 1},
                                                                                               {1, 1, 4},
                                                                                               {1, 1, 8},
                                                                                               {2, 1, 2},
                                                                                               {2, 1, 4},
                                                                                               {4, 1, 1},
                                                                                               {4, 1, 2},
                                                                                               {7, 1, 1},
                                                                                               {8, 1, 1},
                                                                                               {4, 2, 1},
                                                                                               {7, 2, 1}}) {
    if (query_warps > 1 && int64_t{8} * query_warps * slabs >= queries) continue;
    for (const int warp_keys : {16, 32, 48, 64, 112, 128}) {
      const int64_t steps = ceil_div(keys, int64_t{key_warps} * warp_keys);
      if (warp_keys > 16 && int64_t{key_warps} * (warp_keys - 16) >= keys) continue;
      tilings.push_back({query_warps, slabs, key_warps, warp_keys, static_cast<int>(std::clamp<int64_t>(steps, 1, 2))});
      if (steps > 2 && steps <= 8)
        tilings.push_back({query_warps, slabs, key_warps, warp_keys, static_cast<int>(steps)});
    }
  }
  return tilings;
}

class AttentionLaunch final : public Launch {
 public:
  AttentionLaunch(const Function& function, const AttentionProblem& problem, const LaunchShape& shape, Ints sizes,
                  const Bindings& bindings)
      : function_(function), shape_(shape), sizes_(std::move(sizes)) {
    for (const View* view : {&problem.q, &problem.k, &problem.v, problem.mask ? &*problem.mask : &problem.q}) {
      operands_.emplace_back(view->input, view->offset.evaluate(bindings) * dtype_size_bytes(view->dtype));
    }
  }

  void run(const Arguments& arguments, Stream& stream) override {
    KernelArguments values;
    for (const auto& [input, offset_bytes] : operands_)
      values.add(static_cast<char*>(arguments.inputs[input]) + offset_bytes);
    values.add(arguments.outputs[0]);
    add_sizes(values, sizes_);
    function_.launch(stream, shape_, values);
  }

 private:
  const Function& function_;
  LaunchShape shape_;
  Ints sizes_;
  std::vector<std::pair<int, int64_t>> operands_;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Gpu& gpu, const Problem& problem, const Layout& layout, CodeCache& code)
      : problem_(*problem.as<AttentionProblem>()),
        layout_(layout),
        source_(layout.source()),
        function_(gpu, {problem.name, source_.str()}, code) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<AttentionLaunch>(function_, problem_, layout_.shape(bindings), source_.sizes.bind(bindings),
                                             bindings);
  }

 private:
  const AttentionProblem& problem_;
  Layout layout_;
  KernelText source_;
  Function function_;
};

class FlashAttention final : public Tactic {
 public:
  FlashAttention(const Gpu& gpu, int candidates) : gpu_(gpu), candidates_(candidates) {}

  std::string_view name() const override { return "flash_attention"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const auto* attention = problem.as<AttentionProblem>();
    if (attention == nullptr) return {};
    if (!takes(*attention)) {
      return Proposal::decline("it needs compute capability 8.0, f16 or bf16, and heads of 8, 16, ... 256 elements");
    }
    std::vector<Option> options;
    for (const Tiling& tiling : tilings_for(attention->q.shape[1].evaluate(context.typical),
                                            attention->k.shape[1].evaluate(context.typical))) {
      const Layout layout(gpu_.info(), *attention, tiling);
      if (!layout.fits()) continue;
      options.push_back({{config_of(tiling), layout.estimate_us(context.typical)},
                         {tiling.query_warps, tiling.slabs * 16 + tiling.key_warps, tiling.warp_keys}});
    }
    return shortlist(std::move(options), candidates_);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& /*context*/,
                                  CodeCache& code) const override {
    const auto* attention = problem.as<AttentionProblem>();
    require_fit(attention != nullptr && takes(*attention), config);
    const Layout layout(gpu_.info(), *attention, parse_tiling<Tiling>(config));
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
  const auto is_supported = [](const TensorType& operand) {
    const std::optional<int64_t> size = operand.dim(3).constant();
    return (operand.dtype == DType::kF16 || operand.dtype == DType::kBF16) && size && *size > 0 && *size % 8 == 0 &&
           *size <= kLargestHead;
  };
  return gpu.architecture >= 80 && std::abs(op.scale) < 1e30 && is_supported(inputs[0]) && is_supported(inputs[2]);
}

std::unique_ptr<Tactic> make_flash_attention_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<FlashAttention>(gpu, candidates.value_or(kCandidates));
}

}  // namespace temper::cuda
