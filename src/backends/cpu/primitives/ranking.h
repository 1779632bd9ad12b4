// Selecting and sorting by unsigned keys. Every function keeps entries with equal keys in the order of their positions.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

namespace temper::cpu {

template <class Key>
struct Ranked {
  Key key;
  Key position;

  bool operator<(const Ranked& other) const { return key != other.key ? key < other.key : position < other.position; }
};

/// Up to this many entries, comparing all pairs beats clearing and summing a radix sort's counters.
inline constexpr int64_t kLongestRankSort = 64;

/// Each entry goes straight to its place, which is the number of entries before it. No branch depends on the data.
template <class Key>
void rank_sort(std::span<const Ranked<Key>> entries, Ranked<Key>* sorted) {
  const auto size = static_cast<int>(entries.size());
  std::array<Key, kLongestRankSort> keys;
  for (int i = 0; i < size; ++i) keys[i] = entries[i].key;
  for (int i = 0; i < size; ++i) {
    int rank = 0;
    for (int j = 0; j < size; ++j) rank += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
    sorted[rank] = entries[i];
  }
}

/// Least significant digit first, skipping digits that all keys share. The result is in `entries` or in `spare`.
template <int kBits, class Key>
Ranked<Key>* radix_sort(Ranked<Key>* entries, int64_t size, Ranked<Key>* spare) {
  constexpr int kDigits = (8 * sizeof(Key) + kBits - 1) / kBits;
  const auto digit = [](Key key, int place) { return (key >> (place * kBits)) & ((1 << kBits) - 1); };
  std::array<std::array<Key, 1 << kBits>, kDigits> counts{};
  for (int64_t i = 0; i < size; ++i) {
    const Key key = entries[i].key;
    for (int place = 0; place < kDigits; ++place) ++counts[place][digit(key, place)];
  }
  for (int place = 0; place < kDigits; ++place) {
    auto& next = counts[place];
    if (next[digit(entries[0].key, place)] == static_cast<Key>(size)) continue;
    Key total = 0;
    for (Key& count : next) total += std::exchange(count, total);
    for (int64_t i = 0; i < size; ++i) {
      const Ranked<Key> entry = entries[i];
      spare[next[digit(entry.key, place)]++] = entry;
    }
    std::swap(entries, spare);
  }
  return entries;
}

/// The result is in `entries` or in `spare`.
template <class Key>
const Ranked<Key>* sort_ranked(Ranked<Key>* entries, int64_t size, Ranked<Key>* spare) {
  if (size <= kLongestRankSort) {
    rank_sort<Key>({entries, static_cast<size_t>(size)}, spare);
    return spare;
  }
  // Three passes instead of four pay for eight times the counters.
  if (sizeof(Key) == 4 && size > 4096) return radix_sort<sizeof(Key) == 4 ? 11 : 8>(entries, size, spare);
  return radix_sort<8>(entries, size, spare);
}

/// The `count` least keys, which it must be shown in the order of their positions. Once it has seen that many, most
/// keys are dismissed a block at a time, by comparison with the worst so far.
template <class Key>
class Selection {
 public:
  static int64_t capacity(int64_t count) { return 2 * count + 4 * kBlock; }

  /// Both arrays have that capacity.
  Selection(int64_t count, Ranked<Key>* entries, Ranked<Key>* spare)
      : count_(count), entries_(entries), spare_(spare) {}

  void add(const Key* keys, int64_t size, int64_t first_position) {
    for (int64_t i = 0; i < size; i += kBlock) {
      const int64_t end = std::min(i + kBlock, size);
      if (has_limit_ && end - i == kBlock && !has_better(keys + i)) continue;
      if (count_ <= kLongestList) {
        for (int64_t j = i; j < end; ++j) insert({keys[j], static_cast<Key>(first_position + j)});
        continue;
      }
      for (int64_t j = i; j < end; ++j) {
        entries_[size_] = {keys[j], static_cast<Key>(first_position + j)};
        size_ += !has_limit_ | (keys[j] < limit_);
      }
      if (size_ + kBlock > capacity(count_)) prune();
    }
  }

  /// Leaves them at the start of the entries.
  void finish() {
    if (size_ > count_) prune();
  }

 private:
  static constexpr int64_t kBlock = 16;
  /// Up to this many are kept in a sorted list.
  static constexpr int64_t kLongestList = 16;

  bool has_better(const Key* keys) const {
    const Key limit = limit_;
    int found = 0;
#pragma GCC unroll 1  // Unrolled, it would not be vectorised.
    for (int i = 0; i < kBlock; ++i) found |= -static_cast<int>(keys[i] < limit);
    return found != 0;
  }

  void insert(Ranked<Key> entry) {
    if (has_limit_ && entry.key >= limit_) return;
    int64_t place = has_limit_ ? size_ - 1 : size_++;
    for (; place > 0 && entry.key < entries_[place - 1].key; --place) entries_[place] = entries_[place - 1];
    entries_[place] = entry;
    has_limit_ = size_ == count_;
    limit_ = entries_[size_ - 1].key;
  }

  void prune() {
    std::copy_n(entries_, size_, spare_);
    std::nth_element(spare_, spare_ + count_ - 1, spare_ + size_);
    const Ranked<Key> last = spare_[count_ - 1];
    int64_t kept = 0;
    for (int64_t i = 0; i < size_; ++i) {
      const Ranked<Key> entry = entries_[kept] = entries_[i];
      kept += (entry.key < last.key) | ((entry.key == last.key) & (entry.position <= last.position));
    }
    size_ = kept;
    limit_ = last.key;
    has_limit_ = true;
  }

  int64_t count_;
  Ranked<Key>* entries_;
  Ranked<Key>* spare_;
  int64_t size_ = 0;
  bool has_limit_ = false;
  Key limit_ = 0;  // A later key must be less, since it loses a tie.
};

}  // namespace temper::cpu
