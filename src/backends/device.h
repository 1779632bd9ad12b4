// The interface between the runtime and a back end: memory, streams and tactics. Failures throw.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/tactic.h"
#include "support/host_memory.h"

namespace temper {

/// Freed when the last copy goes. It keeps alive what freeing needs, so it may outlive its device.
using Memory = std::shared_ptr<void>;

/// A sequence of launches, with their addresses fixed, that starts as one unit: a CUDA graph.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay(Stream& stream) = 0;
};

/// A launch with its arguments, as the runtime hands it to a stream.
struct Call {
  Launch* launch = nullptr;
  Arguments arguments;
  /// Earlier calls of the same batch that must finish first, through data or through memory that is reused.
  std::span<const int> after;
};

/// An ordered queue of work, used by one thread at a time. On the CPU, work is done before the call returns.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Sends later work to a stream of the caller's, such as a `CUstream`, or with nothing to this stream's own.
  /// It is ordered after the work that was sent before.
  virtual void redirect(std::optional<std::uintptr_t> native_stream) = 0;

  /// The host memory may be reused as soon as these return; `download` waits for the data.
  virtual void upload(void* to, const void* from_host, int64_t size_bytes) = 0;
  virtual void download(void* to_host, const void* from, int64_t size_bytes) = 0;
  virtual void copy(void* to, const void* from, int64_t size_bytes) = 0;
  /// Packs rows that start `pitch_bytes` apart, which is at least their length.
  virtual void copy_rows(void* to, const void* from, int64_t rows, int64_t row_bytes, int64_t pitch_bytes) {
    for (int64_t row = 0; row < rows; ++row)
      copy(static_cast<char*>(to) + row * row_bytes, static_cast<const char*>(from) + row * pitch_bytes, row_bytes);
  }
  virtual void synchronize() = 0;
  /// Host memory that kernels can write to, at the same address. That is slow, but the host reads it without waiting.
  virtual Memory allocate_mapped(int64_t size_bytes) { return allocate_host(size_bytes); }
  /// Where the kernels that are sent next can use this host memory without a copy, or null. A GPU can only if its
  /// memory is the host's.
  virtual void* address_in_place(void* /*host*/, int64_t /*size_bytes*/) { return nullptr; }
  /// Lets external code, such as a plugin, enqueue work, given the native stream, such as a `CUstream`. The CPU has
  /// none.
  virtual void lend(const std::function<void(void* native_stream)>& enqueue) { enqueue(nullptr); }

  virtual void run(std::span<const Call> calls) = 0;
  /// Runs nothing. Null if this device has no use for recordings, or cannot make one just now.
  virtual std::unique_ptr<Recording> record(std::span<const Call> calls) = 0;

  /// The steady time, in microseconds, that the calls take within a longer run. Repeats them as often as it needs to.
  virtual double time_us(std::span<const Call> calls) = 0;
  /// Calls `enqueue` `count` times without waiting in between, and gives the device's time for each, in milliseconds.
  virtual std::vector<double> time_each_ms(int count, const std::function<void()>& enqueue) = 0;
};

/// Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  virtual Location location() const = 0;
  /// For people: "NVIDIA H200".
  virtual std::string name() const = 0;
  /// All that a plan or a timing depends on, such as the architecture and the versions of libraries.
  virtual std::string fingerprint() const = 0;

  /// Aligned to 256 bytes. Throws `kOutOfMemory`.
  virtual Memory allocate(int64_t size_bytes) = 0;
  virtual std::unique_ptr<Stream> create_stream() = 0;

  virtual std::span<const Tactic* const> tactics() const = 0;
  /// Whether some tactic takes this attention, in any arrangement that `AttentionProblem` allows.
  virtual bool has_attention_kernel(const Attention& op, const Types& inputs) const = 0;
  /// Whether GEMMs of bytes, integers or FP8, are worth having. On a GPU that is only with an even number of
  /// channels.
  virtual bool has_byte_kernels() const { return true; }
  /// The least time in which the device's peaks would allow the problem, if it knows them.
  virtual std::optional<double> floor_us(const Problem& /*problem*/, const Bindings& /*sizes*/) const { return {}; }
  /// Whether a transposed convolution is faster as it is than as ordinary ones.
  virtual bool has_transposed_conv_kernel() const { return true; }
  /// Whether its convolutions take the slices of channels that `ConvProblem` allows.
  virtual bool reads_channel_slices() const { return false; }
  /// Whether it multiplies FP8 as such, and does not widen it first.
  virtual bool has_fp8_units() const { return false; }
};

}  // namespace temper
