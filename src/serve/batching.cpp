#include "serve/batching.h"

#include <algorithm>
#include <cstring>

#include "support/tensors.h"

namespace temper::serve {
namespace {

/// Copies a dense tensor into the corner of a larger dense one, from `axis` on.
void copy_into(char* to, const Ints& to_shape, const char* from, const Ints& from_shape, size_t axis,
               int64_t element_bytes) {
  const auto slab_bytes = [&](const Ints& shape) {
    return checked_product({shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, shape.end()}) * element_bytes;
  };
  const int64_t to_slab = slab_bytes(to_shape);
  const int64_t from_slab = slab_bytes(from_shape);
  if (to_slab == from_slab) {
    std::memcpy(to, from, from_shape[axis] * from_slab);
    return;
  }
  for (int64_t i = 0; i < from_shape[axis]; ++i)
    copy_into(to + i * to_slab, to_shape, from + i * from_slab, from_shape, axis + 1, element_bytes);
}

}  // namespace

ShapeMap shapes_of(const TensorMap& tensors) {
  ShapeMap shapes;
  for (const auto& [name, tensor] : tensors) shapes[name] = tensor.shape();
  return shapes;
}

void prepare_for_batching(Item& item, const Engine& engine, const ModelOptions& options) {
  item.count = item.inputs.begin()->second.shape()[0];
  for (const TensorInfo& port : engine.inputs()) {
    Ints shape = item.inputs.at(port.name).shape();
    if (shape[0] != item.count || checked_product(shape) == 0) item.count = 0;
    shape[0] = 0;
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      const auto buckets = options.buckets.find(port.dim_names[axis]);
      if (buckets == options.buckets.end()) continue;
      const auto bucket = std::lower_bound(buckets->second.begin(), buckets->second.end(), shape[axis]);
      if (bucket != buckets->second.end()) shape[axis] = *bucket;
    }
    item.padded_shapes[port.name] = shape;
  }
}

TensorMap join_inputs(std::span<const Item* const> items, int64_t count) {
  TensorMap joined;
  for (auto [name, shape] : items[0]->padded_shapes) {
    shape[0] = count;
    const Tensor whole = joined[name] = Tensor::zeros(items[0]->inputs.at(name).dtype(), shape);
    char* next = static_cast<char*>(whole.data());
    for (const Item* item : items) {
      const Tensor& part = item->inputs.at(name);
      copy_into(next, shape, static_cast<const char*>(part.data()), part.shape(), 0, dtype_size_bytes(part.dtype()));
      next += whole.size_bytes() / count * item->count;
    }
  }
  return joined;
}

std::vector<TensorMap> split_outputs(std::span<const Item* const> items, const TensorMap& outputs) {
  std::vector<TensorMap> parts(items.size());
  for (const auto& [name, whole] : outputs) {
    const Ints strides = whole.strides_elements();
    int64_t first = 0;
    for (size_t i = 0; i < items.size(); first += items[i++]->count) {
      const Ints& shape = items[i]->output_shapes.at(name);
      if (first + shape[0] > whole.shape()[0] ||
          !std::equal(shape.begin(), shape.end(), whole.shape().begin(), std::less_equal()))
        fail(Code::kInvalidArgument, "output {} of a batch has shape {}, which does not hold {}", quote(name),
             bracketed(whole.shape()), bracketed(shape));
      void* const start = static_cast<char*>(whole.data()) + first * strides[0] * dtype_size_bytes(whole.dtype());
      parts[i][name] = Tensor::view(whole.dtype(), shape, start, {}, strides, whole.owner());
    }
  }
  return parts;
}

}  // namespace temper::serve
