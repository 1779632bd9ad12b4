#include "serve/model_set.h"

#include <malloc.h>

#include <algorithm>

#include "support/log.h"

namespace temper::serve {
namespace {

/// The next instance has new threads, which allocate from other arenas of the C library. Those of this one would keep
/// its memory.
void retire(Instance* instance) {
  delete instance;
  malloc_trim(0);
}

}  // namespace

ModelSet::ModelSet(const ServerOptions& options) : options_(options) {
  for (const auto& entry : options.engines) models_.try_emplace(entry.first);
}

ModelSet::Model& ModelSet::model(const std::string& name) {
  const auto found = models_.find(name);
  if (found == models_.end()) throw Refusal(Status::kNotFound, text("there is no model named {}", quote(name)));
  return found->second;
}

void ModelSet::load(const std::string& name) {
  Model& target = model(name);
  const std::lock_guard one_at_a_time(target.loading);
  std::shared_ptr<Instance> instance(new Instance(name, options_.engines.at(name), options_.model, target.metrics),
                                     retire);
  log(LogLevel::kInfo, "{} is ready on {}", name, instance->engine().device());
  const std::lock_guard lock(mutex_);
  target.instance.swap(instance);  // The old one is released after the lock.
}

bool ModelSet::is_ready() const {
  const std::lock_guard lock(mutex_);
  return std::all_of(models_.begin(), models_.end(),
                     [](const auto& entry) { return entry.second.instance != nullptr; });
}

std::shared_ptr<Instance> ModelSet::instance(const std::string& name) {
  const Model& wanted = model(name);
  const std::lock_guard lock(mutex_);
  if (!wanted.instance) throw Refusal(Status::kUnavailable, text("the model {} is still loading", quote(name)));
  return wanted.instance;
}

std::string ModelSet::metrics_page() const {
  std::map<std::string, const Metrics*> all;
  for (const auto& [name, each] : models_) all[name] = &each.metrics;
  return Metrics::page(all);
}

}  // namespace temper::serve
