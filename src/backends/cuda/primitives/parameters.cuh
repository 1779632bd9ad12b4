// What the kernels of the primitives and the code that launches them agree on. It is both CUDA and plain C++.
#pragma once

#ifndef KERNEL_NAME
namespace temper::cuda {
#endif

constexpr int kScanThreads = 256;  // Also the most segments of a line.
constexpr int kScanItems = 8;
constexpr int kScanColumns = 16;
constexpr int kScanTile = kScanThreads * kScanItems;

enum class ScanPhase { kThreadPerLine, kColumns, kTotals, kResults };

struct ScanShape {
  long long lines;
  long long length;
  long long inner;
  long long segment;
};

constexpr int kSortTile = 2048;
constexpr int kMergeWays = 8;
constexpr int kMergeThreads = 256;
constexpr int kSelectThreads = 1024;  // Also the most that are selected from a row.

/// Each row goes in as `length` items, in sorted runs of `run` apart from the last, and comes out as `out_length` in
/// runs of `out_run`. A pass over the input's elements has runs of 1, and sorts tiles of `tile`.
struct SortPass {
  long long rows;
  long long length;
  long long run;
  long long out_length;
  long long out_run;
  int tile;     // A power of two.
  int best;     // A power of two from `out_run` to `tile`.
  int is_last;  // It writes positions rather than entries.
};

constexpr int kScatterThreads = 256;

enum class ScatterPhase { kCopy, kClaim, kWriteClaimed, kCombineSorted };

struct ScatterShape {
  long long data_count;
  long long rows;  // Of updates.
  long long row_pieces;
};

constexpr int kRadixBits = 8;
constexpr int kRadix = 1 << kRadixBits;
constexpr int kRadixWarps = 32;  // In a block.
constexpr int kRadixBatch = 4;   // The keys that a lane loads at a time.

struct RadixPass {
  unsigned count;    // The keys of a row.
  unsigned span;     // The keys of a warp: a multiple of 32 batches.
  unsigned blocks;   // Of a row.
  unsigned results;  // Unless it is 0, only this many positions of a row are written, as i64.
  int shift;
  int is_counting;
};

constexpr int kSuppressThreads = 1024;
constexpr int kKeptBoxBytes = 32;
constexpr int kPairThreads = 128;

constexpr int kChoiceThreads = 1024;
constexpr int kGroupSummaryBytes = 8;

enum class ChoicePhase { kWiden, kEdit, kSummarise, kChoose };

#ifndef KERNEL_NAME
}  // namespace temper::cuda
#endif
