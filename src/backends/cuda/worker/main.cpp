// `temper-nvrtc`, which compiles kernels for the process that started it, until that closes its input.
#include <cstdio>
#include <cstdlib>

#include "backends/cuda/driver/nvrtc_call.h"
#include "backends/cuda/worker/protocol.h"
#include "support/os/memory.h"
#include "support/os/process.h"
#include "temper/error.h"

namespace temper::cuda {
namespace {

std::optional<std::string> receive_frame() {
  return read_frame([](std::span<char> to) { return std::fread(to.data(), 1, to.size(), stdin) == to.size(); });
}

void send_frame(std::string_view bytes) {
  const std::string frame = framed(bytes);
  std::fwrite(frame.data(), 1, frame.size(), stdout);
  std::fflush(stdout);
}

std::string answer_to(const Library& nvrtc, const std::string& source, const std::string& target) {
  try {
    return kWorkerSucceeded + call_nvrtc(nvrtc, source, target);
  } catch (const Error& error) {
    return static_cast<char>(error.code()) + std::string(error.what());
  }
}

int serve_compilations(const std::string& path_of_nvrtc) {
  os::keep_freed_heap();  // It takes 6% off a compilation.
  const Library nvrtc = open_nvrtc_at(path_of_nvrtc);
  send_frame(nvrtc.is_open() ? worker_greeting(nvrtc) : nvrtc.failure);
  if (!nvrtc.is_open()) return 1;
  while (true) {
    const std::optional<std::string> target = receive_frame();
    const std::optional<std::string> source = receive_frame();
    if (!target || !source) return 0;
    send_frame(answer_to(nvrtc, *source, *target));
  }
}

}  // namespace
}  // namespace temper::cuda

int main(int argc, char** argv) {
  const std::vector<std::string> arguments = temper::os::start_program(argc, argv);
  // The parent waits for this exit, and NVRTC is slow to tidy up.
  if (arguments.size() == 2) std::_Exit(temper::cuda::serve_compilations(arguments[1]));
  std::fputs("Temper starts this program to compile GPU kernels. It has no other use.\n", stderr);
  return 2;
}
