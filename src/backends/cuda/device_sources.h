// The `.cuh` files of this back end, which the build embeds as text.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace temper::cuda {

struct DeviceSource {
  std::string_view path;  ///< As it is included: "backends/cuda/device/prelude.cuh".
  std::string_view text;
};

std::span<const DeviceSource> device_sources();

/// `source` with each file that it includes written out in place, the first time only.
std::string expand_includes(std::string_view source);

}  // namespace temper::cuda
