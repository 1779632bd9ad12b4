#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "backends/cuda/loop/loop_tactic.h"
#include "backends/cuda/primitives/parameters.cuh"
#include "backends/cuda/primitives/primitives.h"
#include "backends/cuda/primitives/radix_sort.h"
#include "loop/program_writer.h"

namespace temper::cuda {
namespace {

constexpr int kFirstIndexInput = 2;
constexpr std::string_view kPlaceKeys = "using Element = i64;\nDEVICE u64 radix_key(i64 place) { return place + 1; }\n";

Dim broadcast_offset(const Shape& shape, const std::vector<Dim>& position) {
  const Shape strides = dense_strides(shape);
  Dim offset = 0;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (shape[axis] != 1) offset += position[axis] * strides[axis];
  }
  return offset;
}

/// The same scatter as one of rows: the last axes of the updates that go, whole, to the last axes of the data.
struct ScatterOfRows {
  Scatter op;
  Types inputs;  ///< Without those axes.
  Dim row_size = 1;

  ScatterOfRows(Scatter whole_op, Types whole_inputs) : op(std::move(whole_op)), inputs(std::move(whole_inputs)) {
    while (keeps_last_axis_together()) {
      row_size *= inputs[0].shape.back();
      op.from.pop_back();
      for (TensorType& input : inputs)
        if (input.rank() > 0) input.shape.pop_back();
    }
  }

  bool keeps_last_axis_together() const {
    const int axis = inputs.at(1).rank() - 1;
    const auto is_constant_along = [](const TensorType& indices) {
      return indices.rank() == 0 || indices.shape.back() == 1;
    };
    return axis >= 0 && !op.from.empty() && op.from.back() == axis && std::ranges::count(op.from, axis) == 1 &&
           inputs[0].shape.back() == inputs[1].shape.back() &&
           std::all_of(inputs.begin() + kFirstIndexInput, inputs.end(), is_constant_along);
  }
};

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

class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const PrimitiveRequest& request, const Scatter& op)
      : rows_(op, request.problem.inputs),
        piece_(piece_elements(rows_.inputs[0].dtype, rows_.row_size)),
        function_(request.compile("scatter.cuh", combine_definitions(op.combine, rows_.inputs[0].dtype) +
                                                     text("constexpr int kPiece = {};\n", piece_))),
        places_(compile_loop(request.gpu, request.problem, places_program(rows_.inputs, rows_.op), request.typical,
                             request.code)) {
    if (op.combine != Combine::kReplace) sort_ = request.compile("radix_sort.cuh", kPlaceKeys);
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, bindings);
  }

 private:
  // The workspace holds the destination offsets, then the marks, then what the sort needs.
  class Bound final : public Launch {
   public:
    Bound(const ScatterKernel& kernel, const Bindings& bindings) : function_(kernel.function_) {
      const Types& inputs = kernel.rows_.inputs;
      const int64_t row_size = kernel.rows_.row_size.evaluate(bindings);
      const int64_t data_rows = element_count(inputs[0].shape).evaluate(bindings);
      shape_ = {data_rows * row_size, element_count(inputs[1].shape).evaluate(bindings), row_size / kernel.piece_};
      vector_count_ = ceil_div(shape_.data_count * dtype_size_bytes(inputs[0].dtype), 16);
      if (shape_.rows > INT32_MAX) {
        fail(Code::kUnsupported, "the GPU scatters up to {} elements or rows, not {}", INT32_MAX, shape_.rows);
      }
      if (shape_.rows == 0) return;
      places_bytes_ = round_up(8 * shape_.rows, kOperandAlignment);
      marks_bytes_ = round_up(4 * data_rows, kOperandAlignment);
      places_ = kernel.places_->bind(bindings);
      if (kernel.sort_)
        sort_.emplace(*kernel.sort_, 1, shape_.rows,
                      static_cast<int>(std::bit_width(static_cast<uint64_t>(data_rows))));
    }

    int64_t workspace_bytes() const override {
      return places_bytes_ + marks_bytes_ + (sort_ ? sort_->workspace_bytes() : 0);
    }

    int kernel_count() const override { return !places_ ? 1 : sort_ ? 3 + sort_->kernel_count() : 4; }

    void run(const Arguments& arguments, Stream& stream) override {
      const std::array<void*, 1> places{arguments.workspace};
      void* const marks = advanced(arguments.workspace, places_bytes_);
      if (places_) places_->run({arguments.inputs, places}, stream);
      void* const order = sort_ ? sort_->run(places[0], advanced(marks, marks_bytes_), stream) : nullptr;
      const bool is_in_place = arguments.inputs[0] == arguments.outputs[0];
      ScatterShape shape = shape_;
      if (is_in_place) shape.data_count = 0;
      const auto start = [&](ScatterPhase phase, int64_t threads) {
        if (threads == 0) return;
        function_.launch(stream, {.grid = {ceil_div(threads, kScatterThreads)}, .block = {kScatterThreads}},
                         KernelArguments(arguments.inputs[0], arguments.inputs[1], arguments.outputs[0], places[0],
                                         order, marks, shape, phase));
      };
      start(ScatterPhase::kCopy, std::max<int64_t>(is_in_place ? 0 : vector_count_, shape_.rows));
      if (!sort_) start(ScatterPhase::kClaim, shape_.rows);
      start(sort_ ? ScatterPhase::kCombineSorted : ScatterPhase::kWriteClaimed, shape_.rows * shape_.row_pieces);
    }

   private:
    const Function& function_;
    ScatterShape shape_{};
    int64_t vector_count_ = 0;
    int64_t places_bytes_ = 0;
    int64_t marks_bytes_ = 0;
    std::unique_ptr<Launch> places_;  // Null if there are no updates.
    std::optional<RadixSort> sort_;
  };

  ScatterOfRows rows_;
  int64_t piece_;
  Function function_;
  std::unique_ptr<Kernel> places_;
  std::optional<Function> sort_;
};

}  // namespace

std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Scatter& op) {
  return with_row_scatter(request, op, std::make_unique<ScatterKernel>(request, op));
}

}  // namespace temper::cuda
