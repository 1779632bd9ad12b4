// This program's `operator new`, which counts its blocks and can be made to fail.
#pragma once

namespace temper::testing {

/// How many blocks are allocated and not yet freed.
long live_blocks();

/// While it lives, the allocation with this number, counted from 0 over all threads, fails.
class FailingAllocation {
 public:
  explicit FailingAllocation(long number);
  ~FailingAllocation();
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;

  bool has_happened() const;
};

}  // namespace temper::testing
