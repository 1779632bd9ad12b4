#include "support/os/library.h"

#include <dlfcn.h>
#include <link.h>

#include <memory>

#include "support/os/process.h"

namespace temper::os {

namespace fs = std::filesystem;

void* load_library(const fs::path& path, Binding binding, std::string& failure) {
  // With a folder in front, so that a bare name means the file here and not one on the loader's path.
  void* library =
      dlopen((fs::path(".") / path).c_str(), (binding == Binding::kNow ? RTLD_NOW : RTLD_LAZY) | RTLD_LOCAL);
  if (library == nullptr) failure = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it by thread.
  return library;
}

void* find_library(const std::string& name) { return dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL); }

void* find_loaded_library(const std::string& name) {
  return dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

fs::path path_of_library(void* library) {
  link_map* map = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return {};
  return fs::path(map->l_name).lexically_normal();
}

fs::path path_of_temper() {
  Dl_info info{};
  const fs::path file = dladdr(reinterpret_cast<void*>(&path_of_temper), &info) != 0 ? info.dli_fname : "";
  return file.is_absolute() ? file.lexically_normal() : path_of_program();
}

std::vector<fs::path> loaded_libraries() {
  std::vector<fs::path> files;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* list) {
        static_cast<std::vector<fs::path>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &files);
  return files;
}

std::vector<fs::path> loader_folders() {
  const std::unique_ptr<void, int (*)(void*)> program(dlopen(nullptr, RTLD_LAZY), dlclose);
  Dl_serinfo sizes{};
  if (!program || dlinfo(program.get(), RTLD_DI_SERINFOSIZE, &sizes) != 0) return {};
  std::vector<Dl_serinfo> buffer(sizes.dls_size / sizeof(Dl_serinfo) + 1, sizes);
  if (dlinfo(program.get(), RTLD_DI_SERINFO, buffer.data()) != 0) return {};
  std::vector<fs::path> folders;
  const Dl_serpath* entries = buffer[0].dls_serpath;
  for (unsigned i = 0; i < sizes.dls_cnt; ++i) folders.emplace_back(entries[i].dls_name);
  return folders;
}

}  // namespace temper::os
