// Which blocks of a paged KV cache each sequence holds. A run is planned first, and changes nothing until it is
// committed.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "temper/engine.h"

namespace temper {

class SequenceTable {
 public:
  /// The context's own sequence, which is always open.
  static constexpr int64_t kOwn = 0;

  struct Sequence {
    int64_t length = 0;
    std::vector<std::int32_t> blocks;
  };

  int64_t open();
  void free(int64_t id);
  void truncate(int64_t id, int64_t length);
  /// Throws unless it is open.
  const Sequence& at(int64_t id) const;

  int64_t used_blocks() const { return next_block_ - std::ssize(freed_); }
  /// No block from this one on is in use.
  int64_t block_limit() const { return used_blocks() == 0 ? 0 : next_block_; }

  /// Checks the batch, and gives how many blocks it needs beyond those that its sequences hold.
  int64_t blocks_needed(std::span<const SequenceChunk> batch) const;
  /// The size of the table's second axis. It changes seldom, since each change binds the kernels anew.
  int64_t table_width(std::span<const SequenceChunk> batch) const;
  /// Fills in the table that `PagedAttention` takes, with the blocks that `commit` will hand out.
  void plan(std::span<const SequenceChunk> batch, std::span<std::int32_t> table);
  /// After `plan` of the same batch. It cannot fail.
  void commit(std::span<const SequenceChunk> batch);

 private:
  /// Blocks that were freed come first, so that a pool touches as few pages as it can.
  std::int32_t free_block(int64_t index) const;

  std::map<int64_t, Sequence> sequences_ = {{kOwn, {}}};
  int64_t last_id_ = kOwn;
  std::vector<std::int32_t> freed_;
  int64_t next_block_ = 0;  // This one and those after it are free too.
};

}  // namespace temper
