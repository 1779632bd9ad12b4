#include "support/os/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

namespace temper::os {
namespace {

void advise_whole_pages(char* begin, char* end, int advice) {
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  begin += -reinterpret_cast<std::uintptr_t>(begin) % page;
  end -= reinterpret_cast<std::uintptr_t>(end) % page;
  if (begin < end) madvise(begin, end - begin, advice);
}

}  // namespace

void* map_pages(std::size_t size_bytes) {
  void* pages = mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  madvise(pages, size_bytes, MADV_HUGEPAGE);  // Fewer page faults and TLB misses.
  return pages;
}

void unmap_pages(void* pages, std::size_t size_bytes) { munmap(pages, size_bytes); }

void discard_pages(char* begin, char* end) { advise_whole_pages(begin, end, MADV_DONTNEED); }

void avoid_huge_pages(char* begin, char* end) { advise_whole_pages(begin, end, MADV_NOHUGEPAGE); }

std::int64_t free_memory_bytes() { return sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE); }

void trim_heap() { malloc_trim(0); }

void keep_freed_heap() {
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
}

void limit_heap_arenas(int count) { mallopt(M_ARENA_MAX, count); }

}  // namespace temper::os
