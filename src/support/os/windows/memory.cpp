#include "support/os/memory.h"

#include <algorithm>

#include "support/os/windows/win32.h"

namespace temper::os {

// Large pages need a privilege that users lack.
void* map_pages(std::size_t size_bytes) {
  return VirtualAlloc(nullptr, size_bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_pages(void* pages, std::size_t /*size_bytes*/) { VirtualFree(pages, 0, MEM_RELEASE); }

void discard_pages(char* begin, char* end) {
  constexpr std::uintptr_t kPageBytes = 4096;
  begin += -reinterpret_cast<std::uintptr_t>(begin) % kPageBytes;
  end -= reinterpret_cast<std::uintptr_t>(end) % kPageBytes;
  // Unlocking pages that are not locked takes them out of the working set.
  if (begin < end && VirtualAlloc(begin, end - begin, MEM_RESET, PAGE_READWRITE)) VirtualUnlock(begin, end - begin);
}

void avoid_huge_pages(char* /*begin*/, char* /*end*/) {}

std::int64_t free_memory_bytes() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  GlobalMemoryStatusEx(&status);
  return static_cast<std::int64_t>(std::min(status.ullAvailPhys, status.ullAvailPageFile));
}

// Windows' heap gives back free blocks by itself, and has no arenas.
void trim_heap() {}
void keep_freed_heap() {}
void limit_heap_arenas(int /*count*/) {}

}  // namespace temper::os
