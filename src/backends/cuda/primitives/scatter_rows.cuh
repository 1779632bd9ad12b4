// Replacing whole rows, as a decoder does in its cache. The includer defines `Piece`, which a row is a multiple of, and
// `Index`. Each block copies a part of one row, unless a later row goes to the same place.
#pragma once

#include "backends/cuda/primitives/parameters.cuh"

/// With no `places`, it copies every row to the same row.
extern "C" __global__ void __launch_bounds__(kScatterThreads)
    KERNEL_NAME(const Piece* from, const Index* places, Piece* out, const i64 from_rows, const i64 out_rows,
                const i64 row_pieces) {
  __shared__ u32 is_superseded;
  release_dependents();
  grid_dependency_wait();
  const i64 parts = (row_pieces + kScatterThreads - 1) / kScatterThreads;
  const i64 row = blockIdx.x / parts;
  const i64 piece = blockIdx.x % parts * kScatterThreads + threadIdx.x;
  const i64 place = places == nullptr ? row : i64(places[row]);
  if (place < 0 || place >= out_rows) return;
  if (places != nullptr && row + 1 < from_rows) {
    if (threadIdx.x == 0) is_superseded = 0;
    __syncthreads();
    for (i64 later = row + 1 + threadIdx.x; later < from_rows; later += kScatterThreads) {
      if (i64(places[later]) == place) atomicMax(&is_superseded, 1U);
    }
    __syncthreads();
    if (is_superseded != 0) return;
  }
  if (piece < row_pieces) out[place * row_pieces + piece] = from[row * row_pieces + piece];
}
