#include "backends/cpu/gemm/winograd_packing.h"

#include <algorithm>

#include "backends/cpu/gemm/panel_packing.h"

namespace temper::cpu {
namespace {

/// From [out, 3, 3, in] to panels for each position.
void transform_weights(const Host& host, int m, const BoundView& w, const float* from, float* to) {
  const GemmKernels& kernels = gemm_kernels(host.instructions);
  const int64_t depth = w.size_from_end(1);
  const Panels panels(kernels, w.shape[0], depth);
  host.pool.run(panels.count(), [&](int64_t panel, int /*thread*/) {
    constexpr int64_t kTapElements = 1024;
    alignas(kCacheLineBytes) float taps[kTaps][kTapElements];
    const int64_t width = panels.width(panel);
    for (int64_t k = 0; k < depth; k += kTapElements / width) {
      const int64_t count = std::min(kTapElements / width, depth - k);
      for (int tap = 0; tap < kTaps; ++tap) {
        kernels.pack(from + (panels.first_column(panel) * kTaps + tap) * depth + k, kTaps * depth, 1,
                     panels.columns(panel), count, taps[tap]);
      }
      winograd_kernels(host.instructions, m)
          .transform_weights(taps[0], kTapElements, count * width, to + panels.offset(panel) + k * width,
                             position_stride(panels.elements()));
    }
  });
}

}  // namespace

Packing tap_packing(const Host& host) {
  Packing packing = panel_packing(host, 1);
  packing.name = "taps as " + packing.name;
  packing.pack_narrow = nullptr;
  return packing;
}

Packing transformed_packing(const Host& host, int m) {
  const Packing taps = tap_packing(host);
  const auto first_tap = [&kernels = gemm_kernels(host.instructions), m](const BoundView& w) {
    return checked_mul(int64_t{m + 2} * (m + 2),
                       position_stride(Panels(kernels, w.shape[0], w.size_from_end(1)).elements()));
  };
  const auto measure = [=](const BoundView& w) { return checked_add(first_tap(w), taps.measure(w)); };
  const auto pack = [&host, m, taps, first_tap](const BoundView& w, const float* from, float* to) {
    transform_weights(host, m, w, from, to);
    taps.pack(w, from, to + first_tap(w));
  };
  const auto unpack = [=](const BoundView& w, const void* packed, void* to) {
    taps.unpack(w, static_cast<const float*>(packed) + first_tap(w), to);
  };
  return {.name = text("winograd {}", m), .measure = measure, .pack = pack, .unpack = unpack};
}

}  // namespace temper::cpu
