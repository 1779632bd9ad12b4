#include "import/tensorrt/operands.h"

#include "import/layers/formulas.h"
#include "import/onnx/shape_math.h"

namespace temper {

Value along(Value x, int axis, Value values, std::string_view role) {
  Builder& b = x.builder();
  values = onnx::flatten(b.cast(values, x.dtype()));
  b.require_equal(values.dim(0), x.dim(axis), text("{} has {{}} values, but needs {{}}", role));
  return b.along_axis(values, axis, x.rank());
}

Value field_along(const Layer& layer, Value x, int axis, const std::string& field) {
  return along(x, axis, floats(layer.b, layer.fields.reals(field)), field);
}

Value any_precision_input(const Layer& layer) {
  layer.fields.dismiss({"type_id"});
  return layer.input(0);
}

}  // namespace temper
