#include "backends/cpu/gemm/winograd_packing.h"

#include "backends/cpu/gemm/panels.h"
#include "backends/cpu/gemm/tap_packing.h"

namespace temper::cpu {

Packing transformed_packing(const Host& host, int64_t groups, const WindowPieces& pieces, int m) {
  const GemmKernels& kernels = gemm_kernels(host.instructions);
  const Packing taps = tap_packing(host, groups, pieces.taps());
  const int64_t positions = int64_t{m + 2} * (pieces.rank() == 2 ? m + 2 : 1);
  const auto panels_of = [&kernels, groups, count = pieces.count()](const BoundView& w) {
    return Panels(kernels, w.shape[0] / groups, count * w.size_from_end(1));
  };
  const auto first_tap = [=](const BoundView& w) {
    return checked_mul(groups * positions, position_stride(panels_of(w).elements()));
  };
  const auto measure = [=](const BoundView& w) { return checked_add(first_tap(w), taps.measure(w)); };
  const auto pack = [=, &host](const BoundView& w, const float* from, float* to) {
    float* const plain = to + first_tap(w);
    taps.pack(w, from, plain);
    const Panels panels = panels_of(w);
    const int64_t stride = position_stride(panels.elements());
    host.pool.run(groups * panels.count(), [&](int64_t index, int /*thread*/) {
      const int64_t group = index / panels.count();
      const int64_t panel = index % panels.count();
      const int64_t count = pieces.count() * w.size_from_end(1) * panels.width(panel);
      winograd_kernels(host.instructions, pieces.rank(), m)
          .transform_weights(plain + (group * panels.elements() + panels.offset(panel)) * pieces.taps_each(), count,
                             count, to + group * positions * stride + panels.offset(panel), stride);
    });
  };
  const auto unpack = [=](const BoundView& w, const void* packed, void* to) {
    taps.unpack(w, static_cast<const float*>(packed) + first_tap(w), to);
  };
  return {.name = text("winograd {} {} of {}", pieces.rank(), m, taps.name),
          .measure = measure,
          .pack = pack,
          .unpack = unpack};
}

}  // namespace temper::cpu
