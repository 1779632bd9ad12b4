// Choosing and opening a device.
#pragma once

#include <memory>
#include <string_view>

#include "backends/device.h"

namespace temper {

/// `request` is "auto", "cpu", "cuda" or "cuda:N". Zero threads means as many as this process may use.
std::shared_ptr<Device> open_device(std::string_view request, int threads = 0);

}  // namespace temper
