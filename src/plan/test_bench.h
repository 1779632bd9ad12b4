// Trying kernels for one problem on synthetic activations and the real weights.
#pragma once

#include <memory>
#include <vector>

#include "backends/device.h"

namespace temper {

struct Outcome {
  /// Stretches from all over each output. Reading the whole would take longer than everything else in a build.
  std::vector<Tensor> samples;
};

class TestBench {
 public:
  /// Throws if the operands do not fit on the device.
  TestBench(Device& device, Stream& stream, const Problem& problem, const Bindings& sizes);

  /// Runs the kernel once, and throws if it fails or writes just outside a buffer. `time` then gives its speed.
  Outcome run(const Kernel& kernel);
  double time();
  /// To be called before that kernel is destroyed.
  void release_kernel() { launch_.reset(); }

 private:
  /// Has guard bytes on both sides.
  struct Guarded {
    Memory memory;
    char* data = nullptr;
    int64_t size_bytes = 0;
  };

  Guarded allocate_guarded(int64_t size_bytes);
  void set_guards(const Guarded& buffer);
  void check_guards(const Guarded& buffer, std::string_view what);
  void* prepare_input(int index, const Bindings& sizes);
  Tensor sample(const Guarded& buffer, DType dtype);
  Call call() const { return {launch_.get(), {arguments_, output_addresses_, workspace_.data}, {}}; }

  Device* device_;
  Stream* stream_;
  const Problem* problem_;
  const Bindings* sizes_;
  std::vector<Memory> input_memory_;
  std::vector<void*> input_addresses_;
  std::vector<Guarded> outputs_;
  std::vector<void*> output_addresses_;
  // Of the kernel that ran last.
  std::unique_ptr<Launch> launch_;
  std::vector<void*> arguments_;
  Guarded workspace_;
};

/// The largest relative error among the outputs.
double disagreement(const Outcome& outcome, const Outcome& reference);
/// How far two correct kernels for the problem may be apart.
double tolerance_for(const Problem& problem, bool allow_tf32);

}  // namespace temper
