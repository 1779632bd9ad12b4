#include "backends/cpu/gemm/conv_geometry.h"

namespace temper::cpu {
namespace {

// A fixed pad is known to be short, but one that follows from the inputs is not.
int64_t pad_of(const Dim& pad, const Bindings& bindings) {
  constexpr int64_t kLongestPad = int64_t{1} << 31;
  const int64_t value = pad.evaluate(bindings);
  if (value < -kLongestPad || value > kLongestPad)
    fail(Code::kUnsupported, "a convolution has a computed pad of {}; the limit is {}", value, kLongestPad);
  return value;
}

}  // namespace

ConvGeometry::ConvGeometry(const ConvProblem& conv, const Bindings& bindings)
    : groups(conv.groups), is_transposed(conv.is_transposed) {
  const Window& window = conv.window;
  TEMPER_CHECK(window.rank() <= kMostAxes);
  const Ints x = evaluate(conv.x.shape, bindings);
  const Ints w = evaluate(conv.w.shape, bindings);
  const Ints out = evaluate(conv.output, bindings);
  images = x.front();
  input_channels = x.back();
  output_channels = out.back();
  for (int i = 0; i < window.rank(); ++i) {
    axes[kMostAxes - window.rank() + i] = {x[i + 1],
                                           out[i + 1],
                                           w[i + 1],
                                           window.strides[i],
                                           window.dilations[i],
                                           pad_of(window.pads_before[i], bindings),
                                           pad_of(window.pads_after[i], bindings)};
  }
}

}  // namespace temper::cpu
