// Building, saving, loading and running engines. Every function here reports failure by throwing `temper::Error`.
//
// Handles keep alive what they need, so engines, contexts and tensors may be destroyed in any order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "temper/export.h"
#include "temper/options.h"
#include "temper/tensor.h"

namespace temper {

using TensorMap = std::map<std::string, Tensor>;
using ShapeMap = std::map<std::string, Tensor::Sizes>;

/// An input or an output of an engine.
struct TensorInfo {
  std::string name;
  DType dtype = DType::kF32;
  Tensor::Sizes shape;                 ///< -1 where the size is not fixed.
  std::vector<std::string> dim_names;  ///< For each axis, the name or formula of a size that is not fixed, or "".
  Layout layout = Layout::kRowMajor;
};

/// Gives the memory for an output, once a run knows all of its sizes: a dense tensor of any type and shape that has at
/// least `size_bytes`, on the host or on the engine's GPU. `Tensor()` means that there is no room. It is called for
/// empty outputs too, and on the thread of the run.
using OutputAllocator = std::function<Tensor(const TensorInfo& output, std::int64_t size_bytes)>;

/// The next tokens of a sequence in a paged KV cache.
struct SequenceChunk {
  std::int64_t sequence = 0;
  std::int64_t tokens = 0;
};

/// A sequence of `n` tokens holds `n / block_tokens` blocks, rounded up.
struct KvCacheUsage {
  std::int64_t block_tokens = 0;
  std::int64_t block_bytes = 0;  ///< Of all layers together.
  std::int64_t blocks = 0;
  std::int64_t free_blocks = 0;
};

/// The memory and the stream for one run at a time. Use one for each thread or stream. It stays usable after an error.
///
/// Inputs on the host may have any strides, and on the GPU gaps between rows. Outputs must be dense in their `layout`.
/// A stream is a `cudaStream_t` or `CUstream`; on the CPU it is ignored.
class TEMPER_API Context {
 public:
  class State;
  explicit Context(std::unique_ptr<State> state);
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  /// Runs, and waits for the outputs. They belong to the caller, and are on the GPU if any input is.
  TensorMap run(const TensorMap& inputs);
  /// Writes into the tensors that `outputs` holds, and adds those that it lacks. The work goes to `stream`, or else to
  /// the context's own. A repeated run with the same tensors allocates nothing.
  void run(const TensorMap& inputs, TensorMap& outputs, std::optional<void*> stream = std::nullopt);

  /// Sets every input and every output for `enqueue`. They are held until the next `bind`.
  /// With an output allocator, outputs may be left out.
  void bind(const TensorMap& inputs, const TensorMap& outputs);
  /// Starts a run on the bound tensors. If they are all on the GPU it does not wait for the end.
  /// A fault that such a run meets, such as an index out of range, is thrown by `synchronize` or by a later run.
  void enqueue(void* stream);
  /// Waits for the runs that were only enqueued.
  void synchronize();

  /// From any thread: makes the run in progress, if there is one, throw `kCancelled`. That takes about a fifth of a
  /// second, and as long as the kernels that a GPU or oneDNN has already been given.
  void cancel();
  /// Has each run call `should_stop` on its own thread, about ten times a second, and end likewise if that gives true.
  void set_cancellation_check(std::function<bool()> should_stop);

  /// The outputs' shapes for inputs of these shapes, with -1 where a size depends on the data.
  /// Inputs of fixed shape may be left out.
  ShapeMap output_shapes(const ShapeMap& inputs);

  /// From now on `run` and `enqueue` ask it for each output that they are not given. An empty function ends that.
  void set_output_allocator(OutputAllocator allocator);

  /// What `set_activation_memory` needs for inputs of these shapes.
  std::int64_t activation_memory_bytes(const ShapeMap& inputs);
  /// Puts the activations and workspaces of later runs in `memory`, and frees the context's own. It is dense, on the
  /// engine's device and aligned to 256 bytes. Nothing in it lasts from run to run, so contexts of any engines may
  /// share it if their runs do not overlap. A run that finds it too small throws `kInvalidArgument`; but where data or
  /// states make sizes outgrow what was foreseen, the context allocates for those steps. Nothing means its own again.
  void set_activation_memory(const std::optional<Tensor>& memory);

  /// Starts a new sequence: each of `Engine::states` is zeros again, and empty along the axis on which it grows.
  void reset_states();
  /// Host copies of the states, by the names of the model's inputs. The map is empty before the first run.
  TensorMap read_states();
  /// Replaces all the states with these host tensors.
  void write_states(const TensorMap& states);

  // A network with the operator temper::PagedAttention has a paged KV cache, which holds many sequences at once. The
  // three methods above are about the context's own, which is sequence 0. For other engines, those below throw.

  /// Fixes the cache's size, in whole blocks. A run that needs more then throws `kOutOfMemory`. Without this call the
  /// cache grows as it must. On a CPU, only blocks that have been used take memory.
  void reserve_kv_cache(std::int64_t tokens);
  KvCacheUsage kv_cache_usage() const;
  /// An empty sequence. Its number is never given out again.
  std::int64_t open_sequence();
  void free_sequence(std::int64_t sequence);
  std::int64_t sequence_length(std::int64_t sequence) const;
  /// Keeps the first `length` tokens.
  void truncate_sequence(std::int64_t sequence, std::int64_t length);
  /// Says whose tokens later runs have, in the order in which they are packed. An empty list means that all continue
  /// the context's own sequence. A run that throws leaves every sequence as it was.
  void set_sequences(std::span<const SequenceChunk> batch);

  /// Not part of the API.
  State& state() const;

 private:
  std::unique_ptr<State> state_;
};

/// A network that is ready to run on one device. Copies share it, and every method is thread-safe.
class TEMPER_API Engine {
 public:
  class State;
  explicit Engine(std::shared_ptr<const State> state);
  // No moves, so that there is no empty engine.
  Engine(const Engine&) = default;
  Engine& operator=(const Engine&) = default;

  static Engine load(const std::filesystem::path& path, const LoadOptions& options = {});
  static Engine load(std::span<const std::byte> bytes, const LoadOptions& options = {});

  /// Replaces the file all at once: after any failure it is as it was. A model or its weights is never replaced.
  void save(const std::filesystem::path& path) const;
  /// What `save` would write.
  std::vector<std::byte> serialize() const;

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// The model's inputs that a context feeds from its previous run, such as KV caches. They are not among `inputs` or
  /// `outputs`.
  const std::vector<TensorInfo>& states() const;
  /// The source model's metadata.
  const std::map<std::string, std::string>& metadata() const;
  /// Each profile's `dims` has the range of every input dimension that was given one, keyed by its entry in
  /// `dim_names`.
  const std::vector<Profile>& profiles() const;
  Precision precision() const;
  bool is_refittable() const;
  /// The weights that `refit` can replace by name.
  std::vector<TensorInfo> weights() const;
  /// "cpu" or "cuda:N"; or for an engine that was built for a `target`, such as "cuda 12 sm_87".
  std::string device() const;

  /// What `Context::set_activation_memory` needs for all inputs that the profiles admit, if they bound every size.
  std::optional<std::int64_t> activation_memory_bytes() const;
  /// Dense memory on the engine's device that is not initialised, and is aligned to 256 bytes.
  Tensor empty_on_device(DType dtype, const Tensor::Sizes& shape) const;
  /// The same in pinned host memory, which a GPU reads and writes without a staging copy. Memory that others have
  /// pinned is recognised too. It is slow to allocate, so keep it. For an engine on the CPU it is ordinary memory.
  Tensor empty_pinned(DType dtype, const Tensor::Sizes& shape) const;

  /// Throws for an INT8 engine that was made without calibration, which can only be timed, and for one that was built
  /// for a `target`.
  Context create_context() const;
  /// `Context::run`, on a context that the engine keeps for the purpose, whose states are reset first.
  TensorMap run(const TensorMap& inputs) const;

  /// Not part of the API.
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Builds from a model of any supported format, or adds a tuned plan for this device to an engine.
TEMPER_API Engine build(const std::filesystem::path& path, const BuildOptions& options = {});
TEMPER_API Engine build(std::span<const std::byte> bytes, const BuildOptions& options = {});

/// Returns the engine that a build with these weights would give, on the same device and with the same tactics: nothing
/// is timed, and nothing is calibrated. `engine` must have been built `refittable`. It stays as it is, and so do its
/// contexts.
TEMPER_API Engine refit(const Engine& engine, const TensorMap& weights);
/// The same with all the weights of another file of the model. `weights` is as in `BuildOptions`.
TEMPER_API Engine refit_from(const Engine& engine, const std::filesystem::path& model,
                             const std::optional<std::filesystem::path>& weights = std::nullopt);
TEMPER_API Engine refit_from(const Engine& engine, std::span<const std::byte> model,
                             const std::optional<std::filesystem::path>& weights = std::nullopt);

/// Adds the plugins of a shared library, for every later build and load in this process. See `temper/plugin.h`.
TEMPER_API void load_plugins(const std::filesystem::path& library);

/// The release, such as "0.1.0".
TEMPER_API std::string_view version();

}  // namespace temper
