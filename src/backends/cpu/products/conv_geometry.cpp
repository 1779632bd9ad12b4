#include "backends/cpu/products/conv_geometry.h"

namespace temper::cpu {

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
                                           window.pads_before[i].evaluate(bindings),
                                           window.pads_after[i].evaluate(bindings)};
  }
}

}  // namespace temper::cpu
