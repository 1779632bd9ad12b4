// Running an engine over the caller's addresses. A run that repeats the last one binds nothing and allocates nothing.
#pragma once

#include "tensorrt/runtime/engine_state.h"

namespace temper::tensorrt {

struct ContextState {
  /// What the caller has said of one tensor.
  struct Slot {
    Sizes shape;  ///< The engine's own: with an implicit batch, or in the form of a shape input.
    void* address = nullptr;
    std::optional<Location> location;
    IOutputAllocator* allocator = nullptr;
    bool depends_on_data = false;  ///< The shape is then the last run's, if there has been one.
  };

  ContextState(const ICudaEngine& of, ExecutionContextAllocationStrategy strategy);
  ~ContextState();

  Slot& slot(const EnginePort& port) { return slots[engine.index_of(port)]; }
  void set_shape(const EnginePort& input, const Sizes& shape);
  void set_values(const EnginePort& input, const Sizes& values);
  void set_address(const EnginePort& port, void* address);
  void set_batch(int size);
  void set_allocator(const EnginePort& output, IOutputAllocator* allocator);
  void set_bindings(void* const* bindings);
  void set_memory(void* memory, int64_t size_bytes);

  /// Reads the values of shape inputs anew, and gives the inputs that still lack something.
  std::vector<const EnginePort*> update_inputs();
  /// Throws if an input lacks something.
  void update_output_shapes();
  ShapeMap input_shapes() const;

  /// Without a stream, it runs on the default one and waits.
  void run(std::optional<cudaStream_t> stream);
  void report_times(IProfiler& profiler);

  ICudaEngine handle;  // Its own, since the caller's may be deleted.
  EngineState& engine;
  std::string name;
  int profile = 0;
  std::vector<Slot> slots;
  std::optional<int64_t> needed_memory_bytes;
  Context context;

 private:
  Tensor view_of(const EnginePort& port);
  Tensor allocate_output(const TensorInfo& output, int64_t size_bytes);
  void open();
  void bind();

  int refit_count_;
  bool are_shapes_current_ = false;
  bool is_bound_ = false;
  cudaStream_t stream_ = nullptr;
  std::optional<Tensor> memory_;
  ShapeMap timed_shapes_;
  PlanInfo times_;
};

}  // namespace temper::tensorrt
