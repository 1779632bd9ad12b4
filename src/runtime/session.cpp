#include "runtime/session.h"

#include <algorithm>
#include <cstring>

#include "backends/pollable.h"
#include "runtime/block_recycler.h"
#include "runtime/footprint.h"
#include "runtime/frame.h"
#include "runtime/interface_checks.h"
#include "runtime/moving_tensors.h"
#include "runtime/pitched.h"
#include "runtime/recent_addresses.h"
#include "runtime/report.h"
#include "runtime/small_inputs.h"

namespace temper {
namespace {

using Outputs = std::span<std::optional<Tensor>>;

// Below this, host memory comes from the heap, which recycles it already.
constexpr int64_t kRecycledFromBytes = int64_t{1} << 20;

bool overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data()); };
  return a.location() == b.location() && start(a) < start(b) + b.size_bytes() && start(b) < start(a) + a.size_bytes();
}

bool only_mentions(const Dim& dim, const SymbolNames& names) {
  bool is_within = true;
  dim.for_each_symbol([&](const Atom& symbol) { is_within &= names.contains(symbol.name); });
  return is_within;
}

// What is updated in place must stay where it is.
MovingTensors moving_tensors_of(const Routine& routine) {
  const int input_count = count_of(routine.graph->inputs);
  std::vector<bool> can_stage(input_count + routine.updated_inputs.size(), true);
  for (int output = 0; output < count_of(routine.updated_inputs); ++output)
    if (const int input = routine.updated_inputs[output]; input >= 0)
      can_stage[input] = can_stage[input_count + output] = false;
  int64_t step_count = 0;
  for (const Segment& segment : routine.segments) step_count += count_of(segment.steps);
  return {can_stage, step_count};
}

}  // namespace

class Session::State {
 public:
  explicit State(std::shared_ptr<const Executable> shared)
      : executable(std::move(shared)),
        graph(executable->plan().graph),
        machine(executable->device(), executable->main()),
        frame_(executable->main(), machine),
        location_(machine.device.location()),
        is_written_in_place_(graph.outputs.size()),
        host_outputs_(graph.outputs.size()),
        moving_(moving_tensors_of(executable->main())) {
    for (const TensorType& type : graph.output_types())
      is_sized_by_inputs_.push_back(std::all_of(type.shape.begin(), type.shape.end(),
                                                [&](const Dim& dim) { return depends_on_inputs_only(dim); }));
  }

  // Work that was only enqueued still uses this memory.
  ~State() { drain(); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  bool depends_on_inputs_only(const Dim& dim) const { return only_mentions(dim, executable->main().input_symbols); }

  void run(std::span<const Tensor> inputs, Outputs outputs, const RunSettings& settings) {
    has_started_ = false;
    if (!settings.ignores_faults) raise_earlier_fault();
    ignores_faults_ = settings.ignores_faults;
    check(inputs, outputs);
    machine.stream->redirect(settings.stream);
    machine.lent_arena = settings.arena ? &*settings.arena : nullptr;
    try {
      enqueue(inputs, outputs, settings);
    } catch (...) {
      // The caller may free its tensors now. And a fault before the error, such as a size from a bad index, is its
      // cause.
      drain();
      raise_fault();
      throw;
    }
    const auto is_on_host = [](const std::optional<Tensor>& output) { return output->location().is_host(); };
    if (!settings.wait && std::ranges::none_of(outputs, is_on_host)) return;
    machine.stream->synchronize();
    raise_fault();
  }

  void raise_earlier_fault() {
    if (!ignores_faults_ && !machine.faults.any()) return;
    machine.stream->synchronize();
    try {
      raise_fault();
    } catch (Error& error) {
      error.add_note("this happened in an earlier run, which was not waited for; the outputs since then are not valid");
      throw;
    }
  }

  /// The same values in the device's memory.
  Tensor to_device(const Tensor& tensor) {
    if (tensor.location() == location_) return tensor.dense();
    Tensor copy = allocate_on_device(tensor.dtype(), tensor.shape());
    if (copy.size_bytes() > 0) machine.stream->upload(copy.data(), tensor.dense().data(), copy.size_bytes());
    return copy;
  }

  void check(std::span<const Tensor> inputs, Outputs outputs) {
    if (inputs.size() != graph.inputs.size() || outputs.size() != graph.outputs.size())
      fail(Code::kInvalidArgument, "the engine has {} inputs and {} outputs, but {} and {} were given",
           graph.inputs.size(), graph.outputs.size(), inputs.size(), outputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      check_dtype(graph, graph.inputs[i], inputs[i], "input");
      check_location(graph.inputs[i], inputs[i], location_, "input");
    }
    bind_inputs(graph, [&](size_t i) -> const Ints& { return inputs[i].shape(); }, machine.bindings);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i]) continue;
      constexpr std::string_view kRole = "the buffer for output";
      check_dtype(graph, graph.outputs[i], *outputs[i], kRole);
      check_location(graph.outputs[i], *outputs[i], location_, kRole);
      if (!outputs[i]->is_dense())
        fail(Code::kInvalidArgument, "{} {} has gaps or another order, but must be dense", kRole,
             quote(graph.outputs[i].name));
      if (is_sized_by_inputs_[i]) check_output_shape(graph, graph.outputs[i], *outputs[i], machine.bindings);
    }
  }

  /// Checks the shapes as a run would.
  Bindings sizes_for(std::span<const Ints> input_shapes) const {
    if (input_shapes.size() != graph.inputs.size())
      fail(Code::kInvalidArgument, "the engine has {} inputs, but {} shapes were given", graph.inputs.size(),
           input_shapes.size());
    Bindings bindings;
    bind_inputs(graph, [&](size_t i) -> const Ints& { return input_shapes[i]; }, bindings);
    for (const ShapeCheck* check : executable->main().segments[0].checks) check->enforce(bindings);
    return bindings;
  }

  Ints output_shape(int index) const {
    return evaluate(graph.type(graph.outputs[index].value).shape, machine.bindings);
  }

  bool has_written(int output) const {
    return has_started_ && is_written_in_place_[output] && frame_.has_written(output);
  }

  void release_arenas() {
    machine.stream->synchronize();
    frame_.release_arenas();
  }

  const std::shared_ptr<const Executable> executable;
  const Graph& graph;
  Machine machine;

 private:
  void enqueue(std::span<const Tensor> inputs, Outputs outputs, const RunSettings& settings) {
    shares_host_tensors_ = may_share_host_tensors(inputs, outputs, settings);
    if (!location_.is_host()) moving_.note(inputs, outputs, settings.state_count, frame_.was_evicting());
    place_inputs(inputs);
    for (int i = 0; i < count_of(outputs); ++i) place_output(i, inputs, outputs, settings);
    has_started_ = true;
    frame_.run();
    for (int i = 0; i < count_of(outputs); ++i)
      if (!is_written_in_place_[i]) deliver_output(i, outputs[i], settings);
  }

  void drain() const {
    try {
      machine.stream->synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed runs nothing more.
    }
  }

  /// Throws the fault that a kernel reported, if any. The stream must be idle.
  void raise_fault() {
    std::optional<Error> fault = machine.faults.take(machine.bindings);
    if (fault && !ignores_faults_) throw Error(std::move(*fault));
  }

  /// The caller may reuse host memory once the call returns, and control operators copy as between a GPU's buffers.
  bool may_share_host_tensors(std::span<const Tensor> inputs, Outputs outputs, const RunSettings& settings) {
    const auto is_on_host = [](const std::optional<Tensor>& output) { return output && output->location().is_host(); };
    const auto calls_host = [](const Segment& segment) { return segment.then.has_value(); };
    return !location_.is_host() && (settings.wait || std::ranges::any_of(outputs, is_on_host)) &&
           std::ranges::none_of(executable->main().segments, calls_host) && host_addresses_.recur(inputs, outputs);
  }

  /// Null if kernels cannot use the tensor where it is, or had better not. The outputs' ports follow the inputs'.
  void* address_in_place(int port, const Tensor& tensor) const {
    if (!tensor.is_dense() || tensor.element_count() == 0) return nullptr;
    // A graph of the caller's gains nothing, and would point into a buffer that may be replaced by a larger one.
    if (moving_.is_staged(port) && !dynamic_cast<Pollable&>(*machine.stream).is_captured()) return nullptr;
    void* address = tensor.location() == location_ ? tensor.data() : nullptr;
    if (shares_host_tensors_ && tensor.location().is_host())
      address = machine.stream->address_in_place(tensor.data(), tensor.size_bytes());
    const int64_t alignment = location_.is_host() ? dtype_size_bytes(tensor.dtype()) : kOperandAlignment;
    return reinterpret_cast<std::uintptr_t>(address) % alignment == 0 ? address : nullptr;
  }

  Tensor allocate_on_device(DType dtype, const Ints& shape) const {
    const Memory memory =
        machine.device.allocate(std::max<int64_t>(checked_mul(checked_product(shape), dtype_size_bytes(dtype)), 1));
    return Tensor::view(dtype, shape, memory.get(), location_, {}, memory);
  }

  Tensor allocate_on_host(int index, DType dtype, const Ints& shape) {
    const int64_t size_bytes = checked_mul(checked_product(shape), dtype_size_bytes(dtype));
    if (size_bytes < kRecycledFromBytes) return Tensor::empty(dtype, shape);
    const Memory memory = host_outputs_[index].allocate(size_bytes);
    return Tensor::view(dtype, shape, memory.get(), {}, {}, memory);
  }

  void place_inputs(std::span<const Tensor> inputs) {
    small_.clear();
    for (int i = 0; i < count_of(inputs); ++i) {
      if (void* const address = address_in_place(i, inputs[i])) {
        frame_.set_input(i, address);
      } else if (!location_.is_host() && SmallInputs::suits(inputs[i])) {
        small_.push_back(i);
      } else {
        stage_input(i, inputs[i]);
      }
    }
    if (!small_.empty()) small_inputs_.send(machine.device, *machine.stream, inputs, small_);
    for (const int i : small_) frame_.set_input(i, small_inputs_.address_of(i));
  }

  void stage_input(int index, const Tensor& tensor) {
    void* const staged = frame_.stage_input(index, tensor.size_bytes());
    if (tensor.size_bytes() == 0) return;
    if (!tensor.is_dense() && !tensor.location().is_host() && is_pitched(tensor))
      return pack_pitched(*machine.stream, staged, tensor);
    const auto send = [&](const Tensor& dense) {
      if (dense.location().is_host()) return machine.stream->upload(staged, dense.data(), dense.size_bytes());
      machine.stream->copy(staged, dense.data(), dense.size_bytes());
    };
    if (tensor.is_dense()) return send(tensor);
    send(at_place([&] { return "input " + quote(graph.inputs[index].name); }, [&] { return tensor.dense(); }));
  }

  // A new output on a GPU is copied from the frame's memory, whose address stays the same for the CUDA graph.
  void place_output(int index, std::span<const Tensor> inputs, Outputs outputs, const RunSettings& settings) {
    std::optional<Tensor>& output = outputs[index];
    const bool is_given = output.has_value();
    if (!is_given && !settings.allocate_output && is_sized_by_inputs_[index] && location_.is_host()) {
      // A shape that breaks a check must be reported as that, and not as a size that cannot be allocated.
      for (const ShapeCheck* check : executable->main().segments[0].checks) check->enforce(machine.bindings);
      const TensorType& type = graph.type(graph.outputs[index].value);
      output = allocate_on_host(index, type.dtype, evaluate(type.shape, machine.bindings));
    }
    void* const address =
        output && is_sized_by_inputs_[index] ? address_in_place(count_of(inputs) + index, *output) : nullptr;
    bool is_in_place = address != nullptr;
    // Callers feed a state back by giving one buffer as both an input and an output. A context's own states can meet
    // nothing but their own inputs, and a decoder has too many to try every pair.
    const bool is_state = index >= count_of(outputs) - settings.state_count;
    const int own_input = index + count_of(inputs) - count_of(outputs);
    const int end = is_state ? own_input + 1 : count_of(inputs);
    for (int i = is_state ? own_input : 0; is_in_place && i < end; ++i) {
      const bool is_updated = i == executable->main().updated_inputs[index] && output->is_same_view(inputs[i]);
      is_in_place = is_updated || !overlap(*output, inputs[i]);
    }
    for (int earlier = 0; is_given && !is_state && earlier < index; ++earlier)
      is_in_place = is_in_place && !(outputs[earlier] && overlap(*output, *outputs[earlier]));
    is_written_in_place_[index] = is_in_place;
    frame_.set_output(index, is_in_place ? address : nullptr);
  }

  void deliver_output(int index, std::optional<Tensor>& output, const RunSettings& settings) {
    if (!output && settings.allocate_output) output = settings.allocate_output(index);
    if (output) {
      check_output_shape(graph, graph.outputs[index], *output, machine.bindings);
    } else {
      const DType dtype = graph.type(graph.outputs[index].value).dtype;
      const Ints shape = output_shape(index);
      const bool is_for_host =
          settings.outputs == RunSettings::Outputs::kOnHost && index < count_of(graph.outputs) - settings.state_count;
      output = is_for_host ? allocate_on_host(index, dtype, shape) : allocate_on_device(dtype, shape);
    }
    if (output->size_bytes() == 0) return;
    if (output->location().is_host())
      return machine.stream->download(output->data(), frame_.output(index), output->size_bytes());
    machine.stream->copy(output->data(), frame_.output(index), output->size_bytes());
  }

  Frame frame_;
  Location location_;
  std::vector<bool> is_sized_by_inputs_;
  std::vector<bool> is_written_in_place_;
  std::vector<BlockRecycler> host_outputs_;
  RecentAddresses host_addresses_;
  MovingTensors moving_;
  SmallInputs small_inputs_;
  std::vector<int> small_;            // Those of the run in progress.
  bool shares_host_tensors_ = false;  // In the run in progress.
  bool ignores_faults_ = false;       // Whether the last run did.
  bool has_started_ = false;          // Whether it got to its first segment.
};

Session::Session(std::shared_ptr<const Executable> executable)
    : state_(std::make_unique<State>(std::move(executable))) {}
Session::~Session() = default;

void Session::run(std::span<const Tensor> inputs, Outputs outputs, const RunSettings& settings) {
  state_->run(inputs, outputs, settings);
}

bool Session::has_written(int output) const { return state_->has_written(output); }

void Session::synchronize() { state_->machine.stream->synchronize(); }

bool Session::is_ready(std::uintptr_t native_stream) const {
  auto* const stream = dynamic_cast<Pollable*>(state_->machine.stream.get());
  return stream == nullptr || stream->is_ready(native_stream);
}

void Session::mark_end(Stream& fence) {
  // A stream that is sent to another's queue waits only for its own work there, which here is nothing.
  state_->machine.stream->lend([&](void* native_stream) {
    if (native_stream == nullptr) return;
    fence.redirect(reinterpret_cast<std::uintptr_t>(native_stream));
    fence.lend([](void* /*native_stream*/) {});
  });
}

void Session::raise_earlier_fault() { state_->raise_earlier_fault(); }

std::vector<Ints> Session::output_shapes(std::span<const Ints> input_shapes) const {
  const Bindings bindings = state_->sizes_for(input_shapes);
  std::vector<Ints> shapes;
  for (const TensorType& type : state_->graph.output_types()) {
    Ints& sizes = shapes.emplace_back();
    for (const Dim& dim : type.shape)
      sizes.push_back(state_->depends_on_inputs_only(dim) ? dim.evaluate(bindings) : -1);
  }
  return shapes;
}

Ints Session::current_output_shape(int output) const { return state_->output_shape(output); }

int64_t Session::arena_bytes(std::span<const Ints> input_shapes) const {
  return loaded_arena_bytes(*state_->executable, state_->sizes_for(input_shapes));
}

void Session::release_arenas() { state_->release_arenas(); }

// Timing a step runs it again on whatever its operands then hold, which spoils later results. So each segment is timed
// and then run once more, before anything depends on it.
PlanReport Session::profile(std::span<const Tensor> inputs) {
  Machine& machine = state_->machine;
  ReportBuilder builder(*state_->executable);
  machine.observe = [&](const BoundSegment& segment) {
    builder.add(segment, machine.bindings, machine.stream.get());
    machine.stream->run(segment.calls());
  };
  std::vector<std::optional<Tensor>> outputs(state_->graph.outputs.size());
  try {
    run(inputs, outputs, {.ignores_faults = true});
  } catch (...) {
    machine.observe = nullptr;
    throw;
  }
  machine.observe = nullptr;
  return builder.finish();
}

std::vector<double> Session::time_runs(std::span<const Tensor> inputs, int count) {
  std::vector<std::optional<Tensor>> outputs(state_->graph.outputs.size());
  state_->check(inputs, outputs);
  std::vector<Tensor> resident;
  for (const Tensor& input : inputs) resident.push_back(state_->to_device(input));
  const RunSettings settings{.outputs = RunSettings::Outputs::kOnDevice, .wait = false, .ignores_faults = true};
  // The first run allocates the outputs, the second sees their addresses, and the third captures a CUDA graph.
  constexpr int kSettlingRuns = 3;
  for (int i = 0; i < kSettlingRuns; ++i) run(resident, outputs, settings);
  return state_->machine.stream->time_each_ms(count, [&] { run(resident, outputs, settings); });
}

}  // namespace temper
