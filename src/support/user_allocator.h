// The allocators that the host program may put in place of ours. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>

#include "temper/c_api.h"
#include "temper/tensor.h"

namespace temper {

/// Null means ours again.
void set_user_allocator(Location::Kind kind, const temper_allocator* allocator);

/// A block that is aligned to 256 bytes, or null if no allocator is set for that kind. Throws `kOutOfMemory`.
std::shared_ptr<void> allocate_from_user(Location location, std::int64_t size_bytes);

}  // namespace temper
