// Scatter runs on one thread, since updates to one place must be combined in order.
#include <algorithm>
#include <cstring>

#include "backends/cpu/loop/slab.h"
#include "backends/cpu/primitives/primitives.h"
#include "loop/program_writer.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

/// The strides with which an operand is read along the axes of the updates.
Ints broadcast_strides(const Ints& shape, int rank) {
  Ints strides = shape.empty() ? Ints(rank) : dense_strides(shape);
  for (int axis = 0; axis < count_of(shape); ++axis) strides[axis] = shape[axis] == 1 ? 0 : strides[axis];
  return strides;
}

class ScatterLaunch final : public HostLaunch {
 public:
  ScatterLaunch(const Host& host, const Scatter& op, const Operands& inputs)
      : dtype_(inputs[0].dtype),
        element_bytes_(dtype_size_bytes(dtype_)),
        data_count_(inputs[0].element_count()),
        update_count_(inputs[1].element_count()),
        shape_(inputs[1].shape),
        position_(shape_.size()),
        widen_(host.instructions, dtype_, loop::register_type(dtype_)),
        narrow_(host.instructions, loop::register_type(dtype_), dtype_) {
    const Ints& data_shape = inputs[0].shape;
    const Ints data_strides = dense_strides(data_shape);
    int next_input = 2;
    for (int axis = 0; axis < count_of(op.from); ++axis) {
      Coordinate& coordinate =
          coordinates_.emplace_back(Coordinate{data_shape[axis], data_strides[axis], Ints(shape_.size())});
      if (op.from[axis] == kIndexed) {
        coordinate.input = next_input++;
        coordinate.dtype = inputs[coordinate.input].dtype;
        coordinate.strides = broadcast_strides(inputs[coordinate.input].shape, count_of(shape_));
      } else {
        coordinate.strides[op.from[axis]] = 1;
      }
    }
    while (can_merge_last_axis()) {
      run_length_ *= shape_.back();
      shape_.pop_back();
      coordinates_.pop_back();
    }
    if (op.combine != Combine::kReplace)
      combine_ = find_map(host.instructions, scalar_op(op.combine), loop::register_type(dtype_));
    if (dtype_ != loop::register_type(dtype_)) widened_ = workspace_.add<float>(run_length_, 2);
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    auto* out = static_cast<std::byte*>(arguments.outputs[0]);
    const auto* updates = static_cast<const std::byte*>(arguments.inputs[1]);
    if (out != arguments.inputs[0]) std::memcpy(out, arguments.inputs[0], data_count_ * element_bytes_);
    std::fill(position_.begin(), position_.end(), 0);
    for (int64_t first = 0; first < update_count_; first += run_length_) {
      if (const std::optional<int64_t> place = find_place(arguments)) {
        combine(updates + first * element_bytes_, out + *place * element_bytes_, arguments.workspace);
      }
      for (int axis = count_of(shape_) - 1; axis >= 0 && ++position_[axis] == shape_[axis]; --axis) position_[axis] = 0;
    }
  }

 private:
  /// Where the position on one axis of the data comes from.
  struct Coordinate {
    int64_t extent = 0;
    int64_t data_stride = 0;
    Ints strides;  ///< Along the updates' axes. They give the position, or else the place of it in an input.
    int input = -1;
    DType dtype = DType::kI64;
  };

  /// Whether the last axis of the updates runs over the whole last axis of the data, and moves nothing else.
  bool can_merge_last_axis() const {
    if (shape_.empty() || coordinates_.empty()) return false;
    const size_t axis = shape_.size() - 1;
    const Coordinate& last = coordinates_.back();
    return last.input < 0 && last.strides[axis] == 1 && last.extent == shape_[axis] &&
           std::all_of(
               coordinates_.begin(), coordinates_.end() - 1,
               [&](const Coordinate& other) { return other.strides[axis] == 0; });
  }

  std::optional<int64_t> find_place(const Arguments& arguments) const {
    int64_t place = 0;
    for (const Coordinate& coordinate : coordinates_) {
      int64_t index = 0;
      for (size_t axis = 0; axis < shape_.size(); ++axis) index += coordinate.strides[axis] * position_[axis];
      if (coordinate.input >= 0) index = load_as_int(coordinate.dtype, arguments.inputs[coordinate.input], index);
      if (index < 0 || index >= coordinate.extent) return std::nullopt;
      place += index * coordinate.data_stride;
    }
    return place;
  }

  void combine(const std::byte* update, std::byte* out, void* workspace) const {
    if (combine_ == nullptr) {
      std::memcpy(out, update, run_length_ * element_bytes_);
    } else if (!widened_) {
      combine_({{out}, {Slab{out}, Slab::of(update, 0)}, 1, run_length_});
    } else {
      const Slab a{widened_->in(workspace, 0)};
      const Slab b{widened_->in(workspace, 1)};
      widen_(out, a.data, run_length_);
      widen_(update, b.data, run_length_);
      combine_({a, {a, b}, 1, run_length_});
      narrow_(a.data, out, run_length_);
    }
  }

  DType dtype_;
  int64_t element_bytes_;
  int64_t data_count_;
  int64_t update_count_;
  Ints shape_;  // Of the updates, without the axes that make up a run.
  int64_t run_length_ = 1;
  Ints position_;
  std::vector<Coordinate> coordinates_;
  MapFunction combine_ = nullptr;
  Converter widen_;
  Converter narrow_;
  std::optional<Region> widened_;
};

}  // namespace

std::unique_ptr<Launch> bind_scatter(const Host& host, const Scatter& op, const Operands& inputs) {
  return std::make_unique<ScatterLaunch>(host, op, inputs);
}

}  // namespace temper::cpu
