// Hashing bytes. The values are stored in files, so they are the same on every machine and in every release.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace temper {

/// XXH3, 64 bits.
std::uint64_t hash_bytes(const void* data, std::size_t size_bytes, std::uint64_t seed = 0);

/// What `hash_bytes` gives for the pieces laid end to end.
std::uint64_t hash_pieces(std::span<const std::string_view> pieces);

inline std::uint64_t hash_text(std::string_view text, std::uint64_t seed = 0) {
  return hash_bytes(text.data(), text.size(), seed);
}

}  // namespace temper
