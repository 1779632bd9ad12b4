#include "api/state.h"
#include "support/boundary.h"
#include "temper/pipelining.h"
#include "temper/states.h"

namespace temper {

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
  guarded([&] { state().run(inputs, outputs, stream); });
}

void Context::bind(const TensorMap& inputs, const TensorMap& outputs) {
  guarded([&] { state().bind(inputs, outputs); });
}

void Context::enqueue(void* stream) {
  guarded([&] { state().enqueue(stream); });
}

std::int64_t start_run(Context& context, const TensorMap& inputs, const TensorMap& outputs) {
  return guarded([&] { return context.state().start_run(inputs, outputs); });
}

void finish_run(Context& context, std::int64_t run) {
  guarded([&] { context.state().finish_run(run); });
}

bool is_ready(Context& context, void* stream) {
  return guarded([&] { return context.state().is_ready(stream); });
}

void Context::synchronize() {
  guarded([&] { state().synchronize(); });
}

void Context::cancel() { state().cancel(); }

void Context::set_cancellation_check(std::function<bool()> should_stop) {
  state().set_cancellation_check(std::move(should_stop));
}

ShapeMap Context::output_shapes(const ShapeMap& inputs) {
  return guarded([&] { return state().output_shapes(inputs); });
}

void Context::set_output_allocator(OutputAllocator allocator) { state().set_output_allocator(std::move(allocator)); }

std::int64_t Context::activation_memory_bytes(const ShapeMap& inputs) {
  return guarded([&] { return state().activation_memory_bytes(inputs); });
}

void Context::set_activation_memory(const std::optional<Tensor>& memory) {
  guarded([&] { state().set_activation_memory(memory); });
}

void Context::reset_states() { state().reset_states(); }

TensorMap Context::read_states() {
  return guarded([&] { return state().read_states(); });
}

void Context::write_states(const TensorMap& states) {
  guarded([&] { state().write_states(states); });
}

void swap_states(Context& a, Context& b) {
  guarded([&] { a.state().swap_states(b.state()); });
}

std::int64_t state_memory_bytes(Context& context, const ShapeMap& inputs) {
  return guarded([&] { return context.state().state_memory_bytes(inputs); });
}

void Context::reserve_kv_cache(std::int64_t tokens) {
  guarded([&] { state().kv_cache().reserve(tokens); });
}

KvCacheUsage Context::kv_cache_usage() const { return state().kv_cache().usage(); }

std::int64_t Context::open_sequence() {
  return guarded([&] { return state().kv_cache().sequences().open(); });
}

void Context::free_sequence(std::int64_t sequence) {
  guarded([&] { state().kv_cache().sequences().free(sequence); });
}

std::int64_t Context::sequence_length(std::int64_t sequence) const {
  return state().kv_cache().sequences().at(sequence).length;
}

void Context::truncate_sequence(std::int64_t sequence, std::int64_t length) {
  guarded([&] { state().kv_cache().sequences().truncate(sequence, length); });
}

void Context::set_sequences(std::span<const SequenceChunk> batch) {
  guarded([&] { state().kv_cache().set_batch(batch); });
}

}  // namespace temper
