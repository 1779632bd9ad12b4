// How `device/stem_conv.cuh` tiles a convolution.
#include <algorithm>

#include "backends/cuda/kernels/product_tactic.h"
#include "backends/cuda/kernels/tactics.h"

namespace temper::cuda {
namespace {

class StemConv {
 public:
  static constexpr std::string_view kName = "stem_conv";
  static constexpr int kCandidates = 5;

  struct Tiling {
    int height = 8;
    int width = 16;
    int columns = 32;
    int warps = 4;
    int blocks = 1;  ///< That fit on a multiprocessor.

    static void fields(auto& self, auto&& visit) {
      visit("height", self.height);
      visit("width", self.width);
      visit("columns", self.columns);
      visit("warps", self.warps);
      visit("blocks", self.blocks);
    }
  };

  StemConv(const Task& task, const Tiling& tiling) : task_(task), product_(task.product), tiling_(tiling) {}

  static std::optional<std::string> objection(const Task& task) {
    if (!task.product.is_convolution || task.product.groups != 1 || task.product.channels > 4) return "";
    if (task.product.has_bytes()) return "it takes f16 or bf16";
    if (task.product.taps() > 128) return "the kernel is too large";
    return std::nullopt;
  }

  static std::vector<Tiling> tilings(const Task& task) {
    std::vector<Tiling> tilings;
    for (const int columns : {16, 32, 48, 64}) {
      if (round_up(task.product.columns, columns) >= task.product.columns + 32) continue;
      for (Tiling tiling : {Tiling{4, 16}, Tiling{8, 16}, Tiling{16, 16}, Tiling{4, 32}, Tiling{1, 128},
                            Tiling{8, 16, columns, 8}, Tiling{16, 16, columns, 8}}) {
        tiling.columns = columns;
        tiling.blocks = 6;
        while (tiling.blocks > 1 && !StemConv(task, tiling).fits()) --tiling.blocks;
        tilings.push_back(tiling);
      }
    }
    return tilings;
  }

  bool fits() const {
    const Tiling& t = tiling_;
    if (t.width % 16 != 0 || t.columns % 16 != 0 || t.height * t.width % (16 * t.warps) != 0) return false;
    if (threads() * t.blocks > task_.gpu.threads_per_sm || ceil_div(product_.columns, t.columns) > 65535) return false;
    const int64_t sums = int64_t{slabs()} * t.columns / 2;
    const int64_t registers = sums + t.columns / 8 + ceil_div(patch_pixels(), threads()) * product_.channels + 44;
    return registers <= register_budget(threads(), t.blocks) &&
           shared_bytes() <= shared_budget_bytes(task_.gpu, t.blocks);
  }

  double estimate_us() const {
    const Tiling& t = tiling_;
    const int64_t tiles = task_.images * ceil_div(task_.output_height, t.height) *
                          ceil_div(task_.output_width, t.width) * ceil_div(product_.columns, t.columns);
    const double elements = t.height * t.width * t.columns;
    // In cycles.
    const double step = elements / 80 + t.warps * (4 * slabs() + t.columns / 4.0) / 2;
    const double tile =
        steps() * step + static_cast<double>(patch_pixels()) / 4 + elements * task_.epilogue_operations / 128;
    const double work_us = static_cast<double>(ceil_div(tiles, task_.gpu.sm_count)) * tile / kCyclesPerUs;
    return kLaunchUs + 0.5 + std::max(work_us, traffic_us(task_.gpu, task_.traffic_bytes)) + 0.1 * work_us;
  }

  Ints traits() const { return {slabs(), tiling_.columns}; }

  Recipe recipe() const {
    const Tiling& t = tiling_;
    const int run = product_.run_for(t.columns);
    const int64_t column_tiles = ceil_div(product_.columns, t.columns);
    KernelText source = product_.start_text("stem_conv.cuh");
    source.set("kTileHeight", t.height).set("kTileWidth", t.width).set("kTileColumns", t.columns).set("kRun", run);
    source.set("kThreads", threads()).set("kBlocksPerProcessor", t.blocks).set("kSharedBytes", shared_bytes());
    source.sizes.add_count("rows", product_.rows());
    const Dim tiles = product_.images * ceil_div(product_.y.output, t.height) * ceil_div(product_.x.output, t.width);
    return {std::move(source),
            pack_fragments(product_, t.columns, run, steps(), FragmentDepth::kPixelPerLane),
            std::min(run, task_.epilogue_width),
            {{1, column_tiles}, {threads()}, {}, static_cast<int>(shared_bytes())},
            min(tiles, ceil_div(int64_t{task_.gpu.sm_count} * t.blocks, column_tiles))};
  }

 private:
  int threads() const { return kWarpThreads * tiling_.warps; }
  int slabs() const { return tiling_.height * tiling_.width / 16 / tiling_.warps; }
  int steps() const { return (product_.taps() + 3) / 4; }
  int64_t patch_pixels() const { return int64_t{product_.y.patch(tiling_.height)} * product_.x.patch(tiling_.width); }
  int64_t shared_bytes() const { return int64_t{32} * steps() * tiling_.columns + round_up(8 * patch_pixels(), 16); }

  const Task& task_;
  const Product& product_;
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Tactic> make_stem_conv_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<ProductTactic<StemConv>>(gpu, candidates);
}

}  // namespace temper::cuda
