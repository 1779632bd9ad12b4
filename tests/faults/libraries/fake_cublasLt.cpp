// As much of cuBLASLt as one f32 product with a bias and a ReLU needs.
#include <algorithm>
#include <cstring>
#include <map>

#include "backends/cuda/libraries/cublas_api.h"
#include "faults/libraries/hooks.h"

namespace {

using namespace temper::cuda::cublas;  // NOLINT(google-build-using-namespace)
using namespace temper::testing;       // NOLINT(google-build-using-namespace)

constexpr Status kInternalError = 14;

struct Description {
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
  std::int64_t leading = 0;
  std::map<int, std::uint64_t> attributes;

  float at(const void* data, std::uint64_t row, std::uint64_t column, std::uint64_t operation = kAsIs) const {
    return static_cast<const float*>(data)[operation == kAsIs ? row + column * leading : column + row * leading];
  }
};

Status create(const char* function, Description** result, const Description& description = {}) {
  if (is_to_fail(function)) return kInternalError;
  *result = new Description(description);
  count_library_objects(1);
  return 0;
}

Status destroy(const char* function, Description* description) {
  delete description;
  count_library_objects(-1);
  return is_to_fail(function) ? kInternalError : 0;
}

Status set(const char* function, Description* description, int attribute, const void* value, std::size_t size_bytes) {
  if (is_to_fail(function)) return kInternalError;
  std::memcpy(&description->attributes[attribute], value, size_bytes);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

std::size_t cublasLtGetVersion() { return 130'000; }
const char* cublasLtGetStatusString(Status) { return "the fake library refused"; }
Status cublasLtCreate(Object* handle) {
  if (is_to_fail(__func__)) return kInternalError;
  *handle = static_cast<void*>(handle);
  return 0;
}

Status cublasLtMatmulDescCreate(Description** result, ComputeType, DataType) { return create(__func__, result); }
Status cublasLtMatmulPreferenceCreate(Description** result) { return create(__func__, result); }
Status cublasLtMatrixLayoutCreate(Description** result, DataType, std::uint64_t rows, std::uint64_t columns,
                                  std::int64_t leading) {
  return create(__func__, result, {rows, columns, leading});
}

#define DESTROY_AND_SET(kind)                                                                         \
  Status cublasLt##kind##Destroy(Description* description) { return destroy(__func__, description); } \
  Status cublasLt##kind##SetAttribute(Description* description, int attribute, const void* value,     \
                                      std::size_t size_bytes) {                                       \
    return set(__func__, description, attribute, value, size_bytes);                                  \
  }
DESTROY_AND_SET(MatmulDesc)
DESTROY_AND_SET(MatmulPreference)
DESTROY_AND_SET(MatrixLayout)

Status cublasLtMatmulAlgoGetHeuristic(Object, Object, Object, Object, Object, Object, Object, int, Suggestion* results,
                                      int* count) {
  if (is_to_fail(__func__)) return kInternalError;
  results[0] = {.workspace_bytes = 4096};
  *count = 1;
  return 0;
}

Status cublasLtMatmul(Object, Description* matmul, const float* alpha, const void* a, const Description* a_layout,
                      const void* b, const Description* b_layout, const float* beta, const void* c,
                      const Description* c_layout, float* d, const Description* d_layout, const void*, void* workspace,
                      std::size_t workspace_bytes, CUstream stream) {
  if (is_to_fail(__func__)) return kInternalError;
  const auto work = [=, how = matmul->attributes, alpha = *alpha, beta = *beta, as = *a_layout, bs = *b_layout,
                     cs = *c_layout, ds = *d_layout]() mutable {
    std::memset(workspace, 0xff, workspace_bytes);
    const std::uint64_t depth = how[kOperationOfA] == kAsIs ? as.columns : as.rows;
    const auto* bias = reinterpret_cast<const float*>(how[kBiasPointer]);  // NOLINT(performance-no-int-to-ptr)
    for (std::uint64_t column = 0; column < ds.columns; ++column) {
      for (std::uint64_t row = 0; row < ds.rows; ++row) {
        float sum = beta != 0 ? beta * cs.at(c, row, column) : 0;
        for (std::uint64_t k = 0; k < depth; ++k)
          sum += alpha * as.at(a, row, k, how[kOperationOfA]) * bs.at(b, k, column, how[kOperationOfB]);
        if ((how[kEpilogue] & kBias) != 0) sum += bias[row];
        d[row + column * ds.leading] = (how[kEpilogue] & kRelu) != 0 ? std::max(sum, 0.0F) : sum;
      }
    }
  };
  return enqueue_library_work(stream, work) ? 0 : kInternalError;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
