// A scatter that replaces a few whole rows takes one kernel, and one more unless it works in place.
#include <algorithm>

#include "backends/cuda/codegen/scalar_code.h"
#include "backends/cuda/primitives/parameters.cuh"
#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {
namespace {

// Each block reads the destinations of all later rows, so the work is quadratic.
constexpr int64_t kMostRows = 4096;

Dim row_size(const TensorType& type) { return element_count(Shape(type.shape.begin() + 1, type.shape.end())); }

bool replaces_rows(const Scatter& op, const Types& inputs) {
  if (op.combine != Combine::kReplace || inputs.size() != 3) return false;
  const Shape& data = inputs[0].shape;
  const Shape& updates = inputs[1].shape;
  if (data.empty() || data.size() != updates.size()) return false;
  Axes from = axis_range(0, count_of(data));
  from[0] = kIndexed;
  Shape places(data.size(), Dim(1));
  places[0] = updates[0];
  return op.from == from && std::equal(data.begin() + 1, data.end(), updates.begin() + 1) &&
         inputs[2].shape == places && (inputs[2].dtype == DType::kI64 || inputs[2].dtype == DType::kI32);
}

class RowScatterKernel final : public Kernel {
 public:
  RowScatterKernel(const PrimitiveRequest& request, std::unique_ptr<Kernel> general)
      : inputs_(request.problem.inputs),
        piece_elements_(piece_elements(inputs_[0].dtype, row_size(inputs_[0]))),
        function_(request.compile(
            "scatter_rows.cuh", text("using Piece = Packed<{}, {}>;\nusing Index = {};\n",
                                     element_type(inputs_[0].dtype), piece_elements_, element_type(inputs_[2].dtype)))),
        general_(std::move(general)) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const int64_t data_rows = inputs_[0].dim(0).evaluate(bindings);
    const int64_t rows = inputs_[1].dim(0).evaluate(bindings);
    if (rows == 0 || rows > kMostRows) return general_->bind(bindings);
    const int64_t pieces = row_size(inputs_[0]).evaluate(bindings) / piece_elements_;
    return std::make_unique<SimpleLaunch>(2, 0, [=, this](const Arguments& arguments, Stream& stream) {
      const auto start = [&](void* from, void* places, int64_t from_rows, int64_t out_rows, int64_t row_pieces) {
        function_.launch(stream,
                         {.grid = {from_rows * ceil_div(row_pieces, kScatterThreads)}, .block = {kScatterThreads}},
                         KernelArguments(from, places, arguments.outputs[0], from_rows, out_rows, row_pieces));
      };
      if (arguments.inputs[0] != arguments.outputs[0]) start(arguments.inputs[0], nullptr, 1, 1, data_rows * pieces);
      start(arguments.inputs[1], arguments.inputs[2], rows, data_rows, pieces);
    });
  }

 private:
  const Types& inputs_;
  int64_t piece_elements_;
  Function function_;
  std::unique_ptr<Kernel> general_;
};

}  // namespace

std::unique_ptr<Kernel> with_row_scatter(const PrimitiveRequest& request, const Scatter& op,
                                         std::unique_ptr<Kernel> general) {
  if (!replaces_rows(op, request.problem.inputs)) return general;
  return std::make_unique<RowScatterKernel>(request, std::move(general));
}

}  // namespace temper::cuda
