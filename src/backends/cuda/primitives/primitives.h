// Scatter, scan, sort, suppression, recurrence and sampling on the GPU. Their kernels take symbolic sizes as
// parameters, so each is compiled once. All give the same bits on every run.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/cuda/function.h"
#include "ir/ops/choose_tokens.h"
#include "ir/ops/recurrence.h"

namespace temper::cuda {

std::unique_ptr<Tactic> make_primitive_tactic(const Gpu& gpu);

/// What compiling a primitive needs.
struct PrimitiveRequest {
  const Gpu& gpu;
  const Problem& problem;
  const Bindings& typical;
  CodeCache& code;
  std::string_view config;
  bool allow_tf32 = false;

  /// The kernel in `primitives/FILE`, after the `definitions` that it expects.
  Function compile(std::string_view file, std::string_view definitions) const;
};

/// The most elements, up to 16 bytes of them, that rows of that size are always a multiple of.
int64_t piece_elements(DType dtype, const Dim& row_size);

/// Defines `Element`, `Value` and `combine`.
std::string combine_definitions(Combine combine, DType dtype);

std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Scatter& op);
std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Scan& op);
std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Suppress& op);
std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const ChooseTokens& op);
/// `general`, with a quicker way for a few whole rows if that is what the scatter replaces.
std::unique_ptr<Kernel> with_row_scatter(const PrimitiveRequest& request, const Scatter& op,
                                         std::unique_ptr<Kernel> general);
std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Sort& op);
std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Recurrence& op);
/// The configurations that are worth timing, given the estimate for the plain one.
std::vector<Candidate> sort_candidates(const Sort& op, const TensorType& input, const Bindings& typical,
                                       double estimate_us);
std::vector<Candidate> recurrence_candidates(const GpuInfo& gpu, const Problem& problem, const Bindings& typical);

class SimpleLaunch final : public Launch {
 public:
  using Run = std::function<void(const Arguments&, Stream&)>;
  SimpleLaunch(int kernel_count, int64_t workspace_bytes, Run run)
      : kernel_count_(kernel_count), workspace_bytes_(workspace_bytes), run_(std::move(run)) {}

  int64_t workspace_bytes() const override { return workspace_bytes_; }
  int kernel_count() const override { return kernel_count_; }
  void run(const Arguments& arguments, Stream& stream) override { run_(arguments, stream); }

 private:
  int kernel_count_;
  int64_t workspace_bytes_;
  Run run_;
};

inline void* advanced(void* address, int64_t bytes) { return static_cast<std::byte*>(address) + bytes; }

}  // namespace temper::cuda
