#include "backends/cuda/kernels/attention_layout.h"

#include <algorithm>
#include <array>

#include "backends/cuda/kernels/tiling.h"
#include "backends/cuda/kernels/wgmma_text.h"

namespace temper::cuda {
namespace {

// wgmma reads rows in panels of this many elements.
constexpr int kPanel = 64;

constexpr int kMostSplits = 16;
// On an H200, the second kernel still makes 512 keys a microsecond slower, and 4,096 are three times as fast.
constexpr int64_t kFewestKeysToSplit = 768;
constexpr int kFewestSplits = 3;
constexpr int64_t kFewestSplitKeys = 128;
constexpr int kSplitMergeThreads = 64;

bool has_one_query_of_grouped_heads(const AttentionProblem& problem) {
  const Dim& heads = problem.q.shape[2];
  const Dim& key_heads = problem.k.shape[2];
  return problem.q.shape[1] == 1 && heads.is_constant() && key_heads.is_constant() && heads != key_heads;
}

/// With one query, the heads that share keys are the rows of one tile, and so share their loads too.
AttentionProblem with_heads_as_queries(AttentionProblem problem) {
  if (!has_one_query_of_grouped_heads(problem)) return problem;
  const Dim key_heads = problem.k.shape[2];
  const Dim group = floor_div(problem.q.shape[2], key_heads);
  const auto fold = [&](View& view, int query_axis, int head_axis) {
    view.shape[query_axis] = group;
    view.shape[head_axis] = key_heads;
    view.strides[query_axis] = view.strides[head_axis];
    view.strides[head_axis] = view.strides[head_axis] * group;
  };
  fold(problem.q, 1, 2);
  if (problem.mask) fold(*problem.mask, 2, 1);
  if (problem.keep) fold(*problem.keep, 2, 1);
  problem.op.causal = false;  // The last query sees every key.
  return problem;
}

}  // namespace

std::vector<AttentionLayout::Tiling> AttentionLayout::tilings(const AttentionProblem& problem,
                                                              const Bindings& typical) {
  const int64_t queries = with_heads_as_queries(problem).q.shape[1].evaluate(typical);
  const int64_t keys = problem.k.shape[1].evaluate(typical);
  constexpr std::array<Tiling, 14> kCrews = {{{1, 1, 1, 1},
                                              {1, 1, 4, 1},
                                              {1, 1, 8, 1},
                                              {2, 1, 2, 1},
                                              {2, 1, 4, 1},
                                              {4, 1, 1, 1},
                                              {8, 1, 1, 1},
                                              {4, 2, 1, 1},
                                              {4, 2, 2, 1},
                                              {4, 1, 1, 4},
                                              {4, 1, 2, 4},
                                              {4, 1, 4, 4},
                                              {8, 1, 1, 4},
                                              {16, 1, 1, 4}}};
  std::vector<Tiling> tilings;
  for (Tiling tiling : kCrews) {
    if (tiling.query_warps > 1 && int64_t{8} * tiling.query_warps * tiling.m_tiles >= queries) continue;
    for (const int warp_keys : {16, 32, 48, 64, 80, 112, 128, 208}) {
      if (warp_keys > 16 && int64_t{tiling.key_warps} * (warp_keys - 16) >= keys) continue;
      const int64_t steps = ceil_div(keys, int64_t{tiling.key_warps} * warp_keys);
      tiling.warp_keys = warp_keys;
      tiling.stages = static_cast<int>(std::clamp<int64_t>(steps, 1, 2));
      tilings.push_back(tiling);
      if (steps < 3 || steps > 5) continue;
      tiling.stages = static_cast<int>(steps);
      tilings.push_back(tiling);
    }
  }
  return tilings;
}

AttentionLayout::AttentionLayout(const GpuInfo& gpu, const AttentionProblem& problem, const Tiling& tiling,
                                 bool allow_tf32)
    : gpu_(gpu),
      problem_(with_heads_as_queries(problem)),
      has_heads_as_queries_(has_one_query_of_grouped_heads(problem)),
      tiling_(tiling),
      splits_floats_(problem.q.dtype == DType::kF32 && !allow_tf32),
      slices_(problem, uses_wgmma() || problem.q.shape[3].value() <= 256 ? 256 : 128),
      head_(round_up(problem.q.shape[3].value(), uses_wgmma() ? kPanel : 16)),
      value_(round_up(slices_.size, uses_wgmma() ? kPanel : 16)),
      blocks_(problem_.q.shape[0] * problem_.q.shape[2] * slices_.count *
              ceil_div(problem_.q.shape[1], block_queries())),
      result_rows_(problem_.q.shape[0] * problem_.q.shape[1] * problem_.q.shape[2]),
      may_split_(!provably(less(gpu_.sm_count, blocks_ * kFewestSplits)) &&
                 !provably(less(problem_.k.shape[1], kFewestKeysToSplit))) {}

bool AttentionLayout::fits() const {
  const Tiling& t = tiling_;
  if (uses_wgmma() &&
      (gpu_.architecture != 90 || halves() > 1 || t.mma_warps != 4 || t.query_warps % 4 != 0 || t.m_tiles != 1)) {
    return false;
  }
  return t.warp_keys % 16 == 0 && t.warp_keys <= 256 && t.query_warps * t.key_warps <= 16 &&
         registers() <= register_budget(threads(), 1) && shared_bytes() <= shared_budget_bytes(gpu_, 1);
}

double AttentionLayout::estimate_us(const Bindings& typical) const {
  const Tiling& t = tiling_;
  const KeySplit split = key_split(typical);
  const int64_t keys = std::min(problem_.k.shape[1].evaluate(typical), split.steps * step_keys());
  const auto steps = static_cast<double>(split.steps);
  const auto rounds = static_cast<double>(ceil_div(blocks_.evaluate(typical) * split.count, gpu_.sm_count));
  const auto size = static_cast<double>(head_ + value_);
  // In cycles: a warp's step on its quarter of a multiprocessor, and what the whole block fetches.
  const double effort = splits_floats_ ? 8 : halves() > 1 ? 2.5 : 1;
  const double products = uses_wgmma() ? 0.03 * size : effort * (0.05 * t.m_tiles + 0.03) * size;
  const double warp_step = t.warp_keys * (products + 3.5 * t.m_tiles) + 80 * t.m_tiles;
  const double fetch = static_cast<double>((keys + block_queries()) * halves()) * size / 20;
  const double compute = steps * warp_step * std::max(1.0, threads() / 128.0) + 60 * t.key_warps * t.m_tiles;
  const double overlap = std::min<double>(blocks_per_processor(), rounds);
  const double block = std::max(compute, fetch) + (std::min(compute, fetch) + 900 + steps * warp_step / 2) / overlap;
  return kLaunchUs * (split.count > 1 ? 2.5 : 1) + rounds * block / gpu_.cycles_per_us();
}

KernelText AttentionLayout::source() const {
  KernelText source = start_attention_text("attention.cuh", problem_, slices_);
  source.set("kVector", std::min<int64_t>(row_vector(problem_) * halves(), 8));
  source.set_flag("kSplitsFloats", splits_floats_).add(text("#define USES_TF32 {}\n", halves() - 1));
  source.set("kQueryWarps", tiling_.query_warps).set("kMTiles", tiling_.m_tiles).set("kKeyWarps", tiling_.key_warps);
  source.set("kWarpKeys", tiling_.warp_keys).set("kStages", tiling_.stages).set("kThreads", threads());
  source.set("kBlocksPerProcessor", blocks_per_processor()).set("kSharedBytes", shared_bytes());
  source.add(text("#define USES_WGMMA {}\n", uses_wgmma() ? 1 : 0));
  source.set_flag("kMaySplit", may_split());
  source.sizes.add_stride("result_query_stride", has_heads_as_queries_ ? Dim(1) : problem_.q.shape[2]);
  source.sizes.add_stride("result_head_stride", has_heads_as_queries_ ? problem_.q.shape[1] : Dim(1));
  const DType dtype = problem_.q.dtype;
  if (uses_wgmma()) source.add(define_multiply(dtype, tiling_.warp_keys) + define_multiply_across(dtype, kPanel));
  for (const auto& [name, view] : {std::pair{"q", &problem_.q}, {"k", &problem_.k}, {"v", &problem_.v}}) {
    constexpr std::array kAxes = {"batch", "row", "head"};
    for (int axis = 0; axis < count_of(kAxes); ++axis)
      source.sizes.add_stride(text("{}_{}_stride", name, kAxes[axis]), view->strides[axis] * halves());
  }
  return source;
}

LaunchShape AttentionLayout::shape(const Bindings& bindings) const {
  return {{blocks_.evaluate(bindings), key_split(bindings).count}, {threads()}, {}, static_cast<int>(shared_bytes())};
}

// It follows each run's sizes, since a cache grows far beyond the length that was tuned for.
AttentionLayout::KeySplit AttentionLayout::key_split(const Bindings& bindings) const {
  const int64_t keys = problem_.k.shape[1].evaluate(bindings);
  const int64_t steps = ceil_div(keys, step_keys());
  const int64_t most =
      std::clamp<int64_t>(gpu_.sm_count / std::max<int64_t>(blocks_.evaluate(bindings), 1), 1, kMostSplits);
  const int64_t each = std::max(ceil_div(steps, most), ceil_div(kFewestSplitKeys, step_keys()));
  const int64_t count = ceil_div(steps, each);
  if (keys < kFewestKeysToSplit || count < kFewestSplits || !may_split()) return {1, static_cast<int>(steps)};
  return {static_cast<int>(count), static_cast<int>(each)};
}

int64_t AttentionLayout::workspace_bytes(const Bindings& bindings) const {
  const int splits = key_split(bindings).count;
  return splits > 1 ? 4 * result_rows_.evaluate(bindings) * splits * (problem_.v.shape[3].value() + 8) : 0;
}

KernelText AttentionLayout::merge_source() const {
  KernelText source = start_attention_text("attention_merge.cuh", problem_, slices_);
  source.set("kThreads", kSplitMergeThreads).set("kMostSplits", kMostSplits);
  source.add(text("#define USES_TF32 {}\n", halves() - 1));
  source.sizes.add_stride("result_rows", result_rows_);
  return source;
}

LaunchShape AttentionLayout::merge_shape(const Bindings& bindings) const {
  const int64_t vectors = result_rows_.evaluate(bindings) * problem_.v.shape[3].value() / 8;
  return {{ceil_div(vectors, kSplitMergeThreads)}, {kSplitMergeThreads}, {}, 0};
}

int64_t AttentionLayout::registers() const {
  const int64_t queries = uses_wgmma() ? 0 : halves() > 1 ? 24 : head_ / 4;
  return tiling_.m_tiles * (queries + value_ / 2 + tiling_.warp_keys / 2 + 4) + 36;
}

int64_t AttentionLayout::shared_bytes() const {
  const int64_t padding = uses_wgmma() ? 0 : 8;
  const int64_t operands = block_queries() * (head_ * halves() + padding) +
                           tiling_.stages * step_keys() * ((head_ + value_) * halves() + 2 * padding);
  return std::max(2 * operands, 4 * block_queries() * tiling_.key_warps * (value_ + 8));
}

int AttentionLayout::blocks_per_processor() const {
  const auto holds = [&](int blocks) {
    return registers() <= register_budget(threads(), blocks) && shared_bytes() <= shared_budget_bytes(gpu_, blocks);
  };
  int blocks = 4;
  while (blocks > 1 && !holds(blocks)) --blocks;
  return blocks;
}

}  // namespace temper::cuda
