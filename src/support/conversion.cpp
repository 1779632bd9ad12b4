#include "support/conversion.h"

#include <cmath>

#include "support/fail.h"
#include "support/tensors.h"

namespace temper {
namespace {

bool keeps_value(const Tensor& from, const Tensor& to, int64_t index) {
  const double value = load_as_double(from.dtype(), from.data(), index);
  const double stored = load_as_double(to.dtype(), to.data(), index);
  if (is_float(to.dtype())) {
    if (std::isfinite(value)) return value >= lowest_value(to.dtype()) && value <= highest_value(to.dtype());
    return std::isnan(value) ? std::isnan(stored) : stored == value;
  }
  // The largest 64-bit integers are no doubles: they round up to the first value that is out of range.
  const double end = std::ldexp(1, is_signed_integer(to.dtype()) ? 63 : 64);
  return stored == value && (!is_float(from.dtype()) || value < end);
}

}  // namespace

Tensor convert_keeping_values(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  const Tensor from = tensor.dense();
  Tensor to = convert(from, dtype);
  for (int64_t index = 0; index < from.element_count(); ++index) {
    if (!keeps_value(from, to, index))
      fail(Code::kInvalidArgument, "element {} of the {} array is {}, which {} cannot hold", index, from.dtype(),
           load_as_double(from.dtype(), from.data(), index), dtype);
  }
  return to;
}

}  // namespace temper
