// The process's one registry of plugin creators. It is thread-safe.
#pragma once
#pragma GCC system_header

#include "NvInferRuntimePlugin.h"

namespace nvinfer1 {

class ILoggerFinder {
 public:
  virtual ~ILoggerFinder() = default;
  virtual ILogger* findLogger() = 0;
};

/// Besides those that are registered, it has a creator for each plugin that Temper has built in or has loaded.
class TENSORRTAPI IPluginRegistry : public INoCopy {
 public:
  using PluginLibraryHandle = void*;

  bool registerCreator(IPluginCreatorInterface& creator, const char* pluginNamespace) noexcept;
  bool deregisterCreator(const IPluginCreatorInterface& creator) noexcept;
  IPluginCreatorInterface* getCreator(const char* name, const char* version, const char* pluginNamespace = "") noexcept;
  IPluginCreator* getPluginCreator(const char* name, const char* version, const char* pluginNamespace = "") noexcept;
  // A list is valid until the same thread asks for it again.
  IPluginCreatorInterface* const* getAllCreators(int32_t* count) const noexcept;
  IPluginCreatorInterface* const* getAllCreatorsRecursive(int32_t* count) noexcept { return getAllCreators(count); }
  IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept;

  /// One that was compiled against these headers, or one of Temper's own. It is never unloaded.
  PluginLibraryHandle loadLibrary(const char* path) noexcept;
  void deregisterLibrary(PluginLibraryHandle handle) noexcept;

  IPluginResource* acquirePluginResource(const char* key, IPluginResource* resource) noexcept;
  int32_t releasePluginResource(const char* key) noexcept;

  bool isParentSearchEnabled() const noexcept { return true; }
  void setParentSearchEnabled(bool) noexcept {}
  TEMPER_TRT_SETTING(IErrorRecorder*, ErrorRecorder, nullptr)
};

TENSORRTAPI IPluginRegistry* getPluginRegistry() noexcept;

template <class Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() noexcept { getPluginRegistry()->registerCreator(mCreator, ""); }
  ~PluginRegistrar() { getPluginRegistry()->deregisterCreator(mCreator); }

 private:
  Creator mCreator{};
};

}  // namespace nvinfer1

using nvinfer1::getPluginRegistry;

#define REGISTER_TENSORRT_PLUGIN(Creator) \
  static nvinfer1::PluginRegistrar<Creator> pluginRegistrar##Creator {}
