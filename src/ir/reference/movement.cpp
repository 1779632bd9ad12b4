#include <cstring>

#include "ir/reference/odometer.h"
#include "ir/reference/operators.h"
#include "support/tensors.h"

namespace temper::reference {
namespace {

template <int kSizeBytes>
void copy_spaced(const char* from, int64_t step, char* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSizeBytes, from + i * step * kSizeBytes, kSizeBytes);
}

void copy_strided(const Tensor& x, int64_t offset, const Ints& strides, const Tensor& out) {
  for_each_run(out.shape(), {strides}, [&](const Run& run) {
    copy_elements(x, offset + run.offsets[0], run.steps[0], out, run.first, run.length);
  });
}

}  // namespace

void copy_elements(const Tensor& from, int64_t from_offset, int64_t step, const Tensor& to, int64_t to_offset,
                   int64_t count) {
  if (count == 0) return;
  const int64_t size_bytes = dtype_size_bytes(to.dtype());
  const char* source = static_cast<const char*>(from.data()) + from_offset * size_bytes;
  char* target = static_cast<char*>(to.data()) + to_offset * size_bytes;
  if (step == 1) {
    std::memcpy(target, source, count * size_bytes);
    return;
  }
  switch (size_bytes) {
    case 1:
      return copy_spaced<1>(source, step, target, count);
    case 2:
      return copy_spaced<2>(source, step, target, count);
    case 4:
      return copy_spaced<4>(source, step, target, count);
    default:
      return copy_spaced<8>(source, step, target, count);
  }
}

void compute_select(const Call& call) {
  std::vector<Ints> strides;
  for (const Tensor& input : call.inputs) strides.push_back(broadcast_strides(input.shape(), call.out.shape()));
  const auto condition = call.inputs[0].elements<std::uint8_t>();
  int64_t place = 0;
  for (Odometer at(call.out.shape(), strides); !at.done(); at.next()) {
    const int chosen = condition[at.offsets()[0]] != 0 ? 1 : 2;
    copy_elements(call.inputs[chosen], at.offsets()[chosen], 1, call.out, place++, 1);
  }
}

void compute(const Dims& op, const Call& call) {
  int64_t place = 0;
  for (const Dim& value : op.values) store_int(op.dtype, call.out.data(), place++, value.evaluate(call.bindings));
}

void compute(const Iota& op, const Call& call) {
  Odometer at(call.out.shape());
  for (int64_t& value : call.out.elements<int64_t>()) {
    value = at.position()[op.axis];
    at.next();
  }
}

void compute(const Concat& op, const Call& call) {
  const Ints& shape = call.out.shape();
  const int64_t rows = checked_product(Ints(shape.begin(), shape.begin() + op.axis));
  int64_t place = 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Tensor& part : call.inputs) {
      const int64_t length = part.element_count() / rows;
      TEMPER_CHECK(place + length <= call.out.element_count());
      copy_elements(part, row * length, 1, call.out, place, length);
      place += length;
    }
  }
}

void compute(const Transpose& op, const Call& call) {
  const Tensor& x = call.inputs[0];
  copy_strided(x, 0, permute(dense_strides(x.shape()), op.order), call.out);
}

void compute(const Broadcast& /*op*/, const Call& call) {
  const Tensor& x = call.inputs[0];
  copy_strided(x, 0, broadcast_strides(x.shape(), call.out.shape()), call.out);
}

void compute(const Slice& op, const Call& call) {
  const Tensor& x = call.inputs[0];
  Ints strides = dense_strides(x.shape());
  int64_t offset = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = call.out.shape()[axis];
    const int64_t step = size == 1 ? 0 : op.steps[axis].evaluate(call.bindings);
    const int64_t first = op.starts[axis].evaluate(call.bindings);
    const int64_t last = checked_add(first, checked_mul(step, size - 1));
    if (std::min(first, last) < 0 || std::max(first, last) >= x.shape()[axis]) {
      fail(Code::kInvalidArgument, "the slice from {} to {} on axis {} leaves a tensor of shape {}", first, last, axis,
           bracketed(x.shape()));
    }
    offset += first * strides[axis];
    strides[axis] *= step;
  }
  copy_strided(x, offset, strides, call.out);
}

}  // namespace temper::reference
