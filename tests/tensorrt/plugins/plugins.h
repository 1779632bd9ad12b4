// Plugins of each generation, written as TensorRT's users write them, but with kernels for the host.
#pragma once

#include "NvInfer.h"

#pragma GCC visibility push(default)

/// Those that have been made and not destroyed, and those that have been initialised and not terminated.
int live_plugins();
int initialized_plugins();

#pragma GCC visibility pop
