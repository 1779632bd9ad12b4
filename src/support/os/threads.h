// What a thread pool needs beyond the standard library.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

namespace temper::os {

/// A futex wait. It may also return for no reason.
void sleep_while_equal(std::atomic<std::uint32_t>& word, std::uint32_t value,
                       std::optional<std::chrono::milliseconds> longest = {});
void wake_all(std::atomic<std::uint32_t>& word);

/// Offers the rest of this thread's time slice to another.
void yield_core();

/// For debuggers and profilers. At most 15 characters.
void name_this_thread(const char* name);

/// A number that changes when the process loses all threads but the calling one, as a forked child does.
int thread_generation();

/// A pointer for each thread, at first null, which `destroy` is given when the thread ends. It does the job of a
/// `thread_local` with a destructor, which MinGW runs after freeing the variable. It must never be destroyed itself.
class ThreadSlot {
 public:
  explicit ThreadSlot(void (*destroy)(void*));
  void* get() const;
  /// False if there is no memory for it.
  bool set(void* value) const;

 private:
  std::uint32_t key_ = 0;
};

}  // namespace temper::os
