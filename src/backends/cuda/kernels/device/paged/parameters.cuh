// The one parameter of every kernel of paged attention. The host includes this too.
#pragma once

namespace kernels {

/// [tokens, heads, size], with strides in elements.
struct PagedRows {
  const void* data;
  long long token_stride;
  long long head_stride;
};

struct PagedParameters {
  PagedRows q;
  PagedRows k;
  PagedRows v;
  PagedRows cos;
  PagedRows sin;
  const void* sinks;
  void* key_pool;
  void* value_pool;
  const int* table;
  void* result;
  void* partials;  ///< `Partial` [sequences, heads, most_parts].
  void* status;
  int tokens;
  int sequences;
  int table_width;
  int blocks;
  int most_parts;  ///< Of the longest sequence that the table can hold.
  int splits;      ///< The thread blocks that share a query's parts.
  int is_cluster;  ///< Whether those are a cluster. If they are several and not one, another kernel combines the parts.
};

constexpr int kPagedBlockTokens = 32;
constexpr int kPagedWarps = 8;
constexpr int kPagedThreads = 32 * kPagedWarps;
/// A prompt's thread block has this many pairs of a token and a head.
constexpr int kPromptRows = 16 * kPagedWarps;

/// A query's keys are cut into parts by their number alone, so its result is the same however many thread blocks share
/// them. In a round, each warp takes one tile of keys. A part costs a reduction over the warps, so there are no more
/// than a cluster has blocks until they grow to four rounds.
struct KeyParts {
  static constexpr int kFew = 8;
  static constexpr int kMost = 32;
  static constexpr int kLongRounds = 4;
};

}  // namespace kernels
