// As much of cuDNN as a bare f32 convolution needs, with no padding, strides or groups. It has one engine.
#include <algorithm>
#include <cstring>
#include <map>

#include "backends/cuda/libraries/cudnn_api.h"
#include "faults/libraries/hooks.h"

namespace {

using namespace temper::cuda::cudnn;  // NOLINT(google-build-using-namespace)
using namespace temper::testing;      // NOLINT(google-build-using-namespace)
using temper::Ints;

constexpr int kInternalError = 4000;

struct Description {
  std::map<Attribute, Ints> attributes;  ///< Only those of 8 bytes: numbers and addresses.

  const Description& part(Attribute attribute) const {
    return *reinterpret_cast<Description*>(attributes.at(attribute).at(0));  // NOLINT(performance-no-int-to-ptr)
  }
};

struct Operand {
  Operand(const Description& tensor, const Description& pack)
      : sizes(tensor.attributes.at(kTensorSizes)),
        strides(tensor.attributes.at(kTensorStrides)),
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        data(reinterpret_cast<float*>(pack.attributes.at(kPackPointers).at(tensor.attributes.at(kTensorId)[0]))) {}

  float& at(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return data[n * strides[0] + c * strides[1] + h * strides[2] + w * strides[3]];
  }
  template <class Visit>
  void for_each_position(const Visit& visit) const {
    for (int64_t i = 0; i < sizes[0] * sizes[2] * sizes[3]; ++i)
      visit(i / (sizes[2] * sizes[3]), i / sizes[3] % sizes[2], i % sizes[3]);
  }

  Ints sizes;
  Ints strides;
  float* data;
};

void convolve(const Operand& x, const Operand& w, const Operand& y) {
  y.for_each_position([&](int64_t n, int64_t row, int64_t column) {
    for (int64_t k = 0; k < y.sizes[1]; ++k) y.at(n, k, row, column) = 0;
    w.for_each_position([&](int64_t k, int64_t down, int64_t across) {
      for (int64_t c = 0; c < w.sizes[1]; ++c)
        y.at(n, k, row, column) += x.at(n, c, row + down, column + across) * w.at(k, c, down, across);
    });
  });
}

CUstream current_stream = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

std::size_t cudnnGetVersion() { return 90'000; }
const char* cudnnGetErrorString(int) { return "the fake library refused"; }
int cudnnCreate(void** handle) {
  if (is_to_fail(__func__)) return kInternalError;
  *handle = static_cast<void*>(&current_stream);
  return 0;
}

int cudnnSetStream(void*, CUstream stream) {
  if (is_to_fail(__func__)) return kInternalError;
  current_stream = stream;
  return 0;
}

int cudnnBackendCreateDescriptor(Kind, Description** result) {
  if (is_to_fail(__func__)) return kInternalError;
  *result = new Description;
  count_library_objects(1);
  return 0;
}

int cudnnBackendDestroyDescriptor(Description* description) {
  delete description;
  count_library_objects(-1);
  return is_to_fail(__func__) ? kInternalError : 0;
}

int cudnnBackendSetAttribute(Description* description, Attribute attribute, Type type, int64_t count,
                             const int64_t* values) {
  if (is_to_fail(__func__)) return kInternalError;
  if (type != Type::kInt64 && type != Type::kPointer && type != Type::kDescriptor) return 0;
  description->attributes[attribute].resize(count);
  std::memcpy(description->attributes[attribute].data(), values, count * sizeof(int64_t));
  return 0;
}

int cudnnBackendGetAttribute(const Description* description, Attribute attribute, Type type, int64_t, int64_t* count,
                             void* values) {
  if (is_to_fail(__func__)) return kInternalError;
  *count = type == Type::kInt64 || type == Type::kDescriptor ? 1 : 0;
  if (type == Type::kInt64) *static_cast<int64_t*>(values) = 0;
  if (attribute == kHeuristicsResults) **static_cast<Description**>(values) = description->part(kHeuristicsGraph);
  return 0;
}

int cudnnBackendFinalize(Description*) { return is_to_fail(__func__) ? kInternalError : 0; }

int cudnnBackendExecute(void*, const Description* plan, const Description* pack) {
  if (is_to_fail(__func__)) return kInternalError;
  const Description& conv = plan->part(kPlanConfig).part(kGraphOperations);
  const auto work = [x = Operand(conv.part(kConvolutionX), *pack), w = Operand(conv.part(kConvolutionW), *pack),
                     y = Operand(conv.part(kConvolutionY), *pack)] { convolve(x, w, y); };
  return enqueue_library_work(current_stream, work) ? 0 : kInternalError;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
