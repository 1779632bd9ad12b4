#include "runtime/pitched.h"

#include <gtest/gtest.h>

#include "backends/cpu/cpu_device.h"
#include "support/tensors.h"

namespace temper {
namespace {

Tensor view_of(const Tensor& memory, const Ints& shape, const Ints& strides) {
  return Tensor::view(memory.dtype(), shape, memory.data(), {}, strides);
}

TEST(Pitched, RowsArePackedWhereverTheGapsAre) {
  const Tensor memory = random_tensor(DType::kI16, {500}, 1, 0, 30000);
  const Ints shape = {2, 4, 5, 3};
  for (const Ints& strides : {Ints{60, 15, 3, 1},
                              {64, 16, 3, 1},
                              {70, 16, 3, 1},
                              {70, 15, 3, 1},
                              {80, 20, 4, 1},
                              {100, 23, 4, 1},
                              {120, 30, 6, 2}}) {
    Ints expected;
    for (int64_t i = 0; i < 120; ++i) {
      const int64_t offset =
          i / 60 * strides[0] + i / 15 % 4 * strides[1] + i / 3 % 5 * strides[2] + i % 3 * strides[3];
      expected.push_back(memory.elements<int16_t>()[offset]);
    }
    const Tensor view = view_of(memory, shape, strides);
    ASSERT_TRUE(is_pitched(view));
    const Tensor packed = Tensor::zeros(memory.dtype(), shape);
    pack_pitched(*open_cpu_device(1)->create_stream(), packed.data(), view);
    EXPECT_EQ(to_ints(packed), expected) << bracketed(strides);
    EXPECT_EQ(to_ints(view.dense()), expected) << bracketed(strides);
  }
}

TEST(Pitched, ExcludesOtherOrdersAndOverlaps) {
  const Tensor memory = Tensor::zeros(DType::kU8, {100});
  for (const Ints& strides : {Ints{1, 4}, {4, 1}, {0, 1}}) EXPECT_FALSE(is_pitched(view_of(memory, {4, 5}, strides)));
}

}  // namespace
}  // namespace temper
