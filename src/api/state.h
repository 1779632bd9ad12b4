// What stands behind the handles `Engine`, `Context` and `Source`.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "compiler/open_source.h"
#include "compiler/port_tensors.h"
#include "runtime/session.h"
#include "runtime/state_memory.h"
#include "temper/engine.h"
#include "temper/source.h"

namespace temper {

class Engine::State {
 public:
  explicit State(LoadedEngine engine) : loaded(std::make_shared<const LoadedEngine>(std::move(engine))) {}

  std::shared_ptr<const LoadedEngine> loaded;
  // The contexts of `Engine::run`. They hold `loaded` and not this state, or neither would ever be freed.
  mutable std::mutex idle_mutex;
  mutable std::list<Context> idle;
};

class Context::State {
 public:
  explicit State(std::shared_ptr<const LoadedEngine> loaded);

  /// Made when it is first needed, since it holds the profile's activations.
  Session& session(int profile);
  /// `ports` has been set.
  void run(PortTensors& ports, RunSettings settings);
  /// Waits for all runs, and throws the fault of one that met any.
  void synchronize();

  std::shared_ptr<const LoadedEngine> engine;
  PortTensors running;
  std::optional<PortTensors> bound;
  TensorMap bound_inputs;
  TensorMap bound_outputs;
  StateMemory states;
  std::atomic<bool> is_cancelled = false;
  std::function<bool()> should_stop;

 private:
  void wait();
  void raise_earlier_faults();
  void stop_if_cancelled() const;

  std::vector<std::unique_ptr<Session>> sessions_;
  Session* last_session_ = nullptr;
};

class Source::State : public OpenSource {
 public:
  using OpenSource::OpenSource;
};

inline const LoadedEngine& loaded_of(const Engine& engine) { return *engine.state().loaded; }
inline Engine engine_of(LoadedEngine loaded) {
  return Engine(std::make_shared<const Engine::State>(std::move(loaded)));
}

}  // namespace temper
