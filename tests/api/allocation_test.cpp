#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>

#include "robustness/text_engine.h"
#include "support/tensors.h"
#include "temper/temper.h"

// Every allocation of the process, oneDNN's too, goes through these. A sanitizer has its own.
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

namespace {
std::atomic<long> allocations = 0;
}

#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* memory, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) noexcept { return ++allocations, __libc_calloc(count, size); }
void* realloc(void* memory, size_t size) noexcept { return ++allocations, __libc_realloc(memory, size); }
void* aligned_alloc(size_t alignment, size_t size) noexcept { return ++allocations, __libc_memalign(alignment, size); }
int posix_memalign(void** memory, size_t alignment, size_t size) noexcept {
  *memory = aligned_alloc(alignment, size);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
#pragma GCC visibility pop

namespace temper {
namespace {

template <class Run>
long allocations_of_repeating(Run&& run) {
  run();
  const long before = allocations;
  for (int repeat = 0; repeat < 5; ++repeat) run();
  return allocations - before;
}

class Allocations : public ::testing::TestWithParam<Layout> {
 protected:
  Engine engine_ = build("examples/digits/digits.onnx", {.device = "cpu",
                                                         .threads = 2,
                                                         .io_layout = GetParam(),
                                                         .profiles = {{.dims = {{"batch", {1, 16, 64}}}}},
                                                         .time_budget_seconds = 0,
                                                         .use_timing_cache = false});
  Context context_ = engine_.create_context();
  TensorMap inputs_ = {{"image", random_tensor(DType::kF32, {16, 1, 8, 8}, 1)}};
  TensorMap outputs_ = {{"probabilities", Tensor::empty(DType::kF32, {16, 10})}};
};

TEST_P(Allocations, AreSeenByTheCounter) {
  EXPECT_GE(allocations_of_repeating([&] { context_.run(inputs_); }), 5);
}

TEST_P(Allocations, NoneInARepeatedRunIntoTheCallersBuffers) {
  EXPECT_EQ(allocations_of_repeating([&] { context_.run(inputs_, outputs_); }), 0);
}

TEST_P(Allocations, NoneInARepeatedEnqueue) {
  context_.bind(inputs_, outputs_);
  EXPECT_EQ(allocations_of_repeating([&] { context_.enqueue(nullptr); }), 0);
}

TEST(AllocationsInALoop, NoneInARepeatedRun) {
  Context context =
      testing::build_text(
          "x: f32[3]; last, all = loop(i64[]{4}, true, x, state_count=1, results=[f32[3], f32[4,3]], body={"
          "trip: i64[]; state: f32[3]; next = mul(state, 2); return true, next, next }); return all")
          .create_context();
  const TensorMap inputs = {{"x", random_tensor(DType::kF32, {3}, 1)}};
  TensorMap outputs = {{"all", Tensor::empty(DType::kF32, {4, 3})}};
  EXPECT_EQ(allocations_of_repeating([&] { context.run(inputs, outputs); }), 0);
}

INSTANTIATE_TEST_SUITE_P(Layouts, Allocations, ::testing::Values(Layout::kRowMajor, Layout::kChannelsLast));

}  // namespace
}  // namespace temper

#endif
