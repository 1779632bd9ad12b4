#include "backends/cuda/kernels/ring_gemm.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/epilogue.h"
#include "backends/cuda/kernels/tiling.h"
#include "backends/cuda/loop/loop_source.h"

namespace temper::cuda {
namespace {

constexpr int kMostPanelTiles = 8;
constexpr int kMostRingStages = 16;
constexpr int64_t kRingStageBytes = 20 << 10;

}  // namespace

RingScheme::RingScheme(const GpuInfo& gpu, const StreamedMatMul& matmul, int rows)
    : gpu_(gpu), matmul_(matmul), layout_(matmul), rows_(rows) {}

bool RingScheme::takes(const GpuInfo& gpu, const StreamedMatMul& matmul, int64_t rows) {
  constexpr int kLeastSharedBytes = 200 << 10;
  constexpr int64_t kLongestRow = 1 << 14;
  return gpu.architecture >= 90 && gpu.shared_bytes_per_sm >= kLeastSharedBytes && rows <= kMostRows &&
         dtype_size_bytes(matmul.activation_type()) == 2 && matmul.group_size % 32 == 0 && matmul.k > 0 &&
         matmul.k % QuantizedLayout::kStepDepth == 0 && (rows > 1 || matmul.k <= kLongestRow);
}

// A GPU gives the next kernel's blocks to whichever multiprocessor has room first, and would put two on half of them
// and none on the rest. So a kernel has a block for each, even idle ones, and no multiprocessor has room for three.
// Layers that narrow, which are every other one, take over half: that restores one block each after any other kernel.
int64_t RingScheme::blocks(const RingTiling& t) const {
  const int64_t needed = panels(t) * t.splits;
  if (!fills_gpu()) return needed;
  return rows_ == 1 ? gpu_.sm_count : std::max<int64_t>(needed, gpu_.sm_count / t.splits * t.splits);
}

bool RingScheme::fills_gpu() const { return layout_.tiles() * 2 > gpu_.sm_count; }

int64_t RingScheme::shared_share() const {
  constexpr int64_t kBeyondHalfBytes = 4 << 10;
  const bool narrows = matmul_.n <= matmul_.k;
  return shared_budget_bytes(gpu_, 2) + (narrows ? kBeyondHalfBytes : -kBeyondHalfBytes - 1024);
}

int64_t RingScheme::stage_bytes(const RingTiling& t) const {
  const int steps = t.k_warps * t.steps;
  return t.panel_tiles() * layout_.most_bytes_of_steps(steps) +
         (rows_ == 1 ? 0 : int64_t{2} * steps * rows_ * QuantizedLayout::kStepDepth);
}

int64_t RingScheme::shared_bytes(const RingTiling& t) const {
  const int64_t ring = t.stages * stage_bytes(t);
  const int64_t partials = int64_t{4} * t.k_warps * rows_ * (t.panel_tiles() * QuantizedLayout::kTileColumns + 4);
  return (rows_ == 1 ? ring + 2 * matmul_.k + 2 * partials : std::max(ring, partials)) + int64_t{24} * t.stages;
}

bool RingScheme::fits(const RingTiling& t) const {
  return t.panel_tiles() <= kMostPanelTiles && t.n_warps * t.k_warps <= 16 && t.steps <= 8 &&
         t.stages <= kMostRingStages && t.splits <= (rows_ == 1 ? 1 : 8) &&
         shared_bytes(t) <= shared_budget_bytes(gpu_, 1) - 1024;
}

RingTiling RingScheme::with_stages(RingTiling t) const {
  while (t.k_warps > 1 && (t.k_warps * t.splits > layout_.steps() || stage_bytes(t) > 2 * kRingStageBytes))
    t.k_warps /= 2;
  t.steps = static_cast<int>(std::clamp<int64_t>(std::min(kRingStageBytes / stage_bytes(t), chunks(t)), 1, 4));
  const int64_t all_stages = chunks(t) * ceil_div(panels(t) * t.splits, blocks(t));
  t.stages = static_cast<int>(std::min<int64_t>(all_stages, kMostRingStages));
  while (t.stages > 2 && shared_bytes(t) > shared_share()) --t.stages;
  return t;
}

// TMA starts a copy about every 50 ns, and a quantised tile takes three, so panels are narrow. A layer of a 1B Llama in
// 4 bits takes 19.6 us so on an H200; 21.1 with one tile, and 21.9 with 16 warps.
RingTiling RingScheme::for_one_row() const {
  return {.tiles = matmul_.scales && layout_.tiles() > int64_t{4} * gpu_.sm_count ? 2 : 1, .k_warps = 8};
}

// Every block reads the rows from L2. Splitting a long K over two halves that; larger clusters do not all fit at once.
RingTiling RingScheme::for_several_rows() const {
  const int splits = layout_.tiles() <= int64_t{2} * gpu_.sm_count && layout_.steps() >= 64 ? 2 : 1;
  const auto n_warps = static_cast<int>(
      std::min<std::uint64_t>(std::bit_ceil<std::uint64_t>(ceil_div(layout_.tiles() * splits, gpu_.sm_count)), 4));
  const int tiles = std::min(n_warps, 2);
  return {.tiles = tiles, .n_warps = n_warps / tiles, .k_warps = 4 * tiles / n_warps, .splits = splits};
}

RingTiling RingScheme::usual() const { return with_stages(rows_ == 1 ? for_one_row() : for_several_rows()); }

std::string RingScheme::source(const RingTiling& t, const std::string& prologue) const {
  const DType dtype = matmul_.activation_type();
  const std::string rows = rows_ > 1          ? "Kernel::Element*"
                           : prologue.empty() ? "CopiedRow<Kernel::Element, Weights::kK, Kernel::kConsumers>"
                                              : "Prologue";
  // Pacing and prefetching take a layer of a 1B Llama from 36.4 to 34.9 us on an H200, for one row; with 32 they lose.
  // Memory is idle only before the layers that open a residual block, whose epilogues read no activation.
  const int stages_in_flight = rows_ == 1 ? 2 : t.stages;
  const std::string_view prefetched_stages =
      rows_ == 1 && !matmul_.scales ? "Epilogue::kLoadsActivations ? 0 : 4" : "0";
  return prologue +
         text(
             "#include \"backends/cuda/kernels/device/gemm/ring_gemm.cuh\"\n\n"
             "namespace kernels {{\n{}"
             "using Kernel = RingGemm<Weights, HalfActivations<{}, {}>, Epilogue, /*Rows=*/{}, /*Tiles=*/{}, "
             "/*NWarps=*/{}, /*KWarps=*/{}, /*WarpSteps=*/{}, /*Stages=*/{}, /*Splits=*/{}, /*StagesInFlight=*/{}, "
             "/*PrefetchedStages=*/{}>;\n"
             "static_assert(Kernel::kSharedBytes == {}, \"the host sizes shared memory\");\n\n"
             "extern \"C\" __global__ void __launch_bounds__(Kernel::kThreads, 2) KERNEL_NAME(\n"
             "    const {} x, const Weights weights, int rows, const __grid_constant__ Epilogue epilogue) {{\n"
             "  extern __shared__ __align__(16) char memory[];\n"
             "  Kernel::run(x, weights, rows, epilogue, memory);\n"
             "}}\n"
             "}}\n",
             layout_.definition(), dtype, dtype == DType::kBF16, rows_, t.tiles, t.n_warps, t.k_warps, t.steps,
             t.stages, t.splits, stages_in_flight, prefetched_stages, shared_bytes(t), rows);
}

class RingScheme::RingKernel final : public Kernel {
 public:
  RingKernel(const Gpu& gpu, const RingScheme& scheme, const RingTiling& t, const Problem* prologue, Memory packed,
             CodeCache& code)
      : scheme_(scheme),
        packed_(std::move(packed)),
        shape_{{scheme.blocks(t)},
               {t.consumers() + (scheme.rows_ == 1 ? 1 : 2) * kWarpThreads},
               {t.splits},
               static_cast<int>(std::max(scheme.shared_bytes(t), scheme.fills_gpu() ? scheme.shared_share() : 0))},
        prologue_(prologue != nullptr ? std::optional(Operands(prologue->program.value())) : std::nullopt),
        epilogue_(*scheme.matmul_.problem, scheme.matmul_.epilogue(),
                  std::min(EpilogueCode::widest(scheme.matmul_.epilogue()), scheme.rows_ == 1 ? 1 : 4)),
        function_(gpu,
                  {scheme.matmul_.problem->name,
                   epilogue_.definition() +
                       scheme.source(t, prologue_ ? print_prologue(*prologue, *prologue_, t.consumers()) : "")},
                  code) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, bindings);
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const RingKernel& kernel, const Bindings& bindings)
        : kernel_(kernel),
          rows_(static_cast<int>(kernel.scheme_.matmul_.m.evaluate(bindings))),
          prologue_(kernel.prologue_ ? std::optional(kernel.prologue_->bind(bindings)) : std::nullopt),
          epilogue_(kernel.epilogue_.bind(bindings)) {}

    void run(const Arguments& arguments, Stream& stream) override {
      KernelArguments values;
      if (prologue_) {
        prologue_->add_to(values, arguments);
      } else {
        values.add(arguments.inputs[kernel_.scheme_.matmul_.x]);
      }
      values.add(kernel_.scheme_.layout_.loader_at(kernel_.packed_));
      values.add(rows_);
      epilogue_.add_to(values, arguments);
      if (rows_ > 0) kernel_.function_.launch(stream, kernel_.shape_, values);
    }

   private:
    const RingKernel& kernel_;
    int rows_;
    std::optional<BoundOperands> prologue_;
    BoundOperands epilogue_;
  };

  RingScheme scheme_;
  Memory packed_;
  LaunchShape shape_;
  std::optional<Operands> prologue_;
  EpilogueCode epilogue_;
  Function function_;
};

std::unique_ptr<Kernel> RingScheme::compile(const Gpu& gpu, const RingTiling& t, const Problem* prologue, Memory packed,
                                            CodeCache& code) const {
  TEMPER_CHECK(prologue == nullptr || rows_ == 1);
  return std::make_unique<RingKernel>(gpu, *this, t, prologue, std::move(packed), code);
}

}  // namespace temper::cuda
