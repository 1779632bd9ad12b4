#include "cli/terminal.h"

#include <sys/time.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "cli/commands.h"
#include "support/boundary.h"
#include "support/log.h"
#include "support/values.h"

namespace temper::cli {
namespace {

std::atomic<bool> interrupted = false;

void end_as_interrupted() {
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

void note_interrupt(int /*signal*/) {
  if (interrupted.exchange(true)) return;
  std::signal(SIGALRM, [](int) { end_as_interrupted(); });
  const itimerval grace = {.it_value = {.tv_usec = 500'000}};
  setitimer(ITIMER_REAL, &grace, nullptr);
}

}  // namespace

int exit_status_of(const std::function<void()>& command) {
  constexpr int kFailure = 1;
  constexpr int kWrongUsage = 2;
  const auto wrong_usage = [&](const std::exception& error) {
    log(LogLevel::kError, "{}\nnote: --help shows the usage", error.what());
    return kWrongUsage;
  };
  try {
    try {
      command();
      if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail(Code::kFile, "cannot write to standard output");
      return 0;
    } catch (const UsageError& error) {
      return wrong_usage(error);
    } catch (const BadValue& error) {
      return wrong_usage(error);
    } catch (const std::exception&) {
      rethrow_as_error();
    }
  } catch (const Error& error) {
    write_log(LogLevel::kError, error.what());
    if (error.code() == Code::kCancelled) end_as_interrupted();
    return kFailure;
  }
}

void print_table(std::string_view alignment, const std::vector<Row>& rows) {
  std::vector<size_t> widths(alignment.size());
  for (const Row& row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths.at(column) = std::max(widths[column], row[column].size());
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += "  " + (alignment[column] == 'r' ? padding + row[column] : row[column] + padding);
    }
    print_line("{}", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

DeferredInterrupt::DeferredInterrupt() : previous_(std::signal(SIGINT, SIG_IGN)) {
  if (previous_ != SIG_IGN) std::signal(SIGINT, note_interrupt);  // A background job is meant to ignore it.
}

DeferredInterrupt::~DeferredInterrupt() { std::signal(SIGINT, previous_); }

bool DeferredInterrupt::happened() { return interrupted; }

}  // namespace temper::cli
