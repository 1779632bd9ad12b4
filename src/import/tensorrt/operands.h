// How TensorRT's plugins take their inputs and their vectors of parameters.
#pragma once

#include "import/layers/layer.h"

namespace temper {

/// A value for each position on `axis` of `x`, shaped to broadcast.
Value along(Value x, int axis, Value values, std::string_view role);
Value field_along(const Layer& layer, Value x, int axis, const std::string& field);

/// The first input of a plugin whose `type_id` asks for a precision, which is the build's to choose.
Value any_precision_input(const Layer& layer);

}  // namespace temper
