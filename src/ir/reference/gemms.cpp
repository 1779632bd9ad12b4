#include <array>
#include <numeric>

#include "ir/reference/odometer.h"
#include "ir/reference/operators.h"
#include "ir/reference/scalar.h"
#include "support/tensors.h"

namespace temper::reference {
namespace {

/// Several partial sums let the compiler vectorise without reordering anything.
template <class Element, class Sum>
Sum dot(const Element* x, const Element* w, int64_t length) {
  constexpr int kLanes = 8;
  std::array<Sum, kLanes> sums{};
  int64_t k = 0;
  for (; k + kLanes <= length; k += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += static_cast<Sum>(x[k + lane]) * w[k + lane];
  }
  for (; k < length; ++k) sums[0] += static_cast<Sum>(x[k]) * w[k];
  return std::accumulate(sums.begin(), sums.end(), Sum{});
}

/// Sums of products of the two inputs: in double for floats, and wrapping for integers.
class ProductSums {
 public:
  explicit ProductSums(const Call& call)
      : out_(call.out),
        x_(widen(call.inputs[0])),
        w_(widen(call.inputs[1])),
        sums_(Tensor::zeros(is_float(out_.dtype()) ? DType::kF64 : DType::kI64, out_.shape())) {}

  /// `sums[place + i] += x[x_offset:] . w[w_offset + i * w_step:]` for `count` values of `i`, over `length` elements.
  void add(int64_t place, int64_t count, int64_t x_offset, int64_t w_offset, int64_t w_step, int64_t length) {
    const auto add_as = [&]<class Element, class Sum>(Element, Sum) {
      const Element* x = static_cast<const Element*>(x_.data()) + x_offset;
      const Element* w = static_cast<const Element*>(w_.data()) + w_offset;
      Sum* sums = static_cast<Sum*>(sums_.data()) + place;
      for (int64_t i = 0; i < count; ++i) sums[i] += dot<Element, Sum>(x, w + i * w_step, length);
    };
    if (x_.dtype() == DType::kF32) return add_as(float{}, double{});
    if (x_.dtype() == DType::kF64) return add_as(double{}, double{});
    add_as(std::uint64_t{}, std::uint64_t{});
  }

  void finish() const { copy_elements(convert(sums_, out_.dtype()), 0, 1, out_, 0, out_.element_count()); }

 private:
  static Tensor widen(const Tensor& x) {
    return convert(x, !is_float(x.dtype()) ? DType::kI64 : x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
  }

  Tensor out_;
  Tensor x_;
  Tensor w_;
  Tensor sums_;
};

Ints spatial_sizes(const Tensor& image) { return {image.shape().begin() + 1, image.shape().end() - 1}; }

using TapVisitor = std::function<void(int64_t anchor_pixel, int64_t tap, int64_t reached_pixel)>;

/// Lays the kernel at each pixel of `anchors`, and visits each tap that lands inside `reached`. Pixels are numbered
/// through the whole batch.
void for_each_tap(const Window& window, const Ints& kernel, const Tensor& anchors, const Tensor& reached,
                  const Bindings& bindings, const TapVisitor& visit) {
  if (anchors.element_count() == 0 || reached.element_count() == 0) return;
  const Ints pads = evaluate(window.pads_before, bindings);
  const Ints reached_sizes = spatial_sizes(reached);
  int64_t anchor_pixel = 0;
  for (Odometer at(Ints(anchors.shape().begin(), anchors.shape().end() - 1)); !at.done(); at.next(), ++anchor_pixel) {
    int64_t tap_number = 0;
    for (Odometer tap(kernel); !tap.done(); tap.next(), ++tap_number) {
      int64_t pixel = at.position()[0];
      int axis = 0;
      for (; axis < window.rank(); ++axis) {
        const int64_t position =
            at.position()[axis + 1] * window.strides[axis] + tap.position()[axis] * window.dilations[axis] - pads[axis];
        if (position < 0 || position >= reached_sizes[axis]) break;
        pixel = pixel * reached_sizes[axis] + position;
      }
      if (axis == window.rank()) visit(anchor_pixel, tap_number, pixel);
    }
  }
}

enum class Direction : bool { kForward, kTransposed };

void convolve(const Window& window, int64_t groups, Direction direction, const Call& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& w = call.inputs[1];
  const int64_t group_inputs = w.shape().back();
  const int64_t group_outputs = w.shape()[0] / groups;
  const int64_t filter_size = w.element_count() / w.shape()[0];
  TEMPER_CHECK(x.shape().back() == group_inputs * groups);
  ProductSums sums(call);
  const auto add = [&](int64_t out_pixel, int64_t tap, int64_t in_pixel) {
    for (int64_t group = 0; group < groups; ++group) {
      sums.add((out_pixel * groups + group) * group_outputs, group_outputs, (in_pixel * groups + group) * group_inputs,
               group * group_outputs * filter_size + tap * group_inputs, filter_size, group_inputs);
    }
  };
  if (direction == Direction::kForward) {
    for_each_tap(window, spatial_sizes(w), call.out, x, call.bindings, add);
  } else {
    for_each_tap(window, spatial_sizes(w), x, call.out, call.bindings,
                 [&](int64_t in_pixel, int64_t tap, int64_t out_pixel) { add(out_pixel, tap, in_pixel); });
  }
  sums.finish();
}

template <class Number>
void pool_as(const Pool& op, const Call& call) {
  const Tensor& x = call.inputs[0];
  const int64_t channels = x.shape().back();
  const Combine combine = op.kind == PoolKind::kMax ? Combine::kMax : Combine::kSum;
  std::vector<Number> totals(call.out.element_count(), element<Number>(identity_of(combine, x.dtype()), 0));
  std::vector<Number> pixel(channels);
  for_each_tap(op.window, op.kernel, call.out, x, call.bindings, [&](int64_t out_pixel, int64_t, int64_t in_pixel) {
    load(x, in_pixel * channels, 1, channels, pixel.data());
    apply_to_all(scalar_op(combine), x.dtype(), &totals[out_pixel * channels], pixel.data(), channels);
  });
  if (op.kind == PoolKind::kAverage) {
    const auto taps = static_cast<Number>(checked_product(op.kernel));
    for (Number& total : totals) total /= taps;
  }
  store(call.out, 0, call.out.element_count(), totals.data());
}

}  // namespace

void compute(const MatMul& /*op*/, const Call& call) {
  const auto batch_of = [](const Tensor& t) { return Ints(t.shape().begin(), t.shape().end() - 2); };
  const Tensor& x = call.inputs[0];
  const Tensor& w = call.inputs[1];
  const Ints batch = batch_of(call.out);
  const int64_t rows = x.shape()[x.rank() - 2];
  const int64_t columns = call.out.shape().back();
  const int64_t depth = x.shape().back();
  TEMPER_CHECK(w.shape().back() == depth);
  ProductSums sums(call);
  int64_t place = 0;
  for (Odometer at(batch, {broadcast_strides(batch_of(x), batch), broadcast_strides(batch_of(w), batch)}); !at.done();
       at.next()) {
    for (int64_t row = 0; row < rows; ++row, place += columns) {
      sums.add(place, columns, (at.offsets()[0] * rows + row) * depth, at.offsets()[1] * columns * depth, depth, depth);
    }
  }
  sums.finish();
}

void compute(const Conv& op, const Call& call) { convolve(op.window, op.groups, Direction::kForward, call); }

void compute(const ConvTranspose& op, const Call& call) {
  convolve(op.window, op.groups, Direction::kTransposed, call);
}

void compute(const Pool& op, const Call& call) {
  is_float(call.out.dtype()) ? pool_as<double>(op, call) : pool_as<int64_t>(op, call);
}

}  // namespace temper::reference
