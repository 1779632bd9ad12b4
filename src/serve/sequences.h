// The open sequences of one engine with states. Each keeps its states in a context that never runs, and lends them to
// a worker's for one request at a time. Thread-safe.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "serve/metrics.h"
#include "serve/requests.h"

namespace temper::serve {

class Sequences {
 public:
  struct Sequence;

  /// A request's claim on its sequence, from `join` until `leave`.
  struct Turn {
    SequenceStep step;
    std::shared_ptr<Sequence> sequence;
    std::optional<Context> fresh_states;  ///< Of a request that starts the sequence, once it has run.
    std::int64_t fresh_bytes = 0;         ///< What that request has reserved.
  };

  /// The arguments outlive this object.
  Sequences(const Engine& engine, const ModelOptions& options, Metrics& metrics);
  ~Sequences();
  Sequences(const Sequences&) = delete;
  Sequences& operator=(const Sequences&) = delete;

  /// Throws a `Refusal` if the sequence is not open and the request cannot start it.
  Turn join(const SequenceStep& step);
  /// Only for one turn of a sequence at a time. If it throws, the sequence is as it was.
  TensorMap run(Turn& turn, Context& worker, const TensorMap& inputs);
  /// After `run`, once the caller is sure to be told its result.
  void commit(Turn& turn);
  /// Ends a sequence that has moved on without its caller's knowledge. `reason` is for its later requests.
  void lose(const Turn& turn, std::string reason);
  void leave(Turn& turn);

  /// Ends the sequences that have been idle for too long, and says when to look again.
  Clock::time_point expire(Clock::time_point now);
  /// Ends one after the requests that it has, and hides it from new ones.
  void abandon(const std::string& id);
  bool contains(const std::string& id) const;
  /// `notice` is called, on any thread, when none is left, which may be now. It must be quick.
  void on_drained(std::function<void()> notice);
  bool is_empty() const;

 private:
  [[noreturn]] void refuse_closed(const std::string& id) const;
  void reserve(std::int64_t& held_bytes, std::int64_t needed_bytes, const std::string& id);
  // These need the mutex.
  void close(Sequence& sequence);
  void note_loss(const std::string& id, std::string reason);
  void remove(const std::shared_ptr<Sequence>& sequence);

  const Engine& engine_;
  const ModelOptions& options_;
  Metrics& metrics_;

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Sequence>> by_id_;
  std::int64_t count_ = 0;                                  // Those that were abandoned too.
  std::deque<std::pair<std::string, std::string>> losses_;  // The latest, as ids with reasons.
  std::function<void()> on_drained_;
};

}  // namespace temper::serve
