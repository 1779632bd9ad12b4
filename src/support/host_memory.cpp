#include "support/host_memory.h"

#include <new>

#include "support/integers.h"
#include "support/interruption.h"
#include "support/memory_account.h"
#include "support/os/memory.h"
#include "support/user_allocator.h"

namespace temper {
namespace {

constexpr std::align_val_t kAlignment{256};

// From this size a block is mapped by itself, so that freeing it gives the memory back at once, which a heap that has
// held hundreds of weights does not.
constexpr int64_t kMappedFromBytes = int64_t{1} << 20;

[[noreturn]] void throw_out_of_memory(int64_t size_bytes) {
  fail(Code::kOutOfMemory, "out of host memory: {} bytes ({}) are needed, and {} is free", size_bytes,
       byte_count_text(size_bytes), byte_count_text(os::free_memory_bytes()));
}

}  // namespace

std::shared_ptr<void> allocate_host(int64_t size_bytes) {
  TEMPER_CHECK(size_bytes >= 0);
  poll_interruption();
  const auto size = static_cast<size_t>(size_bytes);
  const std::shared_ptr<void> charge = MemoryAccount::charge(Location::Kind::kHost, size_bytes);
  if (const std::shared_ptr<void> block = allocate_from_user({}, size_bytes))
    return {block.get(), [block, charge](void* /*data*/) {}};
  if (size_bytes < kMappedFromBytes) {
    void* data = operator new(size, kAlignment, std::nothrow);
    if (data == nullptr) throw_out_of_memory(size_bytes);
    return {data, [charge](void* block) { operator delete(block, kAlignment); }};
  }
  void* data = os::map_pages(size);
  if (data == nullptr) throw_out_of_memory(size_bytes);
  return {data, [size, charge](void* block) { os::unmap_pages(block, size); }};
}

}  // namespace temper
