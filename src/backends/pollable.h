// A `Stream` whose work goes on after the call that sent it.
#pragma once

#include <cstdint>

namespace temper {

class Pollable {
 public:
  virtual ~Pollable() = default;

  /// Whether all that it has sent to streams of the caller's has ended, and this one is not being captured.
  virtual bool is_ready(std::uintptr_t native_stream) = 0;
  /// Whether what it is sent now becomes part of a CUDA graph of the caller's.
  virtual bool is_captured() = 0;
};

}  // namespace temper
