#include "support/os/threads.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <new>

namespace temper::os {

void sleep_while_equal(std::atomic<std::uint32_t>& word, std::uint32_t value,
                       std::optional<std::chrono::milliseconds> longest) {
  const std::int64_t milliseconds = longest ? longest->count() : 0;
  const timespec timeout{milliseconds / 1000, milliseconds % 1000 * 1'000'000};
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, longest ? &timeout : nullptr, nullptr, 0);
}

void wake_all(std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void yield_core() { sched_yield(); }

void name_this_thread(const char* name) { pthread_setname_np(pthread_self(), name); }

int thread_generation() {
  static std::atomic<int> forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

ThreadSlot::ThreadSlot(void (*destroy)(void*)) {
  if (pthread_key_create(&key_, destroy) != 0) throw std::bad_alloc();
}

void* ThreadSlot::get() const { return pthread_getspecific(key_); }

bool ThreadSlot::set(void* value) const { return pthread_setspecific(key_, value) == 0; }

}  // namespace temper::os
