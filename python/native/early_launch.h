// Launching an engine from one of Dynamo's guards: see `docs/internals/pytorch.md`. The GPU stands idle until the
// launch, and a thread that has just waited for it has cold caches, on which a few lines of Python take 10 us.
#pragma once

#include <nanobind/nanobind.h>

namespace temper::python {

void bind_early_launch(nanobind::module_& module);

}  // namespace temper::python
