#include <csignal>
#include <filesystem>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "cli/trtexec/trtexec.h"
#include "temper/log.h"

int main(int argc, char** argv) {
  using namespace temper::cli;
  temper::set_log_level(temper::LogLevel::kInfo);
  std::signal(SIGXFSZ, SIG_IGN);  // So that a limit on file size is an error like any other.

  // These two have grammars of their own. They answer as a command, or through a link of their name.
  for (int position = 0; position < std::min(argc, 2); ++position) {
    const std::string name = position == 0 ? std::filesystem::path(argv[0]).filename().string() : argv[1];
    const std::vector<std::string> rest(argv + position + 1, argv + argc);
    if (name == "trtexec") return trtexec_main(rest);
    if (name == "onnx2trt") return onnx2trt_main(rest);
  }
  return exit_status_of([&] { run_command_line(argc, argv); });
}
