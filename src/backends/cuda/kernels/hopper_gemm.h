// How `device/hopper_gemm.cuh` tiles a product. That file explains the forms.
#pragma once

#include "backends/cuda/kernels/product_tactic.h"

namespace temper::cuda {

/// A `Scheme`.
class HopperGemm {
 public:
  static constexpr std::string_view kName = "hopper_gemm";
  static constexpr int kCandidates = 8;

  struct Tiling {
    int rows = 64;
    int columns = 64;
    int depth = 64;
    int groups = 1;
    int teams = 1;
    int taps = 1;
    int split = 1;
    int sharers = 1;
    int stages = 2;
    int weight_slots = 2;  ///< One for each stage; or else one for each step, to keep the weights.
    int blocks = 1;        ///< That fit on a multiprocessor.

    static void fields(auto& self, auto&& visit) {
      visit("rows", self.rows);
      visit("columns", self.columns);
      visit("depth", self.depth);
      visit("groups", self.groups);
      visit("teams", self.teams);
      visit("taps", self.taps);
      visit("split", self.split);
      visit("sharers", self.sharers);
      visit("stages", self.stages);
      visit("weight_slots", self.weight_slots);
      visit("blocks", self.blocks);
    }
  };

  HopperGemm(const Task& task, const Tiling& tiling) : task_(task), product_(task.product), tiling_(tiling) {}

  // In hopper_gemm.cpp.
  static std::optional<std::string> objection(const Task& task);
  bool fits() const;
  Recipe recipe() const;

  // In hopper_search.cpp.
  static std::vector<Tiling> tilings(const Task& task);
  double estimate_us() const;
  Ints traits() const;

  /// The rows that a line of output has in the product beyond its own.
  int halo() const { return (tiling_.taps - 1) * product_.x.dilation; }
  int64_t steps() const { return product_.taps() / tiling_.taps * ceil_div(product_.channels, tiling_.depth); }
  int64_t column_tiles() const { return ceil_div(product_.columns, tiling_.columns); }
  /// At the typical sizes.
  int64_t row_tiles() const {
    return ceil_div(task_.images * task_.output_height * (task_.output_width + halo()), tiling_.rows);
  }
  int64_t pixel_stage_bytes() const { return round_up(int64_t{tiling_.rows + halo()} * tiling_.depth * 2, 1024); }
  int64_t weight_stage_bytes() const { return int64_t{tiling_.taps} * tiling_.columns * tiling_.depth * 2; }
  int64_t shared_bytes() const;
  bool keeps_weights() const { return tiling_.weight_slots == steps() && tiling_.split == 1 && tiling_.sharers == 1; }

 private:
  int sum_registers() const { return tiling_.rows / tiling_.groups * tiling_.columns / 128; }
  int team_threads() const { return 128 * tiling_.groups * tiling_.teams; }
  /// Whether the feeder is a whole warpgroup, which hands most of its registers to the teams.
  bool moves_registers() const;
  int threads() const { return team_threads() + (moves_registers() ? 128 : kWarpThreads); }
  int feeder_registers() const { return team_threads() == 256 ? 40 : 32; }
  int team_registers() const;
  int spare_registers() const;
  bool has_valid_form() const;

  // Parts of the estimate, at the typical sizes.
  int64_t tile_count() const;
  double rounds() const;
  double step_cycles() const;
  double finish_cycles() const;

  const Task& task_;
  const Product& product_;
  Tiling tiling_;
};

}  // namespace temper::cuda
