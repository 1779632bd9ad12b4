#include "serve/batching.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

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

/// The view of that shape that starts at a place on the first axis.
Tensor rows_from(const Tensor& whole, int64_t first, const Ints& shape) {
  const Ints strides = whole.strides_elements();
  void* const start = static_cast<char*>(whole.data()) + first * strides[0] * dtype_size_bytes(whole.dtype());
  return Tensor::view(whole.dtype(), shape, start, {}, strides, whole.owner());
}

Ints with_first_size(Ints shape, int64_t size) {
  shape[0] = size;
  return shape;
}

ShapeMap item_shapes(const TensorMap& inputs, int64_t count = 0) {
  ShapeMap shapes;
  for (const auto& [name, tensor] : inputs) shapes[name] = with_first_size(tensor.shape(), count);
  return shapes;
}

int64_t item_count(Parts parts) {
  int64_t count = 0;
  for (const Part* part : parts) count += part->count;
  return count;
}

int64_t largest_of(const std::vector<Range>& ranges) {
  return ranges.empty() ? 0 : std::ranges::max(ranges, {}, &Range::max).max;
}

}  // namespace

Batcher::Batcher(const Engine& engine, int64_t max_batch, PaddedDims padding)
    : engine_(engine), is_on_gpu_(engine.device() != "cpu"), max_batch_(max_batch), padding_(std::move(padding)) {}

std::vector<Range> Batcher::batch_ranges(const ShapeMap& shapes) const {
  std::vector<Range> ranges;
  for (const Profile& profile : engine_.profiles()) {
    Range batch(1, 1, std::numeric_limits<int64_t>::max());
    for (const TensorInfo& port : engine_.inputs()) {
      const auto shape = shapes.find(port.name);
      for (size_t axis = 0; axis < (shape == shapes.end() ? 1 : port.shape.size()); ++axis) {
        const auto named = profile.dims.find(port.dim_names[axis]);
        if (port.shape[axis] < 0 && named == profile.dims.end()) continue;
        const Range range = port.shape[axis] < 0 ? named->second : Range(port.shape[axis]);
        if (axis == 0) {
          batch = {std::max(batch.min, range.min), 1, std::min(batch.max, range.max)};
        } else if (shape->second[axis] < range.min || shape->second[axis] > range.max) {
          batch.max = 0;
        }
      }
    }
    if (batch.min <= batch.max) ranges.push_back(batch);
  }
  return ranges;
}

int64_t Batcher::limit() const { return std::min(largest_of(batch_ranges({})), max_batch_); }

/// A GPU captures a CUDA graph for each batch size, so there the size is rounded up to a power of two.
int64_t Batcher::run_size(const ShapeMap& shapes, int64_t count) const {
  const std::vector<Range> ranges = batch_ranges(shapes);
  const int64_t capacity = std::min(largest_of(ranges), max_batch_);
  if (is_on_gpu_ && count < capacity)
    count = std::min(static_cast<int64_t>(std::bit_ceil<std::uint64_t>(count)), capacity);
  std::optional<int64_t> size;
  for (const Range& range : ranges)
    if (count <= range.max) size = std::min(size.value_or(range.max), std::max(count, range.min));
  return size.value_or(count);
}

ShapeMap Batcher::padded_shapes(const TensorMap& inputs) const {
  ShapeMap shapes = item_shapes(inputs);
  for (const auto& [dim, padding] : padding_) {
    if (!padding.mask.empty() && !is_mask(inputs.at(padding.mask))) continue;
    for (const TensorInfo& port : engine_.inputs()) {
      Ints& shape = shapes.at(port.name);
      for (size_t axis = 1; axis < shape.size(); ++axis) {
        const auto size = std::ranges::lower_bound(padding.sizes, shape[axis]);
        if (port.dim_names[axis] == dim && size != padding.sizes.end()) shape[axis] = *size;
      }
    }
  }
  return shapes;
}

Part Batcher::prepare(TensorMap inputs) const {
  Part part{std::move(inputs)};
  const int64_t count = part.inputs.begin()->second.shape()[0];
  for (const auto& entry : part.inputs)
    if (entry.second.shape()[0] != count || entry.second.element_count() == 0) return part;
  part.padded_shapes = item_shapes(part.inputs);
  const std::vector<Range> ranges = batch_ranges(part.padded_shapes);
  if (ranges.empty()) return part;  // The engine will say what is wrong with it.
  part.needs_pieces = std::ranges::none_of(ranges, [&](const Range& r) { return r.min <= count && count <= r.max; });
  int64_t most = largest_of(ranges);
  if (!padding_.empty()) {
    ShapeMap padded = padded_shapes(part.inputs);
    if (const int64_t most_padded = largest_of(batch_ranges(padded)); count <= most_padded) {
      part.is_padded = padded != part.padded_shapes;
      part.padded_shapes = std::move(padded);
      most = most_padded;
    }
  }
  part.count = count;
  part.capacity = std::min(most, max_batch_);
  return part;
}

TensorMap Batcher::join(Parts parts) const {
  const int64_t count = item_count(parts);
  const int64_t size = run_size(parts[0]->padded_shapes, count);
  TensorMap joined;
  for (const auto& [name, item_shape] : parts[0]->padded_shapes) {
    const Ints shape = with_first_size(item_shape, size);
    const Tensor whole = joined[name] = Tensor::zeros(parts[0]->inputs.at(name).dtype(), shape);
    const int64_t item_bytes = whole.size_bytes() / size;
    char* const start = static_cast<char*>(whole.data());
    char* next = start;
    for (const Part* part : parts) {
      const Tensor& input = part->inputs.at(name);
      copy_into(next, shape, static_cast<const char*>(input.data()), input.shape(), 0, dtype_size_bytes(input.dtype()));
      next += item_bytes * part->count;
    }
    // Unused rows repeat the first item, since zeros could fail a run-time check, for example as a divisor.
    for (int64_t i = count; i < size; ++i) std::memcpy(start + i * item_bytes, start, item_bytes);
  }
  return joined;
}

std::vector<TensorMap> Batcher::split(Parts parts, const TensorMap& outputs, Context& context) const {
  const int64_t size = run_size(parts[0]->padded_shapes, item_count(parts));
  std::vector<TensorMap> results;
  int64_t first = 0;
  for (const Part* part : parts) {
    const int64_t own_size = part->is_padded ? run_size(item_shapes(part->inputs), 1) : size;
    const ShapeMap own = part->is_padded ? context.output_shapes(item_shapes(part->inputs, own_size)) : ShapeMap();
    TensorMap& result = results.emplace_back();
    for (const auto& [name, whole] : outputs) {
      const int64_t rows = whole.shape()[0] / size;
      Ints shape = part->is_padded ? own.at(name) : whole.shape();
      const int64_t own_rows = shape[0] / own_size;
      shape[0] = rows * part->count;
      const auto fits = [](int64_t wanted, int64_t given) { return 0 <= wanted && wanted <= given; };
      if (own_rows != rows || !std::ranges::equal(shape, whole.shape(), fits))
        fail(Code::kInvalidArgument, "the padding cannot be cut from output {}, of shape {}", quote(name),
             bracketed(whole.shape()));
      result[name] = rows_from(whole, first * rows, shape);
    }
    first += part->count;
  }
  return results;
}

TensorMap Batcher::run_in_pieces(const Part& whole, const std::function<TensorMap(const Part&)>& run) const {
  Part piece{.padded_shapes = item_shapes(whole.inputs)};
  const int64_t most = largest_of(batch_ranges(piece.padded_shapes));
  TensorMap outputs;
  for (int64_t first = 0; first < whole.count; first += piece.count) {
    piece.count = std::min(most, whole.count - first);
    for (const auto& [name, input] : whole.inputs)
      piece.inputs[name] = rows_from(input, first, with_first_size(input.shape(), piece.count));
    for (const auto& [name, result] : run(piece)) {
      const int64_t rows = result.shape()[0] / piece.count;
      const Ints shape = with_first_size(result.shape(), checked_mul(rows, whole.count));
      const Tensor& output = first > 0 ? outputs.at(name) : outputs[name] = Tensor::empty(result.dtype(), shape);
      TEMPER_CHECK(output.shape() == shape);
      const Tensor dense = result.dense();
      std::copy_n(static_cast<const char*>(dense.data()), dense.size_bytes(),
                  static_cast<char*>(rows_from(output, first * rows, dense.shape()).data()));
    }
  }
  return outputs;
}

bool is_mask(const Tensor& tensor) {
  const int64_t item_size = tensor.element_count() / tensor.shape()[0];
  for (int64_t first = 0; first < tensor.element_count(); first += item_size) {
    bool shows_a_place = false;
    for (int64_t i = first; i < first + item_size; ++i) {
      const double value = load_as_double(tensor.dtype(), tensor.data(), i);
      if (value != 0 && !(value >= 1)) return false;
      shows_a_place |= value != 0;
    }
    if (!shows_a_place) return false;
  }
  return true;
}

}  // namespace temper::serve
