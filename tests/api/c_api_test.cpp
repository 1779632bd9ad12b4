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

TEST_F(CApi, AnAllocatorStandsInForOutputsThatAreNotBound) {
  std::vector<float> y;
  const auto allocate = [](temper_tensor* output, size_t size, void* user) {
    auto& values = *static_cast<std::vector<float>*>(user);
    EXPECT_STREQ(output->name, "y");
    EXPECT_EQ(size, output->shape[0] * sizeof(float));
    values = std::vector<float>(output->shape[0]);
    output->data = values.data();
  };
  EXPECT_EQ(temper_context_bind(context_, &input_, 1, nullptr, 0), TEMPER_INVALID_ARGUMENT);
  ASSERT_EQ(temper_context_set_output_allocator(context_, allocate, &y), TEMPER_OK);
  ASSERT_EQ(temper_context_bind(context_, &input_, 1, nullptr, 0), TEMPER_OK);
  for (const float first : {1.0F, 5.0F}) {
    x_[0] = first;
    ASSERT_EQ(temper_context_enqueue(context_, nullptr), TEMPER_OK);
    EXPECT_THAT(std::exchange(y, {}), ElementsAre(2 * first, -6));
  }
  temper_context_set_output_allocator(context_, [](temper_tensor*, size_t, void*) {}, nullptr);
  EXPECT_EQ(temper_context_enqueue(context_, nullptr), TEMPER_OUT_OF_MEMORY);
  temper_context_set_output_allocator(context_, nullptr, nullptr);
  EXPECT_EQ(temper_context_enqueue(context_, nullptr), TEMPER_INVALID_ARGUMENT);
}

TEST_F(CApi, BuildsWithAnyOptionAndRunsInTheCallersMemory) {
  temper_options* options = nullptr;
  ASSERT_EQ(temper_options_create(&options), TEMPER_OK);
  const std::unique_ptr<temper_options, void (*)(temper_options*)> owner(options, temper_options_release);
  for (const auto& [name, value] : {std::pair("device", "cpu"), std::pair("time_budget", "0"),
                                    std::pair("dims[batch]", "1:1:4"), std::pair("quantize", "int8")})
    ASSERT_EQ(temper_options_set(options, name, value), TEMPER_OK);
  EXPECT_EQ(temper_options_set(options, "quantize", "int3"), TEMPER_INVALID_ARGUMENT);
  std::array<float, 64> pixels = {};
  for (int row = 0; row < 8; ++row) pixels[row * 8 + 3] = pixels[row * 8 + 4] = 1;
  const std::array<int64_t, 4> shape = {1, 1, 8, 8};
  const temper_tensor image = {.name = "image", .dtype = "f32", .rank = 4, .shape = shape.data(), .data = &pixels};
  ASSERT_EQ(temper_options_add_sample(options, &image, 1), TEMPER_OK);

  constexpr const char* kModel = "examples/digits/digits.onnx";
  temper_engine_release(engine_);
  temper_context_release(std::exchange(context_, nullptr));
  EXPECT_EQ(temper_engine_load_bytes_with(file_.data(), file_.size(), options, &engine_), TEMPER_INVALID_ARGUMENT);
  temper_options_set_progress(options, [](const char*, int32_t, int32_t, void*) { return 0; }, nullptr);
  EXPECT_EQ(temper_engine_build(kModel, options, &engine_), TEMPER_CANCELLED);
  temper_options_set_progress(options, nullptr, nullptr);
  ASSERT_EQ(temper_engine_build(kModel, options, &engine_), TEMPER_OK) << temper_last_error();
  ASSERT_EQ(temper_context_create(engine_, &context_), TEMPER_OK);

  int64_t size = 0;
  void* memory = nullptr;
  const temper_tensor* outputs = nullptr;
  ASSERT_EQ(temper_context_activation_memory_size(context_, &image, 1, &size), TEMPER_OK);
  ASSERT_EQ(temper_engine_allocate(engine_, TEMPER_ON_DEVICE, size, &memory), TEMPER_OK);
  ASSERT_EQ(temper_context_set_activation_memory(context_, memory, size - 1), TEMPER_OK);
  EXPECT_EQ(temper_context_run(context_, &image, 1, &outputs), TEMPER_INVALID_ARGUMENT);
  ASSERT_EQ(temper_context_set_activation_memory(context_, memory, size), TEMPER_OK);
  ASSERT_EQ(temper_context_run(context_, &image, 1, &outputs), TEMPER_OK);
  EXPECT_GT(static_cast<const float*>(outputs->data)[1], 0.5);
  EXPECT_EQ(temper_free(memory), TEMPER_OK);
  EXPECT_EQ(temper_free(memory), TEMPER_INVALID_ARGUMENT);
}

TEST_F(CApi, ListsEachOptionOnce) {
  size_t count = 0;
  const temper_option_info* const options = temper_option_list(&count);
  std::map<std::string, std::pair<bool, bool>> uses;
  for (const temper_option_info& each : std::span(options, count))
    uses[each.name] = {each.is_for_build, each.is_for_load};
  EXPECT_EQ(uses.size(), count);
  EXPECT_EQ(uses.at("strict"), std::pair(true, true));
  EXPECT_EQ(uses.at("target"), std::pair(true, false));
  EXPECT_EQ(uses.at("ignore_plans"), std::pair(false, true));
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
  EXPECT_THAT(temper_last_error(), HasSubstr("the program's allocator could not provide"));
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
