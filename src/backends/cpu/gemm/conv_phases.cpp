#include "backends/cpu/gemm/conv_phases.h"

#include <numeric>

namespace temper::cpu {
namespace {

// Tap t carries input i to output i * stride + t * dilation - pad_before.
std::vector<ConvPhase> transposed_phases(const ConvAxis& whole) {
  std::vector<ConvPhase> phases(whole.stride);
  for (int64_t tap = whole.kernel - 1; tap >= 0; --tap) phases[tap * whole.dilation % whole.stride].taps.push_back(tap);
  for (int64_t residue = 0; residue < whole.stride; ++residue) {
    ConvPhase& phase = phases[residue];
    phase.first_output = floor_mod(residue - whole.pad_before, whole.stride);
    phase.output_step = whole.stride;
    const int64_t reach = phase.taps.empty() ? residue : phase.taps.front() * whole.dilation;
    phase.axis = {.input = whole.input,
                  .output = phase.outputs_before(whole.output),
                  .kernel = std::ssize(phase.taps),
                  .dilation = whole.dilation / std::gcd(whole.dilation, whole.stride),
                  .pad_before = (reach - phase.first_output - whole.pad_before) / whole.stride};
  }
  return phases;
}

}  // namespace

ConvPhases::ConvPhases(const ConvGeometry& conv) {
  for (int i = 0; i < ConvGeometry::kMostAxes; ++i) {
    if (conv.is_transposed) {
      axes[i] = transposed_phases(conv.axes[i]);
    } else {
      axes[i] = {{conv.axes[i], Ints(conv.axes[i].kernel)}};
      std::iota(axes[i][0].taps.begin(), axes[i][0].taps.end(), 0);
    }
  }
}

bool ConvPhases::are_few(const ConvProblem& conv) {
  constexpr int64_t kMostPhases = 4096;
  return !conv.is_transposed || checked_product(conv.window.strides) <= kMostPhases;
}

Ints taps_of_phases(const ConvGeometry& conv, const ConvPhase& depth, const ConvPhase& height, const ConvPhase& width) {
  Ints taps;
  for (const int64_t z : depth.taps)
    for (const int64_t y : height.taps)
      for (const int64_t x : width.taps) taps.push_back((z * conv.height().kernel + y) * conv.width().kernel + x);
  return taps;
}

}  // namespace temper::cpu
