// The CPU's stream: all work is done before a call returns.
#pragma once

#include <memory>

#include "backends/device.h"

namespace temper::cpu {

std::unique_ptr<Stream> create_cpu_stream();

}  // namespace temper::cpu
