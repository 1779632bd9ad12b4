// How the kernels in `device/paged/` are specialised for one paged attention, and how they share its keys.
#pragma once

#include <algorithm>
#include <string>

#include "backends/cuda/function.h"
#include "loop/paged_attention.h"

namespace temper::cuda {

class PagedLayout {
 public:
  /// What fits in shared memory. `lower_paged_attention` decomposes wider ones.
  static constexpr int64_t kWidestHead = 1024;

  /// Both arguments outlive it.
  PagedLayout(const GpuInfo& gpu, const PagedAttentionProblem& problem);

  enum class Stage : std::uint8_t { kDecode, kCombine, kAppend, kPrompt };
  std::string source(Stage stage) const;

  /// How the sequences that have one new token are cut into thread blocks. It changes no result.
  struct Split {
    int most_parts = 1;
    int splits = 1;
    bool is_cluster = false;

    bool needs_combining() const { return splits > 1 && !is_cluster; }
  };
  /// `capacity` is the number of keys for which a row of the table has blocks.
  Split split(int64_t sequences, int64_t capacity) const;
  int64_t partials_bytes(int64_t sequences, const Split& split) const;
  LaunchShape shape(Stage stage, int64_t tokens, int64_t sequences, const Split& split) const;

 private:
  std::string definitions() const;
  /// The thread blocks that one token's heads take.
  int64_t head_tiles() const { return kv_heads_ * ceil_div(heads_ / kv_heads_, block_heads_); }
  int prompt_keys() const { return std::max(key_size_, value_size_) <= 128 ? 64 : 32; }
  int mma_tile_keys() const { return key_size_ + value_size_ <= 128 ? 32 : 16; }
  /// Of so many keys and values in shared memory.
  int tile_bytes(int64_t keys) const;
  int shared_parts() const;
  /// Wide heads need more shared memory for that than some GPUs have.
  bool decodes_by_mma() const;

  const GpuInfo& gpu_;
  const PagedAttentionProblem& problem_;
  DType dtype_;
  int64_t heads_;
  int64_t kv_heads_;
  int64_t key_size_;
  int64_t value_size_;
  bool uses_mma_;
  int64_t block_heads_;
};

}  // namespace temper::cuda
