// Updates to one place must be combined in order, so each place of the data belongs to one task. If the updates' first
// axis is one of the data's, tasks share that axis. Otherwise each reads all the indices, and skips others' places.
#include <algorithm>
#include <cstring>

#include "backends/cpu/loop/scalar_math.h"
#include "backends/cpu/loop/slab.h"
#include "backends/cpu/primitives/primitives.h"
#include "loop/program_writer.h"
#include "support/interruption.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

/// The strides with which an operand is read along the axes of the updates.
Ints broadcast_strides(const Ints& shape, int rank) {
  Ints strides = shape.empty() ? Ints(rank) : dense_strides(shape);
  for (int axis = 0; axis < count_of(shape); ++axis) strides[axis] = shape[axis] == 1 ? 0 : strides[axis];
  return strides;
}

constexpr int64_t kDropped = -1;

/// Each update is a run of adjacent elements, which goes to its place in the data unless that is `kDropped`.
struct Updates {
  const void* values = nullptr;
  std::span<const int64_t> places;
  int64_t run_length = 1;
  void* data = nullptr;
};
using UpdateFunction = void (*)(Updates updates);

template <class T, auto combine>
void apply_updates(const Updates updates) {
  const T* from = static_cast<const T*>(updates.values);
  T* data = static_cast<T*>(updates.data);
  for (const int64_t place : updates.places) {
    const T* run = std::exchange(from, from + updates.run_length);
    if (place == kDropped) continue;
    if (updates.run_length == 1) {
      data[place] = combine(data[place], *run);
    } else {
      for (int64_t i = 0; i < updates.run_length; ++i) data[place + i] = combine(data[place + i], run[i]);
    }
  }
}

/// Null for a type that must be widened first.
UpdateFunction find_update(Combine combine, DType dtype) {
  if (combine == Combine::kReplace) {
    return with_element_size(dtype_size_bytes(dtype), []<class T>(T) -> UpdateFunction {
      return apply_updates<T, [](T /*old*/, T update) { return update; }>;
    });
  }
  if (dtype != loop::register_type(dtype)) return nullptr;
  return with_element_type(dtype, [&]<class T>(T) {
    return with_combination<T>(scalar_op(combine),
                               []<auto function>() -> UpdateFunction { return apply_updates<T, function>; });
  });
}

class ScatterLaunch final : public HostLaunch {
 public:
  ScatterLaunch(const Host& host, const Scatter& op, const Operands& inputs)
      : host_(host),
        element_bytes_(dtype_size_bytes(inputs[0].dtype)),
        data_count_(inputs[0].element_count()),
        update_count_(inputs[1].element_count()),
        shape_(inputs[1].shape),
        update_(find_update(op.combine, inputs[0].dtype)),
        widen_(host.instructions, inputs[0].dtype, loop::register_type(inputs[0].dtype)),
        narrow_(host.instructions, loop::register_type(inputs[0].dtype), inputs[0].dtype) {
    describe_coordinates(op, inputs);
    while (can_merge_last_axis()) {
      run_length_ *= shape_.back();
      shape_.pop_back();
      coordinates_.pop_back();
    }
    drop_unit_axes();
    shares_first_axis_ = std::ranges::any_of(
        coordinates_, [](const Coordinate& each) { return each.input < 0 && each.strides[0] != 0; });
    const auto cycles = static_cast<double>(update_count_);
    if (shares_first_axis_) {
      tasks_ = split_into_tasks(host, shape_[0], cycles);
    } else {
      const bool pays = run_length_ * element_bytes_ >= kCacheLineBytes;
      tasks_ = {data_count_,
                pays ? std::min<int64_t>(split_into_tasks(host, data_count_, cycles).parts, host.threads()) : 1};
    }
    positions_ = workspace_.add<int64_t>(count_of(shape_), host.threads());
    if (update_ == nullptr) {
      combine_ = find_map(host.instructions, scalar_op(op.combine), loop::register_type(inputs[0].dtype));
      widened_ = workspace_.add<float>(run_length_, 2 * host.threads());
    }
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    if (arguments.outputs[0] != arguments.inputs[0]) copy_data(arguments);
    if (update_count_ == 0) return;
    const int64_t runs = update_count_ / run_length_;
    host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
      const Range share{tasks_.begin(task), tasks_.end(task)};
      if (!shares_first_axis_) return scatter({0, runs}, share, arguments, thread);
      scatter({share.begin * (runs / shape_[0]), share.end * (runs / shape_[0])}, {0, data_count_}, arguments, thread);
    });
  }

 private:
  static constexpr int64_t kPlacesAtOnce = 256;

  /// Where the position on one axis of the data comes from.
  struct Coordinate {
    int64_t extent = 0;
    int64_t data_stride = 0;
    Ints strides;  ///< Along the updates' axes. They give the position, or else the place of it in an input.
    int input = -1;
    DType dtype = DType::kI64;
  };

  struct Range {
    int64_t begin = 0;
    int64_t end = 0;
  };

  void describe_coordinates(const Scatter& op, const Operands& inputs) {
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
  }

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

  /// One axis always remains.
  void drop_unit_axes() {
    for (Coordinate& each : coordinates_) each.strides.resize(shape_.size());
    for (int axis = count_of(shape_) - 1; axis >= 0; --axis) {
      if (shape_[axis] != 1) continue;
      shape_.erase(shape_.begin() + axis);
      for (Coordinate& each : coordinates_) each.strides.erase(each.strides.begin() + axis);
    }
    if (!shape_.empty()) return;
    shape_.push_back(1);
    for (Coordinate& each : coordinates_) each.strides.push_back(0);
  }

  void copy_data(const Arguments& arguments) const {
    const int64_t bytes = data_count_ * element_bytes_;
    const Partition tasks = split_into_tasks(host_, bytes, static_cast<double>(bytes) / 16);
    host_.pool.run(tasks.parts, [&](int64_t task, int /*thread*/) {
      std::memcpy(static_cast<std::byte*>(arguments.outputs[0]) + tasks.begin(task),
                  static_cast<const std::byte*>(arguments.inputs[0]) + tasks.begin(task), tasks.size(task));
    });
  }

  /// Applies those of the runs whose places lie in `owned`.
  void scatter(Range runs, Range owned, const Arguments& arguments, int thread) const {
    const int last = count_of(shape_) - 1;
    auto* position = positions_.in<int64_t>(arguments.workspace, thread);
    for (int64_t axis = last, rest = runs.begin; axis >= 0; rest /= shape_[axis--])
      position[axis] = rest % shape_[axis];
    std::array<int64_t, kPlacesAtOnce> buffer;
    for (int64_t first = runs.begin; first < runs.end;) {
      poll_interruption();
      const std::span places = std::span(buffer).first(std::min(kPlacesAtOnce, runs.end - first));
      for (int64_t done = 0; done < count_of(places);) {
        const int64_t count = std::min(count_of(places) - done, shape_[last] - position[last]);
        find_places(arguments, position, places.subspan(done, count));
        done += count;
        position[last] += count;
        for (int axis = last; axis > 0 && position[axis] == shape_[axis]; ++position[--axis]) position[axis] = 0;
      }
      if (owned.end - owned.begin < data_count_) {
        for (int64_t& place : places) place = place >= owned.begin && place < owned.end ? place : kDropped;
      }
      const Updates updates{static_cast<const std::byte*>(arguments.inputs[1]) + first * run_length_ * element_bytes_,
                            places, run_length_, arguments.outputs[0]};
      update_ != nullptr ? update_(updates) : update_widened(updates, arguments.workspace, thread);
      first += count_of(places);
    }
  }

  /// From `position` on along the last axis.
  void find_places(const Arguments& arguments, const int64_t* position, std::span<int64_t> places) const {
    std::ranges::fill(places, 0);
    for (const Coordinate& coordinate : coordinates_) {
      int64_t first = 0;
      for (size_t axis = 0; axis < shape_.size(); ++axis) first += coordinate.strides[axis] * position[axis];
      const auto add = [&, step = coordinate.strides.back(), extent = coordinate.extent,
                        stride = coordinate.data_stride](const auto& index_at) {
        int64_t at = first;
        for (int64_t& place : places) {
          const auto index = static_cast<int64_t>(index_at(std::exchange(at, at + step)));
          place = place != kDropped && index >= 0 && index < extent ? place + index * stride : kDropped;
        }
      };
      const void* indices = coordinate.input < 0 ? nullptr : arguments.inputs[coordinate.input];
      if (coordinate.input < 0) {
        add([](int64_t at) { return at; });
      } else if (coordinate.dtype == DType::kI64) {
        add([=](int64_t at) { return static_cast<const int64_t*>(indices)[at]; });
      } else if (coordinate.dtype == DType::kI32) {
        add([=](int64_t at) { return static_cast<const int32_t*>(indices)[at]; });
      } else {
        add([&](int64_t at) { return load_as_int(coordinate.dtype, indices, at); });
      }
    }
  }

  void update_widened(const Updates& updates, void* workspace, int64_t thread) const {
    const Slab a{widened_.in(workspace, 2 * thread)};
    const Slab b{widened_.in(workspace, 2 * thread + 1)};
    for (int i = 0; i < count_of(updates.places); ++i) {
      if (updates.places[i] == kDropped) continue;
      std::byte* out = static_cast<std::byte*>(updates.data) + updates.places[i] * element_bytes_;
      widen_(out, a.data, run_length_);
      widen_(static_cast<const std::byte*>(updates.values) + i * run_length_ * element_bytes_, b.data, run_length_);
      combine_({a, {a, b}, 1, run_length_});
      narrow_(a.data, out, run_length_);
    }
  }

  const Host& host_;
  int64_t element_bytes_;
  int64_t data_count_;
  int64_t update_count_;
  Ints shape_;  // Of the updates, without the axes that make up a run.
  int64_t run_length_ = 1;
  std::vector<Coordinate> coordinates_;
  bool shares_first_axis_ = false;
  Partition tasks_;  // Of that axis, or else of the data's elements.
  Region positions_;
  UpdateFunction update_;
  MapFunction combine_ = nullptr;
  Converter widen_;
  Converter narrow_;
  Region widened_;
};

}  // namespace

std::unique_ptr<Launch> bind_scatter(const Host& host, const Scatter& op, const Operands& inputs) {
  return std::make_unique<ScatterLaunch>(host, op, inputs);
}

}  // namespace temper::cpu
