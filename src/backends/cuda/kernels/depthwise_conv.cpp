// How `device/depthwise_conv.cuh` tiles a convolution.
#include <algorithm>

#include "backends/cuda/kernels/product_tactic.h"
#include "backends/cuda/kernels/tactics.h"

namespace temper::cuda {
namespace {

class DepthwiseConv {
 public:
  static constexpr std::string_view kName = "depthwise_conv";
  static constexpr int kCandidates = 5;

  struct Tiling {
    int height = 1;
    int width = 1;
    int lanes = 8;

    static void fields(auto& self, auto&& visit) {
      visit("height", self.height);
      visit("width", self.width);
      visit("lanes", self.lanes);
    }
  };

  DepthwiseConv(const Task& task, const Tiling& tiling) : task_(task), product_(task.product), tiling_(tiling) {}

  static std::optional<std::string> objection(const Task& task) {
    const Product& product = task.product;
    if (product.groups == 1 || product.channels != 1) return "";
    if (product.has_bytes()) return "it takes f16 or bf16";
    if (product.columns != product.groups) return "it takes one output channel for each input channel";
    if (product.channel_vector() == 1) return "the number of channels is odd";
    if (task.rows() * product.columns > kLargestCount) return "the output is too large";
    return std::nullopt;
  }

  static std::vector<Tiling> tilings(const Task& /*task*/) {
    std::vector<Tiling> tilings;
    for (const int lanes : {2, 4, 8}) {
      for (const auto& [height, width] :
           {std::pair{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 4}, {4, 2}, {1, 7}, {4, 4}, {2, 7}}) {
        tilings.push_back({height, width, lanes});
      }
    }
    return tilings;
  }

  bool fits() const {
    constexpr int64_t kMostSums = 64;
    constexpr int64_t kLongestCode = 4096;
    const int widest = std::min(product_.channel_vector(), task_.epilogue_width);
    return tiling_.lanes > 1 && widest % tiling_.lanes == 0 && sums() <= kMostSums &&
           sums() * product_.taps() + 4 * patch_pixels() <= kLongestCode;
  }

  double estimate_us() const {
    const Tiling& t = tiling_;
    const int64_t threads = task_.images * ceil_div(task_.output_height, t.height) *
                            ceil_div(task_.output_width, t.width) * product_.columns / t.lanes;
    const auto loads = static_cast<double>(patch_pixels() + product_.taps());
    const double instructions =
        60 + loads * (t.lanes + 2) + static_cast<double>(sums()) * (product_.taps() + task_.epilogue_operations);
    const auto rounds = static_cast<double>(ceil_div(threads, int64_t{kThreads} * task_.gpu.sm_count));
    // Wide vectors take more registers, which leaves fewer warps to hide the wait for memory.
    const double cycles = std::max(instructions * (rounds + 1), rounds * loads * t.lanes * 3) * (1 + 0.03 * t.lanes);
    const double work_us = cycles / kCyclesPerUs;
    return kLaunchUs + std::max(work_us, traffic_us(task_.gpu, task_.traffic_bytes)) + 0.2 * work_us;
  }

  Ints traits() const { return {sums(), tiling_.lanes}; }

  Recipe recipe() const {
    const Tiling& t = tiling_;
    const Dim threads = product_.images * ceil_div(product_.y.output, t.height) * ceil_div(product_.x.output, t.width) *
                        (product_.columns / t.lanes);
    KernelText source = product_.start_text("depthwise_conv.cuh");
    source.set("kTileHeight", t.height).set("kTileWidth", t.width);
    source.set("kThreads", kThreads).set("kBlocksPerProcessor", sums() > 32 ? 3 : 4);
    source.sizes.add_count("rows", product_.rows());
    source.sizes.add_count("threads", threads);
    return {std::move(source), pack_by_tap(product_), t.lanes, {{}, {kThreads}, {}, 0}, ceil_div(threads, kThreads)};
  }

 private:
  static constexpr int kThreads = 128;

  int64_t sums() const { return int64_t{tiling_.height} * tiling_.width * tiling_.lanes; }
  int64_t patch_pixels() const { return int64_t{product_.y.patch(tiling_.height)} * product_.x.patch(tiling_.width); }

  const Task& task_;
  const Product& product_;
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Tactic> make_depthwise_conv_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<ProductTactic<DepthwiseConv>>(gpu, candidates);
}

}  // namespace temper::cuda
