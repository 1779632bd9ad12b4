#include "backends/cpu/simd/movement.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/movement.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

/// Four columns of as many rows as a vector has lanes. Each 128 bits of a vector transpose four rows of their own, so
/// no shuffle crosses them.
template <class D>
HWY_INLINE void transpose_block(D d, const uint32_t* from, int64_t from_stride, uint32_t* to, int64_t to_stride) {
  const hn::Repartition<uint64_t, D> pairs;
  hn::Vec<D> rows[4];
  TEMPER_UNROLL for (int i = 0; i < 4; ++i) {
    if constexpr (hn::MaxLanes(D()) == 4) {
      rows[i] = hn::LoadU(d, from + i * from_stride);
    } else {
      const hn::Half<D> half;
      rows[i] = hn::Combine(d, hn::LoadU(half, from + (i + 4) * from_stride), hn::LoadU(half, from + i * from_stride));
    }
  }
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(d, rows[0], rows[1]));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(d, rows[2], rows[3]));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(d, rows[0], rows[1]));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(d, rows[2], rows[3]));
  hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, low01, low23)), d, to);
  hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, low01, low23)), d, to + to_stride);
  hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, high01, high23)), d, to + 2 * to_stride);
  hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, high01, high23)), d, to + 3 * to_stride);
}

/// The last block along each side overlaps the one before it. The side whose lines are further apart is finished a few
/// lines at a time, since such lines often share a set of the cache.
template <int kRows>
void transpose_blocks(const uint32_t* from, int64_t from_stride, int64_t rows, int64_t columns, uint32_t* to,
                      int64_t to_stride) {
  const auto block = [=](int64_t row, int64_t column) HWY_ATTR {
    row = std::min(row, rows - kRows);
    column = std::min(column, columns - 4);
    transpose_block(hn::FixedTag<uint32_t, kRows>(), from + row * from_stride + column, from_stride,
                    to + column * to_stride + row, to_stride);
  };
  if (std::abs(from_stride) >= std::abs(to_stride)) {
    for (int64_t row = 0; row < rows; row += kRows)
      for (int64_t column = 0; column < columns; column += 4) block(row, column);
  } else {
    for (int64_t column = 0; column < columns; column += 4)
      for (int64_t row = 0; row < rows; row += kRows) block(row, column);
  }
}

/// A transpose goes through a tile at a time, in more lines than the processor's prefetcher can follow. So it fetches
/// what comes next in each line itself.
HWY_INLINE void fetch_beyond(const uint32_t* first, int64_t stride, int64_t lines, int64_t length) {
  constexpr int64_t kLongestUnfollowed = 256;
  if (stride < 4 * length || length > kLongestUnfollowed) return;
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t i = length; i < 2 * length; i += kLineElements)
      __builtin_prefetch(first + line * stride + i + kLineElements - 1, 0, 2);
  }
}

void transpose(const void* source, int64_t from_stride, int64_t rows, int64_t columns, void* target,
               int64_t to_stride) {
  constexpr int kRows = kLanes >= 8 ? 8 : 4;
  const auto* from = static_cast<const uint32_t*>(source);
  auto* to = static_cast<uint32_t*>(target);
  fetch_beyond(from, from_stride, rows, columns);
  if (columns >= 4 && rows >= kRows) return transpose_blocks<kRows>(from, from_stride, rows, columns, to, to_stride);
  if (columns >= 4 && rows >= 4) return transpose_blocks<4>(from, from_stride, rows, columns, to, to_stride);
  if (rows < columns) {
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = 0; column < columns; ++column)
        to[column * to_stride + row] = from[row * from_stride + column];
  } else {
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = 0; row < rows; ++row) to[column * to_stride + row] = from[row * from_stride + column];
  }
}

HWY_INLINE void gather_elements(const uint32_t* from, int64_t first, const int64_t* offsets, int64_t count,
                                uint32_t* to) {
  _Pragma("GCC unroll 8") for (int64_t i = 0; i < count; ++i) to[i] = from[first + offsets[i]];
}

/// Rows that share their offsets. Where a vector's worth of them lie within a vector of the first, as when an image is
/// enlarged or padded, one load and a shuffle replace the gather.
HWY_INLINE void gather_alike(const GatherCall& call, int64_t first, const int64_t* offsets, int64_t rows,
                             uint32_t* to) {
  constexpr hn::RebindToUnsigned<Floats> kWords;
  constexpr hn::Repartition<uint64_t, Floats> kLongs;
  const auto* from = static_cast<const uint32_t*>(call.from);
  const int64_t highest_row = first + std::max<int64_t>(0, (rows - 1) * call.from_stride);
  int64_t column = 0;
  for (; column + kLanes <= call.columns; column += kLanes) {
    const auto* wide = reinterpret_cast<const uint64_t*>(offsets + column);
    const auto low = hn::LoadU(kLongs, wide) - hn::Set(kLongs, wide[0]);
    const auto high = hn::LoadU(kLongs, wide + kLanes / 2) - hn::Set(kLongs, wide[0]);
    const auto beyond = hn::BitCast(kWords, hn::AndNot(hn::Set(kLongs, kLanes - 1), hn::Or(low, high)));
    if (hn::AllTrue(kWords, hn::Eq(beyond, hn::Zero(kWords))) &&
        highest_row + offsets[column] + kLanes <= call.from_count) {
      const auto lanes = hn::IndicesFromVec(kWords, hn::OrderedTruncate2To(kWords, low, high));
      const uint32_t* window = from + (first + offsets[column]);
      for (int64_t row = 0; row < rows; ++row) {
        hn::StoreU(hn::TableLookupLanes(hn::LoadU(kWords, window + row * call.from_stride), lanes), kWords,
                   to + row * call.to_stride + column);
      }
    } else {
      for (int64_t row = 0; row < rows; ++row)
        gather_elements(from, first + row * call.from_stride, offsets + column, kLanes,
                        to + row * call.to_stride + column);
    }
  }
  for (int64_t row = 0; row < rows && column < call.columns; ++row) {
    gather_elements(from, first + row * call.from_stride, offsets + column, call.columns - column,
                    to + row * call.to_stride + column);
  }
}

void gather(const GatherCall call) {
  auto* to = static_cast<uint32_t*>(call.to);
  if (call.offsets_stride == 0) return gather_alike(call, call.first, call.offsets, call.rows, to);
  for (int64_t row = 0; row < call.rows; ++row) {
    gather_alike(call, call.first + row * call.from_stride, call.offsets + row * call.offsets_stride, 1,
                 to + row * call.to_stride);
  }
}

constexpr MovementKernels kMovementKernels{transpose, gather};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const MovementKernels& movement_kernels(InstructionSet set) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kMovementKernels);
}

}  // namespace temper::cpu
#endif
