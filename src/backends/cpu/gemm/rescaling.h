// The epilogue of a quantised or 16-bit GEMM in one or two passes, where a tile program would take up to a dozen.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/host.h"
#include "backends/cpu/loop/tile_program.h"
#include "backends/cpu/simd/bf16_pairs.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/rescale.h"
#include "loop/scaled_epilogue.h"

namespace temper::cpu {

/// Null for a ReLU, a clamp, or none.
MapFunction find_activation(InstructionSet set, SimpleEpilogue::Activation activation);

class Rescaling {
 public:
  /// How the kernel leaves its sums.
  enum class Sums : std::uint8_t {
    kRaw,            ///< In the type of the accumulator.
    kInDestination,  ///< The same, but floats go through the `Destination` that `start_in` has set up.
    kAsFloats,       ///< As the last, and in f32 even for a GEMM of integers.
    kScalable,       ///< As `kInDestination`, from a kernel of integers that takes a `Destination::scale`.
  };

  /// Nothing unless the problem's epilogue is a `loop::ScaledEpilogue` that there are kernels for.
  static std::optional<Rescaling> find(const Host& host, const Problem& problem, const Bindings& bindings,
                                       int64_t most_block_columns, Sums sums);

  /// Gives the kernel the part of the epilogue that it can do in registers. If that is all, `to` becomes the output.
  /// Only the position of `block` is used.
  void start_in(Destination& to, const Arguments& arguments, const OutputBlock& block) const;
  /// Overwrites the block's values.
  void run(const OutputBlock& block, const Arguments& arguments) const;

 private:
  /// An f32 for each column.
  struct ByColumn {
    std::optional<int> input;
    std::vector<float> values;  ///< Unless an input has them as they are needed.
    bool is_uniform = false;    ///< Then there are only enough values for a block.

    const float* at(const Arguments& arguments, int64_t column) const;
  };
  struct Pass {
    RescaleFunction kernel = nullptr;  ///< Null if there is only an activation.
    ScaledBlock constants;
    ByColumn scale;
    ByColumn shift;
    std::optional<int> residual;
    int64_t residual_element_bytes = 0;
    MapFunction activation = nullptr;
  };
  class Binder;

  Rescaling() = default;
  Slab within(const void* matrix, const OutputBlock& block, int64_t row_stride, int64_t element_bytes) const;
  ScaledBlock operands_of(const Pass& pass, const OutputBlock& block, const Arguments& arguments) const;

  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t output_row_stride_ = 0;
  int64_t output_element_bytes_ = 0;
  std::optional<Pass> in_registers_;
  bool scales_in_registers_ = false;
  std::vector<Pass> passes_;           // The last one writes the output.
  Bf16Epilogue all_passes_ = nullptr;  // If it is set, it stands for them.
  std::optional<loop::ScaledEpilogue::OverflowCheck> check_;
  RescaleFunction last_pass_in_f32_ = nullptr;  // For telling an overflow from an infinity or a NaN.
};

}  // namespace temper::cpu
