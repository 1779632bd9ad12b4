// Pages of memory, and advice about them. A system that refuses advice costs memory or time, and nothing else.
#pragma once

#include <cstddef>
#include <cstdint>

namespace temper::os {

/// Null if there is no room. They are huge pages where the system offers those.
void* map_pages(std::size_t size_bytes);
void unmap_pages(void* pages, std::size_t size_bytes);

/// Gives back the whole pages of a range. They stay valid, but lose their content.
void discard_pages(char* begin, char* end);
/// Keeps the system from filling discarded pages again to make huge pages of what is left.
void avoid_huge_pages(char* begin, char* end);

std::int64_t free_memory_bytes();

/// Gives back the heap's free blocks.
void trim_heap();
/// From now on the heap keeps what is freed, for a program that would only fault the same pages in again.
void keep_freed_heap();
/// For a heap that gives threads arenas of their own.
void limit_heap_arenas(int count);

}  // namespace temper::os
