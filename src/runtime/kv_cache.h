// A context's paged KV cache: the pools of blocks on the device, and the sequences that hold them. `temper::Context`
// documents the methods. Its slots are the last of the graph's states, as `passes/paged_caches.h` describes.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "backends/device.h"
#include "passes/states.h"
#include "runtime/sequence_table.h"

namespace temper {

class KvCache {
 public:
  /// `idle_stream` waits until no run is using the pools. The arguments must outlive this object.
  KvCache(const Graph& graph, const States& states, Device& device, std::function<Stream&()> idle_stream);

  void reserve(int64_t tokens);
  KvCacheUsage usage() const;
  SequenceTable& sequences() { return sequences_; }
  void set_batch(std::span<const SequenceChunk> batch);
  bool has_batch() const { return !batch_.empty(); }

  // `sizes` has the symbols of the caller's inputs, and the lists are the graph's.
  void add_shapes(const Bindings& sizes, std::vector<Ints>& input_shapes);
  /// After `add_shapes`: what the pools will take in that run.
  int64_t next_size_bytes() const;
  void lend(const Bindings& sizes, std::span<Tensor> inputs, std::span<std::optional<Tensor>> outputs);
  void advance() { sequences_.commit(next_batch()); }

  // These are about the context's own sequence. Each tensor is [length, kv_heads, size], as the caller has checked.
  void read(TensorMap& states);
  void write(const TensorMap& states);

 private:
  struct Pool {
    std::string name;
    DType dtype = DType::kF32;
    Ints block_shape;  ///< [1, block tokens, kv_heads, size]
    Axes order;        ///< Of those axes in memory.
    int64_t block_bytes = 0;
    Tensor blocks;

    Ints shape_of(int64_t block_count) const { return {block_count, block_shape[1], block_shape[2], block_shape[3]}; }
    std::byte* block(int64_t number) const { return static_cast<std::byte*>(blocks.data()) + number * block_bytes; }
  };

  std::span<const SequenceChunk> next_batch() const { return has_batch() ? std::span(batch_) : std::span(&own_, 1); }
  void set_token_count(const Bindings& sizes);
  /// The size that the pools must have for `needed` more blocks. Throws if they are full.
  int64_t capacity_with(int64_t needed) const;
  void resize(int64_t block_count);
  void plan(std::span<const SequenceChunk> batch);

  Device& device_;
  std::function<Stream&()> idle_stream_;
  Dim tokens_;
  bool has_other_states_ = false;
  std::vector<Pool> pools_;
  int64_t block_count_ = 0;
  bool is_reserved_ = false;
  SequenceTable sequences_;
  std::vector<SequenceChunk> batch_;
  SequenceChunk own_{SequenceTable::kOwn, 0};  // Every token of the next run.
  Tensor table_;
  Tensor table_output_;
};

}  // namespace temper
