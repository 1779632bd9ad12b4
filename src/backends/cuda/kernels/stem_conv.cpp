// How `device/gemm/stem_conv.cuh` tiles a convolution.
#include <algorithm>

#include "backends/cuda/kernels/gemm_tactic.h"
#include "backends/cuda/kernels/tactics.h"

namespace temper::cuda {
namespace {

class StemConv {
 public:
  static constexpr std::string_view kName = "stem_conv";
  static constexpr int kCandidates = 5;
  static constexpr bool kMergesGroups = false;

  struct Tiling {
    int height = 8;
    int width = 16;
    int n = 32;
    int warps = 4;
    int blocks = 1;  ///< That fit on a multiprocessor.

    static void fields(auto& self, auto&& visit) {
      visit("height", self.height);
      visit("width", self.width);
      visit("n", self.n);
      visit("warps", self.warps);
      visit("blocks", self.blocks);
    }
  };

  StemConv(const GemmWorkload& work, const Tiling& tiling) : work_(work), gemm_(work.gemm), tiling_(tiling) {}

  static std::optional<std::string> objection(const GemmWorkload& work) {
    if (work.gemm.rank == 0 || work.gemm.groups != 1 || work.gemm.channels > 4) return "";
    if (work.gemm.element_bytes() == 1) return "it takes f32, f16 or bf16";
    if (work.gemm.a.line_stride != work.gemm.channels) return "the image is a slice of a wider one";
    if (work.gemm.taps() > 160) return "the kernel is too large";
    if (auto reason = work.gemm.mma.object_to_warps(work.gpu.architecture)) return reason;
    return object_to_tensor_cores(work.gemm, kShortestWarpSplitK);
  }

  static std::vector<Tiling> tilings(const GemmWorkload& work) {
    std::vector<Tiling> tilings;
    for (const int columns : {16, 32, 48, 64}) {
      if (round_up(work.gemm.columns, columns) >= work.gemm.columns + 32) continue;
      for (Tiling tiling : {Tiling{4, 16}, Tiling{8, 16}, Tiling{16, 16}, Tiling{4, 32}, Tiling{1, 128},
                            Tiling{8, 16, columns, 8}, Tiling{16, 16, columns, 8}}) {
        tiling.n = columns;
        tiling.blocks = 6;
        while (tiling.blocks > 1 && !StemConv(work, tiling).fits()) --tiling.blocks;
        tilings.push_back(tiling);
      }
    }
    return tilings;
  }

  bool fits() const {
    const Tiling& t = tiling_;
    if (t.width % 16 != 0 || t.n % 16 != 0 || t.height * t.width % (16 * t.warps) != 0) return false;
    if (threads() * t.blocks > work_.gpu.threads_per_sm || ceil_div(gemm_.columns, t.n) > 65535) return false;
    const int64_t sums = int64_t{slabs()} * t.n / 2;
    const int64_t registers = sums + t.n / 8 + ceil_div(patch_pixels(), threads()) * gemm_.channels + 44 +
                              (gemm_.mma.is_split ? 16 + 6 * slabs() : 0) + (has_floats() ? t.n / 8 : 0);
    return registers <= register_budget(threads(), t.blocks) &&
           shared_bytes() <= shared_budget_bytes(work_.gpu, t.blocks);
  }

  double estimate_us() const {
    const Tiling& t = tiling_;
    const int64_t tiles = work_.planes * ceil_div(work_.output_height, t.height) *
                          ceil_div(work_.output_width, t.width) * ceil_div(gemm_.columns, t.n);
    const double elements = t.height * t.width * t.n;
    // In cycles.
    const double step = (gemm_.mma.is_split ? 5 : 1) * elements / 80 + t.warps * (4 * slabs() + t.n / 4.0) / 2;
    const double tile =
        steps() * step + static_cast<double>(patch_pixels()) / 4 + elements * work_.epilogue_operations / 128;
    const double work_us = static_cast<double>(ceil_div(tiles, work_.gpu.sm_count)) * tile / work_.gpu.cycles_per_us();
    return kLaunchUs + 0.5 + std::max(work_us, traffic_us(work_.gpu, work_.traffic_bytes)) + 0.1 * work_us;
  }

  Ints traits() const { return {slabs(), tiling_.n}; }

  GemmKernelSpec spec() const {
    const Tiling& t = tiling_;
    const int run = gemm_.run_for(t.n);
    const int64_t n_tiles = gemm_.tiles_of(t.n);
    const Dim tiles =
        gemm_.images * gemm_.z.output * ceil_div(gemm_.y.output, t.height) * ceil_div(gemm_.x.output, t.width);
    GemmSource source(gemm_, "stem_conv.cuh");
    source.sizes.add_count("rows", gemm_.rows());
    source.define("Tile", text("TileShape<Shape, /*M=*/{}, /*N=*/{}, /*K=*/{}>", t.height * t.width, t.n,
                               kMmaBytes / gemm_.element_bytes()));
    source.add(gemm_.mma.define_for_warps(work_.gpu.architecture));
    source.define_output(gemm_, run, 1);
    source.define("Kernel", text("StemConv<Tile, Mma, /*Width=*/{}, /*Threads=*/{}, Output>", t.width, threads()));
    return {
        std::move(source),
        pack_fragments(gemm_, t.n, run, steps(), has_floats() ? FragmentOrder::kPlain : FragmentOrder::kPixelPerLane),
        std::min(run, work_.epilogue_width),
        {{1, n_tiles}, {threads()}, {}, static_cast<int>(shared_bytes())},
        min(tiles, ceil_div(int64_t{work_.gpu.sm_count} * t.blocks, n_tiles)),
        t.blocks};
  }

 private:
  int threads() const { return kWarpThreads * tiling_.warps; }
  int slabs() const { return tiling_.height * tiling_.width / 16 / tiling_.warps; }
  bool has_floats() const { return gemm_.element_bytes() == 4; }
  int steps() const { return has_floats() ? (gemm_.k() + 7) / 8 : (gemm_.taps() + 3) / 4; }
  int pixel_bytes() const { return has_floats() ? gemm_.channel_bytes() : 8; }
  int64_t patch_pixels() const {
    return int64_t{gemm_.z.kernel} * gemm_.y.patch(tiling_.height) * gemm_.x.patch(tiling_.width);
  }
  int64_t shared_bytes() const {
    return int64_t{32} * steps() * tiling_.n + round_up(pixel_bytes() * patch_pixels(), 16);
  }

  const GemmWorkload& work_;
  const Gemm& gemm_;
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Tactic> make_stem_conv_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<GemmTactic<StemConv>>(gpu, candidates);
}

}  // namespace temper::cuda
