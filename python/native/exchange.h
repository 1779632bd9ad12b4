// Reading a framework's tensors through DLPack's C exchange API, which takes tens of nanoseconds for each and needs
// none of the framework's headers.
#pragma once

#include <nanobind/nanobind.h>

namespace temper::python {

void bind_exchange(nanobind::module_& module);

}  // namespace temper::python
