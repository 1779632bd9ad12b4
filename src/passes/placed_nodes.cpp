#include "passes/placed_nodes.h"

#include <algorithm>

#include "support/hash.h"

namespace temper {
namespace {

constexpr int64_t kLargestMergedConstantBytes = 4096;

std::uint32_t high_bits(std::uint64_t key) { return key >> 32; }

}  // namespace

std::optional<std::uint64_t> PlacedNodes::key_of(const Op& op, const Values& inputs) {
  const auto* constant = op.as<Constant>();
  if (constant != nullptr && constant->value.size_bytes() > kLargestMergedConstantBytes) return std::nullopt;
  std::uint64_t key = op.hash();
  for (const Value& input : inputs) {
    const ValueId id = input.id();
    key = hash_bytes(&id, sizeof id, key);
  }
  return key;
}

size_t PlacedNodes::slot_of(std::uint64_t key) const {
  const size_t mask = slots_.size() - 1;
  for (size_t at = key & mask;; at = (at + 1) & mask) {
    const Slot& slot = slots_[at];
    if (slot.entry < 0 || (slot.key_bits == high_bits(key) && entries_[slot.entry].key == key)) return at;
  }
}

std::optional<std::span<const ValueId>> PlacedNodes::find(std::uint64_t key, const Op& op, const Values& inputs) const {
  const int index = slots_[slot_of(key)].entry;
  if (index < 0) return std::nullopt;
  const Entry& entry = entries_[index];
  const std::span<const ValueId> values = std::span(values_).subspan(entry.first_value);
  const auto is_same = [](const Value& value, ValueId id) { return value.id() == id; };
  if (!std::equal(inputs.begin(), inputs.end(), values.data(), values.data() + entry.input_count, is_same) ||
      !(entry.op == op))
    return std::nullopt;
  return values.subspan(entry.input_count, entry.result_count);
}

void PlacedNodes::remember(std::uint64_t key, const Op& op, const Values& inputs, const Values& results) {
  entries_.push_back({key, op, values_.size(), inputs.size(), results.size()});
  for (const Values* list : {&inputs, &results})
    for (const Value& value : *list) values_.push_back(value.id());
  const bool is_full = 2 * entries_.size() > slots_.size();
  if (is_full) slots_.assign(4 * slots_.size(), {});
  for (int index = is_full ? 0 : count_of(entries_) - 1; index < count_of(entries_); ++index)
    slots_[slot_of(entries_[index].key)] = {high_bits(entries_[index].key), index};
}

}  // namespace temper
