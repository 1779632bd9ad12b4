// Flash attention: a task takes some panels of queries through the keys a block at a time, with an online softmax.
//
// Both GEMMs are transposed, so that queries lie along the lanes: scores' = K Q', and sums' += V' weights'. The weights
// then come out as the panel that the second GEMM needs, and a head of any size fills the vectors.
//
// Blocks on which the mask is low wait for a second sweep, when the largest scores elsewhere are known. One is skipped
// if no score of its could get a weight and its values are finite, so skipping changes no result.
#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/attention/attention_launches.h"
#include "backends/cpu/attention/block_extremes.h"
#include "backends/cpu/attention/block_products.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

constexpr float kLowMask = -100;

class FlashLaunch final : public HostLaunch {
 public:
  FlashLaunch(const Host& host, AttentionOperands operands, Factors factors)
      : host_(host),
        in_(std::move(operands)),
        uses_tiles_(factors == Factors::kBF16Tiles),
        key_blocks_(cut_keys()),
        chunks_(cut_queries()),
        products_(host, in_, factors, key_blocks_.largest(), width_, workspace_) {
    const int64_t keys = round_up(key_blocks_.largest(), std::max<int64_t>(gemm_.lanes, ScoreBlock::kKeyMultiple));
    const int64_t head_size = round_up(std::max(depth_, value_size_), gemm_.lanes);
    const auto add = [&](int64_t rows, int64_t columns) {
      return workspace_.add<float>(checked_mul(rows, columns), host.threads());
    };
    panels_ = add(chunks_.largest(), panel_elements());
    staging_ = add(std::max(keys, width_), std::max(head_size, width_));
    if (!in_.mask) return;
    mask_.emplace(BoundMask{{host, *in_.mask, width_, key_blocks_, workspace_}, add(keys, width_)});
    if (in_.keep) keep_.emplace(BoundMask{{host, *in_.keep, width_, key_blocks_, workspace_}, add(keys, width_)});
    key_extremes_.emplace(host, in_.k, keys, Partition{depth_, 1}, workspace_);
    value_extremes_.emplace(host, in_.v, keys, Partition{value_size_, 1}, workspace_);
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    if (mask_) mask_->extremes.find(arguments);
    if (keep_) keep_->extremes.find(arguments);
    const bool has_low_blocks = mask_ && mask_->extremes.has_block_below(arguments.workspace, kLowMask);
    if (has_low_blocks) {
      key_extremes_->find(arguments);
      value_extremes_->find(arguments);
    }
    host_.pool.run(in_.batch * in_.heads * chunks_.parts, [&](int64_t index, int thread) {
      // Under a causal mask the last queries have the most keys, so they go first.
      const int64_t chunk = chunks_.parts - 1 - index % chunks_.parts;
      const Task task{arguments, thread, index / chunks_.parts, chunks_.begin(chunk), chunks_.end(chunk)};
      for (int64_t panel = task.first_panel; panel < task.end_panel; ++panel) open(task, panel_at(task, panel));
      sweep(task, [&](const Panel& panel, int64_t block) { return !is_low(task, panel, block); });
      if (has_low_blocks) {
        const double bound = score_bound(task);
        sweep(task, [&](const Panel& panel, int64_t block) {
          return is_low(task, panel, block) && !is_hidden(task, panel, block, bound);
        });
      }
      for (int64_t panel = task.first_panel; panel < task.end_panel; ++panel) close(task, panel_at(task, panel));
    });
  }

 private:
  struct BoundMask {
    BlockExtremes extremes;
    Region panel;
  };
  struct Task {
    const Arguments& arguments;
    int thread;
    int64_t head;
    int64_t first_panel;
    int64_t end_panel;

    float* in(const Region& region) const { return region.in<float>(arguments.workspace, thread); }
  };
  /// Some queries, and their state as `ScoreBlock` describes it.
  struct Panel {
    int64_t index;
    int64_t first_query;
    int64_t queries;
    int64_t width;
    float* largest;
    float* totals;
    float* sums;
    float* q;
  };

  int64_t panel_elements() const { return width_ * (2 + value_size_ + depth_ + products_.extra_query_rows()); }
  /// How many rows of keys and values, or of queries and sums, fill a quarter of L2.
  int64_t rows_in_cache() const { return host_.level2_bytes / 4 / int64_t{sizeof(float)} / (depth_ + value_size_); }

  // A block's scores stay in L1. Under a mask, blocks are short so that more of them are hidden. AMX
  // comes with a larger L1, and needs long blocks to hide the loading and storing of the sums.
  Partition cut_keys() const {
    constexpr int64_t kShortest = 96;
    constexpr int64_t kScoreElements = 3072;
    if (uses_tiles_) return Partition::at_most(in_.keys(), 2 * kScoreElements / width_);
    const int64_t longest = in_.mask ? kShortest : std::min(kScoreElements / width_, rows_in_cache());
    return Partition::at_most(in_.keys(), std::max(kShortest, longest));
  }

  // Each task copies all keys and values, which takes as long as 6 queries do.
  Partition cut_queries() const {
    constexpr int64_t kManyQueries = 384;
    constexpr int64_t kFewQueries = 64;
    const int64_t panels = ceil_div(in_.queries(), width_);
    const int64_t heads = in_.batch * in_.heads;
    const int64_t least = Partition::at_most(panels, std::max(kManyQueries, rows_in_cache()) / width_).parts;
    if (host_.threads() == 1) return {panels, least};
    const int64_t for_balance = std::min(ceil_div(6 * int64_t{host_.threads()}, heads), in_.queries() / kFewQueries);
    return {panels, std::min(panels, std::max({least, for_balance, ceil_div(host_.threads(), heads)}))};
  }

  Panel panel_at(const Task& task, int64_t index) const {
    const int64_t queries = std::min(width_, in_.queries() - index * width_);
    float* const state = task.in(panels_) + (index - task.first_panel) * panel_elements();
    return {index,
            index * width_,
            queries,
            round_up(queries, gemm_.lanes),
            state,
            state + width_,
            state + 2 * width_,
            state + (2 + value_size_) * width_};
  }

  /// Writes the transpose, with rows that are padded to whole vectors.
  Rows transpose(const Rows& rows, int64_t columns, float* to) const {
    const int64_t stride = round_up(rows.count, gemm_.lanes);
    softmax_.transpose(rows, columns, to, stride);
    return {columns, to, stride};
  }

  void open(const Task& task, const Panel& panel) const {
    transpose(in_.q.read(task.arguments, in_.q.matrix_of(task.head), {panel.first_query, panel.queries, 0, depth_},
                         task.in(staging_)),
              depth_, panel.q);
    products_.prepare_queries(panel.q, panel.width);
    std::fill_n(panel.largest, panel.width, -INFINITY);
    std::fill_n(panel.totals, panel.width, 0.F);
  }

  void close(const Task& task, const Panel& panel) const {
    for (float& total : std::span(panel.totals, panel.width)) total = in_.factor_for(total == 0 ? 0 : 1 / total);
    softmax_.normalise(panel.sums, value_size_, panel.width, panel.totals);
    in_.store(task.arguments, task.head, panel.first_query,
              transpose({value_size_, panel.sums, panel.width}, panel.queries, task.in(staging_)));
  }

  /// Takes the panels through the blocks for which `is_wanted(panel, block)`.
  template <class IsWanted>
  void sweep(const Task& task, const IsWanted& is_wanted) const {
    for (int64_t block = 0; block < key_blocks_.parts; ++block) {
      poll_interruption();
      const int64_t first_key = key_blocks_.begin(block);
      const int64_t keys = key_blocks_.size(block);
      bool is_loaded = false;
      std::optional<Tiles> tiles;
      if (uses_tiles_) tiles.emplace(*host_.tiles);
      for (int64_t index = task.first_panel; index < task.end_panel; ++index) {
        const Panel panel = panel_at(task, index);
        const int64_t seen = std::min(keys, in_.last_key_of(panel.first_query + panel.queries - 1) + 1 - first_key);
        if (seen <= 0 || !is_wanted(panel, block)) continue;
        if (!std::exchange(is_loaded, true))
          products_.load_block(task.arguments, task.thread, task.head, first_key, keys);
        attend(task, panel, block, seen, tiles);
      }
    }
  }

  /// The block of a mask as a panel, or null if all its elements are `neutral`.
  const float* mask_panel(const Task& task, const HeadMatrices& matrices, const BoundMask& mask, float neutral,
                          const Panel& panel, int64_t block, int64_t keys) const {
    const Extremes extremes = mask.extremes.at(task.arguments.workspace, task.head, panel.index, block);
    if (extremes.least == neutral && extremes.greatest == neutral) return nullptr;
    const Rows rows =
        matrices.read(task.arguments, matrices.matrix_of(task.head),
                      {panel.first_query, panel.queries, key_blocks_.begin(block), keys}, task.in(staging_));
    return transpose(rows, keys, task.in(mask.panel)).first;
  }

  void attend(const Task& task, const Panel& panel, int64_t block, int64_t keys, std::optional<Tiles>& tiles) const {
    // While no query has any weight, the sums are not worth keeping, and may not even be written.
    const bool has_sums = std::any_of(panel.totals, panel.totals + panel.queries, [](float x) { return x != 0; });
    products_.attend(task.arguments.workspace, task.thread, panel.q,
                     {.keys = keys,
                      .width = panel.width,
                      .scale = static_cast<float>(in_.op.scale),
                      .mask = mask_ ? mask_panel(task, *in_.mask, *mask_, 0, panel, block, keys) : nullptr,
                      .keep = keep_ ? mask_panel(task, *in_.keep, *keep_, 1, panel, block, keys) : nullptr,
                      .diagonal = in_.last_key_of(panel.first_query) - key_blocks_.begin(block),
                      .largest = panel.largest,
                      .totals = panel.totals,
                      .sums = panel.sums,
                      .sum_rows = has_sums ? value_size_ : 0},
                     tiles);
  }

  float greatest_mask(const Task& task, const Panel& panel, int64_t block) const {
    return mask_->extremes.at(task.arguments.workspace, task.head, panel.index, block).greatest;
  }

  bool is_low(const Task& task, const Panel& panel, int64_t block) const {
    return mask_ && greatest_mask(task, panel, block) < kLowMask;
  }

  /// No score of the task is larger before it is masked. It is not finite if a query, a key or a value is not.
  double score_bound(const Task& task) const {
    if (!std::isfinite(value_extremes_->magnitude(task.arguments.workspace, task.head))) return NAN;
    double queries = 0;
    for (int64_t index = task.first_panel; index < task.end_panel; ++index) {
      const Panel panel = panel_at(task, index);
      const double magnitude = magnitude_of(softmax_.extremes({1, panel.q}, depth_ * panel.width));
      if (std::isnan(magnitude)) return NAN;
      queries = std::max(queries, magnitude);
    }
    return std::abs(in_.op.scale) * static_cast<double>(depth_) * queries *
           key_extremes_->magnitude(task.arguments.workspace, task.head);
  }

  bool is_hidden(const Task& task, const Panel& panel, int64_t block, double score_bound) const {
    constexpr double kAllowingForRounding = 0.999;
    const double greatest = kAllowingForRounding * greatest_mask(task, panel, block) + score_bound;
    return greatest == -INFINITY || std::all_of(panel.largest, panel.largest + panel.queries,
                                                [&](float largest) { return greatest < largest + kLowMask; });
  }

  const Host& host_;
  const GemmKernels& gemm_ = gemm_kernels(host_.instructions);
  const BlockSoftmaxKernels& softmax_ = block_softmax_kernels(host_.instructions);
  AttentionOperands in_;
  bool uses_tiles_;
  int64_t depth_ = in_.q.columns();
  int64_t value_size_ = in_.v.columns();
  int64_t width_ = uses_tiles_ ? kTileBlockSide : gemm_.panel_columns;
  Partition key_blocks_;
  Partition chunks_;  // Of panels.
  BlockProducts products_;
  Region panels_;
  Region staging_;
  std::optional<BoundMask> mask_;
  std::optional<BoundMask> keep_;
  std::optional<BlockExtremes> key_extremes_;
  std::optional<BlockExtremes> value_extremes_;
};

}  // namespace

std::unique_ptr<Launch> make_flash_attention(const Host& host, AttentionOperands operands, Factors factors) {
  return std::make_unique<FlashLaunch>(host, std::move(operands), factors);
}

}  // namespace temper::cpu
