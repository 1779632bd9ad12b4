// What our attention kernels share on the host: the constants that describe a problem, and its operands' addresses.
#pragma once

#include <array>

#include "backends/cuda/kernels/kernel_text.h"
#include "backends/tactic.h"

namespace temper::cuda {

/// Whether the kernels take a q, k or v of this type: f16 or bf16 with heads of 8, 16, ... 512 elements, or f32 with up
/// to 160.
bool has_supported_heads(const TensorType& operand);

/// The most elements of a row, up to 8, that one aligned access can always read in each of q, k and v.
int row_vector(const AttentionProblem& problem);

/// The sums of a wide head do not fit in registers, so blocks divide its columns and each repeats Q K'.
struct ValueSlices {
  int64_t count;
  int64_t size;

  /// `widest` is a multiple of 64.
  ValueSlices(const AttentionProblem& problem, int64_t widest);
};

/// With all that `device/attention_softmax.cuh` expects.
KernelText start_attention_text(std::string_view file, const AttentionProblem& problem, const ValueSlices& slices);

/// Where a view starts, at some sizes.
class ViewStart {
 public:
  ViewStart() = default;
  ViewStart(const View& view, const Bindings& bindings);

  /// Null if there is no view.
  void* in(const Arguments& arguments) const;

 private:
  int input_ = -1;
  int64_t offset_bytes_ = 0;
};

struct AttentionOperands {
  ViewStart q;
  ViewStart k;
  ViewStart v;
  ViewStart mask;
  ViewStart keep;

  AttentionOperands(const AttentionProblem& problem, const Bindings& bindings);

  /// The kernels' `Masks`.
  std::array<void*, 2> masks(const Arguments& arguments) const { return {mask.in(arguments), keep.in(arguments)}; }
};

}  // namespace temper::cuda
