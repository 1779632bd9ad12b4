// `temper::Network`.
#pragma once

#include <nanobind/nanobind.h>

namespace temper::python {

void bind_network(nanobind::module_& module);

}  // namespace temper::python
