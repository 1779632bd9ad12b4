// `temper::Tensor` to and from NumPy and DLPack, without copying.
#pragma once

#include <nanobind/nanobind.h>

namespace temper::python {

void bind_tensors(nanobind::module_& module);

}  // namespace temper::python
