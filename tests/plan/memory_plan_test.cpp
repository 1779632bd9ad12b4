#include "plan/memory_plan.h"

#include <gtest/gtest.h>

#include "support/tensors.h"

namespace temper {
namespace {

TEST(MemoryPlan, AChainNeedsTwoBuffers) {
  std::vector<Lifetime> chain;
  for (int step = 0; step < 100'000; ++step) chain.push_back({1024, step, step + 1});
  const ArenaLayout layout = lay_out_arena(chain);
  EXPECT_EQ(layout.size_bytes, 2048);
  EXPECT_EQ(layout.peak_live_bytes, 2048);
}

TEST(MemoryPlan, BuffersThatAreLiveTogetherNeverOverlap) {
  const Ints random = to_ints(random_tensor(DType::kI64, {900}, 1, 0, 5000));
  std::vector<Lifetime> buffers;
  for (size_t i = 0; i < random.size(); i += 3) {
    const auto first = static_cast<int>(random[i + 1] % 100);
    buffers.push_back({random[i] << 20, first, first + static_cast<int>(random[i + 2] % 10)});
  }
  const ArenaLayout layout = lay_out_arena(buffers);
  for (size_t a = 0; a < buffers.size(); ++a) {
    const int64_t end = layout.offsets_bytes[a] + buffers[a].size_bytes;
    ASSERT_LE(end, layout.size_bytes);
    for (size_t b = 0; b < a; ++b) {
      if (buffers[a].last_step < buffers[b].first_step || buffers[b].last_step < buffers[a].first_step) continue;
      ASSERT_TRUE(end <= layout.offsets_bytes[b] ||
                  layout.offsets_bytes[b] + buffers[b].size_bytes <= layout.offsets_bytes[a]);
    }
  }
  EXPECT_LT(layout.size_bytes, layout.peak_live_bytes * 13 / 10);
}

}  // namespace
}  // namespace temper
