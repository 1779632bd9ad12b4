#include "runtime/kv_cache.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "passes/paged_caches.h"
#include "support/os/memory.h"

namespace temper {
namespace {

constexpr int64_t kTokensInBlock = PagedAttention::kBlockTokens;
constexpr int64_t kHugePageBytes = int64_t{2} << 20;

bool has_sizes(const Tensor& tensor, int64_t rows, int64_t columns) {
  return tensor.rank() == 2 && tensor.shape()[0] == rows && tensor.shape()[1] == columns;
}

/// Each new width costs a GPU milliseconds, to bind kernels and capture graphs, whereas unused columns cost it nothing.
int64_t table_width_on(const Device& device, int64_t least) {
  if (device.location().is_host()) return least;
  constexpr std::uint64_t kFewestColumns = 32;
  const auto columns = static_cast<std::uint64_t>(least - PagedAttention::kFirstBlock);
  return PagedAttention::kFirstBlock + static_cast<int64_t>(std::bit_ceil(std::max(columns, kFewestColumns)));
}

}  // namespace

KvCache::KvCache(const Graph& graph, const States& states, Device& device, std::function<Stream&()> idle_stream)
    : device_(device), idle_stream_(std::move(idle_stream)) {
  const int table = states.unpaged_count();
  has_other_states_ = table > 0;
  tokens_ = graph.type(states.output(graph, table).value).dim(0);
  const PagedAttention op{.layout = pool_layout_on(device.location())};
  for (int slot = table + 1; slot < states.count(); ++slot) {
    const Port& port = states.input(graph, slot);
    TensorType block = graph.type(port.value);
    block.shape[0] = 1;
    const bool has_keys = states.slots[slot].kind == StateSlot::Kind::kKeyPool;
    pools_.push_back({port.name, block.dtype, static_sizes(block.shape).value(),
                      op.pool_order(has_keys ? PagedAttention::kKeyPool : PagedAttention::kValuePool),
                      size_bytes(block).value()});
  }
}

// ---- The pools

KvCacheUsage KvCache::usage() const {
  KvCacheUsage usage{
      .block_tokens = kTokensInBlock, .blocks = block_count_, .free_blocks = block_count_ - sequences_.used_blocks()};
  for (const Pool& pool : pools_) usage.block_bytes += pool.block_bytes;
  return usage;
}

void KvCache::reserve(int64_t tokens) {
  constexpr int64_t kMostTokens = kTokensInBlock * INT32_MAX;
  if (tokens < 1 || tokens > kMostTokens)
    fail(Code::kInvalidArgument, "a KV cache holds 1 to {} tokens, not {}", kMostTokens, tokens);
  const int64_t block_count = ceil_div(tokens, kTokensInBlock);
  if (block_count < sequences_.block_limit())
    fail(Code::kInvalidArgument, "the KV cache cannot shrink below {} tokens until its sequences are freed",
         sequences_.block_limit() * kTokensInBlock);
  resize(block_count);
  is_reserved_ = true;
}

int64_t KvCache::capacity_with(int64_t needed) const {
  const int64_t free_blocks = block_count_ - sequences_.used_blocks();
  if (needed <= free_blocks && block_count_ > 0) return block_count_;
  if (is_reserved_)
    fail(Code::kOutOfMemory,
         "the KV cache is full: this needs {} more of its {} blocks of {} tokens, but {} are free\n"
         "note: free a sequence, or reserve a larger cache",
         needed, block_count_, kTokensInBlock, free_blocks);
  constexpr int64_t kFewestBlocks = 4;
  return std::max({kFewestBlocks, sequences_.used_blocks() + needed, block_count_ + block_count_ / 2});
}

// All the new pools are allocated first, so that running out of memory changes nothing.
void KvCache::resize(int64_t block_count) {
  if (block_count == block_count_) return;
  std::vector<Tensor> resized;
  for (const Pool& pool : pools_) {
    const int64_t size_bytes = checked_mul(block_count, pool.block_bytes);
    const Memory memory = at_place([] { return "the KV cache"; }, [&] { return device_.allocate(size_bytes); });
    // With huge pages, the first token would take one in each of a model's dozens of pools.
    char* const start = static_cast<char*>(memory.get());
    if (device_.location().is_host() && size_bytes >= kHugePageBytes) os::avoid_huge_pages(start, start + size_bytes);
    resized.push_back(
        Tensor::view(pool.dtype, pool.shape_of(block_count), memory.get(), device_.location(), {}, memory));
  }
  Stream& stream = idle_stream_();
  for (size_t i = 0; i < pools_.size() && sequences_.block_limit() > 0; ++i)
    stream.copy(resized[i].data(), pools_[i].block(0), sequences_.block_limit() * pools_[i].block_bytes);
  stream.synchronize();
  for (size_t i = 0; i < pools_.size(); ++i) pools_[i].blocks = std::move(resized[i]);
  block_count_ = block_count;
}

// ---- Runs

void KvCache::set_batch(std::span<const SequenceChunk> batch) {
  if (has_other_states_ && !batch.empty())
    fail(Code::kUnsupported, "the engine has states beside its paged KV cache, so a context holds only one sequence");
  std::set<int64_t> seen;
  for (const SequenceChunk& chunk : batch) {
    sequences_.at(chunk.sequence);
    if (!seen.insert(chunk.sequence).second)
      fail(Code::kInvalidArgument, "sequence {} is in the batch twice", chunk.sequence);
    if (chunk.tokens < 1 || chunk.tokens > INT32_MAX)
      fail(Code::kInvalidArgument, "sequence {} is given {} tokens, but a run takes 1 to {}", chunk.sequence,
           chunk.tokens, INT32_MAX);
  }
  batch_.assign(batch.begin(), batch.end());
}

void KvCache::set_token_count(const Bindings& sizes) {
  own_.tokens = tokens_.evaluate(sizes);
  if (own_.tokens < 0 || own_.tokens > INT32_MAX)
    fail(Code::kInvalidArgument, "these inputs have {} tokens, but a run takes 0 to {}", own_.tokens, INT32_MAX);
}

void KvCache::plan(std::span<const SequenceChunk> batch) {
  resize(capacity_with(sequences_.blocks_needed(batch)));
  const int64_t width = table_width_on(device_, sequences_.table_width(batch));
  if (!has_sizes(table_, std::ssize(batch), width)) table_ = Tensor::empty(DType::kI32, {std::ssize(batch), width});
  sequences_.plan(batch, {static_cast<std::int32_t*>(table_.data()), static_cast<size_t>(table_.element_count())});
}

void KvCache::add_shapes(const Bindings& sizes, std::vector<Ints>& input_shapes) {
  set_token_count(sizes);
  input_shapes.push_back({std::ssize(next_batch()), table_width_on(device_, sequences_.table_width(next_batch()))});
  for (const Pool& pool : pools_) input_shapes.push_back(pool.shape_of(std::max<int64_t>(block_count_, 1)));
}

int64_t KvCache::next_size_bytes() const {
  const int64_t blocks = is_reserved_ ? block_count_ : capacity_with(sequences_.blocks_needed(next_batch()));
  return checked_mul(blocks, usage().block_bytes);
}

void KvCache::lend(const Bindings& sizes, std::span<Tensor> inputs, std::span<std::optional<Tensor>> outputs) {
  set_token_count(sizes);
  int64_t batch_tokens = 0;
  for (const SequenceChunk& chunk : next_batch()) batch_tokens += chunk.tokens;
  if (batch_tokens != own_.tokens)
    fail(Code::kInvalidArgument, "the inputs have {} tokens, but the sequences of the batch are given {}", own_.tokens,
         batch_tokens);
  plan(next_batch());

  inputs = inputs.last(1 + pools_.size());
  outputs = outputs.last(1 + pools_.size());
  if (!has_sizes(table_output_, own_.tokens, 0))
    table_output_ = Tensor::view(DType::kI32, {own_.tokens, 0}, nullptr, device_.location());
  inputs[0] = table_;
  outputs[0] = table_output_;
  for (size_t i = 0; i < pools_.size(); ++i) outputs[1 + i] = inputs[1 + i] = pools_[i].blocks;
}

// ---- Reading and writing

void KvCache::read(TensorMap& states) {
  const SequenceTable::Sequence& own = sequences_.at(SequenceTable::kOwn);
  for (const Pool& pool : pools_) {
    const Tensor stored = Tensor::empty(pool.dtype, permute(pool.shape_of(std::ssize(own.blocks)), pool.order));
    auto* next = static_cast<std::byte*>(stored.data());
    for (const std::int32_t block : own.blocks) {
      idle_stream_().download(next, pool.block(block), pool.block_bytes);
      next += pool.block_bytes;
    }
    const Tensor rows = stored.permuted(inverse_order(pool.order)).dense();
    states[pool.name] = Tensor::view(pool.dtype, {own.length, pool.block_shape[2], pool.block_shape[3]}, rows.data(),
                                     {}, {}, rows.owner());
  }
}

void KvCache::write(const TensorMap& states) {
  const SequenceChunk whole{SequenceTable::kOwn, states.at(pools_[0].name).shape()[0]};
  const int64_t block_count = ceil_div(whole.tokens, kTokensInBlock);
  std::vector<Tensor> stored;
  for (const Pool& pool : pools_) {
    const Tensor rows = states.at(pool.name).dense();
    if (rows.shape()[0] != whole.tokens)
      fail(Code::kInvalidArgument, "the state {} has length {}, but others have {}", quote(pool.name), rows.shape()[0],
           whole.tokens);
    const Tensor padded = Tensor::zeros(pool.dtype, pool.shape_of(block_count));
    if (whole.tokens > 0) std::memcpy(padded.data(), rows.data(), rows.size_bytes());
    stored.push_back(padded.permuted(pool.order).dense());
  }
  const SequenceTable::Sequence& own = sequences_.at(SequenceTable::kOwn);
  resize(capacity_with(block_count - std::ssize(own.blocks)));
  sequences_.truncate(SequenceTable::kOwn, 0);
  plan({&whole, 1});
  sequences_.commit({&whole, 1});
  for (size_t i = 0; i < pools_.size(); ++i) {
    const auto* next = static_cast<const std::byte*>(stored[i].data());
    for (const std::int32_t block : own.blocks) {
      idle_stream_().upload(pools_[i].block(block), next, pools_[i].block_bytes);
      next += pools_[i].block_bytes;
    }
  }
  idle_stream_().synchronize();
}

}  // namespace temper
