#include <array>
#include <filesystem>

#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "cli/terminal.h"
#include "support/fail.h"
#include "support/os/library.h"
#include "support/os/paths.h"
#include "support/os/process.h"
#include "support/os/system.h"
#include "temper/devices.h"
#include "temper/engine.h"

namespace temper::cli {
namespace {

namespace fs = std::filesystem;

struct LinkedLibrary {
  std::string_view name;
  std::string_view in_file_name;
};

constexpr std::array<LinkedLibrary, 5> kLinkedLibraries = {{{"oneDNN", "dnnl.so"},
                                                            {"libpng", "png16.so"},
                                                            {"libjpeg", "jpeg.so"},
                                                            {"libwebp", "webp.so"},
                                                            {"libstdc++", "stdc++.so"}}};

/// The version of each is the end of its real file name.
void add_linked_libraries(std::vector<Row>& rows) {
  for (const fs::path& file : os::loaded_libraries()) {
    for (const LinkedLibrary& library : kLinkedLibraries) {
      if (file.filename().string().find(library.in_file_name) == std::string::npos) continue;
      std::error_code ignored;
      const std::string real = os::real_path(file, ignored).string();
      const size_t version = real.rfind(".so.");
      rows.push_back({std::string(library.name), version == std::string::npos ? "" : real.substr(version + 4), real});
    }
  }
}

}  // namespace

void tensorrt_root_command() {
  const fs::path root = os::path_of_program().parent_path().parent_path() / "lib" / "tensorrt";
  if (!os::exists(root / "lib" / "libnvinfer.so")) fail(Code::kFile, "this installation has no {}", root.string());
  print_line("{}", root.string());
}

void doctor_command() {
  const SystemInfo machine = describe_system();
  print_line("temper {}\n\nDevices", version());
  std::vector<Row> rows = {{"cpu", machine.cpu_name, machine.cpu_fingerprint}};
  for (const SystemInfo::Gpu& gpu : machine.gpus)
    rows.push_back({text("cuda:{}", rows.size() - 1), gpu.name,
                    text("sm_{}, {}", gpu.architecture, byte_count_text(gpu.memory_bytes))});
  print_table("lll", rows);
  if (machine.gpus.empty()) print_line("  no GPU: {}", machine.gpu_failure);

  print_line("\nLibraries");
  rows.clear();
  add_linked_libraries(rows);
  for (const SystemInfo::Library& library : machine.libraries)
    rows.push_back({library.name, library.path.empty() ? "missing" : library.version,
                    library.is_usable ? library.path : library.failure});
  print_table("lll", rows);

  const std::optional<fs::path>& cache = machine.timing_cache;
  print_line("\nTiming cache\n  {}", cache ? cache->string()
                                           : text("none, since neither XDG_CACHE_HOME nor {} is set",
                                                  os::kIsWindows ? "LOCALAPPDATA" : "HOME"));
}

void self_test_command(const SelfTestOptions& options) {
  const SelfTest result = [&] {
    ProgressBar bar(/*is_wanted=*/true);
    SelfTestOptions watched = options;
    watched.command = os::path_of_program();
    watched.progress = [&](std::string_view stage, int done, int total) {
      bar.show(stage, done, total);
      return true;
    };
    return self_test(watched);
  }();
  std::fputs(result.report.c_str(), stdout);
  if (!result.passed) fail(Code::kDevice, "the self-test failed");
}

void check_tactic_command(const std::string& tactic, const std::string& device) {
  const TacticCheck check = check_tactic(tactic, device);
  print_line("{}: {}", verdict_name(check.verdict), check.detail);
  std::fflush(stdout);  // A process that a kernel has damaged may not get to its end.
}

}  // namespace temper::cli
