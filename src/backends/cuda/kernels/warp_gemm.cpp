// How `device/warp_gemm.cuh` tiles a product.
#include <algorithm>
#include <array>

#include "backends/cuda/kernels/product_tactic.h"
#include "backends/cuda/kernels/tactics.h"

namespace temper::cuda {
namespace {

class WarpGemm {
 public:
  static constexpr std::string_view kName = "warp_gemm";
  static constexpr int kCandidates = 4;

  struct Tiling {
    int rows = 64;
    int columns = 64;
    int depth = 32;
    int row_warps = 1;
    int column_warps = 1;
    int depth_warps = 1;
    int stages = 2;

    static void fields(auto& self, auto&& visit) {
      visit("rows", self.rows);
      visit("columns", self.columns);
      visit("depth", self.depth);
      visit("row_warps", self.row_warps);
      visit("column_warps", self.column_warps);
      visit("depth_warps", self.depth_warps);
      visit("stages", self.stages);
    }
  };

  WarpGemm(const Task& task, const Tiling& tiling) : task_(task), product_(task.product), tiling_(tiling) {}

  static std::optional<std::string> objection(const Task& task) {
    if (task.product.groups != 1) return "the convolution has groups";
    return std::nullopt;
  }

  static std::vector<Tiling> tilings(const Task& task) {
    constexpr std::array<Tiling, 13> kShapes = {{{16, 16, 256, 1, 1, 8},
                                                 {16, 32, 128, 1, 1, 8},
                                                 {32, 16, 256, 1, 1, 8},
                                                 {32, 32, 128, 1, 1, 8},
                                                 {32, 32, 64, 2, 1, 4},
                                                 {32, 64, 128, 1, 2, 4},
                                                 {64, 32, 64, 4, 1, 2},
                                                 {64, 32, 32, 4, 1, 1},
                                                 {64, 64, 64, 2, 2, 1},
                                                 {128, 32, 32, 4, 1, 1},
                                                 {128, 64, 32, 4, 1, 1},
                                                 {128, 128, 32, 2, 2, 1},
                                                 {256, 128, 32, 4, 2, 1}}};
    std::vector<Tiling> tilings;
    for (Tiling tiling : kShapes) {
      while (tiling.depth >= 2 * task.product.depth() && tiling.depth > 16 * tiling.depth_warps) tiling.depth /= 2;
      // As many stages as leave room for a second block, or else three.
      tiling.stages = static_cast<int>(std::min<int64_t>(WarpGemm(task, tiling).steps() + 1, 9));
      while (tiling.stages > 3 && WarpGemm(task, tiling).shared_bytes() > shared_budget_bytes(task.gpu, 2)) {
        --tiling.stages;
      }
      tilings.push_back(tiling);
    }
    return tilings;
  }

  bool fits() const {
    const Tiling& t = tiling_;
    const bool divides = t.rows % (16 * t.row_warps) == 0 && t.columns % (16 * t.column_warps) == 0 &&
                         t.depth % (16 * t.depth_warps) == 0;
    if (!divides || threads() > 512 || t.stages < 2) return false;
    const int row_vectors = t.depth / product_.channel_vector();
    const int sums = t.rows / t.row_warps * t.columns / t.column_warps / kWarpThreads;
    const int64_t windows = ceil_div(int64_t{t.rows} * row_vectors, threads());
    return threads() % row_vectors == 0 && sums <= 16 * std::min(task_.epilogue_width, 8) && windows <= 16 &&
           shared_bytes() <= shared_budget_bytes(task_.gpu, 1);
  }

  double estimate_us() const {
    const Tiling& t = tiling_;
    const int64_t blocks = ceil_div(task_.rows(), t.rows) * ceil_div(product_.columns, t.columns);
    const auto rounds = static_cast<double>(ceil_div(blocks, task_.gpu.sm_count));
    // In cycles, for one step.
    const double multiply = t.rows * t.columns * t.depth / (task_.gpu.architecture == 90 ? 1100.0 : 700.0);
    const double operand_reads = (t.rows * t.column_warps + t.columns * t.row_warps) * t.depth / 56.0;
    const double copy = (t.rows * 8.0 / product_.channel_vector() + t.columns) * t.depth / 20;
    const double step = 40 + std::max({multiply, operand_reads, copy});
    const double finish = t.rows * t.columns * task_.epilogue_operations / 80;
    const double work_us = rounds * (static_cast<double>(steps()) * step + finish) / kCyclesPerUs;
    return kLaunchUs + 0.8 + std::max(work_us, 1.2 * traffic_us(task_.gpu, task_.traffic_bytes));
  }

  Ints traits() const { return {tiling_.rows, tiling_.columns}; }

  Recipe recipe() const {
    const Tiling& t = tiling_;
    const int run = product_.run_for(t.columns / t.column_warps);
    KernelText source = product_.start_text("warp_gemm.cuh");
    source.set("kTileRows", t.rows).set("kTileColumns", t.columns).set("kTileDepth", t.depth).set("kRun", run);
    source.set("kRowWarps", t.row_warps).set("kColumnWarps", t.column_warps).set("kDepthWarps", t.depth_warps);
    source.set("kStages", t.stages).set("kVector", product_.channel_vector());
    source.set("kThreads", threads()).set("kSharedBytes", shared_bytes());
    source.sizes.add_count("rows", product_.rows());
    source.sizes.add_stride("pixel_stride", product_.pixel_stride);
    return {std::move(source),
            pack_fragments(product_, t.columns, run, steps() * t.depth / 16, FragmentDepth::kInOrder),
            std::min(run, task_.epilogue_width),
            {{}, {threads()}, {}, static_cast<int>(shared_bytes())},
            ceil_div(product_.rows(), t.rows) * ceil_div(product_.columns, t.columns)};
  }

 private:
  int threads() const { return kWarpThreads * tiling_.row_warps * tiling_.column_warps * tiling_.depth_warps; }
  int64_t steps() const { return ceil_div(product_.depth(), tiling_.depth); }

  int64_t shared_bytes() const {
    const Tiling& t = tiling_;
    const int64_t stage = 2 * (int64_t{t.rows} * (t.depth + 8) + int64_t{t.columns} * t.depth);
    return std::max(t.stages * stage, t.depth_warps > 1 ? int64_t{4} * t.depth_warps * t.rows * t.columns : 0);
  }

  const Task& task_;
  const Product& product_;
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Tactic> make_warp_gemm_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<ProductTactic<WarpGemm>>(gpu, candidates);
}

}  // namespace temper::cuda
