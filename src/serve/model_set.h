// The models of a server, each of which can be loaded again or unloaded while it serves. Thread-safe.
#pragma once

#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "serve/instance.h"
#include "serve/task_queue.h"

namespace temper::serve {

enum class ModelState : std::uint8_t { kLoading, kReady, kUnloaded };

/// Each method that takes a name throws a `Refusal` for one that is not served.
class ModelSet {
 public:
  /// Loads nothing yet. `options` outlives the set.
  explicit ModelSet(const ServerOptions& options);
  ~ModelSet();
  ModelSet(const ModelSet&) = delete;
  ModelSet& operator=(const ModelSet&) = delete;

  /// Reads the model's file. Requests and sequences that have the old engine finish on it; after a failure it goes on
  /// serving.
  Engine load(const std::string& name);
  /// Returns once the model's requests are finished and its memory is free.
  void unload(const std::string& name);

  /// Throws a `Refusal` unless the model is ready. Loading and unloading wait until the pointer is let go of.
  std::shared_ptr<Instance> instance(const std::string& name);
  /// The same for a request, whose sequence may have begun on an older engine.
  std::shared_ptr<Instance> instance_for(const std::string& name, const std::optional<SequenceStep>& sequence);
  /// For a sequence that has started on `instance`: ends any of that id on an older engine.
  void note_start(const std::string& name, const Instance& instance, const std::string& id);
  /// Whether any engine of the model has.
  bool has_states(const std::string& name);
  Metrics& metrics(const std::string& name) { return model(name).metrics; }

  std::map<std::string, ModelState> states() const;
  std::map<std::string, Counters> counters() const;

 private:
  /// Destroying an instance waits for its runs. So only a thread that may wait does, and others borrow it.
  struct Loan {
    Loan() = default;
    explicit Loan(Instance* instance);
    /// Waits until no one else has the pointer.
    void recall();

    std::shared_ptr<Instance> pointer;
    std::future<void> is_returned;
  };
  /// An instance that has been replaced, and still has sequences.
  struct Retired {
    std::unique_ptr<Instance> owned;
    Loan loan;
  };
  struct Model {
    Metrics metrics;
    std::mutex loading;
    std::unique_ptr<Instance> owned;
    Loan loan;
    std::list<Retired> retired;
    ModelState state = ModelState::kLoading;
  };

  Model& model(const std::string& name);
  void replace(Model& target, std::unique_ptr<Instance> instance);
  /// Destroys those that have no sequence left, or all. It needs `loading`.
  void drop_retired(Model& target, bool all);

  const ServerOptions& options_;
  mutable std::mutex mutex_;  // Guards each `loan`, `retired` and `state`.
  std::map<std::string, Model> models_;
  TaskQueue reaper_{1};
};

}  // namespace temper::serve
