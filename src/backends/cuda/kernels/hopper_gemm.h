// How `device/gemm/hopper_gemm.cuh` tiles a GEMM.
#pragma once

#include "backends/cuda/kernels/gemm_tactic.h"
#include "loop/row_mask.h"

namespace temper::cuda {

/// The warpgroups of a block that multiply, as in `device/gemm/schedule.cuh`.
struct ConsumerLayout {
  int warpgroups;
  int ping_pong;
  int block_threads;  ///< With the producer's.
  int blocks;         ///< That fit on a multiprocessor.
  /// Whether the producer is a whole warpgroup, which hands most of its registers to the consumers.
  bool moves_registers;

  int threads() const { return 128 * warpgroups * ping_pong; }
  int producer_registers() const { return threads() == 256 ? 40 : 32; }
  int registers() const;
  /// The assembler wants the sums of a wgmma of that many columns to fit in the registers that a thread starts with.
  bool can_start_wgmma(int n) const;
  std::string type(int spare_registers) const;
};

/// A `Scheme`.
class HopperGemm {
 public:
  static constexpr std::string_view kName = "hopper_gemm";
  static constexpr int kCandidates = 8;
  static constexpr bool kMergesGroups = true;

  /// `device/gemm/schedule.cuh` explains these.
  struct Tiling {
    int m = 64;
    int n = 64;
    int k = 64;
    int warpgroups = 1;
    int ping_pong = 1;
    int taps = 1;
    int split_k = 1;
    int multicast = 1;
    int stages = 2;
    int b_stages = 2;  ///< As many as of A; or else one for each step, to keep B resident.
    int blocks = 1;    ///< That fit on a multiprocessor.

    static void fields(auto& self, auto&& visit) {
      visit("m", self.m);
      visit("n", self.n);
      visit("k", self.k);
      visit("warpgroups", self.warpgroups);
      visit("ping_pong", self.ping_pong);
      visit("taps", self.taps);
      visit("split_k", self.split_k);
      visit("multicast", self.multicast);
      visit("stages", self.stages);
      visit("b_stages", self.b_stages);
      visit("blocks", self.blocks);
    }
  };

  HopperGemm(const GemmWorkload& work, const Tiling& tiling) : work_(work), gemm_(work.gemm), tiling_(tiling) {}

  // In hopper_gemm.cpp.
  static std::optional<std::string> objection(const GemmWorkload& work);
  /// A tile's N is a multiple of this.
  static int n_granule(const Gemm& gemm);
  bool fits() const;
  /// `norm` defines the type `Norm`, which must be a `RowNorm` if the workload normalises rows.
  GemmKernelSpec spec(std::string_view norm = "using Norm = NoNorm;\n") const;

  // The main loop alone, for kernels that do more with its sums.
  bool has_valid_form() const;
  int64_t shared_bytes() const;
  /// Adds the sizes, and the types up to `Mainloop`. The source must have `Consumers`.
  void define_mainloop(GemmSource& source) const;
  Dim jobs() const;
  TmaBox box() const;
  PackedWeights pack() const;

  // In hopper_search.cpp.
  static std::vector<Tiling> tilings(const GemmWorkload& work);
  double estimate_us() const;
  Ints traits() const;
  /// What the tensor cores spend on one step.
  double multiply_cycles() const;
  /// What TMA brings for one tile that is not its block's first.
  int64_t tile_load_bytes() const { return steps() * (a_stage_bytes() + (is_b_resident() ? 0 : b_stage_bytes())); }

  /// The rows that a line of output has in the GEMM beyond its own.
  int64_t halo() const { return int64_t{tiling_.taps - 1} * gemm_.x.dilation; }
  int64_t steps() const { return steps_of(gemm_) + (work_.addend ? steps_of(*work_.addend) : 0); }
  int64_t n_tiles() const { return gemm_.tiles_of(tiling_.n); }
  /// At the typical sizes, through all batches.
  int64_t m_tiles() const {
    int64_t rows = work_.planes * work_.output_height * (work_.output_width + halo());
    if (skips_rows()) rows = ceil_div(rows * loop::kTypicalNeededRows, loop::kTypicalSequence);
    return work_.batches * round_up(ceil_div(rows, tiling_.m), tiling_.multicast);
  }

 private:
  int row_bytes() const { return tiling_.k * gemm_.element_bytes(); }
  int64_t steps_of(const Gemm& gemm) const { return gemm.taps() / tiling_.taps * ceil_div(gemm.channels, tiling_.k); }
  int mmas_per_tap() const { return (std::min(row_bytes(), work_.channel_bytes()) + kMmaBytes - 1) / kMmaBytes; }
  /// The loads of A in a step: a pool's upper and lower lines come apart.
  int a_loads() const { return work_.pool ? 2 : 1; }
  Dim line_rows() const { return a_loads() * ceil_div(gemm_.x.output + halo(), a_loads()); }
  Dim rows() const { return a_loads() * gemm_.lines() * line_rows(); }
  int b_parts() const { return gemm_.mma.is_split ? 2 : 1; }
  int64_t a_stage_bytes() const { return a_loads() * round_up((tiling_.m / a_loads() + halo()) * row_bytes(), 1024); }
  int64_t b_stage_bytes() const { return int64_t{tiling_.taps} * b_parts() * tiling_.n * row_bytes(); }
  bool is_b_resident() const {
    return gemm_.weights != nullptr && tiling_.b_stages == steps() && tiling_.split_k == 1 && tiling_.multicast == 1;
  }

  /// See `device/gemm/needed_rows.cuh`.
  bool skips_rows() const { return work_.may_skip_rows && tiling_.split_k == 1; }
  int64_t listed_granules() const;
  int64_t static_shared_bytes() const;

  int sum_registers() const { return tiling_.m / tiling_.warpgroups * tiling_.n / 128; }
  int working_registers() const;
  int consumer_threads() const { return 128 * tiling_.warpgroups * tiling_.ping_pong; }
  bool moves_registers() const;
  int threads() const { return consumer_threads() + (moves_registers() ? 128 : kWarpThreads * (skips_rows() ? 2 : 1)); }
  ConsumerLayout consumers() const {
    return {tiling_.warpgroups, tiling_.ping_pong, threads(), tiling_.blocks, moves_registers()};
  }
  int spare_registers() const { return consumers().registers() - sum_registers() - working_registers(); }

  /// Whether each block could have a multiprocessor to itself, but two would fit.
  bool takes_ballast() const;

  void define_tile_and_a(GemmSource& source) const;
  void define_b(GemmSource& source) const;

  // Parts of the estimate, at the typical sizes.
  int64_t tile_count() const { return m_tiles() * n_tiles() * tiling_.split_k; }
  double rounds() const;
  double step_cycles() const;
  double finish_cycles() const;

  const GemmWorkload& work_;
  const Gemm& gemm_;
  Tiling tiling_;
};

}  // namespace temper::cuda
