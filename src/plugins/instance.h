// One instance of a plugin, and calls into it. No exception passes through the plugin's own frames: a failure on either
// side is held until its function has returned, and then thrown with the plugin's name.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "ir/builder.h"
#include "plugins/settings.h"

namespace temper::plugins {

/// What the runtime lends to a run. Both may throw.
struct RunServices {
  /// `shape` is nothing unless the plugin gave one.
  std::function<const temper_tensor*(int index, const std::optional<Ints>& shape)> output;
  std::function<void*(int64_t size_bytes)> workspace;
};

class Instance {
 public:
  /// `settings` must have a value for every field.
  Instance(const temper_plugin& plugin, const Settings& settings);

  const temper_plugin& plugin() const { return *plugin_; }

  /// Adds the plugin's expansion to the graph, or else a `PluginCall`.
  Values apply(Builder& b, const Values& inputs) const;

  void run_cpu(std::span<const temper_tensor> inputs, const RunServices& services) const;
  void run_cuda(std::span<const temper_tensor> inputs, const RunServices& services, void* stream) const;

 private:
  const temper_plugin* plugin_;
  std::string settings_text_;
  std::shared_ptr<void> state_;
};

}  // namespace temper::plugins
