#include <algorithm>
#include <array>

#include "backends/cuda/loop/loop_tactic.h"
#include "backends/cuda/primitives/parameters.cuh"
#include "backends/cuda/primitives/primitives.h"
#include "loop/program_writer.h"

namespace temper::cuda {
namespace {

constexpr int kFirstIndexInput = 2;

Dim broadcast_offset(const Shape& shape, const std::vector<Dim>& position) {
  const Shape strides = dense_strides(shape);
  Dim offset = 0;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (shape[axis] != 1) offset += position[axis] * strides[axis];
  }
  return offset;
}

// For each update, the offset in the data that it goes to, or -1 if it is out of range.
loop::Program places_program(const Types& inputs, const Scatter& op) {
  const Shape& data = inputs.at(0).shape;
  const Shape& updates = inputs.at(1).shape;
  loop::Program frame{.outputs = {{DType::kI64, element_count(updates)}}};
  for (const TensorType& input : inputs) frame.inputs.push_back({input.dtype, element_count(input.shape)});
  std::vector<Dim> position;
  for (const Dim& size : updates) {
    position.push_back(size == 1 ? Dim(0) : Dim::index(text("@update{}", position.size()), size));
    if (size != 1) frame.parallel.push_back({position.back(), size});
  }

  loop::ProgramWriter writer(std::move(frame));
  const Shape strides = dense_strides(data);
  loop::Register place = writer.integer(0);
  loop::Register is_inside = writer.in_range({});
  for (int axis = 0, input = kFirstIndexInput; axis < count_of(data); ++axis) {
    loop::Register index = 0;
    if (op.from[axis] == kIndexed) {
      index = writer.cast(writer.load(input, broadcast_offset(inputs.at(input).shape, position), {}), DType::kI64);
      ++input;
    } else {
      index = writer.index(position[op.from[axis]]);
    }
    const loop::Register from_start = writer.map(ScalarOp::kLessEqual, {writer.integer(0), index});
    const loop::Register before_end = writer.map(ScalarOp::kLess, {index, writer.index(data[axis])});
    is_inside = writer.map(ScalarOp::kAnd, {is_inside, writer.map(ScalarOp::kAnd, {from_start, before_end})});
    place = writer.map(ScalarOp::kAdd, {place, writer.map(ScalarOp::kMul, {index, writer.index(strides[axis])})});
  }
  writer.store(0, broadcast_offset(updates, position),
               writer.map(ScalarOp::kSelect, {is_inside, place, writer.integer(-1)}), false);
  return writer.finish();
}

// The workspace holds the places, then the claims or the order, then what the sort needs.
class ScatterLaunch final : public Launch {
 public:
  ScatterLaunch(const Function& function, const TensorType& data, int64_t update_count, const Bindings& bindings,
                const Kernel& places, const Kernel* sort)
      : function_(function),
        data_count_(element_count(data.shape).evaluate(bindings)),
        vector_count_(ceil_div(size_bytes(data).evaluate(bindings), 16)),
        update_count_(update_count),
        list_bytes_(round_up(8 * update_count, 16)) {
    if (update_count > INT32_MAX) {
      fail(Code::kUnsupported, "the GPU scatters up to {} elements, not {}", INT32_MAX, update_count);
    }
    if (update_count == 0) return;
    places_ = places.bind(bindings);
    if (sort != nullptr) sort_ = sort->bind(bindings);
  }

  int64_t workspace_bytes() const override {
    if (!places_) return 0;
    return list_bytes_ + (sort_ ? list_bytes_ + sort_->workspace_bytes() : 4 * data_count_);
  }

  int kernel_count() const override { return !places_ ? 1 : sort_ ? 3 + sort_->kernel_count() : 4; }

  void run(const Arguments& arguments, Stream& stream) override {
    const std::array<void*, 1> places{arguments.workspace};
    const std::array<void*, 1> second{advanced(arguments.workspace, list_bytes_)};
    const auto start = [&](ScatterPhase phase, int64_t threads) {
      function_.launch(stream, {.grid = {ceil_div(threads, kScatterThreads)}, .block = {kScatterThreads}},
                       KernelArguments(arguments.inputs[0], arguments.inputs[1], arguments.outputs[0], places[0],
                                       sort_ ? nullptr : second[0], second[0], data_count_, update_count_, phase));
    };
    if (places_) places_->run({arguments.inputs, places}, stream);
    start(ScatterPhase::kCopy, std::max(vector_count_, update_count_));
    if (sort_) {
      sort_->run({places, second, advanced(second[0], list_bytes_)}, stream);
      start(ScatterPhase::kCombineSorted, update_count_);
    } else {
      start(ScatterPhase::kClaim, update_count_);
      start(ScatterPhase::kWriteClaimed, update_count_);
    }
  }

 private:
  const Function& function_;
  int64_t data_count_;
  int64_t vector_count_;
  int64_t update_count_;
  int64_t list_bytes_;
  std::unique_ptr<Launch> places_;  // Null if there are no updates.
  std::unique_ptr<Launch> sort_;
};

class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const PrimitiveRequest& request, const Scatter& op)
      : data_(request.problem.inputs.at(0)),
        update_count_(element_count(request.problem.inputs.at(1).shape)),
        function_(request.compile("scatter.cuh", combine_definitions(op.combine, data_.dtype))),
        places_(compile_loop(request.gpu, request.problem, places_program(request.problem.inputs, op), request.typical,
                             request.code)) {
    if (op.combine != Combine::kReplace) {
      sort_ = compile_sort(request, {.count = update_count_}, {DType::kI64, {update_count_}});
    }
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<ScatterLaunch>(function_, data_, update_count_.evaluate(bindings), bindings, *places_,
                                           sort_.get());
  }

 private:
  TensorType data_;
  Dim update_count_;
  Function function_;
  std::unique_ptr<Kernel> places_;
  std::unique_ptr<Kernel> sort_;
};

}  // namespace

std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Scatter& op) {
  return with_row_scatter(request, op, std::make_unique<ScatterKernel>(request, op));
}

}  // namespace temper::cuda
