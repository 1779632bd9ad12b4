// Sizes that the host works out for a kernel, because their expressions are long. A schedule multiplies and divides a
// program's extents, and a thread would compute them again; as parameters they cost neither.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "loop/program.h"

namespace temper::cuda {

class HostSizes {
 public:
  /// Puts a new symbol in the place of each long expression that mentions no axis. Most programs have none.
  explicit HostSizes(loop::Program& program);

  /// `bindings` and the values of those symbols.
  Bindings added_to(Bindings bindings) const;

 private:
  std::vector<std::pair<std::string, Dim>> definitions_;
};

}  // namespace temper::cuda
