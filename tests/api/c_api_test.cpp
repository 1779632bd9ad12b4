#include "temper/c_api.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "api/build.h"
#include "ir/text.h"

namespace temper {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    const auto import = [](const ImportOptions&) { return Model{parse_graph("x: f32[n]; y = mul(x, 2); return y")}; };
    file_ = build_imported(import, {.device = "cpu", .time_budget_seconds = 0, .use_timing_cache = false}).serialize();
    ASSERT_EQ(temper_engine_load_bytes(file_.data(), file_.size(), "cpu", 1, TEMPER_LOAD_STRICT, &engine_), TEMPER_OK);
    ASSERT_EQ(temper_context_create(engine_, &context_), TEMPER_OK);
  }
  ~CApi() override {
    temper_engine_release(engine_);
    temper_context_release(context_);
  }

  std::vector<std::byte> file_;
  temper_engine* engine_ = nullptr;
  temper_context* context_ = nullptr;
  int64_t size_ = 2;
  std::array<float, 2> x_ = {1, -3};
  temper_tensor input_ = {.name = "x", .dtype = "f32", .rank = 1, .shape = &size_, .data = x_.data()};
};

TEST_F(CApi, DescribesTheInterface) {
  size_t count = 0;
  const temper_tensor* outputs = temper_engine_outputs(engine_, &count);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(outputs->name, "y");
  EXPECT_STREQ(outputs->dtype, "f32");
  EXPECT_THAT(std::span(outputs->shape, outputs->rank), ElementsAre(-1));
  EXPECT_STREQ(temper_engine_inputs(engine_, &count)->name, "x");
}

TEST_F(CApi, AnOutputCanBeTheNextInput) {
  const temper_tensor* outputs = nullptr;
  ASSERT_EQ(temper_context_run(context_, &input_, 1, &outputs), TEMPER_OK);
  input_.data = outputs->data;
  ASSERT_EQ(temper_context_run(context_, &input_, 1, &outputs), TEMPER_OK);
  EXPECT_THAT(std::span(static_cast<const float*>(outputs->data), outputs->shape[0]), ElementsAre(4, -12));
}

TEST_F(CApi, EnqueuesOverTheCallersMemory) {
  std::array<float, 2> y = {};
  const temper_tensor output = {.name = "y", .dtype = "f32", .rank = 1, .shape = &size_, .data = y.data()};
  ASSERT_EQ(temper_context_bind(context_, &input_, 1, &output, 1), TEMPER_OK);
  ASSERT_EQ(temper_context_enqueue(context_, nullptr), TEMPER_OK);
  EXPECT_THAT(y, ElementsAre(2, -6));
}

TEST_F(CApi, FaultsGiveAStatusAndAMessage) {
  temper_engine* other = engine_;
  EXPECT_EQ(temper_engine_load("absent.temper", nullptr, 0, 0, &other), TEMPER_FILE_ERROR);
  EXPECT_THAT(temper_last_error(), HasSubstr("absent.temper"));
  EXPECT_EQ(other, nullptr);
  EXPECT_EQ(temper_engine_load_bytes(file_.data(), 100, nullptr, 0, 0, &other), TEMPER_DAMAGED_ENGINE);
  EXPECT_EQ(temper_context_enqueue(nullptr, nullptr), TEMPER_INVALID_ARGUMENT);

  const temper_tensor* outputs = nullptr;
  input_.data = nullptr;
  EXPECT_EQ(temper_context_run(context_, &input_, 1, &outputs), TEMPER_INVALID_ARGUMENT);
  EXPECT_STREQ(temper_last_error(), "tensor \"x\": its data is NULL");
}

struct Pool {
  static void* allocate(size_t size, size_t alignment, int32_t gpu, void* user) {
    Pool& pool = *static_cast<Pool*>(user);
    EXPECT_EQ(gpu, -1);
    if (pool.is_full) return nullptr;
    char* const block = static_cast<char*>(operator new(size + 1, std::align_val_t{alignment})) + pool.misalignment;
    return pool.sizes.emplace(block, size).first->first;
  }
  static void release(void* block, size_t size, int32_t /*gpu*/, void* user) {
    Pool& pool = *static_cast<Pool*>(user);
    EXPECT_EQ(pool.sizes.extract(block).mapped(), size);
    operator delete(static_cast<char*>(block) - pool.misalignment, std::align_val_t{256});
  }

  std::map<void*, size_t> sizes;
  bool is_full = false;
  int misalignment = 0;
};

TEST_F(CApi, MemoryComesFromTheAllocatorAndGoesBackToIt) {
  Pool pool;
  const temper_allocator allocator = {Pool::allocate, Pool::release, &pool};
  ASSERT_EQ(temper_set_allocator(TEMPER_MEMORY_HOST, &allocator), TEMPER_OK);
  const temper_tensor* outputs = nullptr;
  pool.is_full = true;
  EXPECT_EQ(temper_context_run(context_, &input_, 1, &outputs), TEMPER_OUT_OF_MEMORY);
  EXPECT_THAT(temper_last_error(), HasSubstr("the program's allocator has no room"));
  pool = {.misalignment = 1};
  EXPECT_EQ(temper_context_run(context_, &input_, 1, &outputs), TEMPER_INVALID_ARGUMENT);
  EXPECT_THAT(temper_last_error(), HasSubstr("not aligned to 256 bytes"));
  pool.misalignment = 0;
  const temper_status status = temper_context_run(context_, &input_, 1, &outputs);
  temper_set_allocator(TEMPER_MEMORY_HOST, nullptr);

  ASSERT_EQ(status, TEMPER_OK);
  EXPECT_THAT(std::span(static_cast<const float*>(outputs->data), 2), ElementsAre(2, -6));
  EXPECT_TRUE(pool.sizes.contains(outputs->data));
  temper_context_release(std::exchange(context_, nullptr));
  EXPECT_TRUE(pool.sizes.empty());

  const temper_allocator half = {Pool::allocate, nullptr, nullptr};
  EXPECT_EQ(temper_set_allocator(TEMPER_MEMORY_GPU, &half), TEMPER_INVALID_ARGUMENT);
}

TEST_F(CApi, TheLoggerGetsMessages) {
  std::string log;
  const auto append = [](temper_log_level, const char* message, void* user) {
    *static_cast<std::string*>(user) += message;
  };
  temper_set_logger(TEMPER_LOG_INFO, append, &log);
  temper_engine* other = nullptr;
  EXPECT_EQ(temper_engine_load_bytes(file_.data(), file_.size(), "auto", 1, 0, &other), TEMPER_OK);
  temper_engine_release(other);
  temper_set_logger(TEMPER_LOG_WARNING, nullptr, nullptr);
  EXPECT_THAT(log, HasSubstr("using the"));
}

}  // namespace
}  // namespace temper
