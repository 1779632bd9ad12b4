// The faults that kernels meet while they run: a bad index, a division by zero, or an f16 overflow.
//
// Each step with a check has a status word of its own, in host memory that the device can write. So reporting is a
// plain store, the first step to fail is known without atomics, and the host looks without a copy or a wait.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "runtime/routine.h"
#include "temper/error.h"

namespace temper {

/// Belongs to one session.
class Faults {
 public:
  /// `main` outlives it.
  Faults(const Routine& main, Stream& stream);

  /// Null for a step without checks.
  std::uint64_t* status_of(const CompiledStep& step) const;

  /// Whether a kernel has reported one yet.
  bool any() const;
  /// The earliest, with the sizes that it speaks of taken from `bindings`. All are forgotten. No kernel may be running.
  std::optional<Error> take(const Bindings& bindings);

 private:
  struct CheckedStep {
    const Routine* routine;
    const Node* node;
  };

  void add_steps(const Routine& routine);
  std::uint64_t* words() const { return static_cast<std::uint64_t*>(memory_.get()); }

  std::vector<CheckedStep> steps_;  // In the order in which they run.
  std::unordered_map<const Node*, int> positions_;
  Memory memory_;
};

}  // namespace temper
