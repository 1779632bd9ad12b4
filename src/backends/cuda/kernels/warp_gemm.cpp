#include "backends/cuda/kernels/warp_gemm.h"

#include <algorithm>
#include <array>

#include "backends/cuda/kernels/tactics.h"

namespace temper::cuda {

std::optional<std::string> WarpGemm::objection(const GemmWorkload& work) {
  const Gemm& gemm = work.gemm;
  if (auto reason = gemm.mma.object_to_warps(work.gpu.architecture)) return reason;
  if (gemm.weights == nullptr) return "the weights are not constant";
  if (gemm.batch_count() != 1) return "it takes no batch of GEMMs";
  if (gemm.a.major != Major::kK) return "A is transposed";
  return object_to_tensor_cores(gemm, kShortestWarpSplitK);
}

std::vector<WarpGemm::Tiling> WarpGemm::tilings(const GemmWorkload& work) {
  // For elements of 16 bits.
  constexpr std::array<Tiling, 14> kShapes = {{{16, 16, 256, 1, 1, 8},
                                               {16, 32, 128, 1, 1, 8},
                                               {32, 16, 256, 1, 1, 8},
                                               {32, 32, 128, 1, 1, 8},
                                               {32, 32, 64, 2, 1, 4},
                                               {32, 64, 128, 1, 2, 4},
                                               {64, 16, 32, 4, 1, 1},
                                               {64, 32, 64, 4, 1, 2},
                                               {64, 32, 32, 4, 1, 1},
                                               {64, 64, 64, 2, 2, 1},
                                               {128, 32, 32, 4, 1, 1},
                                               {128, 64, 32, 4, 1, 1},
                                               {128, 128, 32, 2, 2, 1},
                                               {256, 128, 32, 4, 2, 1}}};
  const int element_bytes = work.gemm.element_bytes();
  std::vector<Tiling> tilings;
  for (Tiling tiling : kShapes) {
    tiling.k = tiling.k * 2 / element_bytes;
    while (tiling.k >= 2 * work.gemm.k() && tiling.k * element_bytes > kMmaBytes * tiling.k_warps) tiling.k /= 2;
    // As many stages as leave room for a second block, or else three. Without cp.async, only two are of use.
    const int most_stages = work.gpu.architecture >= kAmpere ? 9 : 2;
    tiling.stages = static_cast<int>(std::min<int64_t>(WarpGemm(work, tiling).steps() + 1, most_stages));
    while (tiling.stages > 3 && WarpGemm(work, tiling).shared_bytes() > shared_budget_bytes(work.gpu, 2)) {
      --tiling.stages;
    }
    tilings.push_back(tiling);
  }
  return tilings;
}

bool WarpGemm::fits() const {
  const Tiling& t = tiling_;
  const bool divides =
      t.m % (16 * t.m_warps) == 0 && t.n % (16 * t.n_warps) == 0 && row_bytes() % (kMmaBytes * t.k_warps) == 0;
  if (!divides || threads() > 512 || t.stages < 2) return false;
  const int row_vectors = row_bytes() / gemm_.vector_bytes();
  const int sums = t.m / t.m_warps * t.n / t.n_warps / kWarpThreads;
  const int64_t windows = ceil_div(int64_t{t.m} * row_vectors, threads());
  return threads() % row_vectors == 0 && sums <= 16 * std::min(work_.epilogue_width, 8) && windows <= 16 &&
         shared_bytes() <= shared_budget_bytes(work_.gpu, 1);
}

double WarpGemm::estimate_us() const {
  const Tiling& t = tiling_;
  const int64_t blocks = ceil_div(work_.rows(), t.m) * gemm_.tiles_of(t.n);
  const auto rounds = static_cast<double>(ceil_div(blocks, work_.gpu.sm_count));
  // In cycles, for one step.
  const double bytes = row_bytes();
  // Split products are three, and the splitting takes as long as two more.
  const double multiply = (gemm_.mma.is_split ? 5 : 1) * t.m * t.n * bytes / (0.8 * work_.gpu.rates.warp_mma);
  const double operand_reads = (t.m * t.n_warps + t.n * t.m_warps) * bytes / 112;
  const double copy = (t.m * 16.0 / gemm_.vector_bytes() + t.n) * bytes / 40;
  const double step = 40 + std::max({multiply, operand_reads, copy});
  const double finish = t.m * t.n * work_.epilogue_operations / 80;
  const double work_us = rounds * (static_cast<double>(steps()) * step + finish) / work_.gpu.cycles_per_us();
  return kLaunchUs + 0.8 + std::max(work_us, 1.2 * traffic_us(work_.gpu, work_.traffic_bytes));
}

GemmKernelSpec WarpGemm::spec() const {
  const Tiling& t = tiling_;
  const int run = gemm_.run_for(t.n / t.n_warps);
  GemmSource source(gemm_, "warp_gemm.cuh");
  source.sizes.add_count("rows", gemm_.rows());
  source.sizes.add_stride("pixel_stride_bytes", gemm_.a.line_stride * gemm_.element_bytes());
  source.define("Tile", text("TileShape<Shape, /*M=*/{}, /*N=*/{}, /*K=*/{}>", t.m, t.n, t.k));
  source.define("Warps", text("WarpLayout</*M=*/{}, /*N=*/{}, /*K=*/{}>", t.m_warps, t.n_warps, t.k_warps));
  source.define("ALoader", text("GatherLoader<Tile, Warps::kThreads, /*VectorBytes=*/{}>", gemm_.vector_bytes()));
  source.add(gemm_.mma.define_for_warps(work_.gpu.architecture));
  source.define_output(gemm_, run, 1);
  source.define("Kernel", text("WarpGemm<Tile, ALoader, Mma, Warps, /*Stages=*/{}, Output>", t.stages));
  return {std::move(source),
          pack_fragments(gemm_, t.n, run, steps() * row_bytes() / kMmaBytes, FragmentOrder::kPlain),
          std::min(run, work_.epilogue_width),
          {{}, {threads()}, {}, static_cast<int>(shared_bytes())},
          ceil_div(gemm_.rows(), t.m) * gemm_.tiles_of(t.n)};
}

int64_t WarpGemm::shared_bytes() const {
  const Tiling& t = tiling_;
  const int64_t stage = int64_t{t.m} * (row_bytes() + 16) + int64_t{t.n} * row_bytes();
  return std::max(t.stages * stage, t.k_warps > 1 ? int64_t{4} * t.k_warps * t.m * t.n : 0);
}

std::unique_ptr<Tactic> make_warp_gemm_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<GemmTactic<WarpGemm>>(gpu, candidates);
}

}  // namespace temper::cuda
