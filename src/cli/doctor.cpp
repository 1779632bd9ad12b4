#include <link.h>

#include <array>
#include <filesystem>

#include "backends/cuda/cuda_device.h"
#include "backends/open_device.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "plan/planner.h"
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

std::vector<fs::path> loaded_files() {
  std::vector<fs::path> files;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* list) {
        static_cast<std::vector<fs::path>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &files);
  return files;
}

/// The version of each is the end of its real file name.
void add_linked_libraries(std::vector<Row>& rows) {
  for (const fs::path& file : loaded_files()) {
    for (const LinkedLibrary& library : kLinkedLibraries) {
      if (file.filename().string().find(library.in_file_name) == std::string::npos) continue;
      const std::string real = fs::weakly_canonical(file).string();
      const size_t version = real.rfind(".so.");
      rows.push_back({std::string(library.name), version == std::string::npos ? "" : real.substr(version + 4), real});
    }
  }
}

}  // namespace

void doctor_command() {
  const CudaReport cuda = describe_cuda();
  const std::shared_ptr<Device> cpu = open_device("cpu");
  print_line("temper {}\n\nDevices", version());
  std::vector<Row> rows = {{"cpu", cpu->name(), cpu->fingerprint()}};
  for (const cuda::GpuInfo& gpu : cuda.gpus)
    rows.push_back({text("cuda:{}", rows.size() - 1), gpu.name,
                    text("sm_{}, {}", gpu.architecture, byte_count_text(gpu.memory_bytes))});
  print_table("lll", rows);
  if (cuda.gpus.empty()) print_line("  no GPU: {}", cuda.failure);

  print_line("\nLibraries");
  rows.clear();
  add_linked_libraries(rows);
  for (const cuda::Library& library : cuda.libraries)
    rows.push_back({library.name, library.path.empty() ? "missing" : library.version,
                    library.is_open() ? library.path : library.failure});
  print_table("lll", rows);

  const std::optional<fs::path> cache = default_timing_cache();
  print_line("\nTiming cache\n  {}", cache ? cache->string() : "none, since neither XDG_CACHE_HOME nor HOME is set");
}

}  // namespace temper::cli
