// The state behind the handles `Engine`, `Context` and `Source`.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "compiler/open_source.h"
#include "runtime/run_context.h"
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

class Context::State : public RunContext {
 public:
  using RunContext::RunContext;
};

class Source::State : public OpenSource {
 public:
  using OpenSource::OpenSource;
};

/// For all that needs the engine's device.
inline const LoadedEngine& loaded_of(const Engine& engine) {
  const LoadedEngine& loaded = *engine.state().loaded;
  if (loaded.target)
    fail(Code::kInvalidArgument,
         "the engine was built for the target {}, so it can only be saved\nnote: load the saved engine to run it",
         quote(loaded.target->fingerprint()));
  return loaded;
}

inline Engine engine_of(LoadedEngine loaded) {
  return Engine(std::make_shared<const Engine::State>(std::move(loaded)));
}

}  // namespace temper
