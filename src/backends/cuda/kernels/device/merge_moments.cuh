// Merges the lines of `gemm/output_moments.cuh` into `gridDim.y` parts for each group of each image, as
// `GroupNorm::gather` reads them. Nothing in it is specialised, so all norms share one compilation.
#pragma once

#include "backends/cuda/device/group_norm.cuh"

/// As `merge_arguments` on the host makes it.
struct Lines {
  u32 groups;
  u32 group_cells;
  u32 cell_channels;
  u32 image_rows;
  u32 tile_rows;
  u32 tile_lines;
};

extern "C" __global__ void __launch_bounds__(512)
    KERNEL_NAME(const Pack<f32, 2>* cells, const f32* row_counts, Pack<f32, 4>* parts, const Lines lines) {
  constexpr int kAhead = 4;
  __shared__ Moments of_warps[16];
  release_dependents();
  const u32 image = blockIdx.x / lines.groups;
  const u32 first_tile = image * lines.image_rows / lines.tile_rows;
  const u32 last_tile = ((image + 1) * lines.image_rows - 1) / lines.tile_rows;
  const i64 first_line = i64(first_tile + image) * lines.tile_lines;
  const u32 line_count = (last_tile - first_tile + 1) * lines.tile_lines;
  cells += (first_line * lines.groups + blockIdx.x % lines.groups) * lines.group_cells;
  row_counts += first_line;

  // A thread keeps to one cell, or to every `width`th of a wide group.
  const u32 width = lesser(lines.group_cells, blockDim.x);
  const u32 block_lines = blockDim.x / width;
  const u32 stride = block_lines * gridDim.y;
  const u32 own_line = threadIdx.x / width < block_lines ? blockIdx.y * block_lines + threadIdx.x / width : line_count;
  grid_dependency_wait();
  Moments total = {};
  for (u32 cell = threadIdx.x % width; cell < lines.group_cells; cell += width) {
    for (u32 first = own_line; first < line_count; first += kAhead * stride) {
      Moments next[kAhead];
      FOR_EACH(i, kAhead) {
        const u32 line = lesser(first + i * stride, line_count - 1);
        const Pack<f32, 2> pair = cells[i64(line) * (lines.groups * lines.group_cells) + cell];
        next[i] = {row_counts[line] * lines.cell_channels, pair[0], pair[1]};
      }
      FOR_EACH(i, kAhead) {
        if (first + i * stride < line_count) total.merge(next[i]);
      }
    }
  }
  total.merge_lanes<32>();
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = total;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  total = threadIdx.x < blockDim.x / 32 ? of_warps[threadIdx.x] : Moments{};
  total.merge_lanes<16>();
  if (threadIdx.x == 0) parts[i64(blockIdx.x) * gridDim.y + blockIdx.y] = {{total.count, total.mean, total.squares, 0}};
}
