#include <dlfcn.h>

#include <algorithm>

#include "temper/engine.h"
#include "tensorrt/plugins/bridge.h"
#include "tensorrt/plugins/built_in.h"

namespace temper::tensorrt {
namespace {

struct Registration {
  IPluginCreatorInterface* creator;
  std::string name;
  std::string version;
  std::string space;
  void* library = nullptr;  // If it came from that one's `getCreators`.
};

struct Registrations {
  std::recursive_mutex mutex;
  std::vector<Registration> creators;
  std::map<std::string, std::pair<IPluginResource*, int>> resources;  // With their numbers of users.
};

Registrations& registrations() {
  static auto* const all = new Registrations;  // Creators leave as static objects are destroyed.
  return *all;
}

/// The registry has no logger, and the last one that it heard of may be gone.
Reporter reporter_of(const IPluginRegistry& registry) { return {nullptr, registry.getErrorRecorder()}; }

class LatestLogger final : public ILoggerFinder {
  ILogger* findLogger() override { return getLogger(); }
};

std::vector<IPluginCreatorInterface*> all_creators() {
  std::vector<IPluginCreatorInterface*> all = user_creators();
  for (IPluginCreator* creator : built_in_creators()) all.push_back(creator);
  return all;
}

}  // namespace

// Plugins seldom keep their namespace through a clone, so one that matches counts for more, but is not needed.
IPluginCreatorInterface* find_user_creator(const std::string& name, const std::string& version,
                                           const std::string& space) {
  const std::lock_guard lock(registrations().mutex);
  IPluginCreatorInterface* found = nullptr;
  for (const Registration& entry : registrations().creators)
    if (entry.name == name && entry.version == version && (found == nullptr || entry.space == space))
      found = entry.creator;
  return found;
}

std::vector<IPluginCreatorInterface*> user_creators() {
  const std::lock_guard lock(registrations().mutex);
  std::vector<IPluginCreatorInterface*> creators;
  for (const Registration& entry : registrations().creators) creators.push_back(entry.creator);
  return creators;
}

}  // namespace temper::tensorrt

namespace nvinfer1 {

IPluginRegistry* getPluginRegistry() noexcept {
  static auto* const registry = new IPluginRegistry;
  return registry;
}

// A header with REGISTER_TENSORRT_PLUGIN registers once for each source that includes it, so repeats are no error.
bool IPluginRegistry::registerCreator(IPluginCreatorInterface& creator, const char* space) noexcept {
  return attempt(reporter_of(*this), false, [&] {
    const Registration added{&creator, required_text(creator.getPluginName(), "the name of a plugin"),
                             required_text(creator.getPluginVersion(), "the version of a plugin"),
                             optional_text(space)};
    const std::lock_guard lock(registrations().mutex);
    for (const Registration& entry : registrations().creators)
      if (entry.name == added.name && entry.version == added.version && entry.space == added.space) return false;
    if (!is_v3_creator(creator))
      static_cast<IPluginCreator&>(creator).setPluginNamespace(space != nullptr ? space : "");
    registrations().creators.push_back(added);
    return true;
  });
}

bool IPluginRegistry::deregisterCreator(const IPluginCreatorInterface& creator) noexcept {
  const std::lock_guard lock(registrations().mutex);
  return std::erase_if(registrations().creators, [&](const Registration& entry) { return entry.creator == &creator; }) >
         0;
}

IPluginCreatorInterface* IPluginRegistry::getCreator(const char* name, const char* version,
                                                     const char* space) noexcept {
  return attempt<IPluginCreatorInterface*>(reporter_of(*this), nullptr, [&]() -> IPluginCreatorInterface* {
    const std::string type = required_text(name, "the name of a plugin");
    const std::string wanted = required_text(version, "the version of a plugin");
    if (IPluginCreatorInterface* const found = find_user_creator(type, wanted, optional_text(space))) return found;
    for (IPluginCreator* creator : built_in_creators())
      if (creator->getPluginName() == type && creator->getPluginVersion() == wanted) return creator;
    return nullptr;
  });
}

IPluginCreator* IPluginRegistry::getPluginCreator(const char* name, const char* version, const char* space) noexcept {
  IPluginCreatorInterface* const found = getCreator(name, version, space);
  return found != nullptr && !is_v3_creator(*found) ? static_cast<IPluginCreator*>(found) : nullptr;
}

IPluginCreatorInterface* const* IPluginRegistry::getAllCreators(int32_t* count) const noexcept {
  thread_local std::vector<IPluginCreatorInterface*> list;
  attempt(reporter_of(*this), [&] { list = all_creators(); });
  if (count != nullptr) *count = static_cast<int32_t>(list.size());
  return list.data();
}

IPluginCreator* const* IPluginRegistry::getPluginCreatorList(int32_t* count) const noexcept {
  thread_local std::vector<IPluginCreator*> list;
  list.clear();
  attempt(reporter_of(*this), [&] {
    for (IPluginCreatorInterface* creator : all_creators())
      if (!is_v3_creator(*creator)) list.push_back(static_cast<IPluginCreator*>(creator));
  });
  if (count != nullptr) *count = static_cast<int32_t>(list.size());
  return list.data();
}

void* IPluginRegistry::loadLibrary(const char* path) noexcept {
  return attempt<void*>(reporter_of(*this), nullptr, [&] {
    const std::filesystem::path given = required_text(path, "the path of a plugin library");
    const std::filesystem::path file = exists(given) ? absolute(given) : given;
    void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (library == nullptr) fail(Code::kFile, "cannot load the plugin library: {}", dlerror());
    static LatestLogger finder;
    if (void* const set = dlsym(library, "setLoggerFinder")) reinterpret_cast<void (*)(ILoggerFinder*)>(set)(&finder);
    // A list of either kind of creator is a list of their first base.
    using List = IPluginCreatorInterface* const* (*)(int32_t&);
    void* list = dlsym(library, "getCreators");
    if (list == nullptr) list = dlsym(library, "getPluginCreators");
    int32_t count = 0;
    IPluginCreatorInterface* const* const creators = list != nullptr ? reinterpret_cast<List>(list)(count) : nullptr;
    const std::lock_guard lock(registrations().mutex);
    for (int index = 0; creators != nullptr && index < count; ++index) {
      if (registerCreator(*creators[index], creators[index]->getPluginNamespace()))
        registrations().creators.back().library = library;
    }
    if (exists(file) && dlsym(library, "temper_plugins") != nullptr) load_plugins(file);
    return library;
  });
}

void IPluginRegistry::deregisterLibrary(void* library) noexcept {
  const std::lock_guard lock(registrations().mutex);
  if (library != nullptr)
    std::erase_if(registrations().creators, [&](const Registration& entry) { return entry.library == library; });
}

IPluginResource* IPluginRegistry::acquirePluginResource(const char* key, IPluginResource* resource) noexcept {
  return attempt<IPluginResource*>(reporter_of(*this), nullptr, [&] {
    const std::lock_guard lock(registrations().mutex);
    auto& [shared, users] = registrations().resources[required_text(key, "the key of a resource")];
    if (shared == nullptr && resource != nullptr) shared = resource->clone();
    users += shared != nullptr ? 1 : 0;
    return shared;
  });
}

int32_t IPluginRegistry::releasePluginResource(const char* key) noexcept {
  return attempt(reporter_of(*this), -1, [&] {
    const std::lock_guard lock(registrations().mutex);
    auto& [shared, users] = registrations().resources[required_text(key, "the key of a resource")];
    if (users == 0) return -1;
    return --users > 0 ? 0 : std::unique_ptr<IPluginResource>(std::exchange(shared, nullptr))->release();
  });
}

}  // namespace nvinfer1
