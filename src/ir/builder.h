// Building graphs. Importers, passes and `expand` all write theirs with a `Builder`.
//
// Each node's types are inferred as it is added, so a fault is reported where it is made. Small constants and
// arithmetic on shapes are folded at once, which lets an importer ask for the value of any shape-like operand.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ir/graph.h"
#include "ir/ops.h"

namespace temper {

/// A tensor in a graph under construction. It is valid while its builder is.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const;
  ValueId id() const { return id_; }

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  const Dim& dim(int axis) const;

  /// Null for a graph input.
  const Node* producer() const;
  /// The producer's operator, or null if it is not a `T`.
  template <class T>
  const T* produced_by() const {
    const Node* node = producer();
    return node != nullptr ? node->op.as<T>() : nullptr;
  }
  /// An input of the producer.
  Value operand(int index) const;

  /// Null unless it is a `Constant`.
  const Tensor* constant() const;
  /// The value of a constant that has exactly one element.
  std::optional<double> scalar() const;
  /// The elements, in row-major order, of a `Dims` or of a small integer or bool constant.
  std::optional<std::vector<Dim>> dims() const;

  bool operator==(const Value&) const = default;

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = 0;
};

using Values = std::vector<Value>;

/// A value, or a number that takes the type of the operand beside it.
struct Operand {
  Operand(Value operand) : value(operand) {}    // NOLINT(google-explicit-constructor)
  Operand(double literal) : number(literal) {}  // NOLINT(google-explicit-constructor)
  Value value;
  double number = 0;
};

enum class KeepDims : bool { kNo, kYes };
enum class Folding : bool { kOff, kOn };

class Builder {
 public:
  /// Without folding, the graph holds exactly the nodes that were added.
  explicit Builder(Folding folding = Folding::kOn);
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  // ---- The graph itself
  Value input(std::string name, TensorType type);
  void output(std::string name, Value value);
  const Graph& graph() const { return graph_; }
  /// Hands over the graph, dead nodes included. The builder and its values cannot be used afterwards.
  Graph finish();

  /// Adds a node as it is: operands must already fit the operator.
  Values add_node(Op op, const Values& inputs);
  /// For operators with one result.
  Value add(Op op, const Values& inputs);
  /// Adds the nodes and checks of `graph`, applied to `inputs`, and returns its outputs.
  Values inline_graph(const Graph& graph, const Values& inputs);

  /// Names the source layers of the nodes added from now on.
  void set_layers(std::vector<std::string> layers) { layers_ = std::move(layers); }
  const std::vector<std::string>& layers() const { return layers_; }
  /// Records that the producer of `value` now also does the work of `layers`.
  void credit_layers(Value value, const std::vector<std::string>& layers);
  /// Lets go of the elements of a constant that no live node uses, nor will. Its node is then only fit to be removed.
  void discard_constant(Value value) { graph_.nodes[graph_.values[value.id()].producer].op = Constant{}; }

  // ---- Symbols
  /// A symbol with a new, unique name. Only importers make these, since a new builder counts from zero again.
  Dim fresh_symbol(Interval bounds = {0, Interval::kHighest});
  /// The value of an integer tensor of one element: folded if it can be, and else read while the graph runs.
  Dim to_dim(Value x, Interval bounds = {0, Interval::kHighest});
  /// The same for each element of a tensor of fixed size.
  std::vector<Dim> to_dims(Value x, Interval bounds = {0, Interval::kHighest});
  /// These work as the methods of `Inference` do.
  void require_equal(const Dim& a, const Dim& b, std::string_view message);
  void require_at_most(const Dim& a, const Dim& b, std::string_view message);
  void require(ShapeCheck check);

  // ---- Sources
  Value constant(Tensor value);
  Value scalar(double value, DType dtype);
  Value ints(const Ints& values);              ///< i64, rank 1
  Value dims(const std::vector<Dim>& values);  ///< i64, rank 1
  Value dim(const Dim& value);                 ///< i64, rank 0
  Value full(const Shape& shape, double value, DType dtype);
  Value iota(const Shape& shape, int axis);
  /// `0..size` along `axis` of a tensor of that rank whose other sizes are 1.
  Value arange(const Dim& size, int axis = 0, int rank = 1);

  // ---- Maps. Operands broadcast as in NumPy, and must have one type.
  Value map(ScalarOp op, const Values& operands);
  Value map(ScalarOp op, const Operand& x, const Operand& y);
  Value cast(Value x, DType dtype);
  Value bitcast(Value x, DType dtype);
  /// Widens narrow floats, and leaves the rest.
  Value at_least_f32(Value x);
  Value select(Value condition, const Operand& if_true, const Operand& if_false);
  Value clamp(Value x, const Operand& low, const Operand& high) { return min(max(x, low), high); }
  Value max(const Operand& x, const Operand& y) { return map(ScalarOp::kMax, x, y); }
  Value min(const Operand& x, const Operand& y) { return map(ScalarOp::kMin, x, y); }
  Value pow(const Operand& x, const Operand& y) { return map(ScalarOp::kPow, x, y); }
  Value equal(const Operand& x, const Operand& y) { return map(ScalarOp::kEqual, x, y); }
  Value less(const Operand& x, const Operand& y) { return map(ScalarOp::kLess, x, y); }
  Value less_equal(const Operand& x, const Operand& y) { return map(ScalarOp::kLessEqual, x, y); }
  Value is_nan(Value x) { return map(ScalarOp::kNot, {equal(x, x)}); }
  Value abs(Value x) { return map(ScalarOp::kAbs, {x}); }
  Value floor(Value x) { return map(ScalarOp::kFloor, {x}); }
  Value ceil(Value x) { return map(ScalarOp::kCeil, {x}); }
  Value round(Value x) { return map(ScalarOp::kRound, {x}); }
  Value sqrt(Value x) { return map(ScalarOp::kSqrt, {x}); }
  Value rsqrt(Value x) { return map(ScalarOp::kRsqrt, {x}); }
  Value exp(Value x) { return map(ScalarOp::kExp, {x}); }
  Value log(Value x) { return map(ScalarOp::kLog, {x}); }
  Value log1p(Value x) { return map(ScalarOp::kLog1p, {x}); }
  Value tanh(Value x) { return map(ScalarOp::kTanh, {x}); }
  Value sigmoid(Value x) { return map(ScalarOp::kSigmoid, {x}); }

  // ---- Movement. What would change nothing adds no node.
  Value reshape(Value x, const Shape& shape);
  /// `axes` are positions in the result.
  Value unsqueeze(Value x, const Axes& axes);
  Value squeeze(Value x, const Axes& axes);
  /// Puts axes of size 1 in front.
  Value with_rank(Value x, int rank);
  /// Lays a vector along `axis` of a tensor of that rank.
  Value along_axis(Value vector, int axis, int rank);
  Value transpose(Value x, const Axes& order);
  Value move_axis(Value x, int from, int to);
  Value to_channels_last(Value x) { return move_axis(x, 1, x.rank() - 1); }
  Value to_channels_first(Value x) { return move_axis(x, x.rank() - 1, 1); }
  Value broadcast(Value x, const Shape& shape);
  /// The shape that two broadcast to, as in NumPy.
  Shape broadcast_shapes(const Shape& a, const Shape& b);
  /// The caller guarantees that the range is inside `x`.
  Value slice(Value x, int axis, const Dim& start, const Dim& size, const Dim& step = 1);
  Value concat(const Values& parts, int axis);
  /// Negative amounts crop.
  Value pad(Value x, const std::vector<Dim>& before, const std::vector<Dim>& after, const Operand& fill);
  /// Replaces `axis` by the axes of `indices`, as `numpy.take` does. Indices are clamped, not wrapped.
  Value take(Value x, Value indices, int axis);
  /// As `numpy.take_along_axis`; the result has the shape of `indices`.
  Value take_along(Value x, Value indices, int axis);

  // ---- Reductions and products
  Value reduce(Combine combine, Value x, Axes axes, KeepDims keep = KeepDims::kYes);
  Value sum(Value x, Axes axes, KeepDims keep = KeepDims::kYes);
  Value mean(Value x, const Axes& axes, KeepDims keep = KeepDims::kYes);
  /// As `numpy.matmul`.
  Value matmul(Value x, Value y);

  // ---- Control flow
  /// A builder for a subgraph. Using a value of an enclosing builder in it captures that value.
  std::unique_ptr<Builder> subgraph();
  /// `x` as a value of this builder.
  Value local(Value x);
  /// Both branches come from `subgraph()`, have outputs and no inputs, and are consumed. Sizes that differ between the
  /// branches, or that a branch defines, become fresh symbols.
  Values add_if(Value condition, Builder& then_branch, Builder& else_branch);
  /// `body` comes from `subgraph()`, has the inputs and outputs that `Loop` describes, captures aside, and is consumed.
  /// A state whose size changes has a fresh symbol for it in the body's input.
  Values add_loop(Value max_trips, Value condition, const Values& states, Builder& body);

  /// How many builders enclose this one.
  int depth() const { return depth_; }

 private:
  Values append(Op op, const Values& inputs, const Types& results);
  Value operand_like(const Operand& operand, DType dtype);
  void add_checks(std::vector<ShapeCheck> checks);
  GraphRef finish_subgraph(const Values& captures);

  Graph graph_;
  Folding folding_;
  std::vector<std::string> layers_;
  std::set<std::string> known_checks_;
  Builder* parent_ = nullptr;
  int depth_ = 0;
  int next_symbol_ = 0;                                                      // Counted in the outermost builder.
  std::map<ValueId, ValueId> captured_;                                      // From the parent's value to ours.
  std::map<std::tuple<ValueId, int64_t, int64_t, int64_t>, Dim> read_dims_;  // By value, element and bounds.
};

// These add their node to the innermost of the operands' builders.
Value operator+(const Operand& x, const Operand& y);
Value operator-(const Operand& x, const Operand& y);
Value operator*(const Operand& x, const Operand& y);
Value operator/(const Operand& x, const Operand& y);
Value operator&(Value x, Value y);
Value operator|(Value x, Value y);
Value operator-(Value x);
Value operator~(Value x);

}  // namespace temper
