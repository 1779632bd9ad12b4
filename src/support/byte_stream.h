// Bytes that lie one after another in a file, but need not all be in memory at once.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace temper {

/// The bytes are valid only during the call.
using TakeBytes = std::function<void(std::string_view bytes)>;
/// Hands over the same bytes, in order, each time that it is called.
using ByteStream = std::function<void(const TakeBytes& take)>;

/// What `hash_bytes` gives for them all.
std::uint64_t hash_stream(const ByteStream& stream);

inline std::string joined(const ByteStream& stream) {
  std::string all;
  stream([&](std::string_view bytes) { all += bytes; });
  return all;
}

}  // namespace temper
