#include "backends/cuda/kernels/paged_layout.h"

#include <algorithm>

#include "backends/cuda/kernels/device/paged/parameters.cuh"

namespace temper::cuda {
namespace {

using kernels::KeyParts;
using kernels::kPagedThreads;
using kernels::kPagedWarps;

static_assert(kernels::kPagedBlockTokens == PagedAttention::kBlockTokens && PagedAttention::kFirstBlock == 2);

constexpr int64_t kWidestMmaHead = 256;
constexpr int kLargestPagedCluster = 8;
constexpr int64_t kMostStaticBytes = 48 << 10;

int64_t bytes_of_partial(int64_t value_size) { return (value_size + 2) * int64_t{sizeof(float)}; }

/// A bound on `SplitKv::Shared`, with so many partials for each head.
int64_t split_kv_bytes(int64_t heads, int64_t partials, int64_t key_size, int64_t value_size) {
  return heads * partials * bytes_of_partial(value_size) +
         ((heads + 1) * key_size + value_size + 4) * int64_t{sizeof(float)};
}

/// Equal shares of the group.
int64_t heads_of_block(int64_t group, int64_t key_size, int64_t value_size) {
  int64_t most = 8;  // The columns of an MMA.
  while (most > 1 && split_kv_bytes(most, kPagedWarps, key_size, value_size) > kMostStaticBytes) --most;
  return ceil_div(group, ceil_div(group, most));
}

}  // namespace

PagedLayout::PagedLayout(const GpuInfo& gpu, const PagedAttentionProblem& problem)
    : gpu_(gpu),
      problem_(problem),
      dtype_(problem.operands[PagedAttention::kQ].dtype),
      heads_(problem.operands[PagedAttention::kQ].shape[1].value()),
      kv_heads_(problem.operands[PagedAttention::kK].shape[1].value()),
      key_size_(problem.operands[PagedAttention::kK].shape[2].value()),
      value_size_(problem.operands[PagedAttention::kV].shape[2].value()),
      uses_mma_(gpu.architecture >= 80 && dtype_ != DType::kF32 && key_size_ % 8 == 0 && value_size_ % 8 == 0 &&
                std::max(key_size_, value_size_) <= kWidestMmaHead),
      block_heads_(heads_of_block(heads_ / kv_heads_, key_size_, value_size_)) {}

std::string PagedLayout::definitions() const {
  constexpr int kPrefetchedRounds = 1;  // Two or three gain nothing more on an H200.
  const PagedAttention& op = problem_.op;
  const bool rotates = op.rotary != Rotary::kNone;
  const bool has_sinks = count_of(problem_.operands) > op.sinks_input();
  return text("#include \"backends/cuda/device/math.cuh\"\n\n") +
         text("using Element = {};\nusing Angle = {};\nusing Sink = {};\n", dtype_,
              rotates ? problem_.operands[PagedAttention::kCos].dtype : dtype_,
              has_sinks ? problem_.operands.back().dtype : dtype_) +
         text(
             "constexpr int kHeads = {}, kKvHeads = {}, kKeySize = {}, kValueSize = {}, kRotated = {}, kWindow = {};\n",
             heads_, kv_heads_, key_size_, value_size_,
             rotates ? problem_.operands[PagedAttention::kCos].shape[1].value() : 0,
             std::min<int64_t>(op.scores.window, INT32_MAX)) +
         text("constexpr bool kIsBf16 = {}, kIsInterleaved = {}, kHasSinks = {};\n", dtype_ == DType::kBF16,
              op.rotary == Rotary::kInterleaved, has_sinks) +
         text("constexpr f32 kScale = {:.9e}, kSoftCap = {:.9e};\n", op.scores.scale, op.scores.soft_cap) +
         text(
             "constexpr int kOverflowCheck = {}, kBlockHeads = {}, kPrefetchedRounds = {}, kPromptKeys = {}, "
             "kSharedParts = {};\n",
             problem_.overflow_check.value_or(-1), block_heads_, kPrefetchedRounds, prompt_keys(), shared_parts());
}

std::string PagedLayout::source(Stage stage) const {
  std::vector<std::string_view> files = {decodes_by_mma() ? "mma_attention" : "fma_attention", "split_kv"};
  const std::string split_kv = text("SplitKv<{}Attention<kBlockHeads>>", decodes_by_mma() ? "Mma" : "Fma");
  std::string body = stage == Stage::kDecode    ? split_kv + "::decode(p);"
                     : stage == Stage::kCombine ? split_kv + "::combine(p);"
                     : stage == Stage::kAppend  ? "append_rows(p);"
                                                : split_kv + "::attend_each_token(p);";
  int64_t widest_for_two_blocks = 128;
  if (stage == Stage::kPrompt && uses_mma_) {
    files = {"prompt"};
    body = text(
        "static_assert(PromptAttention::kSharedBytes == {}, \"the host sizes shared memory\");\n"
        "  extern __shared__ __align__(16) char memory[];\n"
        "  PromptAttention::run(p, memory);",
        tile_bytes(2 * prompt_keys()));
    widest_for_two_blocks = 64;
  }
  std::string result = definitions();
  for (const std::string_view file : files)
    result += text("#include \"backends/cuda/kernels/device/paged/{}.cuh\"\n", file);
  return result + text(
                      "\nusing namespace kernels;\n"
                      "extern \"C\" __global__ void __launch_bounds__(kPagedThreads, {}) KERNEL_NAME(const "
                      "PagedParameters p) {{\n  {}\n}}\n",
                      std::max(key_size_, value_size_) <= widest_for_two_blocks ? 2 : 1, body);
}

int PagedLayout::tile_bytes(int64_t keys) const {
  const auto pitch = [](int64_t size) { return 2 * round_up(size, 16) + 16; };
  return static_cast<int>(keys * (pitch(key_size_) + pitch(value_size_)));
}

int PagedLayout::shared_parts() const {
  constexpr int64_t kMostForTwoBlocks = 38 << 10;
  const int64_t bytes = split_kv_bytes(block_heads_, kPagedWarps + KeyParts::kFew, key_size_, value_size_);
  return bytes <= kMostForTwoBlocks ? KeyParts::kFew : 0;
}

bool PagedLayout::decodes_by_mma() const {
  const int64_t static_bytes = split_kv_bytes(block_heads_, kPagedWarps + shared_parts(), key_size_, value_size_);
  return uses_mma_ && tile_bytes(kPagedWarps * mma_tile_keys()) + static_bytes <= gpu_.shared_bytes_per_block;
}

PagedLayout::Split PagedLayout::split(int64_t sequences, int64_t capacity) const {
  constexpr int64_t kBlocksPerSm = 2;
  const int64_t tile_keys = decodes_by_mma() ? mma_tile_keys() : 32;
  const int64_t window = problem_.op.scores.window;
  const int64_t tiles = ceil_div(window != 0 && window < capacity ? window + tile_keys - 1 : capacity, tile_keys);
  const int64_t rounds = ceil_div(tiles, kPagedWarps);
  const int64_t most_parts = std::clamp<int64_t>(ceil_div(rounds, KeyParts::kLongRounds),
                                                 std::min<int64_t>(rounds, KeyParts::kFew), KeyParts::kMost);
  const int64_t wanted = kBlocksPerSm * gpu_.sm_count / std::max<int64_t>(sequences * head_tiles(), 1);
  const int64_t splits = ceil_div(most_parts, ceil_div(most_parts, std::max<int64_t>(wanted, 1)));
  return {static_cast<int>(most_parts), static_cast<int>(splits),
          gpu_.architecture >= 90 && splits <= kLargestPagedCluster};
}

int64_t PagedLayout::partials_bytes(int64_t sequences, const Split& split) const {
  return split.most_parts == 1 ? 0 : checked_mul(sequences * heads_, split.most_parts * bytes_of_partial(value_size_));
}

LaunchShape PagedLayout::shape(Stage stage, int64_t tokens, int64_t sequences, const Split& split) const {
  if (stage == Stage::kDecode)
    return {{sequences * head_tiles() * split.splits},
            {kPagedThreads},
            {split.is_cluster ? split.splits : 1},
            decodes_by_mma() ? tile_bytes(kPagedWarps * mma_tile_keys()) : 0};
  if (stage == Stage::kCombine) return {{sequences * head_tiles()}, {kPagedThreads}};
  if (stage == Stage::kAppend) return {{tokens}, {kPagedThreads}};
  if (!uses_mma_) return {{tokens * head_tiles()}, {kPagedThreads}};
  const int64_t row_tiles = tokens * (heads_ / kv_heads_) / kernels::kPromptRows + sequences;
  return {{row_tiles * kv_heads_}, {kPagedThreads}, {}, tile_bytes(2 * prompt_keys())};
}

}  // namespace temper::cuda
