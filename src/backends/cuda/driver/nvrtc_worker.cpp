#include "backends/cuda/driver/nvrtc_worker.h"

#include <utility>

#include "backends/cuda/worker/protocol.h"
#include "support/fail.h"
#include "support/os/library.h"
#include "support/os/paths.h"
#include "support/os/system.h"

namespace temper::cuda {

std::filesystem::path installed_nvrtc_worker() {
  const std::string name = os::kIsWindows ? "temper-nvrtc.exe" : "temper-nvrtc";
  std::error_code ignored;
  const std::filesystem::path folder = os::real_path(os::path_of_temper(), ignored).parent_path();
  if (!folder.is_absolute()) fail(Code::kFile, "cannot find {}, since Temper's own folder is unknown", name);
  // The command is in bin/, which only on Windows has the libraries too.
  const bool is_beside = os::kIsWindows || os::exists(folder / name);
  return (is_beside ? folder : folder.parent_path() / "lib") / name;
}

NvrtcWorker::NvrtcWorker(const Library& nvrtc, std::filesystem::path program) : program_(std::move(program)) {
  start(nvrtc);
}

void NvrtcWorker::start(const Library& nvrtc) {
  stop();
  process_.emplace(program_, std::vector{nvrtc.path});
  const std::string expected = worker_greeting(nvrtc);
  const std::optional<std::string> greeting = receive();
  if (greeting != expected) {
    const std::string ending = stop();
    if (!greeting) fail(Code::kDevice, "{} {} as it started", program_.string(), ending);
    fail(Code::kDevice, "{} says {}, where {} is needed", program_.string(), quote(*greeting), quote(expected));
  }
  nvrtc_ = &nvrtc;
}

std::optional<std::string> NvrtcWorker::receive() const {
  return read_frame([&](std::span<char> bytes) { return process_->read(bytes); });
}

std::string NvrtcWorker::stop() {
  const std::string failure = process_ ? process_->finish() : "";
  process_.reset();
  nvrtc_ = nullptr;
  return failure.empty() ? "exited" : failure;
}

std::string NvrtcWorker::compile(const Library& nvrtc, const std::string& source, const std::string& target) {
  std::string ending;
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (nvrtc_ != &nvrtc) start(nvrtc);
    const std::optional<std::string> answer =
        process_->write(framed(target) + framed(source)) ? receive() : std::nullopt;
    if (answer && !answer->empty()) {
      if (answer->front() != kWorkerSucceeded) throw Error(static_cast<Code>(answer->front()), answer->substr(1));
      return answer->substr(1);
    }
    ending = stop();
  }
  throw Error(Code::kDevice, text("NVRTC {} could not compile a kernel for {}: its process, {}, {}", nvrtc.version,
                                  target, program_.filename().string(), ending))
      .add_note("the system may be short of memory, or this release of NVRTC may have crashed");
}

}  // namespace temper::cuda
