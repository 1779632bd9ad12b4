// The operands of paged attention, as its f32 kernels see them. The pools are `PoolLayout::kPanels`.
#pragma once

#include <optional>

#include "backends/cpu/gemm/operands.h"
#include "backends/cpu/loop/slab.h"
#include "loop/paged_attention.h"

namespace temper::cpu {

/// Thread-safe between calls of `begin_run`. Each `scratch` has `scratch_elements()`.
class PagedOperands {
 public:
  PagedOperands(const Host& host, const PagedAttentionProblem& problem, const Bindings& bindings);

  const int64_t tokens;
  const int64_t heads;
  const int64_t kv_heads;
  const int64_t key_size;
  const int64_t value_size;
  const int64_t sequences;
  const int64_t table_width;

  int64_t scratch_elements() const { return PagedAttention::kBlockTokens * std::max(key_size, value_size); }

  /// Copies a pool whose output is elsewhere.
  void begin_run(const Arguments& arguments);

  const std::int32_t* table_row(int64_t sequence) const { return table_ + sequence * table_width; }
  /// The queries of `count` heads of a token, rotated.
  void read_queries(int64_t token, int64_t first_head, int64_t count, float* to, float* scratch) const;
  std::optional<float> sink(int64_t head) const;

  // A block's number is clamped into the pools.
  /// Writes a token's key, rotated, and its value to a row of a block.
  void append(int64_t token, int64_t kv_head, int64_t block, int64_t row, float* scratch) const;
  const std::byte* keys(int64_t block, int64_t kv_head) const { return panel(key_pool_, key_size, block, kv_head); }
  const std::byte* values(int64_t block, int64_t kv_head) const {
    return panel(value_pool_, value_size, block, kv_head);
  }
  /// The first `count` elements of such a panel, in place or in `scratch`.
  const float* as_floats(const std::byte* panel, int64_t count, float* scratch) const;

  void write_result(int64_t token, int64_t head, const float* from) const;

 private:
  struct Source {
    BoundView view;
    Converter widen;
    int64_t element_bytes = 0;
    const std::byte* data = nullptr;

    const std::byte* at(int64_t row, int64_t head = 0) const {
      return data + (row * view.strides[0] + head * view.stride_from_end(std::min(2, view.rank()))) * element_bytes;
    }
  };

  void check_key(const float* key) const;
  std::byte* panel(std::byte* pool, int64_t size, int64_t block, int64_t kv_head) const;
  void read_rotated(const Source& source, int64_t token, int64_t first_head, int64_t count, float* to,
                    float* scratch) const;

  PagedAttention op_;
  std::optional<int> overflow_check_;
  std::uint64_t* status_ = nullptr;
  std::vector<Source> sources_;  // In the operator's order.
  int64_t block_count_;
  int64_t element_bytes_;
  Converter narrow_;
  const std::int32_t* table_ = nullptr;
  std::byte* result_ = nullptr;
  std::byte* key_pool_ = nullptr;
  std::byte* value_pool_ = nullptr;
};

}  // namespace temper::cpu
