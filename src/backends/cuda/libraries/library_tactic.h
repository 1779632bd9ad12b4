// What the library tactics share: ranked candidates, an epilogue as a second pass, and a fallback for shapes that the
// library refuses.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "backends/cuda/driver/library.h"
#include "backends/cuda/gpu.h"

namespace temper::cuda {

/// What a library is asked to compute.
struct LibraryJob {
  /// The GEMM's own type, or the accumulator's when the epilogue follows separately.
  DType output_type = DType::kF32;
  /// Without one, the bare GEMM is written densely to the only output.
  std::optional<SimpleEpilogue> epilogue;
  /// Which of the library's own suggestions to take. Unlike the number of an algorithm, that means something at every
  /// shape and in every version of the library.
  int rank = 0;
  bool allow_tf32 = false;
};

class LibraryTactic : public Tactic {
 public:
  LibraryTactic(const Gpu& gpu, LibraryId library) : gpu_(gpu), library_(library) {}

  Proposal propose(const Problem& problem, const TacticContext& context) const final;
  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const final;

 protected:
  /// Null for a problem of another kind.
  virtual const Epilogue* epilogue_of(const Problem& problem) const = 0;
  /// Why the library cannot compute the GEMM, or nothing.
  virtual std::string objection(const Problem& problem) const = 0;
  virtual DType operand_type(const Problem& problem) const = 0;
  virtual bool can_fuse(const Problem& problem, const SimpleEpilogue& epilogue) const = 0;
  /// Whether a GEMM of f16 operands can be stored as f32, where it cannot overflow.
  virtual bool can_store_f32() const = 0;
  /// Throws `kUnsupported` if the library has no such suggestion. Called inside a `Gpu::Scope`.
  virtual std::unique_ptr<Launch> bind(const Problem& problem, const LibraryJob& job,
                                       const Bindings& bindings) const = 0;

  const Gpu& gpu() const { return gpu_; }

 private:
  const Gpu& gpu_;
  LibraryId library_;
  mutable std::atomic<bool> has_warned_ = false;
};

/// Empty unless the library is missing, or is a release that has dropped this GPU.
std::string why_unusable(LibraryId id, const Library& library, const GpuInfo& gpu);

/// Arranges for `process_is_exiting`. To be called once a library has been opened and used.
void watch_for_exit();
/// An engine in a static variable is released after the libraries' own statics, and must not call them then.
bool process_is_exiting();

inline void* element_address(void* base, DType dtype, int64_t offset_elements) {
  return static_cast<char*>(base) + offset_elements * dtype_size_bytes(dtype);
}

}  // namespace temper::cuda
