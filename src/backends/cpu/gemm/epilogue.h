// Applying a GEMM's epilogue to a block while it is in the cache.
//
// A simple epilogue in f32 is done by the kernel as it stores its sums in the output. For any other, the sums go to
// scratch memory, and a `Rescaling` or else the epilogue's loop program takes them from there.
#pragma once

#include <optional>

#include "backends/cpu/gemm/rescaling.h"
#include "backends/cpu/host.h"
#include "backends/cpu/loop/access.h"
#include "backends/cpu/loop/tile_program.h"
#include "backends/cpu/simd/kernels.h"

namespace temper::cpu {

/// The position of a block in the GEMM's output.
struct Corner {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t column = 0;
};

class BoundEpilogue {
 public:
  /// No block is larger than `largest`. A kernel that sums integers as floats says so in `sums`.
  BoundEpilogue(const Host& host, const Problem& problem, const Bindings& bindings, TileSize largest,
                WorkspaceLayout& workspace, Rescaling::Sums sums = Rescaling::Sums::kInDestination);

  bool is_direct() const { return simple_ != nullptr; }

  /// Where the sums of a block should go. A thread that has several blocks open gives each its own rows of the
  /// scratch memory. The block's rows are `row_step` apart in the GEMM.
  Destination open(const Arguments& arguments, int thread, Corner corner, int64_t scratch_row = 0,
                   int64_t row_step = 1) const;
  /// Applies the rest of the epilogue, once the kernel has stored the block's sums.
  void close(const Arguments& arguments, int thread, Corner corner, const Destination& sums, TileSize size,
             int64_t row_step = 1) const;

 private:
  const SimpleEpilogue* simple_ = nullptr;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  Destination prototype_;
  MapFunction activation_ = nullptr;

  std::optional<Rescaling> rescaling_;
  MapFunction to_integers_ = nullptr;
  std::optional<TileProgram> program_;
  Region sums_;
  Region program_scratch_;
};

}  // namespace temper::cpu
