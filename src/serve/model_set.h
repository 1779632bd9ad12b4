// The models of a server, each of which can be loaded again or unloaded while it serves. Thread-safe.
#pragma once

#include <future>
#include <map>
#include <memory>
#include <mutex>

#include "serve/instance.h"

namespace temper::serve {

enum class ModelState : std::uint8_t { kLoading, kReady, kUnloaded };

/// Each method that takes a name throws a `Refusal` for one that is not served.
class ModelSet {
 public:
  /// Loads nothing yet. `options` outlives the set.
  explicit ModelSet(const ServerOptions& options);

  /// Reads the model's file. Requests that have the old engine finish on it; after a failure it goes on serving.
  Engine load(const std::string& name);
  /// Returns once the model's requests are finished and its memory is free.
  void unload(const std::string& name);

  /// Throws a `Refusal` unless the model is ready. Loading and unloading wait until the pointer is let go of.
  std::shared_ptr<Instance> instance(const std::string& name);
  Metrics& metrics(const std::string& name) { return model(name).metrics; }

  std::map<std::string, ModelState> states() const;
  std::map<std::string, Counters> counters() const;

 private:
  struct Model {
    Metrics metrics;
    std::mutex loading;
    // Destroying an instance waits for its runs. So only the thread that replaces it does, and others borrow it.
    std::unique_ptr<Instance> owned;
    std::future<void> is_returned;
    std::shared_ptr<Instance> lent;
    ModelState state = ModelState::kLoading;
  };

  Model& model(const std::string& name);
  void replace(Model& target, std::unique_ptr<Instance> instance);

  const ServerOptions& options_;
  mutable std::mutex mutex_;  // Guards each `lent` and `state`.
  std::map<std::string, Model> models_;
};

}  // namespace temper::serve
