#include "runtime/state_memory.h"

#include <algorithm>
#include <utility>

#include "support/tensors.h"

namespace temper {
namespace {

using SlotKind = StateSlot::Kind;

int64_t row_bytes(const Tensor& cache) { return cache.size_bytes() / cache.shape()[0]; }

bool is_bound(const Dim& dim, const Bindings& sizes) {
  bool is_known = true;
  dim.for_each_symbol([&](const Atom& symbol) { is_known &= sizes.contains(symbol.name); });
  return is_known;
}

}  // namespace

StateMemory::StateMemory(const Graph& graph, const States& states, Device& device, std::function<void()> wait)
    : graph_(graph), states_(states), device_(device), wait_(std::move(wait)), slots_(states.unpaged_count()) {
  if (count() < states.count()) kv_cache_.emplace(graph, states, device, [this]() -> Stream& { return idle_stream(); });
}

KvCache& StateMemory::kv_cache() {
  if (!kv_cache_)
    fail(Code::kInvalidArgument,
         "the engine has no paged KV cache\nnote: a network gets one from the operator temper::PagedAttention");
  return *kv_cache_;
}

void StateMemory::reset() {
  has_begun_ = false;
  if (kv_cache_) kv_cache_->sequences().truncate(SequenceTable::kOwn, 0);
}

// ---- Work on the device, which is rare: it waits for the runs before it, and is done before the next.

Stream& StateMemory::idle_stream() {
  if (!stream_) stream_ = device_.create_stream();
  wait_();
  return *stream_;
}

Stream& StateMemory::stream() {
  if (!has_work_) idle_stream();
  has_work_ = true;
  return *stream_;
}

void StateMemory::settle() {
  if (std::exchange(has_work_, false)) stream_->synchronize();
}

void StateMemory::zero(const Buffer& buffer, int64_t begin_bytes, int64_t end_bytes) {
  if (begin_bytes >= end_bytes) return;
  constexpr int64_t kPieceBytes = 1 << 20;
  const std::vector<char> zeros(std::min(end_bytes - begin_bytes, kPieceBytes));
  for (int64_t at = begin_bytes; at < end_bytes; at += kPieceBytes)
    stream().upload(static_cast<char*>(buffer.memory.get()) + at, zeros.data(), std::min(kPieceBytes, end_bytes - at));
}

void StateMemory::reshape(Buffer& buffer, DType dtype, const Ints& shape, int64_t keep_bytes) {
  if (buffer.memory && buffer.view.shape() == shape) return;
  const int64_t size_bytes = checked_mul(checked_product(shape), dtype_size_bytes(dtype));
  if (!buffer.memory || size_bytes > buffer.capacity_bytes) {
    // The capacity of a cache grows by more than this, so a cache takes exactly what `inspect` and a memory limit
    // count.
    const int64_t capacity = std::max<int64_t>({size_bytes, buffer.capacity_bytes + buffer.capacity_bytes / 16, 1});
    Memory larger = at_place([] { return "the states"; }, [&] { return device_.allocate(capacity); });
    if (keep_bytes > 0) stream().copy(larger.get(), buffer.memory.get(), keep_bytes);
    stream().synchronize();
    buffer = {std::move(larger), capacity};
  }
  buffer.view = Tensor::view(dtype, shape, buffer.memory.get(), device_.location());
}

// ---- Sizes

void StateMemory::bind_input(int input, const Ints& shape) {
  const Shape& declared = graph_.type(graph_.inputs[input].value).shape;
  if (declared.size() != shape.size())
    fail(Code::kInvalidArgument, "input {} has shape {}, but the engine takes {}", quote(graph_.inputs[input].name),
         bracketed(shape), bracketed(declared));
  bind_symbols(declared, shape, sizes_);
}

bool StateMemory::evaluate_into(const Shape& shape, Ints& sizes) const {
  sizes.clear();
  for (const Dim& dim : shape)
    if (!is_bound(dim, sizes_) || sizes.emplace_back(dim.evaluate(sizes_)) < 0) return false;
  return true;
}

int64_t StateMemory::next_rows_of(int cache) const {
  const Dim& rows = given(states_.slots[cache].counter).dim(0);
  return is_bound(rows, sizes_) ? rows.evaluate(sizes_) : rows.substitute(sizes_).bounds().max;
}

Ints StateMemory::first_shape(int slot) {
  Ints shape;
  for (int axis = 0; axis < taken(slot).rank(); ++axis) {
    const Dim& dim = taken(slot).dim(axis);
    const Atom* symbol = dim.as_symbol();
    if (symbol == nullptr || sizes_.contains(symbol->name)) {
      shape.push_back(dim.evaluate(sizes_));
    } else if (is(slot, SlotKind::kCache) && axis == 0) {
      shape.push_back(capacity_for(0));
    } else if (states_.per_step_symbols.contains(symbol->name)) {
      shape.push_back(0);
    } else if (given(slot).dim(axis) != dim) {
      // It is as large as it will be afterwards, or empty if only the run can tell.
      const Dim afterwards = given(slot).dim(axis).substitute({{symbol->name, 1}}).substitute(sizes_);
      shape.push_back(afterwards.constant().value_or(0));
    } else {
      fail(Code::kInvalidArgument,
           "no input says what {} is in the state {}\nnote: fix that size when building, or write the states first",
           dim, quote(states_.input(graph_, slot).name));
    }
  }
  return shape;
}

void StateMemory::add_shapes(std::vector<Ints>& input_shapes) {
  if (states_.count() == 0) return;
  sizes_.clear();
  for (int input = 0; input < count_of(input_shapes); ++input) bind_input(input, input_shapes[input]);
  const int first = count_of(input_shapes);
  for (int slot = 0; slot < count(); ++slot) {
    Ints shape = has_begun_ ? slots_[slot].current.view.shape() : first_shape(slot);
    if (is(slot, SlotKind::kCache)) shape[0] = capacity_for(next_rows_of(slot));
    if (is(slot, SlotKind::kCounter)) bind_input(first + slot, shape);
    input_shapes.push_back(std::move(shape));
  }
  if (kv_cache_) kv_cache_->add_shapes(sizes_, input_shapes);
}

int64_t StateMemory::memory_bytes(std::vector<Ints> input_shapes) {
  const int first = count_of(input_shapes);
  add_shapes(input_shapes);
  for (int input = first; input < count_of(input_shapes); ++input) bind_input(input, input_shapes[input]);
  int64_t total = kv_cache_ ? kv_cache_->next_size_bytes() : 0;
  const auto add = [&](const Buffer& buffer, const TensorType& type) {
    const bool is_known = evaluate_into(type.shape, shape_);
    const int64_t needed = is_known ? checked_mul(checked_product(shape_), dtype_size_bytes(type.dtype)) : 0;
    total = checked_add(total, std::max(buffer.capacity_bytes, needed));
  };
  for (int slot = 0; slot < count(); ++slot) {
    add(slots_[slot].current, taken(slot));
    if (!states_.slots[slot].is_updated_in_place()) add(slots_[slot].next, given(slot));
  }
  return total;
}

// ---- Failed runs

void StateMemory::abandon(const std::function<bool(int)>& has_written) {
  const int first = count_of(graph_.outputs) - states_.count();
  for (int slot = 0; slot < count(); ++slot)
    if (is(slot, SlotKind::kUndoRows))
      slots_[slot].must_undo = has_written(first + slot) && has_written(first + states_.slots[slot].counter);
}

void StateMemory::undo(int log) {
  const Tensor& state = slots_[log - 1].current.view;
  const Tensor& saved = slots_[log].next.view;
  const Tensor& numbers = slots_[states_.slots[log].counter].next.view;
  Ints places(numbers.element_count());
  stream().download(places.data(), numbers.data(), numbers.size_bytes());
  const int64_t size_bytes = saved.size_bytes() / std::ssize(places);
  const auto is_row = [&](int64_t place) {
    return size_bytes > 0 && place >= 0 && place < state.size_bytes() / size_bytes;
  };
  for (int64_t begin = 0, end = 1; begin < std::ssize(places); begin = end++) {
    if (!is_row(places[begin])) continue;
    while (end < std::ssize(places) && is_row(places[end]) && places[end] == places[end - 1] + 1) ++end;
    stream().copy(static_cast<char*>(state.data()) + places[begin] * size_bytes,
                  static_cast<const char*>(saved.data()) + begin * size_bytes, (end - begin) * size_bytes);
  }
}

void StateMemory::undo_failed_run() {
  for (int slot = 0; slot < count(); ++slot) {
    if (slots_[slot].must_undo && has_begun_) undo(slot);
    slots_[slot].must_undo = false;
  }
}

// ---- Runs

bool StateMemory::is_restarted_by(std::span<const Tensor> inputs, std::optional<std::uintptr_t> callers_stream) {
  if (!has_begun_ || !states_.continue_input) return false;
  const Tensor& flag = inputs[*states_.continue_input];
  // The run says what is wrong with any other.
  if (flag.dtype() != DType::kBool || flag.element_count() != 1) return false;
  if (flag.location().is_host()) return *static_cast<const std::uint8_t*>(flag.data()) == 0;
  if (flag.location() != device_.location()) return false;
  if (!input_stream_) input_stream_ = device_.create_stream();
  input_stream_->redirect(callers_stream);
  std::uint8_t value = 0;
  input_stream_->download(&value, flag.data(), sizeof value);
  return value == 0;
}

void StateMemory::begin() {
  for (int slot = 0; slot < count(); ++slot) {
    Buffer& buffer = slots_[slot].current;
    const void* const before = buffer.memory.get();
    reshape(buffer, taken(slot).dtype, first_shape(slot));
    if (buffer.memory.get() != before) slots_[slot].dirty_bytes = buffer.capacity_bytes;
    if (!is(slot, SlotKind::kCache)) zero(buffer, 0, buffer.view.size_bytes());
  }
}

void StateMemory::reserve_rows(int cache) {
  Slot& slot = slots_[cache];
  const int64_t used_bytes = rows_of(cache) * row_bytes(slot.current.view);
  const int64_t next_rows = std::max(rows_of(cache), next_rows_of(cache));
  shape_ = slot.current.view.shape();
  shape_[0] = capacity_for(next_rows);
  const void* const before = slot.current.memory.get();
  reshape(slot.current, taken(cache).dtype, shape_, used_bytes);
  if (slot.current.memory.get() != before) slot.dirty_bytes = slot.current.capacity_bytes;
  zero(slot.current, used_bytes, slot.dirty_bytes);
  slot.dirty_bytes = next_rows * row_bytes(slot.current.view);
}

void StateMemory::lend(std::span<Tensor> inputs, std::span<std::optional<Tensor>> outputs) {
  const int first = count_of(inputs) - states_.count();
  undo_failed_run();
  if (!has_begun_) sizes_.clear();
  for (int input = 0; input < first; ++input) bind_input(input, inputs[input].shape());
  if (!has_begun_) begin();
  for (int slot = 0; slot < count(); ++slot) {
    if (is(slot, SlotKind::kCache)) reserve_rows(slot);
    inputs[first + slot] = slots_[slot].current.view;
    bind_input(first + slot, inputs[first + slot].shape());
  }
  outputs = outputs.last(states_.count());
  for (int slot = 0; slot < count(); ++slot) {
    if (states_.slots[slot].is_updated_in_place()) {
      outputs[slot] = slots_[slot].current.view;
    } else if (evaluate_into(given(slot).shape, shape_)) {
      reshape(slots_[slot].next, given(slot).dtype, shape_);
      outputs[slot] = slots_[slot].next.view;
    } else {
      outputs[slot].reset();
    }
  }
  settle();
  if (kv_cache_) kv_cache_->lend(sizes_, inputs, outputs);
}

void StateMemory::advance(std::span<std::optional<Tensor>> outputs) {
  outputs = outputs.last(states_.count());
  for (int slot = 0; slot < count(); ++slot) {
    if (states_.slots[slot].is_updated_in_place() || states_.slots[slot].is_undo_log()) continue;
    const Tensor& result = outputs[slot].value();
    if (result.owner())  // The run has allocated it.
      slots_[slot].next = {Memory(result.owner(), result.data()), result.size_bytes(),
                           Tensor::view(result.dtype(), result.shape(), result.data(), result.location())};
    std::swap(slots_[slot].current, slots_[slot].next);
  }
  if (kv_cache_) kv_cache_->advance();
  has_begun_ = has_begun_ || !kv_cache_ || !kv_cache_->has_batch();
}

// ---- Reading and writing

TensorMap StateMemory::read() {
  undo_failed_run();
  TensorMap values;
  for (int slot = 0; has_begun_ && slot < count(); ++slot) {
    if (!states_.slots[slot].is_public()) continue;
    const Tensor& view = slots_[slot].current.view;
    Ints shape = view.shape();
    if (is(slot, SlotKind::kCache)) shape[0] = rows_of(slot);
    const Tensor copy = Tensor::empty(view.dtype(), shape);
    if (copy.size_bytes() > 0) stream().download(copy.data(), view.data(), copy.size_bytes());
    const StateSlot& form = states_.slots[slot];
    values[states_.input(graph_, slot).name] = convert(copy.permuted(inverse_order(form.order)).dense(), form.dtype);
  }
  settle();
  if (has_begun_ && kv_cache_) kv_cache_->read(values);
  return values;
}

void StateMemory::write_slot(int slot, const Tensor& value) {
  const Tensor stored = convert(value.permuted(states_.slots[slot].order).dense(), taken(slot).dtype);
  Ints shape = stored.shape();
  if (is(slot, SlotKind::kCache)) {
    reshape(slots_[states_.slots[slot].counter].current, DType::kU8, {shape[0], 0});
    shape[0] = capacity_for(shape[0]);
  }
  Buffer& buffer = slots_[slot].current;
  reshape(buffer, stored.dtype(), shape);
  slots_[slot].dirty_bytes = buffer.capacity_bytes;
  if (stored.size_bytes() > 0) stream().upload(buffer.memory.get(), stored.data(), stored.size_bytes());
}

void StateMemory::write(const TensorMap& given_values) {
  std::map<int, int64_t> lengths;  // By counter.
  for (int slot = 0; slot < states_.count(); ++slot) {
    const StateSlot& form = states_.slots[slot];
    if (!form.is_public()) continue;
    const std::string& name = states_.input(graph_, slot).name;
    const auto found = given_values.find(name);
    if (found == given_values.end()) fail(Code::kInvalidArgument, "the state {} is missing", quote(name));
    const Tensor& value = found->second;
    const TensorType type = type_in_model(graph_, states_, slot);
    const auto fits = [](int64_t size, const Dim& declared) { return declared.constant().value_or(size) == size; };
    if (value.dtype() != type.dtype || !value.location().is_host() ||
        !std::equal(value.shape().begin(), value.shape().end(), type.shape.begin(), type.shape.end(), fits))
      fail(Code::kInvalidArgument, "the state {} is given as {}{}, but must be {} on the host", quote(name),
           value.dtype(), bracketed(value.shape()), type);
    if (!is(slot, SlotKind::kCache)) continue;
    const int64_t length = value.shape()[form.order[0]];
    if (const int64_t other = lengths.emplace(form.counter, length).first->second; length != other)
      fail(Code::kInvalidArgument, "the state {} has length {}, but others have {}", quote(name), length, other);
  }
  if (kv_cache_) kv_cache_->write(given_values);
  has_begun_ = false;
  for (int slot = 0; slot < count(); ++slot) {
    slots_[slot].must_undo = false;
    if (states_.slots[slot].is_public()) write_slot(slot, given_values.at(states_.input(graph_, slot).name));
    if (states_.slots[slot].is_undo_log()) reshape(slots_[slot].current, taken(slot).dtype, {0, 0});
  }
  settle();
  has_begun_ = states_.count() > 0;
}

}  // namespace temper
