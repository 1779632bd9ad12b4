#include "support/interruption.h"

#include <utility>

#include "support/os/clock.h"

namespace temper {
namespace {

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

void Interruptible::run(const std::function<void()>& body, std::function<void()> check) {
  Interruptible state;
  state.check_ = std::move(check);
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
  next_check_ = os::coarse_time() + kInterval;
}

void poll_interruption() {
  Interruptible* const state = current;
  if (state == nullptr || !state->check_) return;
  const std::chrono::nanoseconds now = os::coarse_time();
  if (!state->next_check_) state->next_check_ = now + kInterval;
  if (now >= *state->next_check_) state->call_check();
}

}  // namespace temper
