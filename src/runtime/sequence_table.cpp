#include "runtime/sequence_table.h"

#include <algorithm>
#include <bit>

#include "ir/ops/paged_attention.h"
#include "passes/states.h"

namespace temper {
namespace {

int64_t blocks_for_length(int64_t length) { return ceil_div(length, PagedAttention::kBlockTokens); }

}  // namespace

int64_t SequenceTable::open() {
  sequences_.emplace(last_id_ + 1, Sequence());
  return ++last_id_;
}

const SequenceTable::Sequence& SequenceTable::at(int64_t id) const {
  const auto found = sequences_.find(id);
  if (found == sequences_.end())
    fail(Code::kInvalidArgument, "sequence {} {}", id,
         id > kOwn && id <= last_id_ ? "has been freed" : "was not opened in this context");
  return found->second;
}

void SequenceTable::truncate(int64_t id, int64_t length) {
  if (length < 0 || length > at(id).length)
    fail(Code::kInvalidArgument, "sequence {} has {} tokens, so it cannot be truncated to {}", id, at(id).length,
         length);
  Sequence& sequence = sequences_.at(id);
  freed_.insert(freed_.end(), sequence.blocks.rbegin(), sequence.blocks.rend() - blocks_for_length(length));
  sequence.blocks.resize(blocks_for_length(length));
  sequence.length = length;
  if (used_blocks() > 0) return;
  freed_.clear();
  next_block_ = 0;
}

void SequenceTable::free(int64_t id) {
  truncate(id, 0);
  if (id != kOwn) sequences_.erase(id);
}

int64_t SequenceTable::blocks_needed(std::span<const SequenceChunk> batch) const {
  int64_t needed = 0;
  for (const SequenceChunk& chunk : batch) {
    const Sequence& sequence = at(chunk.sequence);
    if (chunk.tokens > INT32_MAX - sequence.length)
      fail(Code::kInvalidArgument, "a sequence holds up to {} tokens, but {} are to follow {}", INT32_MAX, chunk.tokens,
           sequence.length);
    needed += blocks_for_length(sequence.length + chunk.tokens) - std::ssize(sequence.blocks);
  }
  return needed;
}

int64_t SequenceTable::table_width(std::span<const SequenceChunk> batch) const {
  int64_t longest = 0;
  for (const SequenceChunk& chunk : batch) longest = std::max(longest, at(chunk.sequence).length + chunk.tokens);
  return PagedAttention::kFirstBlock + blocks_for_length(capacity_for(longest));
}

std::int32_t SequenceTable::free_block(int64_t index) const {
  const int64_t freed_count = std::ssize(freed_);
  return index < freed_count ? freed_[freed_count - 1 - index]
                             : static_cast<std::int32_t>(next_block_ + index - freed_count);
}

void SequenceTable::plan(std::span<const SequenceChunk> batch, std::span<std::int32_t> table) {
  std::ranges::fill(table, 0);
  const size_t width = table.size() / batch.size();
  int64_t end = 0;
  int64_t taken = 0;
  for (const SequenceChunk& chunk : batch) {
    Sequence& sequence = sequences_.at(chunk.sequence);
    const int64_t length = sequence.length + chunk.tokens;
    end += chunk.tokens;
    table[PagedAttention::kEnd] = static_cast<std::int32_t>(end);
    table[PagedAttention::kLength] = static_cast<std::int32_t>(length);
    const std::span blocks = table.subspan(PagedAttention::kFirstBlock, blocks_for_length(length));
    std::ranges::copy(sequence.blocks, blocks.begin());
    for (std::int32_t& block : blocks.subspan(sequence.blocks.size())) block = free_block(taken++);
    sequence.blocks.reserve(std::bit_ceil(blocks.size()));
    table = table.subspan(width);
  }
}

void SequenceTable::commit(std::span<const SequenceChunk> batch) {
  int64_t taken = 0;
  for (const SequenceChunk& chunk : batch) {
    Sequence& sequence = sequences_.at(chunk.sequence);
    sequence.length += chunk.tokens;
    while (std::ssize(sequence.blocks) < blocks_for_length(sequence.length))
      sequence.blocks.push_back(free_block(taken++));
  }
  const int64_t reused = std::min<int64_t>(taken, std::ssize(freed_));
  freed_.erase(freed_.end() - reused, freed_.end());
  next_block_ += taken - reused;
}

}  // namespace temper
