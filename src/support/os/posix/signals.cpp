#include "support/os/signals.h"

#include <sys/time.h>

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace temper::os {
namespace {

std::atomic<bool> interrupted = false;
void (*handler_before_deferring)(int) = SIG_DFL;

void note_interrupt(int /*signal*/) {
  if (interrupted.exchange(true)) return;
  std::signal(SIGALRM, [](int) { end_as_interrupted(); });
  const itimerval grace = {.it_value = {.tv_usec = 500'000}};
  setitimer(ITIMER_REAL, &grace, nullptr);
}

sigset_t server_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  return signals;
}

}  // namespace

void end_as_interrupted() {
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

DeferredInterrupt::DeferredInterrupt() {
  handler_before_deferring = std::signal(SIGINT, SIG_IGN);
  if (handler_before_deferring != SIG_IGN) std::signal(SIGINT, note_interrupt);  // A background job must ignore it.
}

DeferredInterrupt::~DeferredInterrupt() { std::signal(SIGINT, handler_before_deferring); }

bool DeferredInterrupt::happened() { return interrupted; }

// Threads inherit the mask, so only `sigwait` sees them.
void hold_server_signals() {
  const sigset_t signals = server_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

ServerSignal wait_for_server_signal() {
  const sigset_t signals = server_signals();
  if (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGHUP) return ServerSignal::kReload;
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  return ServerSignal::kStop;
}

}  // namespace temper::os
