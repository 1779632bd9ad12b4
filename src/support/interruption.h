// Stopping a build or a run from inside its long stages, without handing a callback to every function.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <optional>

namespace temper {

/// Belongs to the thread that made it.
class Interruptible {
 public:
  /// Runs `body`, during which `poll_interruption` calls the latest check. What that throws comes out of here as it is:
  /// no handler in between sees it, so none takes it for a fault to work around. A body that ends within one interval
  /// never calls `check`, and without one nothing interrupts it.
  static void run(const std::function<void()>& body, std::function<void()> check = {});

  /// Calls `check` now, and keeps it for the rest of the `run` that this thread is in, if any.
  static void set_check(std::function<void()> check);

 private:
  friend void poll_interruption();
  void call_check();

  std::function<void()> check_;
  std::optional<std::chrono::nanoseconds> next_check_;
  std::exception_ptr reason_;
};

/// `Interruptible::run` for a body with a result.
template <class Body>
auto interruptibly(const Body& body) {
  std::optional<decltype(body())> result;
  Interruptible::run([&] { result.emplace(body()); });
  return std::move(*result);
}

/// Cheap enough for every node and every block of a kernel. It checks about ten times a second.
void poll_interruption();

}  // namespace temper
