// The activation functions that recurrent and fused operators name in attributes.
#pragma once

#include <array>

#include "import/onnx/call.h"

namespace temper::onnx {

struct Activation {
  std::string_view name;
  int parameter_count = 0;
  std::array<double, 2> parameters{};  ///< Alpha and beta.
  Value (*formula)(Builder& b, Value x, double alpha, double beta) = nullptr;

  /// With its default parameters. The name may be in any case.
  static Activation named(std::string_view name);
  Value operator()(Builder& b, Value x) const { return formula(b, b.local(x), parameters[0], parameters[1]); }
};

/// With the parameters that the node's attributes `PREFIXalpha` and `PREFIXgamma` give.
Value selu_of(Value x, const Call& node, const std::string& prefix);

}  // namespace temper::onnx
