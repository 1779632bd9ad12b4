// What the fake libraries ask of the program that they are in.
#pragma once

#include <cuda.h>

#include <functional>

#pragma GCC visibility push(default)
namespace temper::testing {

/// Counts a call, and says whether it is the one that is to fail.
bool is_to_fail(const char* function);
void count_library_objects(int change);
/// False if the driver refuses it.
bool enqueue_library_work(CUstream stream, const std::function<void()>& work);

}  // namespace temper::testing
#pragma GCC visibility pop
