#include "backends/cpu/simd/recurrent_step.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/recurrent_step.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

using enum RecurrentCell;

/// A vector for each gate, or four vectors of units for a cell that has one.
template <RecurrentCell kCell>
constexpr int kBlockVectors = kCell == kGru ? 3 : 4;
template <RecurrentCell kCell>
constexpr int64_t kStates = kCell == kLstm ? 2 : 1;
template <RecurrentCell kCell>
constexpr int64_t kGatesOf = kCell == kLstm  ? 4
                             : kCell == kGru ? 3
                                             : 1;
constexpr int64_t kChunkFloats = 2048;
constexpr int kMostRows = HWY_REGISTERS >= 32 ? 4 : 3;

template <RecurrentCell kCell>
HWY_NOINLINE void apply_cell(const RecurrentStep& step, int64_t row, const float* sums) {
  constexpr int64_t kGates = kGatesOf<kCell>;
  const int64_t count = step.hidden - step.first_unit;
  const int64_t gate_stride = kGates == 1 ? kLanes : step.hidden;
  const float* last = step.last + row * kStates<kCell> * step.hidden + step.first_unit;
  float* next = step.next + row * kStates<kCell> * step.hidden + step.first_unit;
  const auto count_in = [&](int v) { return kGates == 1 ? count - v * kLanes : count; };
  const auto projected = [&](int v) HWY_ATTR {
    return load(sums + v * kLanes) + load(step.bias + step.first_unit + v * gate_stride, count_in(v));
  };
  const auto input = [&](int v) HWY_ATTR {
    return load(step.x + row * kGates * step.hidden + step.first_unit + v * gate_stride, count_in(v));
  };
  const auto gate = [&](int v) HWY_ATTR { return projected(v) + input(v); };
  if constexpr (kCell == kLstm) {
    const Vector c = sigmoid(gate(2)) * load(last + step.hidden, count) + sigmoid(gate(0)) * tanh(gate(3));
    store(c, next + step.hidden, count);
    store(sigmoid(gate(1)) * tanh(c), next, count);
  } else if constexpr (kCell == kGru) {
    const Vector z = sigmoid(gate(0));
    const Vector n = tanh(input(2) + sigmoid(gate(1)) * projected(2));
    store((splat(1) - z) * n + z * load(last, count), next, count);
  } else {
    for (int v = 0; v < kBlockVectors<kCell> && count_in(v) > 0; ++v)
      store(kCell == kTanh ? tanh(gate(v)) : at_least(gate(v), splat(0)), next + v * kLanes, count_in(v));
  }
}

/// Each step's input and result are in no cache, so they are fetched during the projection.
template <RecurrentCell kCell>
HWY_INLINE void fetch_cell_operands(const RecurrentStep& step, int64_t row) {
  for (int64_t gate = 0; gate < kGatesOf<kCell>; ++gate)
    __builtin_prefetch(step.x + (row * kGatesOf<kCell> + gate) * step.hidden + step.first_unit);
  for (int64_t state = 0; state < kStates<kCell>; ++state)
    __builtin_prefetch(step.next + (row * kStates<kCell> + state) * step.hidden + step.first_unit);
}

/// Adds to the sums in `to`. `ahead` moves on by `ahead_step` for each term.
template <int kVectors, int kRows>
HWY_NOINLINE void project(const float* weights, const float* states, int64_t row_stride, int64_t terms,
                          const float* ahead, int64_t ahead_step, float* to) {
  Vector sums[kRows][kVectors];
  TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = load(to + (r * kVectors + v) * kLanes);
  }
  for (int64_t k = 0; k < terms; ++k, weights += kVectors * kLanes, ahead += ahead_step) {
    for (int line = 0; line < kVectors * kLanes / 2; line += kLineElements) __builtin_prefetch(ahead + line, 0, 2);
    Vector state[kRows];
    TEMPER_UNROLL for (int r = 0; r < kRows; ++r) state[r] = splat(states[r * row_stride + k]);
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) {
      Vector weight = load(weights + v * kLanes);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
      asm("" : "+v"(weight.raw));  // Left to itself, g++ loads it again for each row.
#endif
      TEMPER_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(state[r], weight, sums[r][v]);
    }
  }
  TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[r][v], to + (r * kVectors + v) * kLanes);
  }
}

template <int kVectors, int kRows = kMostRows>
auto projection_of(int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return projection_of<kVectors, kRows - 1>(rows);
  }
  return project<kVectors, kRows>;
}

template <RecurrentCell kCell>
void recurrent_step(const RecurrentStep& step) {
  constexpr int64_t kWidth = kBlockVectors<kCell> * kLanes;
  const int64_t row_stride = kStates<kCell> * step.hidden;
  HWY_ALIGN float sums[2 * kMostRows * kWidth];
  // Two tiles take turns on chunks of the weights, so that the second finds them in L1. Both fetch the next
  // chunk meanwhile. On a Zen 3, a step of 512 units takes 52 us that way, and 72 if they fetch a whole block ahead.
  for (int64_t row = 0, rows = 0; row < step.rows; row += rows) {
    rows = ceil_div(step.rows - row, ceil_div(step.rows - row, 2 * kMostRows));
    const int64_t tiles = ceil_div(rows, kMostRows);
    const int64_t chunk = tiles == 1 ? step.hidden : kChunkFloats / kWidth;
    // A single tile reads as fast as the cache delivers anyway.
    const bool fetches = tiles > 1;
    for (int64_t r = row; r < row + rows; ++r) fetch_cell_operands<kCell>(step, r);
    std::fill_n(sums, rows * kWidth, 0.F);
    for (int64_t k = 0; k < step.hidden; k += chunk) {
      const int64_t terms = std::min(chunk, step.hidden - k);
      const float* next_chunk = k + terms < step.hidden ? step.weights + (k + terms) * kWidth : step.next_weights;
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const int64_t first = tile * rows / tiles;
        const float* ahead = fetches ? next_chunk + tile * terms * kWidth / 2 : sums;
        projection_of<kBlockVectors<kCell>>((tile + 1) * rows / tiles - first)(
            step.weights + k * kWidth, step.last + (row + first) * row_stride + k, row_stride, terms, ahead,
            fetches ? kWidth / 2 : 0, sums + first * kWidth);
      }
    }
    for (int64_t r = 0; r < rows; ++r) apply_cell<kCell>(step, row + r, sums + r * kWidth);
  }
}

RecurrentKernel find_recurrent_kernel(RecurrentCell cell) {
  if (cell == kLstm) return {kLanes, recurrent_step<kLstm>};
  if (cell == kGru) return {kLanes, recurrent_step<kGru>};
  return {kBlockVectors<kTanh> * kLanes, cell == kTanh ? recurrent_step<kTanh> : recurrent_step<kRelu>};
}

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

RecurrentKernel recurrent_kernel(InstructionSet set, RecurrentCell cell) {
  return TEMPER_FOR_INSTRUCTION_SET(set, find_recurrent_kernel)(cell);
}

}  // namespace temper::cpu
#endif
