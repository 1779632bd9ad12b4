// The epilogue of a quantised GEMM, which a tile program would take up to a dozen passes for.
#pragma once

#include <vector>

#include "backends/cpu/host.h"
#include "backends/cpu/loop/tile_program.h"
#include "backends/cpu/simd/kernels.h"

namespace temper::cpu {

class Rescaling {
 public:
  /// `form` was recognised in `program`.
  Rescaling(const Host& host, const loop::Program& program, loop::ScaledEpilogue form, const Bindings& bindings);

  void run(const OutputBlock& block, const Arguments& arguments) const;

 private:
  loop::ScaledEpilogue form_;
  int64_t rows_;
  int64_t columns_;
  int64_t output_row_stride_;
  int64_t output_element_bytes_;
  int64_t residual_element_bytes_ = 0;
  // For each column, unless an input has them.
  std::vector<float> scales_;
  std::vector<float> shifts_;
  RescaleFunction kernel_;
};

}  // namespace temper::cpu
