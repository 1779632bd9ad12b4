// Ownership of the driver's objects. Each keeps its GPU alive and is destroyed in that GPU's context, on any thread and
// in any order. Making one needs a `Gpu::Scope`.
#pragma once

#include <memory>
#include <type_traits>

#include "backends/cuda/gpu.h"

namespace temper::cuda {

template <class Handle>
struct Destroyer {
  std::shared_ptr<const Gpu> gpu;
  CUresult (*destroy)(Handle) = nullptr;

  void operator()(Handle handle) const {
    const Gpu::Scope scope(*gpu);
    destroy(handle);  // It fails only once the context is gone or broken, and then there is nothing to do.
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle>>;

template <class Handle>
Owned<Handle> own(const Gpu& gpu, Handle handle, CUresult (*destroy)(Handle)) {
  return Owned<Handle>(handle, {gpu.shared_from_this(), destroy});
}

/// It does not synchronise with the default stream.
Owned<CUstream> make_stream(const Gpu& gpu);
/// Its work and the default stream's wait for each other, as with `cudaStreamCreate`.
Owned<CUstream> make_blocking_stream(const Gpu& gpu);

class Event {
 public:
  enum class Timing : bool { kOff, kOn };
  Event(const Gpu& gpu, Timing timing);

  CUevent native() const { return event_.get(); }
  void record(CUstream stream);
  /// An event that was never recorded counts as complete.
  bool has_happened() const;
  void wait() const;
  /// Both events must be complete.
  double milliseconds_since(const Event& start) const;

 private:
  const Driver& driver() const { return event_.get_deleter().gpu->driver(); }

  Owned<CUevent> event_;
};

}  // namespace temper::cuda
