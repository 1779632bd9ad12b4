// How `device/gemm/depthwise_conv.cuh` tiles a convolution.
#include <algorithm>

#include "backends/cuda/kernels/gemm_tactic.h"
#include "backends/cuda/kernels/tactics.h"

namespace temper::cuda {
namespace {

class DepthwiseConv {
 public:
  static constexpr std::string_view kName = "depthwise_conv";
  static constexpr int kCandidates = 5;
  static constexpr bool kMergesGroups = false;

  struct Tiling {
    int height = 1;
    int width = 1;
    int lanes = 8;
    int passes = 1;  ///< Of the loop over the kernel: one, or one for each of its lines.

    static void fields(auto& self, auto&& visit) {
      visit("height", self.height);
      visit("width", self.width);
      visit("lanes", self.lanes);
      visit("passes", self.passes);
    }
  };

  DepthwiseConv(const GemmWorkload& work, const Tiling& tiling) : work_(work), gemm_(work.gemm), tiling_(tiling) {}

  static std::optional<std::string> objection(const GemmWorkload& work) {
    const Gemm& gemm = work.gemm;
    if (gemm.groups == 1 || gemm.channels != 1 || gemm.phase_count() > 1) return "";
    if (gemm.element_bytes() == 1) return "it takes f32, f16 or bf16";
    if (gemm.columns != 1) return "it takes one output channel for each input channel";
    if (gemm.alignment_bytes(gemm.a) < 4) return "the number of channels is odd";
    if (work.rows() * gemm.groups > kLargestCount) return "the output is too large";
    return std::nullopt;
  }

  static std::vector<Tiling> tilings(const GemmWorkload& work) {
    constexpr int kLargeKernel = 25;
    const int lines = work.gemm.taps() / work.gemm.x.kernel;
    std::vector<Tiling> tilings;
    for (const int bytes : {4, 8, 16}) {
      const int lanes = bytes / work.gemm.element_bytes();
      for (const auto& [height, width] :
           {std::pair{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 4}, {4, 2}, {1, 7}, {4, 4}, {2, 7}}) {
        tilings.push_back({height, width, lanes});
      }
      if (lines == 1 || work.gemm.taps() < kLargeKernel) continue;
      for (const int width : {4, 7, 8, 14, 16}) tilings.push_back({1, width, lanes, lines});
    }
    return tilings;
  }

  bool fits() const {
    constexpr int64_t kMostSums = 64;
    constexpr int64_t kLongestCode = 4096;
    const Tiling& t = tiling_;
    const int bytes = t.lanes * gemm_.element_bytes();
    if (bytes < 4 || gemm_.alignment_bytes(gemm_.a) % bytes != 0 || gemm_.groups % t.lanes != 0 || sums() > kMostSums)
      return false;
    if (t.passes > 1 && (t.passes != gemm_.taps() / gemm_.x.kernel || t.height > 1)) return false;
    return sums() * gemm_.taps() / t.passes + 4 * pass_pixels() <= kLongestCode;
  }

  double estimate_us() const {
    const Tiling& t = tiling_;
    const int64_t threads = work_.planes * ceil_div(work_.output_height, t.height) *
                            ceil_div(work_.output_width, t.width) * gemm_.groups / t.lanes;
    const auto loads = static_cast<double>(t.passes * pass_pixels() + gemm_.taps());
    const double instructions =
        60 + loads * (t.lanes + 2) + static_cast<double>(sums()) * (gemm_.taps() + work_.epilogue_operations);
    const auto rounds = static_cast<double>(ceil_div(threads, int64_t{kThreads} * work_.gpu.sm_count));
    // Wide vectors take more registers, which leaves fewer warps to hide the wait for memory.
    const double cycles = std::max(instructions * (rounds + 1), rounds * loads * t.lanes * 3) * (1 + 0.03 * t.lanes);
    const double work_us = cycles / work_.gpu.cycles_per_us();
    return kLaunchUs + std::max(work_us, traffic_us(work_.gpu, work_.traffic_bytes)) + 0.2 * work_us;
  }

  Ints traits() const { return {sums(), tiling_.lanes, tiling_.passes}; }

  GemmKernelSpec spec() const {
    const Tiling& t = tiling_;
    const Dim threads = gemm_.images * gemm_.z.output * ceil_div(gemm_.y.output, t.height) *
                        ceil_div(gemm_.x.output, t.width) * (gemm_.groups / t.lanes);
    GemmSource source(gemm_, "depthwise_conv.cuh");
    source.sizes.add_count("rows", gemm_.rows());
    source.sizes.add_count("threads", threads);
    source.define("Tile", "TileShape<Shape, /*M=*/1, /*N=*/1, /*K=*/1>");
    source.define_output(gemm_, t.lanes, 1);
    source.define("Kernel", text("DepthwiseConv<Shape, {}, /*Height=*/{}, /*Width=*/{}, /*IsRolled=*/{}, "
                                 "/*Threads=*/{}, Output>",
                                 gemm_.mma.a, t.height, t.width, t.passes > 1, kThreads));
    return {std::move(source),       pack_by_tap(gemm_),          t.lanes,
            {{}, {kThreads}, {}, 0}, ceil_div(threads, kThreads), sums() > 32 ? 3 : 4};
  }

 private:
  static constexpr int kThreads = 128;

  int64_t sums() const { return int64_t{tiling_.height} * tiling_.width * tiling_.lanes; }
  /// What one pass reads.
  int64_t pass_pixels() const {
    const int64_t lines = tiling_.passes > 1 ? 1 : int64_t{gemm_.z.kernel} * gemm_.y.patch(tiling_.height);
    return lines * gemm_.x.patch(tiling_.width);
  }

  const GemmWorkload& work_;
  const Gemm& gemm_;
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Tactic> make_depthwise_conv_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<GemmTactic<DepthwiseConv>>(gpu, candidates);
}

}  // namespace temper::cuda
