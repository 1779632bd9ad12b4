#include "backends/cuda/kernels/ring_gemm.h"

#include <algorithm>

#include "backends/cuda/codegen/epilogue.h"
#include "backends/cuda/kernels/tiling.h"
#include "backends/cuda/loop/loop_source.h"

namespace temper::cuda {
namespace {

constexpr int kMostPanelTiles = 8;
constexpr int kMostRingStages = 16;
constexpr int64_t kRingStageBytes = 20 << 10;

/// The map of a `SwizzledBox`, for a dense matrix [rows, k].
CUtensorMap map_by_steps(const Driver& driver, void* matrix, int64_t rows, int64_t k, int box_rows, int box_steps) {
  constexpr int kDepth = QuantizedLayout::kStepDepth;
  const std::array<cuuint64_t, 3> sizes = {kDepth, static_cast<cuuint64_t>(rows), static_cast<cuuint64_t>(k / kDepth)};
  const std::array<cuuint64_t, 2> strides_bytes = {static_cast<cuuint64_t>(2 * k), cuuint64_t{2} * kDepth};
  const std::array<cuuint32_t, 3> box = {kDepth, static_cast<cuuint32_t>(box_rows), static_cast<cuuint32_t>(box_steps)};
  constexpr std::array<cuuint32_t, 3> kEachElement = {1, 1, 1};
  CUtensorMap map{};
  driver.check(driver.cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, matrix, sizes.data(),
                                             strides_bytes.data(), box.data(), kEachElement.data(),
                                             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
               "describe a matrix to TMA");
  return map;
}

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
  const int64_t needed = round_up(panels(t), t.multicast) * t.splits;
  if (!fills_gpu()) return needed;
  return rows_ == 1 ? gpu_.sm_count : std::max<int64_t>(needed, gpu_.sm_count / t.cluster() * t.cluster());
}

bool RingScheme::fills_gpu() const { return layout_.tiles() * 2 > gpu_.sm_count; }

bool RingScheme::is_short(const RingTiling& t) const { return block_stages(t) <= 8 && blocks(t) <= gpu_.sm_count; }

// A vocabulary's GEMV, and a short GEMM, also lose more from sharing a multiprocessor than they gain by starting early.
int64_t RingScheme::shared_share(const RingTiling& t) const {
  constexpr int64_t kBeyondHalfBytes = 3 << 10;
  constexpr int64_t kPrologueBytes = 1 << 10;  // Its own, up to the alignment of the ring.
  constexpr int64_t kVocabularyBytes = 256 << 20;
  const bool is_alone = matmul_.n <= matmul_.k || (rows_ == 1 ? layout_.size_bytes() >= kVocabularyBytes : is_short(t));
  return shared_budget_bytes(gpu_, 2) + (is_alone ? kBeyondHalfBytes : -kBeyondHalfBytes - 2 * kPrologueBytes);
}

int64_t RingScheme::stage_bytes(const RingTiling& t) const {
  const int steps = t.stage_steps();
  return t.panel_tiles() * layout_.most_bytes_of_steps(steps) +
         (rows_ == 1 ? 0 : int64_t{2} * steps * rows_ * QuantizedLayout::kStepDepth);
}

int64_t RingScheme::shared_bytes(const RingTiling& t) const {
  const int64_t ring = t.stages * stage_bytes(t);
  const int64_t partials = int64_t{4} * t.k_warps * rows_ * (t.panel_tiles() * QuantizedLayout::kTileColumns + 4);
  return (rows_ == 1 ? ring + 2 * matmul_.k + 2 * partials : std::max(ring, partials)) + int64_t{32} * t.stages;
}

bool RingScheme::fits(const RingTiling& t) const {
  return t.panel_tiles() <= kMostPanelTiles && t.n_warps * t.k_warps <= 16 && t.steps <= 8 &&
         t.stages <= kMostRingStages && t.cluster() <= (rows_ == 1 ? 1 : 8) && t.stage_steps() % t.multicast == 0 &&
         shared_bytes(t) <= shared_budget_bytes(gpu_, 1) - 1024;
}

RingTiling RingScheme::with_stages(RingTiling t) const {
  while (t.k_warps > 1 && (t.k_warps * t.splits > layout_.steps() || stage_bytes(t) > 2 * kRingStageBytes))
    t.k_warps /= 2;
  t.steps = static_cast<int>(std::clamp<int64_t>(std::min(kRingStageBytes / stage_bytes(t), chunks(t)), 1, 4));
  if (t.stage_steps() % t.multicast != 0) t.multicast = 1;
  t.stages = static_cast<int>(std::min<int64_t>(block_stages(t), kMostRingStages));
  while (t.stages > 2 && shared_bytes(t) > shared_share(t)) --t.stages;
  return t;
}

// TMA starts a copy about every 50 ns, and a quantised tile takes three, so panels are narrow. A layer of a 1B Llama in
// 4 bits takes 19.6 us so on an H200; 21.1 with one tile, and 21.9 with 16 warps.
RingTiling RingScheme::for_one_row() const {
  return {.tiles = matmul_.scales && layout_.tiles() > int64_t{4} * gpu_.sm_count ? 2 : 1, .k_warps = 8};
}

// Every block reads the rows from L2. Splitting a long K over two halves that, and so does multicast; larger clusters
// do not all fit at once.
RingTiling RingScheme::for_several_rows() const {
  const int splits = layout_.tiles() <= int64_t{2} * gpu_.sm_count && layout_.steps() >= 64 ? 2 : 1;
  const int64_t tiles = ceil_div(layout_.tiles() * splits, gpu_.sm_count);
  if (tiles == 1) return {.k_warps = 4, .splits = splits};
  if (tiles == 2) return {.n_warps = 2, .k_warps = 4 / splits, .splits = splits};
  const bool multicasts = splits == 1 && tiles <= 4 && rows_ >= 32;
  return {.tiles = 2, .n_warps = 2, .k_warps = 2, .splits = splits, .multicast = multicasts ? 2 : 1};
}

RingTiling RingScheme::usual() const { return with_stages(rows_ == 1 ? for_one_row() : for_several_rows()); }

// On an H200 these take a layer of a 1B Llama from 36.8 to 33.9 us for one row, and from 58.6 to 53.0 for 32. Memory is
// idle before the layers that open a residual block, whose epilogues read no activation, and around attention.
std::string RingScheme::pacing(const RingTiling& t) const {
  constexpr int kAtOnce = 1 << 20;
  const auto arguments = [](const auto& in_flight, const auto& prefetched, int handover) {
    return text("/*StagesInFlight=*/{}, /*PrefetchedStages=*/{}, /*HandoverStages=*/{}", in_flight, prefetched,
                handover);
  };
  constexpr std::string_view kOnOpening = "Epilogue::kLoadsActivations ? 0 : 4";
  if (matmul_.scales) return arguments(2, 0, kAtOnce);
  if (rows_ == 1) {
    return arguments(matmul_.n > matmul_.k ? "Epilogue::kLoadsActivations ? 3 : 2" : "2", kOnOpening,
                     is_short(t) ? 4 : 7);
  }
  if (blocks(t) > gpu_.sm_count) return arguments(t.stages, 0, kAtOnce);
  if (is_short(t)) return arguments(t.stages, block_stages(t) - t.stages, kAtOnce);
  return arguments(t.multicast > 1 ? 2 : t.stages, kOnOpening, std::min(t.stages, 6));
}

std::string RingScheme::source(const RingTiling& t, const std::string& prologue) const {
  const DType dtype = matmul_.activation_type();
  const std::string rows = rows_ > 1          ? "__grid_constant__ TensorMap"
                           : prologue.empty() ? "CopiedRow<Kernel::Element, Weights::kK, Kernel::kConsumers>"
                                              : "Prologue";
  return prologue +
         text(
             "#include \"backends/cuda/kernels/device/gemm/ring_gemm.cuh\"\n\n"
             "namespace kernels {{\n{}"
             "using Pacing = RingPacing<{}>;\n"
             "using Kernel = RingGemm<Weights, {}, HalfActivations<{}, {}>, Epilogue, /*Rows=*/{}, /*Tiles=*/{}, "
             "/*NWarps=*/{}, /*KWarps=*/{}, /*WarpSteps=*/{}, /*Stages=*/{}, /*Splits=*/{}, /*Multicast=*/{}, "
             "Pacing>;\n"
             "static_assert(Kernel::kSharedBytes == {}, \"the host sizes shared memory\");\n\n"
             "extern \"C\" __global__ void __launch_bounds__(Kernel::kThreads, 2) KERNEL_NAME(\n"
             "    const {} x, const __grid_constant__ Kernel::Source weights, int rows,\n"
             "    const __grid_constant__ Epilogue epilogue) {{\n"
             "  extern __shared__ __align__(1024) char memory[];\n"
             "  Kernel::run(x, weights, rows, epilogue, memory);\n"
             "}}\n"
             "}}\n",
             layout_.definition(), pacing(t), matmul_.scales ? "PackedStage" : "PlainStage", dtype,
             dtype == DType::kBF16, rows_, t.tiles, t.n_warps, t.k_warps, t.steps, t.stages, t.splits, t.multicast,
             shared_bytes(t), rows);
}

class RingScheme::RingKernel final : public Kernel {
 public:
  RingKernel(const Gpu& gpu, const RingScheme& scheme, const RingTiling& t, const Problem* prologue, Memory packed,
             CodeCache& code)
      : gpu_(gpu),
        scheme_(scheme),
        tiling_(t),
        packed_(std::move(packed)),
        shape_{{scheme.blocks(t)},
               {t.consumers() + (scheme.rows_ == 1 ? 1 : 2) * kWarpThreads},
               {t.cluster()},
               static_cast<int>(std::max(scheme.shared_bytes(t), scheme.fills_gpu() ? scheme.shared_share(t) : 0))},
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
      if (rows_ == 0) return;
      const StreamedMatMul& matmul = kernel_.scheme_.matmul_;
      const RingTiling& t = kernel_.tiling_;
      KernelArguments values;
      if (prologue_) {
        prologue_->add_to(values, arguments);
      } else if (kernel_.scheme_.rows_ == 1) {
        values.add(arguments.inputs[matmul.x]);
      } else {
        values.add(map_by_steps(kernel_.gpu_.driver(), arguments.inputs[matmul.x], rows_, matmul.k,
                                kernel_.scheme_.rows_, t.stage_steps() / t.multicast));
      }
      if (matmul.scales) {
        values.add(kernel_.scheme_.layout_.loader_at(kernel_.packed_, arguments));
      } else {
        values.add(map_by_steps(kernel_.gpu_.driver(), arguments.inputs[matmul.codes], matmul.n, matmul.k,
                                t.panel_tiles() * QuantizedLayout::kTileColumns, t.stage_steps()));
      }
      values.add(rows_);
      epilogue_.add_to(values, arguments);
      kernel_.function_.launch(stream, kernel_.shape_, values);
    }

   private:
    const RingKernel& kernel_;
    int rows_;
    std::optional<BoundOperands> prologue_;
    BoundOperands epilogue_;
  };

  const Gpu& gpu_;
  RingScheme scheme_;
  RingTiling tiling_;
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
