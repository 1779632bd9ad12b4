#include <gmock/gmock.h>
#include <pthread.h>

#include "robustness/text_engine.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int64_t kRows = 65'540;
constexpr int64_t kColumns = 32'768;
static_assert(kRows * kColumns > int64_t{1} << 31);

// Blocks this large are fresh pages, which read as zeros and take no memory until they are written.
Tensor sparse_bytes() {
  Tensor x = Tensor::empty(DType::kU8, {kRows, kColumns});
  x.elements<std::uint8_t>()[(kRows - 2) * kColumns + 3] = 5;
  x.elements<std::uint8_t>().back() = 7;
  return x;
}

TEST(HugeTensors, NearTheEndOfSixtyFourBitsAreAnError) {
  EXPECT_THROW(build_text("x: f32[1,9223372036854775807]; w: f32[1,9223372036854775807]; return matmul(x, w)"), Error);
}

// The depths agree only if n is 4294967295, and the builder guesses less.
TEST(HugeTensors, AreAnErrorWhereOnlyOneOperandShowsTheirDepth) {
  EXPECT_THROW(build_text("x: f32[n,4294967295]; return conv(x, transpose(x, order=[1,0]))"), Error);
}

TEST(HugeTensors, AreReadPastTwoToTheThirtyOneElements) {
  const Engine engine = build_text(R"(x: u8[n,32768]; i: i64[2]
      rows = slice(reduce(x, combine=max, axes=[1]), shape=[3,1], starts=[n-3,0], steps=[1,1])
      picked = gather(reshape(x, shape=[n*32768]), i, shape=[2], from=[-1])
      column = slice(transpose(x, order=[1,0]), shape=[1,2], starts=[3,n-2], steps=[1,1])
      return rows, picked, column)");
  const Ints indices = {kRows * kColumns - 1, (kRows - 2) * kColumns + 3};
  const TensorMap outputs = engine.run({{"x", sparse_bytes()}, {"i", tensor_of_ints(DType::kI64, {2}, indices)}});
  EXPECT_THAT(to_ints(outputs.at("rows")), ElementsAre(0, 5, 7));
  EXPECT_THAT(to_ints(outputs.at("picked")), ElementsAre(7, 5));
  EXPECT_THAT(to_ints(outputs.at("column")), ElementsAre(5, 0));
}

// It needs 2 GiB of memory: --gtest_also_run_disabled_tests
TEST(HugeTensors, DISABLED_AreWrittenPastTwoToTheThirtyOneElements) {
  const Tensor y = build_text("x: u8[n,32768]; y = add(x, 1); return y").run({{"x", sparse_bytes()}}).at("y");
  const std::span<const std::uint8_t> elements = y.elements<std::uint8_t>();
  EXPECT_EQ(std::count(elements.begin(), elements.end(), 1), kRows * kColumns - 2);
  EXPECT_EQ(elements.back(), 8);
}

TEST(HugeTensors, ThatCannotBeHadAreAnErrorWithTheBytesNeeded) {
  const Engine engine = build_text("x: f32[n,1,1]; y = broadcast(x, shape=[n,n,n]); return y");
  try {
    engine.run({{"x", Tensor::zeros(DType::kF32, {1'000'000, 1, 1})}});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::kOutOfMemory);
    EXPECT_THAT(error.what(), HasSubstr("4000000000000000000 bytes"));
  }
  EXPECT_EQ(engine.run({{"x", Tensor::zeros(DType::kF32, {2, 1, 1})}}).at("y").element_count(), 8);
}

// Servers call from pools of threads whose stacks are far smaller than the main one.
void on_a_small_stack(std::function<void()> body) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 512 << 10);
  const auto start = [](void* function) -> void* {
    EXPECT_NO_THROW((*static_cast<std::function<void()>*>(function))());
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &body), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(LongGraphs, NeedNoDeepStack) {
  constexpr int kLength = 10'000;
  std::string graph = "v0: i32[n]; step: i32[n]\n";
  for (int i = 0; i < kLength; ++i) graph += text("v{} = {}(v{}, step)\n", i + 1, i % 2 == 0 ? "add" : "max", i);
  graph += text("return v{} as \"y\"", kLength);
  on_a_small_stack([&] {
    const Engine engine = Engine::load(build_text(graph).serialize(), {.device = "cpu"});
    const TensorMap inputs = {{"v0", tensor_of_ints(DType::kI32, {2}, {0, 1})},
                              {"step", tensor_of_ints(DType::kI32, {2}, {1, 2})}};
    EXPECT_THAT(to_ints(engine.run(inputs).at("y")), ElementsAre(kLength / 2, kLength + 1));
  });
}

}  // namespace
}  // namespace temper::testing
