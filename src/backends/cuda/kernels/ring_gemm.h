// How `device/gemm/ring_gemm.cuh` tiles a GEMM of streamed weights, for one range of rows.
#pragma once

#include <string>
#include <vector>

#include "backends/cuda/function.h"
#include "backends/cuda/kernels/quantized_packing.h"

namespace temper::cuda {

struct RingTiling {
  int tiles = 1;  ///< Of 16 columns, in a warp.
  int n_warps = 1;
  int k_warps = 1;
  int steps = 1;  ///< Of a warp, in a stage.
  int stages = 1;
  int splits = 1;     ///< The blocks of a cluster that split K.
  int multicast = 1;  ///< Those that share their loads of the rows.

  static void fields(auto& self, auto&& visit) {
    visit("tiles", self.tiles);
    visit("n_warps", self.n_warps);
    visit("k_warps", self.k_warps);
    visit("steps", self.steps);
    visit("stages", self.stages);
    visit("splits", self.splits);
    visit("multicast", self.multicast);
  }
  int panel_tiles() const { return tiles * n_warps; }
  int stage_steps() const { return k_warps * steps; }
  int cluster() const { return splits * multicast; }
  int consumers() const { return kWarpThreads * n_warps * k_warps; }
};

class RingScheme {
 public:
  static constexpr int kMostRows = 64;

  /// `rows` is 1, or a multiple of 8 that it takes at most.
  RingScheme(const GpuInfo& gpu, const StreamedMatMul& matmul, int rows);

  static bool takes(const GpuInfo& gpu, const StreamedMatMul& matmul, int64_t rows);

  RingTiling usual() const;
  bool fits(const RingTiling& t) const;

  /// `prologue`, which only one row can have, is that of a `loop::PrologueAndGemm`. `packed` is the layout's upload.
  std::unique_ptr<Kernel> compile(const Gpu& gpu, const RingTiling& t, const Problem* prologue, Memory packed,
                                  CodeCache& code) const;

 private:
  class RingKernel;

  int64_t panels(const RingTiling& t) const { return ceil_div(layout_.tiles(), t.panel_tiles()); }
  int64_t chunks(const RingTiling& t) const { return ceil_div(layout_.steps(), t.stage_steps() * t.splits); }
  int64_t blocks(const RingTiling& t) const;
  bool fills_gpu() const;
  /// Those that the busiest block goes through.
  int64_t block_stages(const RingTiling& t) const { return chunks(t) * ceil_div(panels(t) * t.splits, blocks(t)); }
  bool is_short(const RingTiling& t) const;
  /// Of a multiprocessor's shared memory, in bytes.
  int64_t shared_share(const RingTiling& t) const;
  int64_t stage_bytes(const RingTiling& t) const;
  int64_t shared_bytes(const RingTiling& t) const;
  RingTiling for_one_row() const;
  RingTiling for_several_rows() const;
  RingTiling with_stages(RingTiling t) const;
  /// The arguments of a `RingPacing`.
  std::string pacing(const RingTiling& t) const;
  std::string source(const RingTiling& t, const std::string& prologue) const;

  const GpuInfo& gpu_;
  StreamedMatMul matmul_;
  QuantizedLayout layout_;
  int rows_;
};

}  // namespace temper::cuda
