// Windows calls each handler on a thread of its own.
#include "support/os/signals.h"

#include <atomic>

#include "support/os/threads.h"
#include "support/os/windows/win32.h"

namespace temper::os {
namespace {

std::atomic<bool> interrupted = false;
std::atomic<std::uint32_t> stop_requests = 0;

BOOL WINAPI note_interrupt(DWORD event) {
  if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) return FALSE;
  interrupted = true;
  Sleep(500);
  end_as_interrupted();
  return TRUE;
}

BOOL WINAPI note_stop(DWORD event) {
  if (event == CTRL_LOGOFF_EVENT) return FALSE;  // A service hears of every user's.
  if (++stop_requests > 1) end_as_interrupted();
  wake_all(stop_requests);
  // After these two the process ends as soon as the handler returns.
  if (event == CTRL_CLOSE_EVENT || event == CTRL_SHUTDOWN_EVENT) Sleep(INFINITE);
  return TRUE;
}

}  // namespace

void end_as_interrupted() { TerminateProcess(GetCurrentProcess(), STATUS_CONTROL_C_EXIT); }

DeferredInterrupt::DeferredInterrupt() { SetConsoleCtrlHandler(note_interrupt, TRUE); }

DeferredInterrupt::~DeferredInterrupt() {
  // The list of handlers may be locked while one of them runs.
  if (!interrupted) SetConsoleCtrlHandler(note_interrupt, FALSE);
}

bool DeferredInterrupt::happened() { return interrupted; }

void hold_server_signals() { SetConsoleCtrlHandler(note_stop, TRUE); }

ServerSignal wait_for_server_signal() {
  while (stop_requests == 0) sleep_while_equal(stop_requests, 0);
  return ServerSignal::kStop;
}

}  // namespace temper::os
