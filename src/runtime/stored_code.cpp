#include "runtime/stored_code.h"

#include "support/log.h"

namespace temper {

std::shared_ptr<const std::string> StoredCode::get(std::uint64_t key, const std::function<std::string()>& make) {
  return store_.get(key, [&] {
    if (if_missing_ == MissingTactic::kFail)
      fail(Code::kUnsupported,
           "the plan does not hold the kernel that this release runs here, so it would be compiled");
    std::string code = make();
    ++compiled_count_;
    return code;
  });
}

void StoredCode::warn_of_misses() const {
  if (const int count = compiled_count_; count > 0)
    log(LogLevel::kWarning,
        "the plan lacks {} of the kernels that this release runs here, so loading compiled them. `temper build ENGINE "
        "-o ENGINE` stores them",
        count);
}

}  // namespace temper
