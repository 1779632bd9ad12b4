// Activations that are narrower than f32, widened a band at a time. Each thread widens what its next task reads into
// memory of its own, which is still in the cache when the kernel reads it. No f32 copy of the whole tensor exists.
#pragma once

#include <optional>

#include "backends/cpu/gemm/conv_geometry.h"
#include "backends/cpu/gemm/operands.h"

namespace temper::cpu {

/// Adjacent elements of an operand.
struct Band {
  int64_t begin = 0;
  int64_t end = 0;
};

/// What the tasks of a launch ask for.
struct BandSize {
  int64_t most_elements = 0;  ///< Zero if they need the whole operand.
  bool overlaps = false;      ///< Whether each starts within the one before.
};

/// For tasks of up to that many adjacent output lines, which are counted through all images.
BandSize band_size_for(const ConvGeometry& conv, int64_t output_lines);
/// The input of those from `first_line` to `last_line`, inclusive.
Band band_for(const ConvGeometry& conv, int64_t first_line, int64_t last_line);

class Bands {
 public:
  /// Nothing for f32, and where the threads' bands would be larger than a whole copy.
  static std::optional<Bands> find(const Host& host, const BoundView& view, BandSize size, WorkspaceLayout& workspace);

  /// Starts a run. The result is only good for `widen`.
  const float* open(const Arguments& arguments) const;
  /// Returns the operand as f32, of which only the band may be read, until the thread's next call.
  const float* widen(const float* opened, Band band, void* workspace, int thread) const;

 private:
  Bands(const Host& host, const BoundView& view, int64_t capacity, WorkspaceLayout& workspace);

  BoundView view_;
  int64_t element_bytes_;
  int threads_;
  int64_t capacity_;
  Converter convert_;
  Region held_;  // The `Band` that each thread has in `widened_`.
  Region widened_;
};

}  // namespace temper::cpu
