#include "support/user_allocator.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <forward_list>
#include <mutex>

#include "support/fail.h"

namespace temper {
namespace {

constexpr std::size_t kUserAlignment = 256;

/// By kind. Allocating takes no lock, so it is safe after a `fork`.
std::array<std::atomic<const temper_allocator*>, 2> allocators;

/// A copy that outlives every block.
const temper_allocator* kept(const temper_allocator& allocator) {
  static std::mutex mutex;
  static auto* const copies = new std::forward_list<temper_allocator>;
  const std::scoped_lock lock(mutex);
  return &copies->emplace_front(allocator);
}

}  // namespace

void set_user_allocator(Location::Kind kind, const temper_allocator* allocator) {
  if (allocator != nullptr && (allocator->allocate == nullptr || allocator->release == nullptr))
    fail(Code::kInvalidArgument, "an allocator needs both `allocate` and `release`");
  allocators.at(static_cast<std::size_t>(kind)) = allocator != nullptr ? kept(*allocator) : nullptr;
}

std::shared_ptr<void> allocate_from_user(Location location, std::int64_t size_bytes) {
  const temper_allocator* const allocator = allocators.at(static_cast<std::size_t>(location.kind));
  if (allocator == nullptr) return nullptr;
  const auto size = static_cast<std::size_t>(std::max<std::int64_t>(size_bytes, 1));
  const int gpu = location.is_host() ? -1 : location.index;
  void* const data = allocator->allocate(size, kUserAlignment, gpu, allocator->user);
  if (data == nullptr)
    fail(Code::kOutOfMemory, "the program's allocator could not provide {} bytes ({}) on {}", size_bytes,
         byte_count_text(size_bytes), location.is_host() ? "the host" : text("cuda:{}", gpu));
  std::shared_ptr<void> block(data, [=](void* given) { allocator->release(given, size, gpu, allocator->user); });
  if (reinterpret_cast<std::uintptr_t>(data) % kUserAlignment != 0)
    fail(Code::kInvalidArgument, "the program's allocator gave a block that is not aligned to {} bytes",
         kUserAlignment);
  return block;
}

}  // namespace temper
