// How `device/gemm/chained_gemm.cuh` runs back-to-back GEMMs.
#pragma once

#include "backends/cuda/kernels/gemm_layer.h"
#include "backends/cuda/kernels/hopper_gemm.h"
#include "backends/cuda/kernels/region_tactics.h"

namespace temper::cuda {

/// It has a head, a tail or both.
struct GemmChain {
  std::vector<GemmLayer> layers;
  GemmWorkload first;  ///< Of the first layer, with the traffic of them all.
  bool has_head = false;
  std::optional<Gemm> from_head = std::nullopt;  ///< The middle's GEMMs, by where their A is.
  std::optional<Gemm> from_memory = std::nullopt;

  const GemmLayer& middle() const { return layers[has_head ? 1 : 0]; }
  const GemmLayer* tail() const { return &middle() != &layers.back() ? &layers.back() : nullptr; }
};

class ChainScheme {
 public:
  /// The most columns of a head or a tail, and channels of a matrix, for which a thread may have the registers.
  static constexpr int kWidest = 256;

  struct Tiling {
    int warpgroups = 1;  ///< These two are as in `HopperGemm`.
    int ping_pong = 1;
    int chunk = 64;  ///< Of the middle's columns.
    int slots = 2;   ///< For the weights of chunks. With one for each, they stay in shared memory.
    int k = 64;      ///< The rest are the head's.
    int taps = 1;
    int stages = 1;
    int b_stages = 1;

    static void fields(auto& self, auto&& visit) {
      visit("warpgroups", self.warpgroups);
      visit("ping_pong", self.ping_pong);
      visit("chunk", self.chunk);
      visit("slots", self.slots);
      visit("k", self.k);
      visit("taps", self.taps);
      visit("stages", self.stages);
      visit("b_stages", self.b_stages);
    }
  };

  ChainScheme(const GemmChain& chain, const Tiling& tiling);

  // In chained_gemm.cpp.
  bool fits() const;
  RegionKernelSpec spec() const;

  // In chained_gemm_search.cpp.
  static std::vector<Option> options(const GemmChain& chain);
  double estimate_us() const;

 private:
  /// Of a part of the middle's K.
  static int padded_channels(const std::optional<Gemm>& gemm);

  int m() const { return 64 * tiling_.warpgroups; }
  int64_t tiles() const { return head_ ? head_->m_tiles() : ceil_div(chain_.first.rows(), m()); }
  int head_n() const { return padded_channels(chain_.from_head); }
  int middle_k() const { return head_n() + padded_channels(chain_.from_memory); }
  int tail_n() const;
  int chunks() const { return static_cast<int>(ceil_div(chain_.middle().gemm.columns, tiling_.chunk)); }
  int64_t chunk_bytes() const { return int64_t{2} * tiling_.chunk * (middle_k() + tail_n()); }
  int64_t shared_bytes() const;

  int consumer_threads() const { return 128 * tiling_.warpgroups * tiling_.ping_pong; }
  /// One warpgroup has all the registers that it can use. More take them from the producers'.
  bool moves_registers() const { return consumer_threads() > 128; }
  int threads() const { return consumer_threads() + (moves_registers() ? 128 : 2 * kWarpThreads); }
  ConsumerLayout consumers() const;
  int needed_registers() const;

  std::string define_link(std::string_view name, const GemmLayer& layer, int channels, int n, int k) const;
  GemmSource source(int middle_step, int tail_step) const;
  PackedWeights pack(int middle_step, int tail_step) const;

  const GemmChain& chain_;
  Tiling tiling_;
  std::optional<HopperGemm> head_;
};

}  // namespace temper::cuda
