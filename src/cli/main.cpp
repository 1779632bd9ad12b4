#include <algorithm>
#include <filesystem>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "cli/trtexec/trtexec.h"
#include "support/os/process.h"
#include "support/os/system.h"
#include "temper/log.h"

namespace {

std::string name_of_program(const std::filesystem::path& file) {
  return (temper::os::kIsWindows ? file.stem() : file.filename()).string();
}

}  // namespace

int main(int argc, char** argv) {
  using namespace temper::cli;
  const std::vector<std::string> arguments = temper::os::start_program(argc, argv);
  temper::set_log_level(temper::LogLevel::kInfo);

  // These two have grammars of their own. They answer as a command, or through a link of their name.
  for (int position = 0; position < std::min<int64_t>(std::ssize(arguments), 2); ++position) {
    const std::string name = position == 0 ? name_of_program(arguments[0]) : arguments[1];
    const std::vector<std::string> rest(arguments.begin() + position + 1, arguments.end());
    if (name == "trtexec") return trtexec_main(rest);
    if (name == "onnx2trt") return onnx2trt_main(rest);
  }
  return exit_status_of([&] { run_command_line(arguments); });
}
