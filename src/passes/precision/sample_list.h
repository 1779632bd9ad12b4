// Lists of tensors that may be too many for memory.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ir/reference/evaluate.h"
#include "support/os/file.h"

namespace temper {

/// Holds the first samples in memory, and the rest in a temporary file that has no name. Not thread-safe, and copies
/// share that file.
class SampleList {
 public:
  static constexpr std::int64_t kUsualMemoryBytes = 32 << 20;

  explicit SampleList(std::int64_t memory_bytes) : free_memory_bytes_(memory_bytes) {}
  SampleList() = default;

  /// The tensors are dense and on the host. The list may keep them, so they must not change afterwards.
  void push_back(Tensors sample);
  void clear() { entries_.clear(); }

  int size() const { return count_of(entries_); }
  bool empty() const { return entries_.empty(); }
  Tensors operator[](int index) const;

 private:
  struct StoredTensor {
    DType dtype;
    Ints shape;
    std::int64_t offset = 0;
  };
  struct Entry {
    Tensors held;
    std::vector<StoredTensor> stored;
  };

  std::int64_t free_memory_bytes_ = kUsualMemoryBytes;
  std::vector<Entry> entries_;
  std::shared_ptr<const os::File> file_;
};

}  // namespace temper
