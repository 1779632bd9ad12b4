#include "serve/model_set.h"

#include "support/log.h"
#include "support/os/memory.h"

namespace temper::serve {

ModelSet::ModelSet(const ServerOptions& options) : options_(options) {
  for (const auto& entry : options.engines) models_.try_emplace(entry.first);
}

ModelSet::Model& ModelSet::model(const std::string& name) {
  const auto found = models_.find(name);
  if (found == models_.end()) throw Refusal(Status::kNotFound, text("there is no model named {}", quote(name)));
  return found->second;
}

void ModelSet::replace(Model& target, std::unique_ptr<Instance> instance) {
  const auto returned = std::make_shared<std::promise<void>>();
  std::shared_ptr<Instance> lent(instance.get(), [returned](Instance*) { returned->set_value(); });
  const std::future<void> is_old_returned = std::exchange(target.is_returned, returned->get_future());
  {
    const std::lock_guard lock(mutex_);
    target.lent.swap(lent);
    target.state = instance ? ModelState::kReady : ModelState::kUnloaded;
  }
  lent.reset();
  if (is_old_returned.valid()) is_old_returned.wait();
  target.owned = std::move(instance);
  // The next instance has new threads, which allocate from other arenas of the C library. Those of the last one would
  // keep its memory.
  os::trim_heap();
}

Engine ModelSet::load(const std::string& name) {
  Model& target = model(name);
  const std::lock_guard one_at_a_time(target.loading);
  replace(target, std::make_unique<Instance>(name, options_.engines.at(name), options_.model, target.metrics));
  log(LogLevel::kInfo, "{} is ready on {}", name, target.owned->engine().device());
  return target.owned->engine();
}

void ModelSet::unload(const std::string& name) {
  Model& target = model(name);
  const std::lock_guard one_at_a_time(target.loading);
  replace(target, nullptr);
  log(LogLevel::kInfo, "{} is unloaded", name);
}

std::shared_ptr<Instance> ModelSet::instance(const std::string& name) {
  const Model& wanted = model(name);
  const std::lock_guard lock(mutex_);
  if (wanted.state == ModelState::kLoading)
    throw Refusal(Status::kUnavailable, text("the model {} is still loading", quote(name)));
  if (wanted.state == ModelState::kUnloaded)
    throw Refusal(Status::kNotFound, text("the model {} has been unloaded", quote(name)));
  return wanted.lent;
}

std::map<std::string, ModelState> ModelSet::states() const {
  std::map<std::string, ModelState> all;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, each] : models_) all[name] = each.state;
  return all;
}

std::map<std::string, Counters> ModelSet::counters() const {
  std::map<std::string, Counters> all;
  for (const auto& [name, each] : models_) all[name] = each.metrics.counters();
  return all;
}

}  // namespace temper::serve
