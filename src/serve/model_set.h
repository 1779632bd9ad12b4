// The models of a server, each of which can be loaded again while it serves. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "serve/instance.h"

namespace temper::serve {

class ModelSet {
 public:
  /// Loads nothing yet. `options` outlives the set.
  explicit ModelSet(const ServerOptions& options);

  /// Reads the model's file. Requests that have the old engine finish on it; after a failure it goes on serving.
  void load(const std::string& name);

  bool is_ready() const;
  // These throw a `Refusal` for a name that is not served, and `instance` also for one that is still loading.
  std::shared_ptr<Instance> instance(const std::string& name);
  Metrics& metrics(const std::string& name) { return model(name).metrics; }

  std::string metrics_page() const;

 private:
  struct Model {
    Metrics metrics;
    std::mutex loading;
    std::shared_ptr<Instance> instance;
  };

  Model& model(const std::string& name);

  const ServerOptions& options_;
  mutable std::mutex mutex_;  // Guards each `instance`.
  std::map<std::string, Model> models_;
};

}  // namespace temper::serve
