#include "temper/checksums.h"

#include "backends/cuda/checksums.h"
#include "support/boundary.h"

namespace temper {

class GpuChecksums::State {
 public:
  std::unique_ptr<cuda::Checksums> checksums;
};

GpuChecksums::GpuChecksums(int ordinal, std::span<const Tensor> tensors)
    : state_(guarded([&] { return std::make_unique<State>(State{cuda::make_checksums(ordinal, tensors)}); })) {}
GpuChecksums::GpuChecksums(GpuChecksums&& other) noexcept = default;
GpuChecksums& GpuChecksums::operator=(GpuChecksums&& other) noexcept = default;
GpuChecksums::~GpuChecksums() = default;

GpuChecksums::State& GpuChecksums::state() const {
  if (!state_) fail(Code::kInvalidArgument, "the checksums have been moved from");
  return *state_;
}

void GpuChecksums::follow(void* stream) {
  guarded([&] { state().checksums->follow(stream); });
}

std::vector<std::uint64_t> GpuChecksums::compute() {
  return guarded([&] { return state().checksums->compute(); });
}

bool GpuChecksums::have_changed() {
  return guarded([&] { return state().checksums->have_changed(); });
}

}  // namespace temper
