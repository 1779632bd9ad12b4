#include <algorithm>

#include "api/state.h"
#include "compiler/profiles.h"
#include "support/boundary.h"
#include "support/interruption.h"

namespace temper {
namespace {

std::uintptr_t stream_handle(void* stream) { return reinterpret_cast<std::uintptr_t>(stream); }

}  // namespace

Context::State::State(std::shared_ptr<const LoadedEngine> loaded)
    : engine(std::move(loaded)),
      running(*engine),
      states(engine->outline(), engine->interface().states, engine->device(), [this] { wait(); }),
      sessions_(engine->executables.size()) {}

void Context::State::wait() {
  if (last_session_ != nullptr) last_session_->synchronize();
}

void Context::State::raise_earlier_faults() {
  for (const std::unique_ptr<Session>& session : sessions_)
    if (session) session->raise_earlier_fault();
}

void Context::State::synchronize() {
  for (const std::unique_ptr<Session>& session : sessions_)
    if (session) session->synchronize();
  raise_earlier_faults();
}

void Context::State::stop_if_cancelled() const {
  if (is_cancelled || (should_stop && should_stop())) fail(Code::kCancelled, "the run was cancelled");
}

void Context::State::run(PortTensors& ports, RunSettings settings) {
  is_cancelled = false;
  settings.state_count = engine->interface().states.count();
  try {
    if (sessions_.size() > 1) raise_earlier_faults();
    ports.complete(&states);
    for (const auto& [output, rank] : engine->rank_outputs) ports.outputs[rank].reset();
    Session& next = session(ports.profile);
    if (settings.state_count > 0 && &next != last_session_) wait();
    last_session_ = &next;
    const auto run_session = [&] { next.run(ports.inputs, ports.outputs, settings); };
    Interruptible::run(std::cref(run_session), [this] { stop_if_cancelled(); });
  } catch (Error& error) {
    if (states.has_begun() && error.code() == Code::kInvalidArgument)
      error.add_note("the context holds the states of its earlier runs; reset_states() starts a new sequence");
    throw;
  }
  if (settings.state_count > 0) states.advance(ports.outputs);
}

Session& Context::State::session(int profile) {
  std::unique_ptr<Session>& session = sessions_.at(profile);
  if (!session) session = std::make_unique<Session>(engine->executables[profile]);
  return *session;
}

Context::Context(std::unique_ptr<State> state) : state_(std::move(state)) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

Context::State& Context::state() const {
  if (!state_) fail(Code::kInvalidArgument, "the context has been moved from");
  return *state_;
}

TensorMap Context::run(const TensorMap& inputs) {
  TensorMap outputs;
  run(inputs, outputs);
  return outputs;
}

void Context::run(const TensorMap& inputs, TensorMap& outputs, std::optional<void*> stream) {
  guarded([&] {
    PortTensors& ports = state().running;
    ports.set(inputs, outputs);
    RunSettings settings;
    if (stream) settings.stream = stream_handle(*stream);
    if (ports.any_input_is_on_gpu()) settings.outputs = RunSettings::Outputs::kOnDevice;
    state().run(ports, settings);
    ports.collect(outputs);
  });
}

void Context::bind(const TensorMap& inputs, const TensorMap& outputs) {
  guarded([&] {
    State& context = state();
    context.bound.reset();
    PortTensors ports(*context.engine);
    ports.set(inputs, outputs);
    for (const TensorInfo& port : context.engine->outputs)
      if (!outputs.contains(port.name))
        fail(Code::kInvalidArgument, "output {} is not bound\nnote: run() allocates the outputs that it is not given",
             quote(port.name));
    if (context.engine->states.empty()) ports.complete();
    context.bound_inputs = inputs;
    context.bound_outputs = outputs;
    context.bound.emplace(std::move(ports));
  });
}

void Context::enqueue(void* stream) {
  guarded([&] {
    std::optional<PortTensors>& ports = state().bound;
    if (!ports) fail(Code::kInvalidArgument, "nothing is bound: call bind() before enqueue()");
    state().run(*ports, {.stream = stream_handle(stream), .wait = false});
  });
}

void Context::synchronize() {
  guarded([&] { state().synchronize(); });
}

void Context::cancel() { state().is_cancelled = true; }

void Context::set_cancellation_check(std::function<bool()> should_stop) {
  state().should_stop = std::move(should_stop);
}

void Context::reset_states() { state().states.reset(); }

TensorMap Context::read_states() {
  synchronize();
  return guarded([&] { return state().states.read(); });
}

void Context::write_states(const TensorMap& states) {
  guarded([&] {
    require_known_names(states, state().engine->states, "state");
    state().states.write(states);
  });
}

ShapeMap Context::output_shapes(const ShapeMap& inputs) {
  return guarded([&] {
    const LoadedEngine& engine = *state().engine;
    require_known_names(inputs, engine.inputs, "input");
    std::vector<Ints> shapes;
    for (const TensorInfo& port : engine.inputs) {
      const Ints& shape = inputs.contains(port.name) ? inputs.at(port.name) : port.shape;
      if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; }))
        fail(Code::kInvalidArgument, "input {} has shape {}, but every size must be given", quote(port.name),
             bracketed(shape));
      require_logical_shape(port, shape, "input");
      shapes.push_back(permute(shape, memory_order(port.layout, count_of(shape))));
    }
    state().states.add_shapes(shapes);
    std::vector<const Ints*> references;
    for (const Ints& shape : shapes) references.push_back(&shape);
    const std::vector<Ints> results = state().session(choose_profile(engine.held, references)).output_shapes(shapes);

    ShapeMap by_name;
    for (size_t index = 0; index < engine.outputs.size(); ++index) {
      const TensorInfo& port = engine.outputs[index];
      by_name[port.name] = permute(results[index], inverse_order(memory_order(port.layout, count_of(port.shape))));
    }
    return by_name;
  });
}

}  // namespace temper
