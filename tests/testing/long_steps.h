// Small convolutions whose windows move, spread or start absurdly far.
#pragma once

#include <string>
#include <vector>

#include "support/text.h"

namespace temper::testing {

/// Each has an input `w`, for its weights.
inline std::vector<std::string> graphs_with_long_steps(int64_t step) {
  std::vector<std::string> graphs;
  for (const int groups : {1, 4}) {
    const auto add = [&](std::string_view op, int size, int kernel, const std::string& window) {
      graphs.push_back(text("x: f32[2,{},{},4]; w: f32[4,{},{},{}]; return {}(x, w, groups={}, {})", size, size, kernel,
                            kernel, 4 / groups, op, groups, window));
    };
    add("conv", 6, 3, text("strides=[1,{}]", step));
    add("conv", 6, 3, text("strides=[{},{}]", step, step));
    add("conv", 6, 1, text("dilations=[{},{}], strides=[2,1]", step, step));
    add("conv", 6, 3, text("pads_before=[0,{}], pads_after=[0,{}]", step / 8, -step / 8));
    add("conv", 6, 2, text("dilations=[1,{}], pads_before=[0,{}]", step / 8, step / 8));
    add("conv_transpose", 1, 3, text("strides=[{},{}]", step, step));
  }
  return graphs;
}

}  // namespace temper::testing
