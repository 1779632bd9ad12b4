// The source of a GEMM kernel: its sizes, a list of types that combines parts from `device/gemm/`, and an entry point.
//
//   using Shape = GemmShape<Sizes, /*ElementBytes=*/2, /*Rank=*/1, ...>;
//   using Tile = TmaTile<Shape, /*M=*/128, /*N=*/64, /*K=*/64, /*Taps=*/1>;
//   using Mainloop = TmaMainloop<Tile, Im2colLoader<Tile>, PackedLoader<Tile, ...>, Mma, Schedule, Consumers, 4>;
//   using Kernel = HopperGemm<Mainloop, Output>;
//
// A `Kernel` has the types `A` and `B` of its operands, `kSharedBytes`, and `run(a, b, sizes, output, memory)`.
#pragma once

#include "backends/cuda/kernels/gemm.h"
#include "backends/cuda/kernels/kernel_text.h"

namespace temper::cuda {

/// The `GemmShape` of `device/gemm/shape.cuh`.
std::string shape_type(const Gemm& gemm);

class GemmSource {
 public:
  /// Defines `Shape`, and the sizes that every kernel has. `file` is in `kernels/device/gemm/`.
  GemmSource(const Gemm& gemm, std::string_view file);

  void define(std::string_view name, std::string_view type);
  void add(std::string_view definitions) { parts_ += definitions; }
  /// Defines `Output`, once there is a `Tile`. The kernel multiplies channels in chunks of `chunk`, whatever lies
  /// there.
  void define_output(const Gemm& gemm, int run, int chunk);
  /// Whether the kernel reads its `UnpackedOperands`: see `device/gemm/repair.cuh`.
  bool repairs_nans() const { return repairs_nans_; }

  /// What comes before the entry point.
  std::string definitions() const;
  /// The last two are as for `launch_bounds`.
  std::string str(const LaunchShape& shape, int blocks, bool takes_ballast) const;

  KernelSizes sizes;

 private:
  std::string file_;
  std::string parts_;
  bool repairs_nans_ = false;
};

}  // namespace temper::cuda
