// How `device/gemm/warp_gemm.cuh` tiles a GEMM.
#pragma once

#include "backends/cuda/kernels/gemm_tactic.h"

namespace temper::cuda {

/// A `Scheme`.
class WarpGemm {
 public:
  static constexpr std::string_view kName = "warp_gemm";
  static constexpr int kCandidates = 4;
  static constexpr bool kMergesGroups = true;

  struct Tiling {
    int m = 64;
    int n = 64;
    int k = 32;
    int m_warps = 1;
    int n_warps = 1;
    int k_warps = 1;
    int stages = 2;

    static void fields(auto& self, auto&& visit) {
      visit("m", self.m);
      visit("n", self.n);
      visit("k", self.k);
      visit("m_warps", self.m_warps);
      visit("n_warps", self.n_warps);
      visit("k_warps", self.k_warps);
      visit("stages", self.stages);
    }
  };

  WarpGemm(const GemmWorkload& work, const Tiling& tiling) : work_(work), gemm_(work.gemm), tiling_(tiling) {}

  static std::optional<std::string> objection(const GemmWorkload& work);
  static std::vector<Tiling> tilings(const GemmWorkload& work);
  bool fits() const;
  double estimate_us() const;
  Ints traits() const { return {tiling_.m, tiling_.n}; }
  GemmKernelSpec spec() const;

 private:
  int threads() const { return kWarpThreads * tiling_.m_warps * tiling_.n_warps * tiling_.k_warps; }
  int64_t steps() const { return ceil_div(gemm_.k(), tiling_.k); }
  int row_bytes() const { return tiling_.k * gemm_.element_bytes(); }
  int64_t shared_bytes() const;

  const GemmWorkload& work_;
  const Gemm& gemm_;
  Tiling tiling_;
};

}  // namespace temper::cuda
