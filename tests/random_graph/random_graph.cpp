#include "random_graph/random_graph.h"

#include <algorithm>

#include "ir/builder.h"
#include "random_graph/dice.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

struct Scale {
  int largest_symbol;
  int64_t most_elements;
  std::vector<int> fixed_sizes;
};

const Scale kSmall = {5, 1500, {1, 1, 2, 3, 4, 4, 6, 8, 17}};
// Enough for whole vectors, several tiles and several threads.
const Scale kLarge = {21, 80000, {1, 2, 3, 8, 16, 16, 24, 32, 33, 64, 130}};

// Each move takes a float tensor and gives another, or nothing if it does not apply.
class Generator {
 public:
  Generator(std::uint64_t seed, const Scale& scale) : dice_(seed), scale_(scale) {}

  RandomGraph run() {
    dtype_ = dice_.pick<DType>({DType::kF32, DType::kF32, DType::kF32, DType::kF32, DType::kF16, DType::kF64});
    may_be_empty_ = dice_.one_in(3);
    const Interval bounds{may_be_empty_ ? 0 : 1, dice_.one_in(2) ? scale_.largest_symbol : Interval::kHighest};
    symbols_ = {Dim::symbol("n", bounds), Dim::symbol("s", bounds)};
    b_.input("sizes", {DType::kBool, symbols_});
    pool_.push_back(b_.input("x", {dtype_, random_shape(dice_.between(1, 4))}));
    for (int moves = dice_.between(2, 14); moves > 0; --moves) add_move();

    b_.output("y", pool_.back());
    while (dice_.one_in(3)) b_.output(text("extra{}", b_.graph().outputs.size()), dice_.pick(pool_));
    const auto sizes = [&](int low, int high) {
      return Bindings{{"n", dice_.between(low, high)}, {"s", dice_.between(low, high)}};
    };
    return {remove_dead_nodes(b_.finish()), {sizes(2, scale_.largest_symbol), sizes(may_be_empty_ ? 0 : 1, 2)}};
  }

 private:
  using Move = Value (Generator::*)(Value);

  void add_move() {
    using G = Generator;
    static const std::vector<Move> moves = {
        &G::unary,     &G::unary,     &G::binary,  &G::binary,     &G::binary,    &G::masked,     &G::recast,
        &G::transpose, &G::transpose, &G::reshape, &G::reshape,    &G::slice,     &G::pad,        &G::broadcast,
        &G::concat,    &G::gather,    &G::reduce,  &G::recentre,   &G::normalise, &G::matmul,     &G::matmul,
        &G::conv,      &G::pool,      &G::attend,  &G::accumulate, &G::branch,    &G::cut_by_data};
    for (int tries = 0; tries < 10; ++tries) {
      const Value x = dice_.one_in(4) ? dice_.pick(pool_) : pool_.back();
      const Value y = (this->*dice_.pick(moves))(x);
      if (!y || y.rank() > 6 || largest_count(y.shape()) > scale_.most_elements) continue;
      pool_.push_back(y);
      return;
    }
  }

  int64_t largest_count(const Shape& shape) const {
    return element_count(shape)
        .substitute([&](const Atom&) { return std::optional<Dim>(scale_.largest_symbol); })
        .value();
  }

  Dim random_size() { return dice_.one_in(3) ? dice_.pick(symbols_) : Dim(dice_.pick(scale_.fixed_sizes)); }

  Shape random_shape(int rank) {
    Shape shape;
    while (count_of(shape) < rank) {
      shape.push_back(random_size());
      if (largest_count(shape) > scale_.most_elements / 4) shape.back() = 1;
    }
    return shape;
  }

  int random_axis(Value x) { return dice_.between(0, x.rank() - 1); }

  Axes random_axes(Value x) {
    Axes axes = dice_.order(x.rank());
    axes.resize(dice_.between(1, x.rank()));
    std::sort(axes.begin(), axes.end());
    return axes;
  }

  // A weight or a new input.
  Value source(const Shape& shape, DType dtype, double low = -1, double high = 1) {
    const std::optional<Ints> sizes = static_sizes(shape);
    if (sizes && !dice_.one_in(4)) return b_.constant(random_tensor(dtype, *sizes, dice_.seed(), low, high));
    return b_.input(text("in{}", b_.graph().inputs.size()), {dtype, shape});
  }

  // Sizes that an input cannot have, since they come from data, make it a broadcast.
  Value like(const Shape& shape, DType dtype) {
    Shape known = shape;
    for (Dim& size : known) size = size.depends_on("k") ? 1 : size;
    return b_.broadcast(source(known, dtype), shape);
  }

  Value partner(const Shape& shape) {
    Values same;
    std::copy_if(pool_.begin(), pool_.end(), std::back_inserter(same), [&](Value v) { return v.shape() == shape; });
    return same.empty() || dice_.one_in(3) ? like(shape, dtype_) : dice_.pick(same);
  }

  Shape with_some_ones(Shape shape) {
    for (Dim& size : shape) size = dice_.one_in(2) ? 1 : size;
    return shape;
  }

  Value unary(Value x) {
    if (dice_.one_in(4)) return dice_.one_in(2) ? b_.max(x, 0) : b_.clamp(x, -0.5, 0.75);
    if (dice_.one_in(6)) return x * b_.sigmoid(x);
    using enum ScalarOp;
    return b_.map(dice_.pick<ScalarOp>({kNeg, kAbs, kTanh, kSigmoid, kCos, kErf, kGelu, kGeluTanh}), {x});
  }

  Value binary(Value x) {
    const Value y = dice_.one_in(6) ? b_.scalar(dice_.between(-2, 2) * 0.5, dtype_)
                                    : partner(dice_.one_in(2) ? x.shape() : with_some_ones(x.shape()));
    using enum ScalarOp;
    const auto op = dice_.pick<ScalarOp>({kAdd, kAdd, kAdd, kSub, kMul, kMax, kMin});
    return dice_.one_in(2) ? b_.map(op, x, y) : b_.map(op, y, x);
  }

  Value masked(Value x) {
    if (x.rank() == 0) return {};
    const Value limit = dice_.one_in(2) ? b_.dim(random_size()) : like(with_some_ones(x.shape()), DType::kI64);
    return b_.select(b_.less(b_.iota(x.shape(), random_axis(x)), limit), x, partner(x.shape()));
  }

  Value recast(Value x) {
    if (dice_.one_in(2)) return b_.cast(b_.tanh(b_.cast(x, DType::kF64)), dtype_);
    const Value whole = like(x.shape(), dice_.pick<DType>({DType::kI8, DType::kU8, DType::kI32, DType::kI4}));
    return x + b_.cast(whole * whole - whole, dtype_) * 0.015625;
  }

  Value transpose(Value x) { return b_.transpose(x, dice_.order(x.rank())); }

  // Deals the factors of the sizes out again, mostly in their order.
  Value reshape(Value x) {
    Shape factors;
    for (Dim size : x.shape()) {
      if (size != 0 && provably(divisible(size, 2)) && dice_.one_in(2)) {
        factors.emplace_back(2);
        size = floor_div(size, 2);
      }
      factors.push_back(size);
    }
    if (dice_.one_in(4)) factors = permute(factors, dice_.order(count_of(factors)));
    Shape shape;
    for (const Dim& factor : factors) {
      if (shape.empty() || !dice_.one_in(3)) shape.emplace_back(1);
      shape.back() *= factor;
      if (dice_.one_in(8)) shape.emplace_back(1);
    }
    return b_.reshape(x, shape);
  }

  Value slice(Value x) {
    if (x.rank() == 0) return {};
    const int axis = random_axis(x);
    const Dim size = x.dim(axis);
    switch (dice_.between(0, 3)) {
      case 0:
        return b_.slice(x, axis, size - 1, size, -1);
      case 1:
        return b_.slice(x, axis, 0, ceil_div(size, 2), 2);
      case 2:
        return b_.slice(x, axis, floor_div(size, 2), ceil_div(size, 2));
      default:
        return b_.slice(x, axis, 0, min(size, Dim(dice_.between(may_be_empty_ ? 0 : 1, 3))));
    }
  }

  Value pad(Value x) {
    Shape before(x.rank());
    Shape after(x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!dice_.one_in(2)) continue;
      before[axis] = dice_.between(x.dim(axis).bounds().min > 1 ? -1 : 0, 2);
      after[axis] = dice_.between(0, 1);
    }
    return b_.pad(x, before, after, dice_.one_in(2) ? 0 : 0.5);
  }

  Value broadcast(Value x) {
    const int axis = dice_.between(0, x.rank());
    const Value wider = b_.unsqueeze(x, {axis});
    Shape shape = wider.shape();
    shape[axis] = random_size();
    return b_.broadcast(wider, shape);
  }

  Value concat(Value x) {
    if (x.rank() == 0) return {};
    const int axis = random_axis(x);
    Values parts = {x};
    for (int more = dice_.between(1, 3); more > 0; --more) {
      Shape shape = x.shape();
      if (dice_.one_in(2)) shape[axis] = random_size();
      const Value part = partner(shape);
      parts.push_back(dice_.one_in(2) && part.rank() > 1 ? project(part, shape.back()) : part);
    }
    return b_.concat(permute(parts, dice_.order(count_of(parts))), axis);
  }

  Value gather(Value x) {
    if (x.rank() == 0) return {};
    const int axis = random_axis(x);
    if (dice_.one_in(2)) return b_.take(x, source(random_shape(dice_.between(0, 2)), DType::kI64, -2, 7), axis);
    Shape shape = x.shape();
    shape[axis] = random_size();
    return b_.take_along(x, like(shape, DType::kI32), axis);
  }

  // Keeps sums near 1, and maxima of nothing finite.
  Value tamed_reduction(Value x, const Axes& axes, KeepDims keep) {
    if (dice_.one_in(2))
      return b_.clamp(b_.reduce(dice_.one_in(2) ? Combine::kMax : Combine::kMin, x, axes, keep), -2, 2);
    return b_.sum(x, axes, keep) * scale_for(permute(x.shape(), axes));
  }

  double scale_for(const Shape& summed) const { return 2.0 / static_cast<double>(largest_count(summed) + 1); }

  Value reduce(Value x) {
    return x.rank() == 0 ? Value()
                         : tamed_reduction(x, random_axes(x), dice_.one_in(2) ? KeepDims::kYes : KeepDims::kNo);
  }

  Value recentre(Value x) { return x.rank() == 0 ? Value() : x - tamed_reduction(x, random_axes(x), KeepDims::kYes); }

  Value normalise(Value x) {
    if (x.rank() == 0) return {};
    if (dice_.one_in(2)) return b_.add(Softmax{random_axis(x)}, {x});
    return b_.add(dice_.one_in(2) ? Op(LayerNorm{random_axes(x), 0.5}) : Op(RmsNorm{random_axes(x), 0.5}), {x});
  }

  Value project(Value x, const Dim& columns) {
    return b_.add(MatMul{}, {x, like({columns, x.shape().back()}, dtype_) * scale_for({x.shape().back()})});
  }

  Value matmul(Value x) {
    if (x.rank() < 2) return {};
    if (dice_.one_in(2)) return project(x, random_size());
    Shape shape = dice_.one_in(2) ? x.shape() : with_some_ones(x.shape());
    shape.back() = x.shape().back();
    const Value w = partner(shape);
    return b_.add(MatMul{}, dice_.one_in(2) ? Values{x, w} : Values{w, x}) * scale_for({shape.back()});
  }

  // Padded so that the kernel fits at least once.
  Window random_window(Value x, Ints& kernel) {
    Window window;
    for (int axis = 1; axis + 1 < x.rank(); ++axis) {
      kernel.push_back(dice_.between(1, 3));
      window.strides.push_back(dice_.one_in(3) ? 2 : 1);
      window.dilations.push_back(dice_.one_in(5) ? 2 : 1);
      const int64_t reach = (kernel.back() - 1) * window.dilations.back();
      const int64_t missing = std::max<int64_t>(reach + 1 - x.dim(axis).bounds().min, dice_.one_in(2) ? reach : 0);
      window.pads_before.emplace_back(missing / 2);
      window.pads_after.emplace_back(missing - missing / 2);
    }
    return window;
  }

  Value conv(Value x) {
    if (x.rank() < 3 || x.rank() > 5 || !x.shape().back().is_constant() || x.shape().back() == 0) return {};
    const int64_t channels = x.shape().back().value();
    const int64_t groups = dice_.one_in(4) ? channels : channels % 2 == 0 && dice_.one_in(3) ? 2 : 1;
    Ints sizes;
    Window window = random_window(x, sizes);
    sizes.push_back(channels / groups);
    const double scale = scale_for(to_shape(sizes));
    sizes.insert(sizes.begin(), groups * dice_.pick<int>({1, 1, 2, 4}));
    const Value w = source(to_shape(sizes), dtype_) * scale;
    if (may_be_empty_ || !dice_.one_in(4)) return b_.add(Conv{window, groups}, {x, w});
    for (Dim& amount : window.pads_before) amount = 0;
    for (Dim& amount : window.pads_after) amount = dice_.between(-1, 0);
    return b_.add(ConvTranspose{window, groups}, {x, w});
  }

  Value pool(Value x) {
    if (x.rank() < 3 || x.rank() > 5) return {};
    Pool op{dice_.one_in(2) ? PoolKind::kMax : PoolKind::kAverage};
    op.window = random_window(x, op.kernel);
    return b_.max(b_.add(op, {x}), -2);
  }

  Value attend(Value x) {
    if (x.rank() != 4) return {};
    Shape shape = x.shape();
    if (dice_.one_in(2)) shape[1] = random_size();
    Values inputs = {x, partner(shape), partner(shape)};
    if (dice_.one_in(2)) inputs.push_back(like(with_some_ones({shape[0], shape[2], x.dim(1), shape[1]}), dtype_));
    if (inputs.size() == 4 && dice_.one_in(2))
      inputs.push_back(b_.less(like(with_some_ones({shape[0], shape[2], x.dim(1), shape[1]}), dtype_), 0));
    const NanRows nan_rows = dice_.one_in(2) ? NanRows::kZero : NanRows::kZeroIfMasked;
    return b_.add(Attention{scale_for({shape[3]}), dice_.one_in(3), nan_rows}, inputs);
  }

  Value accumulate(Value x) {
    if (x.rank() == 0) return {};
    const int axis = random_axis(x);
    if (dice_.one_in(2)) return b_.add(Scan{Combine::kSum, axis}, {x}) * scale_for({x.dim(axis)});
    Axes from = axis_range(0, x.rank());
    from[axis] = kIndexed;
    const auto combine = dice_.pick<Combine>({Combine::kReplace, Combine::kMax});
    return b_.add(Scatter{from, combine}, {x, partner(x.shape()), like(x.shape(), DType::kI64)});
  }

  Value branch(Value x) {
    const std::unique_ptr<Builder> first = b_.subgraph();
    if (dice_.one_in(2)) {
      const std::unique_ptr<Builder> second = b_.subgraph();
      first->output("y", first->tanh(first->local(x)));
      second->output("y", second->local(partner(x.shape())));
      return b_.add_if(source({}, DType::kBool, 0, 1), *first, *second)[0];
    }
    first->input("trip", {DType::kI64, {}});
    const Value state = first->input("state", x.type());
    first->output("go_on", first->scalar(1, DType::kBool));
    first->output("next", first->tanh(state * 0.5 + first->local(partner(x.shape()))));
    return b_.add_loop(b_.dim(dice_.between(0, 3)), b_.scalar(1, DType::kBool), {x}, *first)[0];
  }

  Value cut_by_data(Value x) {
    if (x.rank() == 0 || !may_be_empty_ || std::exchange(has_read_size_, true)) return {};
    const Dim count = Dim::symbol("k", {0, 7});
    b_.add(ReadDim{count}, {b_.input("count", {DType::kI64, {}})});
    const int axis = random_axis(x);
    return b_.slice(x, axis, 0, min(count, x.dim(axis)));
  }

  Dice dice_;
  const Scale& scale_;
  Builder b_;
  DType dtype_ = DType::kF32;
  bool may_be_empty_ = false;
  bool has_read_size_ = false;
  Shape symbols_;
  Values pool_;
};

}  // namespace

RandomGraph random_graph(std::uint64_t seed, Extent extent) {
  return Generator(seed, extent == Extent::kLarge ? kLarge : kSmall).run();
}

}  // namespace temper::testing
