// The epilogue of a GEMM as CUDA source. `definition()` is this struct, which a kernel takes by value:
//
//   struct Epilogue {
//     static constexpr int kWidth;  // Consecutive columns that one call handles.
//     using Accumulator;            // float, double or int
//     using Index;                  // int if batch, row and column provably fit, else long long
//     struct Loaded;                // Operands, in registers and still packed: `constants` and `activations`.
//
//     // Constants may be loaded before grid_dependency_wait(), and activations only after it.
//     void load_constants(Index batch, Index row, Index column, Loaded&) const;
//     void load_activations(Index batch, Index row, Index column, Loaded&) const;
//     void finish(Index batch, Index row, Index column, const Accumulator (&)[kWidth], const Loaded&) const;
//     void operator()(Index batch, Index row, Index column, const Accumulator (&)[kWidth]) const;  // All three.
//
//     // Or many calls of `finish` share a check for overflow, which `report` ends.
//     void finish(..., const Loaded&, ReluWatch&) const;
//     void report(const ReluWatch&) const;
//
//     // Whether what load_constants reads is the same for all batches and rows, so that it can be copied.
//     static constexpr bool kConstantsIgnoreRow;
//     static constexpr bool kLoadsActivations;
//     static constexpr bool kReturnsResult;  // See `EpilogueRole`.
//     using Result;                          // `kWidth` elements of the first output, packed.
//   };
//
// `column` is a multiple of `kWidth`, and the caller keeps all three in range. Accesses are single vector instructions
// wherever their alignment can be proved, and otherwise go element by element.
#pragma once

#include <string>

#include "backends/cuda/codegen/operands.h"

namespace temper::cuda {

/// Whether a load of an epilogue reads the same for all batches and rows.
bool ignores_row(const loop::Program& program, const loop::Instruction& load);

/// A constant that is added to the accumulator, which nothing else reads.
struct EpilogueBias {
  loop::Register load = 0;
  loop::Register sum = 0;
};
std::optional<EpilogueBias> find_bias(const Problem& problem, const loop::Program& program);

/// For a kernel that has several epilogues.
struct EpilogueRole {
  std::string_view name = "Epilogue";
  /// Whether the result, which must be one dense output, stays on the chip. The one `finish` is then that with a
  /// `ReluWatch`, and takes the address for its `kWidth` results last.
  bool is_intermediate = false;
  /// Whether the kernel applies the program's `loop::RowMask`. `finish` is then for the rows that are set in
  /// `needed_rows()`, and `skip(batch, row, column)` for the others.
  bool skips_rows = false;
  /// Whether the sums begin as `start(loaded, sums)` sets them. That saves adding a bias.
  bool starts_sums = false;
  /// Whether the `finish` with a `ReluWatch` also returns what it stores in the one output, as a `Result`.
  bool returns_result = false;
  /// Whether the program has two accumulators, which their `buffer` tells apart. The kernel's columns are then `width`
  /// of the first and as many of the second in turn, and `kWidth` is twice that.
  bool is_gated = false;
};

class EpilogueCode {
 public:
  /// `program` is `Epilogue::program` of `problem`. `width` is a power of two, and at most `widest(program)`.
  EpilogueCode(const Problem& problem, const loop::Program& program, int width, EpilogueRole role = {});

  /// The largest width that provably divides the number of columns: up to 8, or 16 if all outputs are bytes.
  static int widest(const loop::Program& program);

  /// It includes the prelude by itself.
  const std::string& definition() const { return definition_; }
  /// In `Kernel::bind`. The result's `add_to` gives the kernel its `Epilogue` parameter.
  BoundOperands bind(const Bindings& bindings) const { return operands_.bind(bindings); }

 private:
  Operands operands_;
  std::string definition_;
};

}  // namespace temper::cuda
