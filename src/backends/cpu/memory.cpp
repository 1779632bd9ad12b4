#include "backends/cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace temper::cpu {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20;

Memory allocate_small(int64_t size_bytes) {
  constexpr int64_t kAlignment = 256;
  return {std::aligned_alloc(kAlignment, round_up(std::max<int64_t>(size_bytes, 1), kAlignment)), std::free};
}

// Only whole huge pages inside the block are asked for, so its resident size does not grow.
Memory allocate_large(int64_t size_bytes) {
  const int64_t mapped_bytes = checked_add(size_bytes, kHugePageBytes);
  void* mapping = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  std::byte* start = static_cast<std::byte*>(mapping) + -reinterpret_cast<std::uintptr_t>(mapping) % kHugePageBytes;
  madvise(start, size_bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  return {start, [mapping, mapped_bytes](void* /*start*/) { munmap(mapping, mapped_bytes); }};
}

}  // namespace

Memory allocate_memory(int64_t size_bytes) {
  Memory memory = size_bytes < kHugePageBytes ? allocate_small(size_bytes) : allocate_large(size_bytes);
  if (!memory) fail(Code::kOutOfMemory, "the host has no room for {}", byte_count_text(size_bytes));
  return memory;
}

}  // namespace temper::cpu
