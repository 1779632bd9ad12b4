// Large blocks of host memory.
#pragma once

#include <cstdint>
#include <memory>

namespace temper {

/// Not initialised, and aligned to 256 bytes. Throws `kOutOfMemory` with the bytes needed and free.
std::shared_ptr<void> allocate_host(std::int64_t size_bytes);

}  // namespace temper
