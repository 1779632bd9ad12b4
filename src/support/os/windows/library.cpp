#include "support/os/library.h"

#include <algorithm>
#include <array>

#include "support/os/process.h"
#include "support/os/windows/win32.h"
// It needs windows.h before it.
#include <psapi.h>

namespace temper::os {

namespace fs = std::filesystem;

namespace {

// Pinned, since Temper's threads may outlive a `FreeLibrary`, and joining them under the loader's lock would hang.
const HMODULE own_module = [] {
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<const wchar_t*>(&path_of_temper), &module);
  return module;
}();

}  // namespace

// What it needs in turn is sought beside it, beside the program and in System32.
void* load_library(const fs::path& path, Binding /*binding*/, std::string& failure) {
  // A library takes its own path apart, which few can do with the extended form.
  std::wstring name = extended_path(path);
  if (name.size() < MAX_PATH) name = plain_path(name).native();
  DWORD error_mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &error_mode);  // No dialog box.
  const HMODULE library =
      LoadLibraryExW(name.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  const std::error_code error = last_error();
  SetThreadErrorMode(error_mode, nullptr);
  if (library != nullptr) return library;
  const bool lacks_dependency = error.value() == ERROR_MOD_NOT_FOUND && os::exists(path);
  failure = path.string() + ": " + (lacks_dependency ? "a DLL that it needs is not beside it" : error.message());
  return nullptr;
}

void* find_library(const std::string& name) {
  std::string ignored;
  for (const fs::path& folder : loader_folders()) {
    if (!os::exists(folder / name)) continue;
    if (void* library = load_library(folder / name, Binding::kLazy, ignored)) return library;
  }
  return nullptr;
}

void* find_loaded_library(const std::string& name) {
  HMODULE library = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, to_utf16(name).c_str(), &library);
  return library;
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

fs::path path_of_library(void* library) {
  const auto module = static_cast<HMODULE>(library);
  return plain_path(filled_string([&](wchar_t* to, DWORD size) { return GetModuleFileNameW(module, to, size); }));
}

fs::path path_of_temper() { return path_of_library(own_module); }

std::vector<fs::path> loaded_libraries() {
  std::array<HMODULE, 1024> modules{};
  DWORD size_bytes = 0;
  K32EnumProcessModules(GetCurrentProcess(), modules.data(), sizeof modules, &size_bytes);
  std::vector<fs::path> files;
  for (const HMODULE module : modules)
    if (module != nullptr) files.push_back(path_of_library(module));
  return files;
}

std::vector<fs::path> loader_folders() {
  std::vector<fs::path> folders = {path_of_program().parent_path(), filled_string(GetSystemDirectoryW)};
  std::wstring list = filled_string([](wchar_t* to, DWORD size) { return GetEnvironmentVariableW(L"PATH", to, size); });
  std::erase(list, L'"');
  for (std::size_t start = 0, end = 0; start < list.size(); start = end + 1) {
    end = std::min(list.find(L';', start), list.size());
    if (const std::wstring folder = list.substr(start, end - start); is_absolute(folder)) folders.emplace_back(folder);
  }
  return folders;
}

}  // namespace temper::os
