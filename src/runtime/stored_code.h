// The machine code of a plan that is being loaded. Code is keyed by its source, so a plan from a release whose kernels
// differ lacks some. A miss is always reported. Thread-safe.
#pragma once

#include <atomic>

#include "plan/code_store.h"
#include "runtime/executable.h"

namespace temper {

class StoredCode final : public CodeCache {
 public:
  StoredCode(const CodeByKey& stored, MissingTactic if_missing) : store_(stored), if_missing_(if_missing) {}

  /// What is not stored throws `kUnsupported` under `kFail`, and is otherwise compiled.
  std::shared_ptr<const std::string> get(std::uint64_t key, const std::function<std::string()>& make) override;
  /// One warning for all that was compiled.
  void warn_of_misses() const;

 private:
  CodeStore store_;
  MissingTactic if_missing_;
  std::atomic<int> compiled_count_ = 0;
};

}  // namespace temper
