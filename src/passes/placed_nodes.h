// A hash table of the nodes that a pass has built so far, for common subexpression elimination.
//
// It is three flat arrays. A hash map would allocate for each node and free in no order, which scatters the nodes of
// every later graph over the heap: at 100,000 nodes the passes then spend most of their time on cache misses.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ir/builder.h"

namespace temper {

class PlacedNodes {
 public:
  /// Nothing for a constant that is too large to compare with others.
  static std::optional<std::uint64_t> key_of(const Op& op, const Values& inputs);

  /// The results of the latest such node, until the next `remember`.
  std::optional<std::span<const ValueId>> find(std::uint64_t key, const Op& op, const Values& inputs) const;
  void remember(std::uint64_t key, const Op& op, const Values& inputs, const Values& results);

 private:
  struct Entry {
    std::uint64_t key;
    Op op;
    size_t first_value;  // Its inputs, and then its results.
    size_t input_count;
    size_t result_count;
  };
  struct Slot {
    std::uint32_t key_bits = 0;  // Part of the hash, to avoid reading the entry.
    int entry = -1;
  };

  size_t slot_of(std::uint64_t key) const;

  std::vector<Entry> entries_;
  std::vector<ValueId> values_;
  std::vector<Slot> slots_ = std::vector<Slot>(16);  // A power of two, and at most half full.
};

}  // namespace temper
