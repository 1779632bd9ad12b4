#include "support/hash.h"

#include "support/byte_stream.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace temper {

std::uint64_t hash_bytes(const void* data, std::size_t size_bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(data, size_bytes, seed);
}

std::uint64_t hash_pieces(std::span<const std::string_view> pieces) {
  return hash_stream([&](const TakeBytes& take) {
    for (const std::string_view piece : pieces) take(piece);
  });
}

std::uint64_t hash_stream(const ByteStream& stream) {
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  stream([&](std::string_view bytes) { XXH3_64bits_update(&state, bytes.data(), bytes.size()); });
  return XXH3_64bits_digest(&state);
}

}  // namespace temper
