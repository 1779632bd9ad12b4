// Hashing bytes. The values are stored in files, so they are the same on every machine and in every release.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace temper {

/// XXH3, 64 bits.
std::uint64_t hash_bytes(const void* data, std::size_t size_bytes, std::uint64_t seed = 0);

inline std::uint64_t hash_text(std::string_view text, std::uint64_t seed = 0) {
  return hash_bytes(text.data(), text.size(), seed);
}

}  // namespace temper
