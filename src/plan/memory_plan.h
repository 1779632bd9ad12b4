// Placing buffers in one arena, so that those which are never live together share memory.
#pragma once

#include <cstdint>
#include <vector>

#include "support/integers.h"

namespace temper {

struct Lifetime {
  int64_t size_bytes = 0;
  int first_step = 0;
  int last_step = 0;  ///< Included.
};

struct ArenaLayout {
  Ints offsets_bytes;  ///< Multiples of `kArenaAlignment`.
  int64_t size_bytes = 0;
  Ints live_bytes;              ///< By step, as far as any buffer reaches.
  int64_t peak_live_bytes = 0;  ///< No layout can be smaller than this.
};

inline constexpr int64_t kArenaAlignment = 256;

ArenaLayout lay_out_arena(const std::vector<Lifetime>& buffers);

}  // namespace temper
