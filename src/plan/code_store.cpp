#include "plan/code_store.h"

#include <utility>

#include "support/hash.h"

namespace temper {

CodeStore::CodeStore(const CodeByKey& known, CodeCache* kept) : kept_(kept) {
  for (const auto& [key, code] : known) entries_[key].code = code;
}

std::shared_ptr<const std::string> CodeStore::get(std::uint64_t key, const std::function<std::string()>& make) {
  std::unique_lock all(mutex_);
  Entry& entry = entries_[key];
  all.unlock();
  const std::lock_guard one(entry.mutex);
  if (!entry.code) entry.code = std::make_shared<const std::string>(make());
  return entry.code;
}

std::string CodeStore::recall(std::uint64_t key, std::string_view problem_name,
                              const std::function<std::string()>& make) const {
  return kept_ != nullptr ? *kept_->get(hash_text(problem_name, key), make) : make();
}

std::shared_ptr<const std::string> CodeUse::get(std::uint64_t key, const std::function<std::string()>& make) {
  bool has_made = false;
  std::shared_ptr<const std::string> code = store_->get(key, [&] {
    has_made = true;
    return store_->recall(key, problem_name_, make);
  });
  const std::lock_guard lock(mutex_);
  if (has_made) made_.insert(key);
  return used_[key] = code;
}

CodeByKey CodeUse::take_used() { return std::exchange(used_, {}); }

}  // namespace temper
