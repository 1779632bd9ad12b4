#include <csignal>
#include <cstdio>

#include "api/boundary.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "support/log.h"

int main(int argc, char** argv) {
  using namespace temper;
  constexpr int kFailure = 1;
  constexpr int kWrongUsage = 2;

  set_log_level(LogLevel::kInfo);
  std::signal(SIGXFSZ, SIG_IGN);  // So that a limit on file size is an error like any other.
  try {
    try {
      const int status = cli::run_command_line(argc, argv);
      cli::flush_output();
      return status;
    } catch (const cli::UsageError& error) {
      write_log(LogLevel::kError,
                text("{}\nnote: `temper --help` lists the commands, and each has a --help", error.what()));
      return kWrongUsage;
    } catch (const std::exception&) {
      rethrow_as_error();
    }
  } catch (const Error& error) {
    write_log(LogLevel::kError, error.what());
    if (error.code() == Code::kCancelled) cli::end_as_interrupted();
    return kFailure;
  }
}
