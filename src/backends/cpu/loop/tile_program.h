// A loop program for fixed sizes, as a list of operations that each work on a whole tile.
//
// A value is stored only along the sides of the tile that it varies along. Addresses are linear in the axes, plus a
// value for whatever is not; so each load is a pointer into its buffer, a copy of rows, or a gather, as the tile
// allows.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/loop/slab.h"
#include "backends/cpu/loop/tiling.h"
#include "backends/cpu/simd/movement.h"
#include "backends/tactic.h"

namespace temper::cpu {

using TileValueId = int;
inline constexpr TileValueId kNoValue = -1;

/// The sides of a tile along which something varies.
struct Spread {
  bool rows = false;
  bool columns = false;

  Spread operator|(Spread other) const { return {rows || other.rows, columns || other.columns}; }
  bool operator==(const Spread&) const = default;
};

struct TileValue {
  Spread spread;
  int64_t element_bytes = 0;
  int64_t offset_bytes = 0;  ///< In the scratch memory.
};

/// `offset + sum of strides[axis] * position[axis] + extra`
struct Address {
  int64_t offset = 0;
  Ints strides;
  TileValueId extra = kNoValue;  ///< An i64.
};

struct TileOp {
  enum class Kind : std::uint8_t {
    kConstant,
    kIndex,
    kInRange,
    kLoad,
    kAccumulator,
    kMap,         ///< With an address, the result goes straight to that place in output `buffer`.
    kSelect,      ///< A map that has less to do where its condition is the same throughout the tile.
    kFold,        ///< Combines the columns of each row.
    kAccumulate,  ///< Combines the operand into `result`, which exists already.
    kStore,
    kCheck,      ///< Has no result.
    kBeginPass,  ///< The operations up to the next `kEndPass` are repeated for each tile of the reduced axes.
    kEndPass,
  };
  Kind kind = Kind::kConstant;
  Spread spread;  ///< What the operation runs over.
  TileValueId result = kNoValue;
  std::vector<TileValueId> operands;
  MapFunction function = nullptr;
  DType from = DType::kF32;
  DType to = DType::kF32;
  int buffer = 0;
  int64_t buffer_count = 0;  ///< For a gather: the elements that the buffer is known to have.
  std::optional<Address> address;
  std::vector<Address> guards;
  std::uint64_t constant_bits = 0;
  ScalarOp check = ScalarOp::kCheckIndex;
  int check_number = 0;
};

/// A block of a GEMM, for its epilogue.
struct OutputBlock {
  int64_t batch = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
  Slab values;
};

/// Constant, so any number of threads may run it, each with scratch memory of its own.
struct TileProgram {
  Tiling tiling;
  std::vector<TileValue> values;
  std::vector<TileOp> ops;
  int64_t values_bytes = 0;
  const MovementKernels* movement = nullptr;

  static TileProgram compile(const loop::Program& program, const Bindings& bindings, Tiling tiling, InstructionSet set);

  int64_t scratch_bytes() const;
  /// Tiles of the parallel axes, numbered in row-major order.
  void run_tiles(int64_t begin, int64_t end, const Arguments& arguments, std::byte* scratch) const;
  void run_as_epilogue(const OutputBlock& block, const Arguments& arguments, std::byte* scratch) const;
};

}  // namespace temper::cpu
