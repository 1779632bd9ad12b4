#include "serve/sequences.h"

#include <algorithm>
#include <utility>

#include "support/text.h"
#include "temper/states.h"

namespace temper::serve {
namespace {

constexpr size_t kLossesKept = 1024;

/// Adds to a figure that must not pass a limit.
bool add_within(std::atomic<std::int64_t>& total, std::int64_t amount, std::int64_t limit) {
  for (std::int64_t old = total; amount <= limit - old;)
    if (total.compare_exchange_weak(old, old + amount)) return true;
  return false;
}

}  // namespace

// While a request runs, only its worker touches `states` and `state_bytes`.
struct Sequences::Sequence {
  std::string id;
  std::optional<Context> states;  ///< Nothing before its first request has succeeded, and after its last.
  std::int64_t state_bytes = 0;
  int turns = 0;
  bool is_abandoned = false;
  Clock::time_point last_used;
};

Sequences::Sequences(const Engine& engine, const ModelOptions& options, Metrics& metrics)
    : engine_(engine), options_(options), metrics_(metrics) {}

Sequences::~Sequences() {
  for (const auto& entry : by_id_) metrics_.state_bytes -= entry.second->state_bytes;
  metrics_.sequences -= count_;
}

// ---- Requests

void Sequences::refuse_closed(const std::string& id) const {
  const auto loss = std::ranges::find(losses_, id, &std::pair<std::string, std::string>::first);
  throw Refusal(Status::kBadRequest,
                loss != losses_.end()
                    ? text("sequence {} was ended, since {}; begin again with sequence_start", id, loss->second)
                    : text("sequence {} has ended or never started; its first request needs sequence_start", id));
}

Sequences::Turn Sequences::join(const SequenceStep& step) {
  Turn turn{step};
  const std::lock_guard lock(mutex_);
  auto found = by_id_.find(step.id);
  if (found == by_id_.end()) {
    if (!step.is_start) refuse_closed(step.id);
    found = by_id_.emplace(step.id, std::make_shared<Sequence>(step.id)).first;
    if (!add_within(metrics_.sequences, 1, options_.max_sequences)) {
      by_id_.erase(found);
      throw Refusal(Status::kUnavailable, text("the model has its limit of {} open sequences; end one, or try again",
                                               options_.max_sequences));
    }
    ++count_;
  }
  turn.sequence = found->second;
  ++turn.sequence->turns;
  return turn;
}

void Sequences::reserve(std::int64_t& held_bytes, std::int64_t needed_bytes, const std::string& id) {
  if (needed_bytes > held_bytes &&
      !add_within(metrics_.state_bytes, needed_bytes - held_bytes, options_.max_state_bytes))
    throw Refusal(
        Status::kUnavailable,
        text("the states of sequence {} would take {} bytes, but all sequences may take {}, and others have {}", id,
             needed_bytes, options_.max_state_bytes, metrics_.state_bytes - held_bytes));
  held_bytes = std::max(held_bytes, needed_bytes);
}

TensorMap Sequences::run(Turn& turn, Context& worker, const TensorMap& inputs) {
  Sequence& sequence = *turn.sequence;
  if (!turn.step.is_start && !sequence.states) {
    const std::lock_guard lock(mutex_);
    refuse_closed(sequence.id);
  }
  Context& states = turn.step.is_start ? turn.fresh_states.emplace(engine_.create_context()) : sequence.states.value();
  ShapeMap shapes;
  for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
  swap_states(worker, states);
  try {
    worker.output_shapes(shapes);  // Wrong shapes must not reserve memory.
    reserve(turn.step.is_start ? turn.fresh_bytes : sequence.state_bytes, state_memory_bytes(worker, shapes),
            sequence.id);
    TensorMap outputs = worker.run(inputs);
    swap_states(worker, states);
    return outputs;
  } catch (...) {
    swap_states(worker, states);
    throw;
  }
}

void Sequences::commit(Turn& turn) {
  Sequence& sequence = *turn.sequence;
  const std::lock_guard lock(mutex_);
  if (turn.step.is_start) {
    close(sequence);
    sequence.states = std::exchange(turn.fresh_states, std::nullopt);
    sequence.state_bytes = std::exchange(turn.fresh_bytes, 0);
    std::erase_if(losses_, [&](const auto& loss) { return loss.first == sequence.id; });
    ++metrics_.sequences_started;
  }
  if (turn.step.is_end) close(sequence);
}

void Sequences::lose(const Turn& turn, std::string reason) {
  if (turn.step.is_start) return;  // Its states are not the sequence's yet.
  const std::lock_guard lock(mutex_);
  close(*turn.sequence);
  note_loss(turn.step.id, std::move(reason));
}

void Sequences::leave(Turn& turn) {
  turn.fresh_states.reset();
  metrics_.state_bytes -= std::exchange(turn.fresh_bytes, 0);
  const std::lock_guard lock(mutex_);
  Sequence& sequence = *turn.sequence;
  sequence.last_used = Clock::now();
  if (--sequence.turns == 0 && (!sequence.states || sequence.is_abandoned)) remove(turn.sequence);
}

// ---- Ends

void Sequences::close(Sequence& sequence) {
  sequence.states.reset();
  metrics_.state_bytes -= std::exchange(sequence.state_bytes, 0);
}

void Sequences::note_loss(const std::string& id, std::string reason) {
  if (losses_.size() == kLossesKept) losses_.pop_back();
  losses_.emplace_front(id, std::move(reason));
}

void Sequences::remove(const std::shared_ptr<Sequence>& sequence) {
  close(*sequence);
  if (!sequence->is_abandoned) by_id_.erase(sequence->id);
  --metrics_.sequences;
  if (--count_ == 0 && on_drained_) on_drained_();
}

Clock::time_point Sequences::expire(Clock::time_point now) {
  const Clock::duration longest = duration_of(options_.sequence_timeout_seconds);
  Clock::time_point next = now + std::max(longest, duration_of(0.01));
  const std::lock_guard lock(mutex_);
  for (auto entry = by_id_.begin(); entry != by_id_.end();) {
    const std::shared_ptr<Sequence> sequence = (entry++)->second;
    if (sequence->turns > 0) continue;
    if (sequence->last_used + longest > now) {
      next = std::min(next, sequence->last_used + longest);
      continue;
    }
    note_loss(sequence->id, text("it was idle for {} s", options_.sequence_timeout_seconds));
    ++metrics_.sequences_expired;
    remove(sequence);
  }
  return next;
}

void Sequences::abandon(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto entry = by_id_.extract(id);
  if (!entry) return;
  entry.mapped()->is_abandoned = true;
  if (entry.mapped()->turns == 0) remove(entry.mapped());
}

bool Sequences::contains(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  return by_id_.contains(id);
}

void Sequences::on_drained(std::function<void()> notice) {
  const std::lock_guard lock(mutex_);
  on_drained_ = std::move(notice);
  if (count_ == 0) on_drained_();
}

bool Sequences::is_empty() const {
  const std::lock_guard lock(mutex_);
  return count_ == 0;
}

}  // namespace temper::serve
