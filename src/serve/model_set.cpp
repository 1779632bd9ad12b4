#include "serve/model_set.h"

#include "support/log.h"
#include "support/os/memory.h"

namespace temper::serve {

ModelSet::ModelSet(const ServerOptions& options) : options_(options) {
  for (const auto& entry : options.engines) models_.try_emplace(entry.first);
}

// Retired instances give the reaper work, so they go before it does.
ModelSet::~ModelSet() {
  for (auto& [name, each] : models_) {
    const std::lock_guard one_at_a_time(each.loading);
    drop_retired(each, true);
  }
}

ModelSet::Model& ModelSet::model(const std::string& name) {
  const auto found = models_.find(name);
  if (found == models_.end()) throw Refusal(Status::kNotFound, text("there is no model named {}", quote(name)));
  return found->second;
}

ModelSet::Loan::Loan(Instance* instance) {
  const auto returned = std::make_shared<std::promise<void>>();
  is_returned = returned->get_future();
  pointer.reset(instance, [returned](Instance*) { returned->set_value(); });
}

void ModelSet::Loan::recall() {
  pointer.reset();
  if (is_returned.valid()) is_returned.wait();
}

void ModelSet::replace(Model& target, std::unique_ptr<Instance> instance) {
  Loan loan(instance.get());
  std::list<Retired> retiring;
  Instance* const old = target.owned.get();
  const bool is_retired = instance && old != nullptr && !old->engine().states().empty();
  if (is_retired) retiring.emplace_back(nullptr, Loan(old));
  {
    const std::lock_guard lock(mutex_);
    std::swap(target.loan, loan);
    target.state = instance ? ModelState::kReady : ModelState::kUnloaded;
    if (is_retired) retiring.front().owned = std::move(target.owned);
    target.retired.splice(target.retired.begin(), retiring);
  }
  loan.recall();  // After this no sequence starts on the old instance.
  target.owned = std::move(instance);
  if (is_retired) {
    old->sequences().on_drained([this, &target] {
      reaper_.add([this, &target] {
        const std::lock_guard one_at_a_time(target.loading);
        drop_retired(target, false);
      });
    });
  }
  drop_retired(target, !target.owned);
}

void ModelSet::drop_retired(Model& target, bool all) {
  std::list<Retired> dropped;
  {
    const std::lock_guard lock(mutex_);
    for (auto next = target.retired.begin(); next != target.retired.end();)
      if (const auto each = next++; all || each->owned->sequences().is_empty())
        dropped.splice(dropped.end(), target.retired, each);
  }
  for (Retired& each : dropped) each.loan.recall();
  dropped.clear();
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
  return wanted.loan.pointer;
}

std::shared_ptr<Instance> ModelSet::instance_for(const std::string& name, const std::optional<SequenceStep>& sequence) {
  std::shared_ptr<Instance> current = instance(name);
  if (!sequence || sequence->is_start || current->sequences().contains(sequence->id)) return current;
  const std::lock_guard lock(mutex_);
  for (const Retired& each : model(name).retired)
    if (each.owned->sequences().contains(sequence->id)) return each.loan.pointer;
  return current;
}

void ModelSet::note_start(const std::string& name, const Instance& instance, const std::string& id) {
  const std::lock_guard lock(mutex_);
  for (const Retired& each : model(name).retired)
    if (each.owned.get() != &instance) each.owned->sequences().abandon(id);
}

bool ModelSet::has_states(const std::string& name) {
  const Model& wanted = model(name);
  const std::lock_guard lock(mutex_);
  return !wanted.retired.empty() || (wanted.loan.pointer && !wanted.loan.pointer->engine().states().empty());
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
