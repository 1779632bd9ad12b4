// What the kernels of the primitives and the code that launches them agree on. It is both CUDA and plain C++.
#pragma once

#ifndef KERNEL_NAME
namespace temper::cuda {
#endif

constexpr int kScanThreads = 256;  // Also the most segments of a line.
constexpr int kScanItems = 8;
constexpr int kScanTile = kScanThreads * kScanItems;

enum class ScanPhase { kThreadPerLine, kTotals, kResults };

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

constexpr int kSuppressThreads = 1024;
constexpr int kKeptBoxBytes = 32;
constexpr int kPairThreads = 128;

#ifndef KERNEL_NAME
}  // namespace temper::cuda
#endif
