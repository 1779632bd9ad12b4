// Ctrl-C, and other requests to a program. None of this is for a library to use.
#pragma once

#include <cstdint>

namespace temper::os {

/// Ends the process as Ctrl-C does, which tells a calling script to stop too.
void end_as_interrupted();

/// While one lives, Ctrl-C is only noted, so that a build can stop in good order and keep its timings. If that takes
/// more than half a second, the process ends anyway.
class DeferredInterrupt {
 public:
  DeferredInterrupt();
  ~DeferredInterrupt();
  DeferredInterrupt(const DeferredInterrupt&) = delete;
  DeferredInterrupt& operator=(const DeferredInterrupt&) = delete;

  static bool happened();
};

/// SIGINT and SIGTERM stop a server, and SIGHUP reloads it. On Windows, Ctrl-C, Ctrl-Break and closing the console stop
/// it.
enum class ServerSignal : std::uint8_t { kStop, kReload };

/// From now on they wait for `wait_for_server_signal`. Call it before any thread starts.
void hold_server_signals();
/// After a `kStop` they are no longer held, so a second one ends the process at once.
ServerSignal wait_for_server_signal();

}  // namespace temper::os
