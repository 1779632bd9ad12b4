#include <gtest/gtest.h>

#include "backends/cuda/cuda_device.h"
#include "testing/run_graph.h"

namespace temper {
namespace {

class LibraryTactics : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_nvidia_hardware()) GTEST_SKIP() << "there is no GPU";
    device_ = open_cuda_device(0);
  }

  /// `T` in the text stands for each of the types.
  void expect(std::string_view tactic, std::initializer_list<const char*> dtypes, const std::string& source,
              const testing::GraphCase& options = {}) {
    for (const char* dtype : dtypes) {
      std::string typed;
      for (const char c : source) typed += c == 'T' ? dtype : std::string(1, c);
      testing::expect_tactic_matches_reference(device_, tactic, typed, options);
    }
  }

  std::shared_ptr<Device> device_;
};

TEST_F(LibraryTactics, CublasFusesBiasResidualAndActivation) {
  expect("cublaslt", {"f32", "f16", "bf16"},
         "x: T[70,96]; w: T[40,96]; b: T[1,40]; r: T[70,40]; return max(add(add(matmul(x, w), b), r), 0)",
         {.weights = {"w", "b"}});
  expect("cublaslt", {"f16"}, "x: T[64,64]; w: T[128,64]; b: T[1,128]; return gelu(add(matmul(x, w), b))");
}

TEST_F(LibraryTactics, CublasLeavesOtherEpiloguesToASecondPass) {
  expect("cublaslt", {"f32", "f16", "f64"}, "x: T[33,19]; w: T[21,19]; s: T[33,1]; return mul(matmul(x, w), s)");
}

TEST_F(LibraryTactics, CublasReadsBatchesAndTransposesInPlace) {
  expect(
      "cublaslt", {"f32", "f16"},
      "x: T[2,3,24,17]; w: T[2,3,24,9]; return matmul(transpose(x, order=[0,1,3,2]), transpose(w, order=[0,1,3,2]))");
}

TEST_F(LibraryTactics, CublasMultipliesBytesExactly) {
  expect("cublaslt", {"i8"}, "x: T[48,64]; w: T[32,64]; return matmul(x, w)");
}

TEST_F(LibraryTactics, CublasServesEverySizeEvenAnEmptySum) {
  expect("cublaslt", {"f32"}, "x: T[m,k]; w: T[16,k]; b: T[1,16]; return add(matmul(x, w), b)",
         {.sizes = {{{"m", 64}, {"k", 32}}, {{"m", 1}, {"k", 7}}, {{"m", 5}, {"k", 0}}, {{"m", 300}, {"k", 1}}}});
}

TEST_F(LibraryTactics, CudnnFusesBiasResidualAndRelu) {
  const std::string start =
      "x: T[n,14,15,32]; w: T[48,3,3,32]; b: T[1,1,1,48]; r: T[n,14,15,48]; y = add(conv(x, w, pads_before=[1,1], "
      "pads_after=[1,1]), b); ";
  for (const char* end : {"return max(add(y, r), 0)", "return max(y, 0)", "return y"})
    expect("cudnn", {"f32", "f16"}, start + end, {.sizes = {{{"n", 2}}, {{"n", 5}}}, .weights = {"w", "b"}});
}

TEST_F(LibraryTactics, CudnnTakesGroupsDilationsAndOtherRanks) {
  expect("cudnn", {"f32", "f16"},
         "x: T[1,17,19,16]; w: T[24,3,2,8]; return sigmoid(conv(x, w, groups=2, strides=[2,1], dilations=[1,2]))");
  expect("cudnn", {"f32"}, "x: T[2,50,8]; w: T[16,5,8]; return conv(x, w, pads_before=[2], pads_after=[2])");
  expect("cudnn", {"f16"}, "x: T[1,6,7,8,8]; w: T[8,3,3,3,8]; return conv(x, w)");
}

}  // namespace
}  // namespace temper
