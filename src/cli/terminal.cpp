#include "cli/terminal.h"

#include <algorithm>

#include "cli/commands.h"
#include "support/boundary.h"
#include "support/log.h"
#include "support/os/signals.h"
#include "support/values.h"

namespace temper::cli {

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
    if (error.code() == Code::kCancelled) os::end_as_interrupted();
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

}  // namespace temper::cli
