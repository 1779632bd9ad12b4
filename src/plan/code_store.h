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
  /// `kept`, if there is one, holds code from earlier builds, and outlives the store.
  explicit CodeStore(const CodeByKey& known = {}, CodeCache* kept = nullptr);

  std::shared_ptr<const std::string> get(std::uint64_t key, const std::function<std::string()>& make) override;
  /// Returns the code cached for this problem by an earlier build, or else calls `make`. A kernel is named after its
  /// problem, so code cached for another problem cannot be used.
  std::string recall(std::uint64_t key, std::string_view problem_name, const std::function<std::string()>& make) const;
  /// Must not be called while other threads use the store.
  void forget(std::uint64_t key) { entries_.erase(key); }

 private:
  struct Entry {
    std::mutex mutex;
    std::shared_ptr<const std::string> code;
  };
  std::mutex mutex_;
  std::map<std::uint64_t, Entry> entries_;
  CodeCache* kept_;
};

/// One problem's use of a store: what it asked for, and what it was the first to ask for.
class CodeUse final : public CodeCache {
 public:
  CodeUse(CodeStore& store, std::string problem_name) : store_(&store), problem_name_(std::move(problem_name)) {}

  std::shared_ptr<const std::string> get(std::uint64_t key, const std::function<std::string()>& make) override;

  CodeByKey take_used();
  bool has_made(std::uint64_t key) const { return made_.contains(key); }

 private:
  CodeStore* store_;
  std::string problem_name_;
  std::mutex mutex_;
  CodeByKey used_;
  std::set<std::uint64_t> made_;
};

}  // namespace temper
