// The lengths of the sequences are data, so each run cuts its work into tasks anew. A task is a tile of queries, or
// for a tile that would keep the other threads waiting, some of its spans of keys (split-KV).
#include "backends/cpu/paged/paged_attention_tactic.h"

#include <algorithm>

#include "backends/cpu/paged/query_tile.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

class PagedAttentionLaunch final : public HostLaunch {
 public:
  PagedAttentionLaunch(const Host& host, const PagedAttentionProblem& problem, const Bindings& bindings)
      : host_(host),
        operands_(host, problem, bindings),
        attention_(host, operands_, problem.op.scores),
        tile_tokens_(std::clamp<int64_t>(kTileRows / attention_.group(), 1, std::max<int64_t>(operands_.tokens, 1))),
        capacity_((operands_.table_width - PagedAttention::kFirstBlock) * PagedAttention::kBlockTokens) {
    const int64_t rows = tile_tokens_ * attention_.group();
    const int threads = host.threads();
    queries_ = workspace_.add<float>(rows * operands_.key_size, threads);
    weights_ = workspace_.add<float>(rows * TileAttention::kWeightStride, threads);
    panel_ = workspace_.add<float>(operands_.scratch_elements(), threads);
    span_ = add_rows(rows, threads);
    merged_ = add_rows(rows, threads);

    const int64_t spans = ceil_div(capacity_, kSpanKeys);
    const int64_t split_tokens = std::min({operands_.tokens, operands_.sequences + tile_tokens_, kMostSplitTokens});
    split_capacity_ = threads == 1 || spans == 1 ? 0 : checked_mul(split_tokens * operands_.heads, spans);
    split_ = add_rows(split_capacity_, 1);
    tiles_.reserve((operands_.tokens / tile_tokens_ + operands_.sequences) * operands_.kv_heads);
    tasks_.reserve(tiles_.capacity() + int64_t{2} * kTasksPerThread * threads);
    split_tiles_.reserve(int64_t{kTasksPerThread} * threads);
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    operands_.begin_run(arguments);
    void* const workspace = arguments.workspace;
    cut_into_tiles(workspace);
    cut_into_tasks();
    // A tile reads the new rows of the tiles before it. Where there are none, the task that reads them writes them.
    if (has_long_chunk_) {
      host_.pool.run(std::ssize(tiles_), [&](int64_t index, int thread) {
        if (!tiles_[index].appends) append(tiles_[index].queries, scratch_of(workspace, thread));
      });
    }
    host_.pool.run(std::ssize(tasks_), [&](int64_t index, int thread) { run_task(tasks_[index], workspace, thread); });
    for (const Tile* tile : split_tiles_) finish_split(*tile, workspace);
  }

 private:
  // Eight register tiles, over which loading a panel from L2 costs little.
  static constexpr int64_t kTileRows = 48;
  static constexpr int kTasksPerThread = 4;
  static constexpr int64_t kMostSplitTokens = 64;
  static constexpr int64_t kWhole = -1;

  struct RowsRegion {
    Region softmaxes;
    Region sums;
  };
  struct Tile {
    QueryTile queries;
    bool appends = false;              ///< Whether its last task writes its new rows.
    int64_t first_split_row = kWhole;  ///< Where the results of its spans are kept, if it is split.
  };
  struct Task {
    const Tile* tile = nullptr;
    int64_t first_span = 0;
    int64_t end_span = 0;
  };

  RowsRegion add_rows(int64_t rows, int64_t copies) {
    return {workspace_.add<PartialSoftmax>(rows, copies),
            workspace_.add<float>(checked_mul(rows, operands_.value_size), copies)};
  }
  static SoftmaxRows rows_in(const RowsRegion& region, void* workspace, int thread) {
    return {region.softmaxes.in<PartialSoftmax>(workspace, thread), region.sums.in<float>(workspace, thread)};
  }
  TileScratch scratch_of(void* workspace, int thread) const {
    return {queries_.in<float>(workspace, thread), weights_.in<float>(workspace, thread),
            panel_.in<float>(workspace, thread)};
  }
  SoftmaxRows split_rows(const Tile& tile, int64_t span, void* workspace) const {
    const int64_t row =
        tile.first_split_row + (span - attention_.first_span(tile.queries)) * attention_.rows(tile.queries);
    const SoftmaxRows all = rows_in(split_, workspace, 0);
    return {all.softmaxes + row, all.sums + row * operands_.value_size};
  }

  // Whatever the table holds, each token is in one sequence, at a position for which its row has a block.
  void cut_into_tiles(void* workspace) {
    tiles_.clear();
    has_long_chunk_ = false;
    for (int64_t sequence = 0, first = 0; sequence < operands_.sequences; ++sequence) {
      const std::int32_t* row = operands_.table_row(sequence);
      const int64_t end = sequence + 1 == operands_.sequences
                              ? operands_.tokens
                              : std::clamp<int64_t>(row[PagedAttention::kEnd], first, operands_.tokens);
      const int64_t count = end - first;
      if (count > capacity_) {
        write_zeros(first, end, workspace);
      } else {
        const int64_t length = std::clamp<int64_t>(row[PagedAttention::kLength], count, capacity_);
        add_tiles({row + PagedAttention::kFirstBlock, 0, first, length - count, count});
      }
      first = end;
    }
  }

  void add_tiles(const QueryTile& chunk) {
    const bool appends = chunk.tokens <= tile_tokens_ && (chunk.first_position % kSpanKeys) + chunk.tokens <= kSpanKeys;
    has_long_chunk_ |= !appends;
    for (int64_t kv_head = 0; kv_head < operands_.kv_heads; ++kv_head) {
      for (int64_t at = 0; at < chunk.tokens; at += tile_tokens_) {
        tiles_.push_back({{chunk.blocks, kv_head, chunk.first_token + at, chunk.first_position + at,
                           std::min(tile_tokens_, chunk.tokens - at)},
                          appends});
      }
    }
  }

  void write_zeros(int64_t first_token, int64_t end_token, void* workspace) const {
    float* const zeros = scratch_of(workspace, 0).panel;
    std::fill_n(zeros, operands_.value_size, 0.F);
    for (int64_t token = first_token; token < end_token; ++token)
      for (int64_t head = 0; head < operands_.heads; ++head) operands_.write_result(token, head, zeros);
  }

  int64_t span_count(const Tile& tile) const {
    return TileAttention::end_span(tile.queries) - attention_.first_span(tile.queries);
  }

  /// Fetching a key from memory takes about as long as multiplying it by six queries.
  int64_t cost_of(const Tile& tile) const { return span_count(tile) * (attention_.rows(tile.queries) + 6); }

  void cut_into_tasks() {
    tasks_.clear();
    split_tiles_.clear();
    int64_t total_cost = 0;
    for (const Tile& tile : tiles_) total_cost += cost_of(tile);
    const int64_t task_cost = ceil_div(total_cost, int64_t{kTasksPerThread} * host_.threads());
    int64_t used_rows = 0;
    for (Tile& tile : tiles_) {
      Partition spans{span_count(tile), std::min(span_count(tile), ceil_div(cost_of(tile), task_cost))};
      const int64_t rows = spans.count * attention_.rows(tile.queries);
      if (used_rows + rows > split_capacity_) spans.parts = 1;
      if (spans.parts > 1) {
        tile.first_split_row = std::exchange(used_rows, used_rows + rows);
        split_tiles_.push_back(&tile);
      }
      const int64_t first = attention_.first_span(tile.queries);
      for (int64_t part = 0; part < spans.parts; ++part)
        tasks_.push_back({&tile, first + spans.begin(part), first + spans.end(part)});
    }
  }

  void append(const QueryTile& tile, const TileScratch& scratch) const {
    for (int64_t token = 0; token < tile.tokens; ++token) {
      const int64_t position = tile.first_position + token;
      operands_.append(tile.first_token + token, tile.kv_head, tile.blocks[position / PagedAttention::kBlockTokens],
                       position % PagedAttention::kBlockTokens, scratch.panel);
    }
  }

  void run_task(const Task& task, void* workspace, int thread) const {
    const QueryTile& queries = task.tile->queries;
    const TileScratch scratch = scratch_of(workspace, thread);
    if (task.tile->appends && task.end_span == TileAttention::end_span(queries)) append(queries, scratch);
    attention_.read_queries(queries, scratch);
    const bool is_whole = task.tile->first_split_row == kWhole;
    const SoftmaxRows merged = rows_in(merged_, workspace, thread);
    if (is_whole) attention_.begin(queries, merged);
    for (int64_t span = task.first_span; span < task.end_span; ++span) {
      poll_interruption();
      const SoftmaxRows part = is_whole ? rows_in(span_, workspace, thread) : split_rows(*task.tile, span, workspace);
      attention_.attend(queries, span, scratch, part);
      if (is_whole) attention_.merge(queries, part, merged);
    }
    if (is_whole) attention_.finish(queries, merged);
  }

  void finish_split(const Tile& tile, void* workspace) const {
    const SoftmaxRows merged = rows_in(merged_, workspace, 0);
    attention_.begin(tile.queries, merged);
    for (int64_t span = attention_.first_span(tile.queries); span < TileAttention::end_span(tile.queries); ++span)
      attention_.merge(tile.queries, split_rows(tile, span, workspace), merged);
    attention_.finish(tile.queries, merged);
  }

  const Host& host_;
  PagedOperands operands_;
  TileAttention attention_;
  int64_t tile_tokens_;
  int64_t capacity_;            // The tokens for which a row of the table has blocks.
  int64_t split_capacity_ = 0;  // In rows.
  Region queries_;
  Region weights_;
  Region panel_;
  RowsRegion span_;
  RowsRegion merged_;
  RowsRegion split_;
  // Of the current run.
  std::vector<Tile> tiles_;
  std::vector<Task> tasks_;
  std::vector<const Tile*> split_tiles_;
  bool has_long_chunk_ = false;
};

class PagedAttentionKernel final : public Kernel {
 public:
  PagedAttentionKernel(const Host& host, PagedAttentionProblem problem) : host_(host), problem_(std::move(problem)) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<PagedAttentionLaunch>(host_, problem_, bindings);
  }

 private:
  const Host& host_;
  PagedAttentionProblem problem_;
};

class PagedAttentionTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "paged_attention"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const std::optional<PagedAttentionProblem> paged = as_paged_attention(problem);
    if (!paged) return {};
    if (paged->op.layout != PoolLayout::kPanels) return Proposal::decline("it needs pools of panels");
    constexpr double kBytesPerUs = 10'000;
    return {{{"", static_cast<double>(size_bytes(problem.outputs[1]).evaluate(context.typical)) * 2 / kBytesPerUs}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& /*context*/,
                                  CodeCache& /*code*/) const override {
    std::optional<PagedAttentionProblem> paged = as_paged_attention(problem);
    TEMPER_CHECK(paged.has_value());
    return std::make_unique<PagedAttentionKernel>(host_, std::move(*paged));
  }
};

}  // namespace

std::unique_ptr<Tactic> make_paged_attention_tactic(const Host& host) {
  return std::make_unique<PagedAttentionTactic>(host);
}

}  // namespace temper::cpu
