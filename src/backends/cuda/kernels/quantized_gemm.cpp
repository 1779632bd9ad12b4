// The tactics for streamed weights. A step gets a kernel for each range of rows that it can meet: a `RingScheme`'s
// where that takes it, and otherwise `device/gemm/quantized_gemm.cuh`. The configuration is the tiling for its typical
// rows.
#include "backends/cuda/kernels/quantized_gemm.h"

#include <algorithm>
#include <bit>
#include <map>

#include "backends/cuda/codegen/epilogue.h"
#include "backends/cuda/kernels/expanded_gemm.h"
#include "backends/cuda/kernels/kernel_text.h"
#include "backends/cuda/kernels/ring_gemm.h"
#include "backends/cuda/kernels/tactics.h"
#include "backends/cuda/kernels/tiling.h"
#include "backends/cuda/libraries/library_tactics.h"
#include "loop/prologue.h"

namespace temper::cuda {
namespace {

/// Where the ranges end. Beyond the last, expanding the weights once is faster than widening them for every 32 rows.
constexpr std::array<int64_t, 6> kRowRanges = {1, 8, 16, 32, 64, 192};
constexpr int64_t kMostGemvRows = 8;
constexpr int64_t kMostExpandedBytes = int64_t{256} << 20;

/// With several rows, widening codes takes more warps than half a multiprocessor has registers for.
bool takes_ring(const GpuInfo& gpu, const StreamedMatMul& matmul, int64_t rows) {
  return RingScheme::takes(gpu, matmul, rows) && (rows == 1 || !matmul.scales);
}

/// Only the ring has kernels for ranges 1 and 64.
std::vector<int64_t> row_ranges(const GpuInfo& gpu, const StreamedMatMul& matmul) {
  std::vector<int64_t> ranges(kRowRanges.begin(), kRowRanges.end());
  std::erase_if(ranges, [&](int64_t rows) { return (rows == 1 || rows == 64) && !takes_ring(gpu, matmul, rows); });
  return ranges;
}

int64_t range_of_rows(const std::vector<int64_t>& ranges, int64_t rows) {
  return *std::ranges::lower_bound(ranges, std::min(rows, ranges.back()));
}

/// A step's matmul, and its prologue if it has one.
struct StreamedStep {
  std::shared_ptr<const loop::PrologueAndGemm> halves;
  StreamedMatMul matmul;

  static std::optional<StreamedStep> of(const Problem& problem) {
    std::shared_ptr<const loop::PrologueAndGemm> halves;
    if (auto found = loop::split_prologue(problem)) halves = std::make_shared<loop::PrologueAndGemm>(std::move(*found));
    const std::optional<StreamedMatMul> matmul = StreamedMatMul::of(halves ? halves->gemm : problem);
    return matmul ? std::optional(StreamedStep{halves, *matmul}) : std::nullopt;
  }
};

struct QuantizedTiling {
  int tiles = 1;
  int n_warps = 1;
  int k_warps = 1;
  int depth = 1;

  static void fields(auto& self, auto&& visit) {
    visit("tiles", self.tiles);
    visit("n_warps", self.n_warps);
    visit("k_warps", self.k_warps);
    visit("depth", self.depth);
  }
  int threads() const { return kWarpThreads * n_warps * k_warps; }
  int columns() const { return QuantizedLayout::kTileColumns * tiles * n_warps; }
};

/// The tilings of one problem for one range of rows.
class QuantizedScheme {
 public:
  QuantizedScheme(const GpuInfo& gpu, const StreamedMatMul& matmul, int64_t range)
      : gpu_(gpu),
        matmul_(matmul),
        layout_(matmul),
        dtype_(matmul.activation_type()),
        range_(range),
        block_rows_(static_cast<int>(std::min<int64_t>(range, 32))) {}

  /// Warps share activations between several tiles if that leaves a block for each multiprocessor. From 16 rows on,
  /// reading those from L2 is the limit, so two tiles are better even with fewer blocks: 4.3 against 6.2 us on an H200,
  /// for 32 rows by 2048 by 2048. Splitting K over a cluster, with activations shared by its warps, took 5.6 at best.
  QuantizedTiling usual() const {
    const int most_tiles = block_rows_ > 8 ? 4 : dtype_ == DType::kF32 ? 2 : 1;
    const int64_t all_tiles = layout_.tiles() * std::max<int64_t>(1, range_ / block_rows_ / 2);
    const auto tiles =
        static_cast<int>(std::clamp<int64_t>(all_tiles * 4 / 3 / gpu_.sm_count, block_rows_ > 8 ? 2 : 1, most_tiles));
    const int k_warps = all_tiles < int64_t{2} * gpu_.sm_count ? 16 : range_ > block_rows_ || tiles == 4 ? 4 : 8;
    return fitted({static_cast<int>(std::bit_floor<unsigned>(tiles)), 1, k_warps, 8});
  }

  /// The usual one first.
  std::vector<std::string> configs() const {
    const QuantizedTiling t = usual();
    std::vector<std::string> configs;
    for (const QuantizedTiling& each : {t,
                                        {t.tiles, 1, ceil_half(t.k_warps), 8},
                                        {t.tiles, 2, ceil_half(t.k_warps), 8},
                                        {t.tiles == 4 ? 2 : 2 * t.tiles, 1, t.k_warps, 8},
                                        {t.tiles, 1, ceil_half(ceil_half(t.k_warps)), 4}}) {
      std::string config = config_of(fitted(each));
      if (std::ranges::count(configs, config) == 0) configs.push_back(std::move(config));
    }
    return configs;
  }

  bool fits(const QuantizedTiling& t) const {
    return t.tiles <= 8 && t.depth <= 16 && t.n_warps * t.k_warps <= 32 &&
           shared_bytes(t) <= shared_budget_bytes(gpu_, 1);
  }

  int epilogue_width() const { return std::min(EpilogueCode::widest(matmul_.epilogue()), block_rows_ / 8); }

  std::string source(const QuantizedTiling& t) const {
    const std::string activations =
        dtype_ == DType::kF32 ? "FloatActivations" : text("HalfActivations<{}, {}>", dtype_, dtype_ == DType::kBF16);
    return text(
        "#include \"backends/cuda/kernels/device/gemm/quantized_gemm.cuh\"\n\n"
        "namespace kernels {{\n{}"
        "using Kernel = QuantizedGemm<Weights, {}, Epilogue, /*RowTiles=*/{}, /*Tiles=*/{}, /*NWarps=*/{}, "
        "/*KWarps=*/{}, /*Depth=*/{}, /*Stages=*/{}>;\n"
        "static_assert(Kernel::kSharedBytes <= {}, \"the host sizes shared memory\");\n\n"
        "extern \"C\" __global__ void __launch_bounds__(Kernel::kThreads) KERNEL_NAME(\n"
        "    const Kernel::Element* x, const Weights weights, int rows, const __grid_constant__ Epilogue epilogue) {{\n"
        "  extern __shared__ __align__(16) char memory[];\n"
        "  Kernel::run(x, weights, rows, epilogue, memory);\n"
        "}}\n"
        "}}\n",
        layout_.definition(), activations, block_rows_ / 8, t.tiles, t.n_warps, t.k_warps, t.depth, stages(t),
        shared_bytes(t));
  }

  LaunchShape shape(const QuantizedTiling& t, int64_t rows) const {
    return {{ceil_div(matmul_.n, t.columns()) * ceil_div(rows, block_rows_)}, {t.threads()}, {}, shared_bytes(t)};
  }

 private:
  static int ceil_half(int count) { return (count + 1) / 2; }

  /// What a warp has of the activations for one step.
  int stage_bytes() const {
    return block_rows_ * QuantizedLayout::kStepDepth * static_cast<int>(dtype_size_bytes(dtype_));
  }

  int stages(const QuantizedTiling& t) const {
    constexpr int kRingBytes = 4096;
    return static_cast<int>(
        std::min<int64_t>(std::max(kRingBytes / stage_bytes(), 2), ceil_div(layout_.steps(), t.k_warps)));
  }

  int shared_bytes(const QuantizedTiling& t) const {
    return t.k_warps * std::max(t.n_warps * stages(t) * stage_bytes(), 4 * block_rows_ * (t.columns() + 4));
  }

  /// With no idle warps, and no more steps in flight than there are registers for.
  QuantizedTiling fitted(QuantizedTiling t) const {
    constexpr int kRingRegisters = 64;
    const int registers =
        24 + kRingRegisters + block_rows_ / 8 * (4 * t.tiles + 4 * static_cast<int>(dtype_size_bytes(dtype_)));
    while (t.k_warps > 1 && (t.k_warps > layout_.steps() || !fits(t) || registers > register_budget(t.threads(), 1)))
      t.k_warps /= 2;
    const auto most_depth =
        std::bit_floor<unsigned>(std::max(kRingRegisters / layout_.fragment_registers() / t.tiles, 1));
    t.depth = static_cast<int>(std::min<int64_t>({t.depth, most_depth, ceil_div(layout_.steps(), t.k_warps)}));
    return t;
  }

  const GpuInfo& gpu_;
  StreamedMatMul matmul_;
  QuantizedLayout layout_;
  DType dtype_;
  int64_t range_;
  int block_rows_;
};

/// The kernel for one range of rows.
class WideningGemm final : public Kernel {
 public:
  WideningGemm(const Gpu& gpu, const StreamedMatMul& matmul, const QuantizedScheme& scheme,
               const QuantizedTiling& tiling, Memory packed, CodeCache& code)
      : matmul_(matmul),
        layout_(matmul),
        scheme_(scheme),
        tiling_(tiling),
        packed_(std::move(packed)),
        epilogue_(*matmul.problem, matmul_.epilogue(), scheme.epilogue_width()),
        function_(gpu, {matmul.problem->name, epilogue_.definition() + scheme.source(tiling)}, code) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const int64_t rows = matmul_.m.evaluate(bindings);
    if (rows > kLargestCount) fail(Code::kUnsupported, "a matmul has {} rows, and the most is {}", rows, kLargestCount);
    return std::make_unique<Bound>(*this, static_cast<int>(rows), epilogue_.bind(bindings));
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const WideningGemm& kernel, int rows, BoundOperands epilogue)
        : kernel_(kernel), rows_(rows), epilogue_(std::move(epilogue)) {}

    void run(const Arguments& arguments, Stream& stream) override {
      KernelArguments values(arguments.inputs[kernel_.matmul_.x], kernel_.layout_.loader_at(kernel_.packed_, arguments),
                             rows_);
      epilogue_.add_to(values, arguments);
      kernel_.function_.launch(stream, kernel_.scheme_.shape(kernel_.tiling_, rows_), values);
    }

   private:
    const WideningGemm& kernel_;
    int rows_;
    BoundOperands epilogue_;
  };

  StreamedMatMul matmul_;
  QuantizedLayout layout_;
  QuantizedScheme scheme_;
  QuantizedTiling tiling_;
  Memory packed_;
  EpilogueCode epilogue_;
  Function function_;
};

class KernelByRows final : public Kernel {
 public:
  explicit KernelByRows(StreamedStep step) : step_(std::move(step)) {}

  bool reads_input(int input) const override { return !step_.matmul.is_packed(input); }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const auto found = by_most_rows.lower_bound(step_.matmul.m.evaluate(bindings));
    return (found != by_most_rows.end() ? found : std::prev(found))->second->bind(bindings);
  }

  /// The last takes any number.
  std::map<int64_t, std::unique_ptr<Kernel>> by_most_rows;

 private:
  StreamedStep step_;
};

enum class StreamedWeights : bool { kPlain, kQuantized };

class StreamedGemmTactic final : public Tactic {
 public:
  StreamedGemmTactic(const Gpu& gpu, StreamedWeights weights)
      : gpu_(gpu), is_quantized_(weights == StreamedWeights::kQuantized) {
    if (!is_quantized_) return;
    dense_.push_back(make_hopper_gemm_tactic(gpu));
    dense_.push_back(make_cublas_tactic(gpu));
  }

  std::string_view name() const override { return is_quantized_ ? "quantized_gemm" : "gemv"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr int64_t kLongestAxis = 1 << 24;
    const std::optional<StreamedStep> step = StreamedStep::of(problem);
    if (!step || step->matmul.scales.has_value() != is_quantized_) return {};
    const StreamedMatMul& matmul = step->matmul;
    const int64_t most_rows = matmul.m.bounds().max;
    const bool is_large = QuantizedLayout(matmul).size_bytes() >= kLargeWeightBytes &&
                          (uses_ring(matmul, most_rows) || (matmul.is_read_in_place() && most_rows <= kMostGemvRows));
    if (!is_quantized_ && most_rows > kMostGemvRows && !is_large) return {};
    if (step->halves && !uses_ring(matmul, 1)) return {};
    if (!is_quantized_ && !can_widen()) return Proposal::decline("it needs compute capability 8.0");
    if (std::max({matmul.n, matmul.k, matmul.group_size}) > kLongestAxis)
      return Proposal::decline("the weights are too large");
    const int64_t rows = matmul.m.evaluate(context.typical);
    const int64_t range = range_of_rows(row_ranges(gpu_.info(), matmul), rows);
    const double passes = std::max(static_cast<double>(rows) / 32, 1.0);
    const double estimate =
        kLaunchUs + passes * traffic_us(gpu_.info(), static_cast<double>(QuantizedLayout(matmul).size_bytes()));
    // A kernel is timed alone and with its weights in L2, where it gains nothing from loading them early. And
    // another tactic would pack a second copy.
    constexpr double kStreamingHandicap = 0.3;
    const double handicap = is_large ? kStreamingHandicap : 1;
    if (uses_ring(matmul, range))
      return {{{config_of(RingScheme(gpu_.info(), matmul, static_cast<int>(range)).usual()), estimate * handicap,
                handicap}}};
    Proposal proposal;
    for (std::string& config : QuantizedScheme(gpu_.info(), matmul, range).configs()) {
      proposal.candidates.push_back(
          {std::move(config), estimate * handicap * (1 + 0.02 * count_of(proposal.candidates)), handicap});
      if (!can_widen() || (rows > kRowRanges.back() && may_expand(matmul))) break;
    }
    return proposal;
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    require_fit(!propose(problem, context).candidates.empty(), config);
    const StreamedStep step = StreamedStep::of(problem).value();
    const StreamedMatMul& matmul = step.matmul;
    const Interval rows = matmul.m.bounds();
    const Memory packed = QuantizedLayout(matmul).upload(gpu_, context.shared_weights);
    auto kernel = std::make_unique<KernelByRows>(step);
    std::unique_ptr<Kernel> expanded;
    if (!can_widen() || (rows.max > kRowRanges.back() && may_expand(matmul)))
      expanded = make_expanded_gemm(gpu_, problem, packed, dense_, context, code);
    if (!can_widen() && !expanded) fail(Code::kUnsupported, "before compute capability 8.0, it needs cuBLASLt");

    const bool only_expands = expanded && (!can_widen() || rows.min > kRowRanges.back());
    const std::vector<int64_t> ranges = row_ranges(gpu_.info(), matmul);
    for (const int64_t range : ranges) {
      if (only_expands || range < range_of_rows(ranges, rows.min) || range > range_of_rows(ranges, rows.max)) continue;
      const bool is_typical = range == range_of_rows(ranges, matmul.m.evaluate(context.typical));
      kernel->by_most_rows[range] = compile_range(step, range, is_typical ? config : "", packed, code);
    }
    if (expanded) kernel->by_most_rows[INT64_MAX] = std::move(expanded);
    return kernel;
  }

 private:
  /// From here on a layer is a decoder's, whose neighbours stream their weights too.
  static constexpr int64_t kLargeWeightBytes = 4 << 20;

  bool uses_ring(const StreamedMatMul& matmul, int64_t rows) const { return takes_ring(gpu_.info(), matmul, rows); }

  /// With the usual tiling, unless `config` is one of that range's scheme. A stored plan may have the other scheme's.
  std::unique_ptr<Kernel> compile_range(const StreamedStep& step, int64_t range, std::string_view config,
                                        const Memory& packed, CodeCache& code) const {
    const bool is_of_ring = config.find("stages=") != std::string_view::npos;
    if (uses_ring(step.matmul, range)) {
      const RingScheme scheme(gpu_.info(), step.matmul, static_cast<int>(range));
      const RingTiling tiling = is_of_ring ? parse_tiling<RingTiling>(config) : scheme.usual();
      require_fit(scheme.fits(tiling), config);
      return scheme.compile(gpu_, tiling, step.halves ? &step.halves->prologue : nullptr, packed, code);
    }
    const QuantizedScheme scheme(gpu_.info(), step.matmul, range);
    const QuantizedTiling tiling =
        config.empty() || is_of_ring ? scheme.usual() : parse_tiling<QuantizedTiling>(config);
    require_fit(scheme.fits(tiling), config);
    return std::make_unique<WideningGemm>(gpu_, step.matmul, scheme, tiling, packed, code);
  }

  bool can_widen() const { return gpu_.info().architecture >= 80; }

  static bool may_expand(const StreamedMatMul& matmul) {
    return matmul.n * matmul.k * dtype_size_bytes(matmul.activation_type()) <= kMostExpandedBytes;
  }

  const Gpu& gpu_;
  bool is_quantized_;
  Tactics dense_;
};

}  // namespace

std::unique_ptr<Tactic> make_quantized_gemm_tactic(const Gpu& gpu) {
  return std::make_unique<StreamedGemmTactic>(gpu, StreamedWeights::kQuantized);
}

std::unique_ptr<Tactic> make_gemv_tactic(const Gpu& gpu) {
  return std::make_unique<StreamedGemmTactic>(gpu, StreamedWeights::kPlain);
}

}  // namespace temper::cuda
