#include <algorithm>

#include "api/boundary.h"
#include "api/profiles.h"
#include "api/state.h"
#include "runtime/pitched.h"
#include "support/interruption.h"

namespace temper {
namespace {

template <class Map>
void require_known_names(const Map& given, const std::vector<TensorInfo>& ports, std::string_view role) {
  for (const auto& entry : given)
    if (std::none_of(ports.begin(), ports.end(), [&](const TensorInfo& port) { return port.name == entry.first; }))
      fail(Code::kInvalidArgument, "the engine has no {} named {}; it has {}", role, quote(entry.first),
           names_of(ports));
}

/// The graph would report a wrong channels-last shape in its own axis order, which the caller has never seen.
void require_logical_shape(const TensorInfo& port, const Ints& shape, std::string_view role) {
  const auto fits = [](int64_t size, int64_t declared) { return declared < 0 || size == declared; };
  if (port.layout == Layout::kChannelsLast &&
      !std::equal(shape.begin(), shape.end(), port.shape.begin(), port.shape.end(), fits))
    fail(Code::kInvalidArgument,
         "{} {} has shape {}, but the engine needs {}\nnote: a channels-last tensor keeps its channels on axis 1; "
         "only its strides differ",
         role, quote(port.name), bracketed(shape), bracketed(port.shape));
}

Tensor borrowed(const Tensor& tensor) {
  return Tensor::view(tensor.dtype(), tensor.shape(), tensor.data(), tensor.location(), tensor.strides_elements());
}

Tensor in_memory_order(const TensorInfo& port, const Tensor& tensor, std::string_view role, bool must_be_dense) {
  require_logical_shape(port, tensor.shape(), role);
  Tensor view = borrowed(tensor).permuted(memory_order(port.layout, tensor.rank()));
  if (must_be_dense && !view.is_dense() && !(role == "input" && is_pitched(view)))
    fail(Code::kInvalidArgument, "{} {} has strides {}, but must be dense in {} order", role, quote(port.name),
         bracketed(tensor.strides_elements()), port.layout == Layout::kChannelsLast ? "channels-last" : "row-major");
  return view;
}

bool is_unchanged(const std::optional<Tensor>& before, const Tensor& now) {
  return before && before->is_same_view(now);
}

void make_up_states(const LoadedEngine& engine, std::vector<Tensor>& inputs) {
  const Graph& graph = engine.outline();
  Bindings sizes;
  for (size_t index = 0; index < engine.inputs.size(); ++index)
    if (const TensorType& type = graph.type(graph.inputs[index].value); type.rank() == inputs[index].rank())
      bind_symbols(type.shape, inputs[index].shape(), sizes);
  add_state_sizes(graph, engine.interface().states, sizes);
  for (size_t index = engine.inputs.size(); index < inputs.size(); ++index) {
    const TensorType& type = graph.type(graph.inputs[index].value);
    inputs[index] = Tensor::zeros(type.dtype, evaluate(type.shape, sizes));
  }
}

std::uintptr_t stream_handle(void* stream) { return reinterpret_cast<std::uintptr_t>(stream); }

}  // namespace

std::string names_of(const std::vector<TensorInfo>& ports) {
  std::vector<std::string> names;
  for (const TensorInfo& port : ports) names.push_back(quote(port.name));
  return names.empty() ? "none" : join(names, ", ");
}

Axes memory_order(Layout layout, int rank) {
  Axes order = axis_range(0, rank);
  if (layout == Layout::kChannelsLast) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Tensor as_result(const TensorInfo& port, const Tensor& output, const Tensor* rank) {
  const Tensor result = output.permuted(inverse_order(memory_order(port.layout, output.rank())));
  if (rank == nullptr) return result;
  const int64_t kept = std::min<int64_t>(rank->shape().front(), result.rank());
  const auto first = [&](const Ints& sizes) { return Ints(sizes.begin(), sizes.begin() + kept); };
  if (checked_product(first(result.shape())) != result.element_count()) return result;
  return Tensor::view(result.dtype(), first(result.shape()), result.data(), result.location(),
                      first(result.strides_elements()), result.owner());
}

PortTensors::PortTensors(const LoadedEngine& engine)
    : inputs(engine.outline().inputs.size()),
      outputs(engine.outline().outputs.size()),
      engine_(engine),
      given_inputs_(engine.inputs.size()),
      given_outputs_(engine.outputs.size()),
      input_shapes_(inputs.size()) {}

void PortTensors::set(const TensorMap& given_inputs, const TensorMap& given_outputs) {
  require_known_names(given_inputs, engine_.inputs, "input");
  require_known_names(given_outputs, engine_.outputs, "output");
  for (size_t index = 0; index < given_inputs_.size(); ++index) {
    const TensorInfo& port = engine_.inputs[index];
    const auto found = given_inputs.find(port.name);
    if (found == given_inputs.end())
      fail(Code::kInvalidArgument, "input {} is missing; the engine needs {}", quote(port.name),
           names_of(engine_.inputs));
    if (!is_unchanged(given_inputs_[index], found->second)) {
      given_inputs_[index].reset();
      inputs[index] = in_memory_order(port, found->second, "input", !found->second.location().is_host());
      given_inputs_[index] = borrowed(found->second);
    }
  }
  for (size_t index = 0; index < given_outputs_.size(); ++index) {
    const auto found = given_outputs.find(engine_.outputs[index].name);
    if (found != given_outputs.end() && is_unchanged(given_outputs_[index], found->second)) continue;
    given_outputs_[index].reset();
    outputs[index].reset();
    if (found == given_outputs.end()) continue;
    outputs[index] = in_memory_order(engine_.outputs[index], found->second, "output", true);
    given_outputs_[index] = borrowed(found->second);
  }
}

void PortTensors::complete(StateMemory* memory) {
  if (inputs.size() > given_inputs_.size()) {
    if (memory != nullptr) {
      memory->lend(inputs, outputs);
    } else {
      make_up_states(engine_, inputs);
    }
  }
  for (size_t index = 0; index < inputs.size(); ++index) input_shapes_[index] = &inputs[index].shape();
  profile = choose_profile(engine_.held, input_shapes_);
}

void PortTensors::collect(TensorMap& results) {
  for (size_t index = 0; index < given_outputs_.size(); ++index) {
    if (given_outputs_[index]) continue;
    const TensorInfo& port = engine_.outputs[index];
    const auto rank = engine_.rank_outputs.find(static_cast<int>(index));
    results.emplace(port.name,
                    as_result(port, std::exchange(outputs[index], std::nullopt).value(),
                              rank != engine_.rank_outputs.end() ? &outputs[rank->second].value() : nullptr));
  }
}

bool PortTensors::any_input_is_on_gpu() const {
  return std::any_of(inputs.begin(), inputs.begin() + std::ssize(given_inputs_),
                     [](const Tensor& input) { return !input.location().is_host(); });
}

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
