#include "runtime/run_context.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "plan/memory_plan.h"
#include "runtime/interface_checks.h"
#include "runtime/profiles.h"
#include "support/interruption.h"

namespace temper {
namespace {

std::uintptr_t stream_handle(void* stream) { return reinterpret_cast<std::uintptr_t>(stream); }

/// As an assignment, but with the same names it allocates nothing.
void hold(const TensorMap& tensors, TensorMap& held) {
  if (std::ranges::equal(std::views::keys(tensors), std::views::keys(held))) {
    std::ranges::copy(std::views::values(tensors), std::views::values(held).begin());
  } else {
    held = tensors;
  }
}

void check_activation_memory(const Tensor& memory, Location device) {
  const auto name_of = [](Location place) { return place.is_host() ? "the host" : text("cuda:{}", place.index); };
  if (memory.location() != device)
    fail(Code::kInvalidArgument, "the activation memory is on {}, but the engine is on {}", name_of(memory.location()),
         name_of(device));
  if (!memory.is_dense()) fail(Code::kInvalidArgument, "the activation memory has gaps, but must be dense");
  if (memory.size_bytes() > 0 && reinterpret_cast<std::uintptr_t>(memory.data()) % kArenaAlignment != 0)
    fail(Code::kInvalidArgument, "the activation memory is not aligned to {} bytes", kArenaAlignment);
}

}  // namespace

RunContext::RunContext(std::shared_ptr<const LoadedEngine> engine)
    : engine_(std::move(engine)), running_(*engine_), states_(fresh_states()), sessions_(engine_->executables.size()) {}

Session& RunContext::session(int profile) {
  std::unique_ptr<Session>& session = sessions_.at(profile);
  if (!session) session = std::make_unique<Session>(engine_->executables[profile]);
  return *session;
}

// ---- Running

void RunContext::run(const TensorMap& inputs, TensorMap& outputs, std::optional<void*> stream) {
  running_.set(inputs, outputs);
  RunSettings settings;
  if (stream) settings.stream = stream_handle(*stream);
  if (running_.any_input_is_on_gpu()) settings.outputs = RunSettings::Outputs::kOnDevice;
  start(running_, settings);
  running_.collect(outputs);
}

void RunContext::bind(const TensorMap& inputs, const TensorMap& outputs) {
  try {
    if (!bound_) bound_.emplace(*engine_);
    bound_->set(inputs, outputs);
    require_all_outputs(outputs);
    if (engine_->states.empty()) bound_->complete();
    hold(inputs, bound_inputs_);
    hold(outputs, bound_outputs_);
  } catch (...) {
    bound_.reset();
    throw;
  }
}

void RunContext::require_all_outputs(const TensorMap& outputs) const {
  if (output_allocator_ || outputs.size() == engine_->outputs.size()) return;
  for (const TensorInfo& port : engine_->outputs)
    if (!outputs.contains(port.name))
      fail(Code::kInvalidArgument,
           "output {} is not bound\nnote: run() allocates the outputs that it is not given, and so does an output "
           "allocator",
           quote(port.name));
}

void RunContext::enqueue(void* stream) {
  if (!bound_) fail(Code::kInvalidArgument, "nothing is bound: call bind() before enqueue()");
  require_all_outputs(bound_outputs_);
  bound_->drop_allocated();
  start(*bound_, {.stream = stream_handle(stream), .wait = false});
}

int64_t RunContext::start_run(const TensorMap& inputs, const TensorMap& outputs) {
  running_.set(inputs, outputs);
  require_all_outputs(outputs);
  std::unique_ptr<Stream>& fence = fences_[started_runs_ % fences_.size()];
  if (!fence) fence = engine_->device().create_stream();
  start(running_, {.wait = false});
  last_session_->mark_end(*fence);
  return started_runs_++;
}

void RunContext::finish_run(int64_t run) {
  if (run < 0 || run >= started_runs_) fail(Code::kInvalidArgument, "run {} was not started in this context", run);
  fences_[run % fences_.size()]->synchronize();
  raise_earlier_faults();
}

void RunContext::start(PortTensors& ports, RunSettings settings) {
  is_cancelled_ = false;
  settings.state_count = engine_->interface().states.count();
  if (output_allocator_) settings.allocate_output = [this](int index) { return allocate_output(index); };
  if (activation_memory_) {
    settings.arena = {activation_memory_->data(), activation_memory_->size_bytes(),
                      [this, &ports] { require_enough_memory(ports); }};
  }
  if (!states_->is_restarted_by(ports.inputs, settings.stream)) return run_on_states(ports, settings);
  // The old sequence stays until the new one has begun.
  wait();
  std::unique_ptr<StateMemory> old = std::exchange(states_, fresh_states());
  try {
    run_on_states(ports, settings);
  } catch (...) {
    states_ = std::move(old);
    throw;
  }
}

void RunContext::run_on_states(PortTensors& ports, const RunSettings& settings) {
  try {
    if (sessions_.size() > 1) raise_earlier_faults();
    ports.complete(states_.get());
    for (const auto& [output, rank] : engine_->rank_outputs) ports.outputs[rank].reset();
    Session& next = session(ports.profile);
    // Sessions have streams of their own, so nothing else orders their use of the memory that they share.
    if ((settings.state_count > 0 || activation_memory_) && &next != last_session_) wait();
    last_session_ = &next;
    const auto run_session = [&] {
      try {
        next.run(ports.inputs, ports.outputs, settings);
      } catch (...) {
        states_->abandon([&next](int output) { return next.has_written(output); });
        throw;
      }
    };
    Interruptible::run(std::cref(run_session), [this] { stop_if_cancelled(); });
  } catch (Error& error) {
    if (states_->has_begun() && error.code() == Code::kInvalidArgument)
      error.add_note("the context holds the states of its earlier runs; reset_states() starts a new sequence");
    throw;
  }
  if (settings.state_count > 0) states_->advance(ports.outputs);
}

void RunContext::wait() {
  if (last_session_ != nullptr) last_session_->synchronize();
}

void RunContext::raise_earlier_faults() {
  for (const std::unique_ptr<Session>& session : sessions_)
    if (session) session->raise_earlier_fault();
}

void RunContext::synchronize() {
  for (const std::unique_ptr<Session>& session : sessions_)
    if (session) session->synchronize();
  raise_earlier_faults();
}

bool RunContext::is_ready(void* stream) {
  session(0);  // Only a session can ask about the stream.
  return std::ranges::all_of(sessions_,
                             [&](const auto& each) { return !each || each->is_ready(stream_handle(stream)); });
}

void RunContext::stop_if_cancelled() const {
  if (is_cancelled_ || (should_stop_ && should_stop_())) fail(Code::kCancelled, "the run was cancelled");
}

// ---- Sizes, and the caller's memory

std::vector<Ints> RunContext::ordered_shapes(const ShapeMap& inputs) const {
  require_known_names(inputs, engine_->inputs, "input");
  std::vector<Ints> shapes;
  for (const TensorInfo& port : engine_->inputs) {
    const Ints& shape = inputs.contains(port.name) ? inputs.at(port.name) : port.shape;
    if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; }))
      fail(Code::kInvalidArgument, "input {} has shape {}, but every size must be given", quote(port.name),
           bracketed(shape));
    require_logical_shape(port, shape, "input");
    shapes.push_back(permute(shape, memory_order(port.layout, count_of(shape))));
  }
  return shapes;
}

std::pair<std::vector<Ints>, Session*> RunContext::next_run(const ShapeMap& inputs) {
  std::vector<Ints> shapes = ordered_shapes(inputs);
  states_->add_shapes(shapes);
  std::vector<const Ints*> references;
  for (const Ints& shape : shapes) references.push_back(&shape);
  Session& chosen = session(choose_profile(engine_->held, references));
  return {std::move(shapes), &chosen};
}

ShapeMap RunContext::output_shapes(const ShapeMap& inputs) {
  const auto [shapes, chosen] = next_run(inputs);
  const std::vector<Ints> results = chosen->output_shapes(shapes);
  ShapeMap by_name;
  for (size_t index = 0; index < engine_->outputs.size(); ++index) {
    const TensorInfo& port = engine_->outputs[index];
    by_name[port.name] = permute(results[index], inverse_order(memory_order(port.layout, count_of(port.shape))));
  }
  return by_name;
}

std::optional<Tensor> RunContext::allocate_output(int index) const {
  if (index >= count_of(engine_->outputs)) return std::nullopt;  // The caller does not see it.
  TensorInfo port = engine_->outputs[index];
  const Ints shape = last_session_->current_output_shape(index);
  const int64_t size_bytes = checked_mul(checked_product(shape), dtype_size_bytes(port.dtype));
  port.shape = permute(shape, inverse_order(memory_order(port.layout, count_of(shape))));
  if (const auto rank = engine_->rank_outputs.find(index); rank != engine_->rank_outputs.end())
    port.shape = with_rank(port.shape, last_session_->current_output_shape(rank->second).front());
  port.dim_names.resize(port.shape.size());

  const Tensor memory = output_allocator_(port, size_bytes);
  if (size_bytes > 0 && memory.data() == nullptr)
    fail(Code::kOutOfMemory, "the output allocator has no room for the {} bytes of output {}", size_bytes,
         quote(port.name));
  if (!memory.is_dense() || memory.size_bytes() < size_bytes)
    fail(Code::kInvalidArgument, "output {} needs {} dense bytes, but the output allocator gave {}{}", quote(port.name),
         size_bytes, memory.size_bytes(), memory.is_dense() ? "" : " with gaps or in another order");
  check_location(engine_->outline().outputs[index], memory, engine_->device().location(), "the memory for output");
  return Tensor::view(port.dtype, shape, memory.data(), memory.location(), {}, memory.owner());
}

int64_t RunContext::activation_memory_bytes(const ShapeMap& inputs) {
  const auto [shapes, chosen] = next_run(inputs);
  return chosen->arena_bytes(shapes);
}

void RunContext::set_activation_memory(const std::optional<Tensor>& memory) {
  if (memory) check_activation_memory(*memory, engine_->device().location());
  if (!activation_memory_) {
    for (const std::unique_ptr<Session>& session : sessions_)
      if (session && memory) session->release_arenas();
  } else if (activation_memory_->owner() && !(memory && memory->owner() == activation_memory_->owner())) {
    wait();  // Letting go of it may free it.
  }
  activation_memory_ = memory;
}

// Sizes from data are only guessed at, and a workspace may be largest at a size between those that were looked at. So
// memory of a size that we named is never refused.
void RunContext::require_enough_memory(const PortTensors& ports) const {
  std::vector<Ints> shapes;
  for (const Tensor& input : ports.inputs) shapes.push_back(input.shape());
  const int64_t given_bytes = activation_memory_->size_bytes();
  const int64_t needed_bytes = last_session_->arena_bytes(shapes);
  if (given_bytes < needed_bytes && given_bytes < arena_bytes_for_all_inputs(*engine_).value_or(needed_bytes))
    fail(Code::kInvalidArgument, "these inputs need {} bytes of activation memory, but the context was given {}",
         needed_bytes, given_bytes);
}

// ---- States

std::unique_ptr<StateMemory> RunContext::fresh_states() {
  return std::make_unique<StateMemory>(engine_->outline(), engine_->interface().states, engine_->device(),
                                       [this] { wait(); });
}

TensorMap RunContext::read_states() {
  synchronize();
  return states_->read();
}

void RunContext::write_states(const TensorMap& states) {
  require_known_names(states, engine_->states, "state");
  states_->write(states);
}

void RunContext::swap_states(RunContext& other) {
  if (other.engine_ != engine_)
    fail(Code::kInvalidArgument, "the contexts are of different engines, so they cannot exchange their states");
  wait();
  other.wait();
  states_.swap(other.states_);
  for (RunContext* context : {this, &other}) context->states_->set_wait([context] { context->wait(); });
}

int64_t RunContext::state_memory_bytes(const ShapeMap& inputs) { return states_->memory_bytes(ordered_shapes(inputs)); }

}  // namespace temper
