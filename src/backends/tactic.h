// How a back end offers ways of running a step. A `Tactic` proposes configurations for a problem and compiles one into
// a `Kernel`, which serves every shape. Binding shapes to a kernel gives a `Launch`, which only needs addresses.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "loop/problem.h"

namespace temper {

class Stream;

/// Addresses on the device. On a GPU all are aligned to `kOperandAlignment`; on the CPU, to their elements. Nothing may
/// be read or written outside a tensor, which may be the caller's. An empty tensor may have any address.
struct Arguments {
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  void* workspace = nullptr;
  /// Where a check that fails writes its `StatusWord`. If it is null, failures are not reported.
  std::uint64_t* status = nullptr;
};
inline constexpr int64_t kOperandAlignment = 16;

/// Belongs to one context, so it is never run by two threads at once. Its kernel outlives it.
class Launch {
 public:
  virtual ~Launch() = default;
  /// Scratch memory, whose contents are undefined at the start of each run.
  virtual int64_t workspace_bytes() const { return 0; }
  /// How many device kernels a run starts.
  virtual int kernel_count() const { return 1; }
  /// Enqueues the work. It allocates nothing and does not wait for the device, since the stream may be recording.
  virtual void run(const Arguments& arguments, Stream& stream) = 0;
};

/// Shared by all contexts of an engine, so its methods are thread-safe. Its problem and its device outlive it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// False for a constant of which the kernel keeps its own packed copy. That argument is then null.
  virtual bool reads_input(int /*input*/) const { return true; }
  /// For a constant that the kernel has packed, a function that restores its original bytes from the packed copy, so
  /// that the engine need not hold both. It is empty if packing lost something, and otherwise outlives the kernel.
  virtual std::function<void(void* to_host)> unpacker(int /*input*/) const { return {}; }
  /// Works for all bindings within the symbols' bounds, and compiles nothing. Not called if every output is empty.
  virtual std::unique_ptr<Launch> bind(const Bindings& bindings) const = 0;
};

/// Machine code by the hash of what it was made from. A plan stores what its kernels asked for, so that loading
/// compiles nothing. Thread-safe.
class CodeCache {
 public:
  virtual ~CodeCache() = default;
  virtual std::shared_ptr<const std::string> get(std::uint64_t key, const std::function<std::string()>& make) = 0;
};

/// Weights on the device, which the plans of one engine make once between them. A key says what they were made from,
/// and how. Thread-safe.
class SharedWeights {
 public:
  virtual ~SharedWeights() = default;
  virtual std::shared_ptr<void> get(const std::string& key, const std::function<std::shared_ptr<void>()>& make) = 0;
};

struct TacticContext {
  const Bindings& typical;  ///< The sizes to tune for; every symbol of the problem has one.
  bool allow_tf32 = false;
  SharedWeights* shared_weights = nullptr;  ///< Null unless the engine has several profiles.
};

struct Candidate {
  std::string config;
  /// A rough guess at the typical sizes, comparable between tactics. The lowest is the untuned choice, and the
  /// builder times candidates in this order.
  double estimate_us = 0;
  /// A candidate with a drawback is only chosen if it is timed as this many times as fast as the others.
  double handicap = 1;
};

struct Proposal {
  std::vector<Candidate> candidates;
  std::string declined_because;  ///< Why there are no candidates. Empty when the tactic is for another kind of problem.

  static Proposal decline(std::string reason) { return {{}, std::move(reason)}; }
};

/// Thread-safe: the builder compiles candidates side by side.
class Tactic {
 public:
  virtual ~Tactic() = default;
  virtual std::string_view name() const = 0;
  virtual Proposal propose(const Problem& problem, const TacticContext& context) const = 0;
  /// `config` comes from `propose`, perhaps in another process. Throwing drops the candidate.
  virtual std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                          CodeCache& code) const = 0;
};

/// Every back end has a tactic of this name that takes any problem with a `program`.
inline constexpr std::string_view kLoopTactic = "loop";

}  // namespace temper
