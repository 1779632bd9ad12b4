#include "robustness/heap.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <limits>
#include <new>

namespace {

constexpr long kNever = std::numeric_limits<long>::max();
std::atomic<long> blocks = 0;
std::atomic<long> until_failure = kNever;

void* try_allocate(std::size_t size, std::align_val_t alignment = std::align_val_t{alignof(std::max_align_t)}) {
  void* block = nullptr;
  if (until_failure-- == 0) return nullptr;
  if (posix_memalign(&block, std::max(static_cast<std::size_t>(alignment), sizeof(void*)), size) != 0) return nullptr;
  ++blocks;
  return block;
}

void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

void release(void* block) {
  if (block != nullptr) --blocks;
  std::free(block);
}

}  // namespace

// The array forms call these.
void* operator new(std::size_t size) { return or_throw(try_allocate(size)); }
void* operator new(std::size_t size, std::align_val_t alignment) { return or_throw(try_allocate(size, alignment)); }
void* operator new(std::size_t size, const std::nothrow_t&) noexcept { return try_allocate(size); }
void* operator new(std::size_t size, std::align_val_t alignment, const std::nothrow_t&) noexcept {
  return try_allocate(size, alignment);
}
void operator delete(void* block) noexcept { release(block); }
void operator delete(void* block, std::size_t) noexcept { release(block); }
void operator delete(void* block, std::align_val_t) noexcept { release(block); }
void operator delete(void* block, std::size_t, std::align_val_t) noexcept { release(block); }

namespace temper::testing {

long live_blocks() { return blocks; }

FailingAllocation::FailingAllocation(long number) { until_failure = number; }
FailingAllocation::~FailingAllocation() { until_failure = kNever; }
bool FailingAllocation::has_happened() const { return until_failure < 0; }

}  // namespace temper::testing
