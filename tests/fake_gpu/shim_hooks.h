// What a kernel that was compiled for the host shares with the code that runs it. It includes nothing, so that such
// kernels compile quickly.
#pragma once

struct ShimIndex {
  unsigned x = 0;
  unsigned y = 0;
  unsigned z = 0;
};

struct ShimHooks {
  ShimIndex thread;
  ShimIndex block;
  ShimIndex block_size;
  ShimIndex grid_size;
  void (*wait_for_block)() = nullptr;
  /// Waits for the warp, and gives the value that each of its threads brought.
  const unsigned long long* (*exchange_in_warp)(unsigned long long value) = nullptr;
};

struct ShimKernel {
  ShimHooks** hooks;
  void (*run_thread)(void** parameters);
  const unsigned long* parameter_bytes;  ///< Ends in 0.
};
