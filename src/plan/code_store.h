// The machine code of a build or of a loaded plan.
#pragma once

#include <map>
#include <mutex>

#include "backends/tactic.h"

namespace temper {

using CodeByKey = std::map<std::uint64_t, std::shared_ptr<const std::string>>;

/// Makes each piece of code once, however many threads ask for it.
class CodeStore final : public CodeCache {
 public:
  explicit CodeStore(const CodeByKey& known = {});

  std::shared_ptr<const std::string> get(std::uint64_t key, const std::function<std::string()>& make) override;
  /// Not while others use the store.
  void forget(std::uint64_t key) { entries_.erase(key); }

 private:
  struct Entry {
    std::mutex mutex;
    std::shared_ptr<const std::string> code;
  };
  std::mutex mutex_;
  std::map<std::uint64_t, Entry> entries_;
};

/// One problem's use of a store: what it asked for, and what it was the first to ask for.
class CodeUse final : public CodeCache {
 public:
  explicit CodeUse(CodeStore& store) : store_(&store) {}

  std::shared_ptr<const std::string> get(std::uint64_t key, const std::function<std::string()>& make) override;

  CodeByKey take_used();
  bool has_made(std::uint64_t key) const { return made_.contains(key); }

 private:
  CodeStore* store_;
  std::mutex mutex_;
  CodeByKey used_;
  std::set<std::uint64_t> made_;
};

}  // namespace temper
