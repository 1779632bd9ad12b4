#include "support/interruption.h"

#include <utility>

namespace temper {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kInterval{100};

thread_local Interruptible* current = nullptr;

struct Unwinding {};

class Current {
 public:
  explicit Current(Interruptible* next) : outer_(std::exchange(current, next)) {}
  ~Current() { current = outer_; }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

 private:
  Interruptible* outer_;
};

}  // namespace

void Interruptible::run(const std::function<void()>& body) {
  Interruptible state;
  const Current scope(&state);
  try {
    body();
  } catch (...) {
    if (!state.reason_) throw;
  }
  if (state.reason_) std::rethrow_exception(state.reason_);
}

void Interruptible::set_check(std::function<void()> check) {
  if (current == nullptr) return check();
  current->check_ = std::move(check);
  current->call_check();
}

void Interruptible::call_check() {
  const Current outside(nullptr);  // The check is the caller's code, which may use Temper too.
  try {
    if (!reason_) check_();
  } catch (...) {
    reason_ = std::current_exception();
  }
  if (reason_) throw Unwinding{};
  next_check_ = Clock::now() + kInterval;
}

void poll_interruption() {
  if (current != nullptr && current->check_ && Clock::now() >= current->next_check_) current->call_check();
}

}  // namespace temper
