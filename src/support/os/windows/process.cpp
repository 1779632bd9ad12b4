#include "support/os/process.h"

#include <fcntl.h>
#include <io.h>

#include <cstdio>

#include "support/os/library.h"
#include "support/os/windows/win32.h"

// The C runtime's parser of command lines, which no header declares. The arguments of `main` have lost whatever the
// user's code page lacks.
extern "C" int __wgetmainargs(int* count, wchar_t*** arguments, wchar_t*** environment, int expands_wildcards,
                              int* new_mode);

namespace temper::os {

namespace fs = std::filesystem;

namespace {

std::wstring environment_variable(const char* name) {
  const std::wstring utf16 = to_utf16(name);
  return filled_string([&](wchar_t* to, DWORD size) { return GetEnvironmentVariableW(utf16.c_str(), to, size); });
}

}  // namespace

std::vector<std::string> start_program(int /*argc*/, char** /*argv*/) {
  for (std::FILE* stream : {stdin, stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
  int count = 0;
  wchar_t** words = nullptr;
  wchar_t** environment = nullptr;
  int new_mode = 0;
  __wgetmainargs(&count, &words, &environment, 1, &new_mode);
  std::vector<std::string> arguments;
  for (int i = 0; i < count; ++i) arguments.push_back(to_utf8(words[i]));
  return arguments;
}

fs::path path_of_program() { return path_of_library(nullptr); }

std::string text_in_environment(const char* variable) { return fs::path(environment_variable(variable)).string(); }

std::optional<fs::path> path_in_environment(const char* variable) {
  const std::wstring value = environment_variable(variable);
  if (!is_absolute(value)) return std::nullopt;
  return value;
}

std::optional<fs::path> cache_folder() {
  if (std::optional<fs::path> folder = path_in_environment("XDG_CACHE_HOME")) return folder;
  return path_in_environment("LOCALAPPDATA");
}

fs::path scratch_folder() {
  if (const std::wstring chosen = environment_variable("TMPDIR"); !chosen.empty()) return chosen;
  return filled_string([](wchar_t* to, DWORD size) { return GetTempPathW(size, to); });
}

// Windows has no such limit on sockets.
void raise_open_file_limit() {}

}  // namespace temper::os
