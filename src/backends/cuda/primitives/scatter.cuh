// Scattering, with the result of applying the updates one by one. They come in rows that stay together, which may be
// single elements. `places` has the row of the data that each goes to, or -1. The includer defines `Element`, `Value`,
// `combine(a, b)`, and `kPiece`: the elements of a row that one thread takes.
//
// To replace, the last update for each place claims it with an integer maximum. To combine, the updates are sorted by
// place, and one thread for each piece walks through all those of a place.
#pragma once

#include "backends/cuda/primitives/parameters.cuh"

DEVICE void copy_data(const Element* data, Element* out, i64 count, i64 thread) {
  constexpr int kWidth = 16 / sizeof(Element);
  using Vector = Packed<Element, kWidth>;
  if (thread < count / kWidth) reinterpret_cast<Vector*>(out)[thread] = reinterpret_cast<const Vector*>(data)[thread];
  if (thread < count % kWidth) out[count - 1 - thread] = data[count - 1 - thread];
}

using Piece = Packed<Element, kPiece>;

/// Combines `updates[order[i] * row_pieces]`, for each `i` from `first` to before `end`, into `out`.
DEVICE void combine_sorted(Piece& out, const Piece* updates, i64 row_pieces, const u32* order, u32 first, u32 end) {
  // The sums must be taken in order, but the loads need not wait for each other.
  constexpr int kAhead = 8;
  auto result = bit_cast<Pack<Element, kPiece>>(out);
  u32 rows[kAhead];
  FOR_EACH(i, kAhead) rows[i] = first + i < end ? order[first + i] : 0;
  for (u32 next = first; next < end; next += kAhead) {
    Piece pieces[kAhead];
    FOR_EACH(i, kAhead) pieces[i] = next + i < end ? updates[rows[i] * row_pieces] : Piece();
    FOR_EACH(i, kAhead) rows[i] = next + kAhead + i < end ? order[next + kAhead + i] : 0;
    FOR_EACH(i, kAhead) {
      const auto update = bit_cast<Pack<Element, kPiece>>(pieces[i]);
      FOR_EACH(lane, kPiece) {
        if (next + i < end) assign(result[lane], combine(widen(result[lane]), widen(update[lane])));
      }
    }
  }
  out = bit_cast<Piece>(result);
}

/// `order` sorts `places`, and is null when replacing. `marks` has a slot for each row of the data: for the claim on
/// it, or for where its updates end in `order`.
extern "C" __global__ void __launch_bounds__(kScatterThreads)
    KERNEL_NAME(const Element* data, const Piece* updates, Piece* out, const i64* places, const u32* order, u32* marks,
                const ScatterShape shape, const ScatterPhase phase) {
  release_dependents();
  grid_dependency_wait();
  const i64 thread = i64(blockIdx.x) * kScatterThreads + threadIdx.x;
  if (phase == ScatterPhase::kCopy) copy_data(data, reinterpret_cast<Element*>(out), shape.data_count, thread);
  const bool takes_piece = phase == ScatterPhase::kWriteClaimed || phase == ScatterPhase::kCombineSorted;
  if (thread >= shape.rows * (takes_piece ? shape.row_pieces : 1)) return;
  const u32 row = u32(takes_piece ? thread / shape.row_pieces : thread);
  const i64 piece = thread - row * shape.row_pieces;
  const auto place_at = [&](u32 i) { return places[order == nullptr ? i : order[i]]; };
  const i64 place = place_at(row);
  if (place < 0) return;
  if (phase == ScatterPhase::kCopy) {
    if (order == nullptr) {
      marks[place] = 0;
    } else if (row + 1 == shape.rows || place_at(row + 1) != place) {
      marks[place] = row + 1;
    }
  } else if (phase == ScatterPhase::kClaim) {
    atomicMax(&marks[place], row);
  } else if (phase == ScatterPhase::kWriteClaimed) {
    if (marks[place] == row) out[place * shape.row_pieces + piece] = updates[thread];
  } else if (row == 0 || place_at(row - 1) != place) {
    combine_sorted(out[place * shape.row_pieces + piece], updates + piece, shape.row_pieces, order, row, marks[place]);
  }
}
