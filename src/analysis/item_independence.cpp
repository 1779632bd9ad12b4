// The proof for batching: an abstract interpretation that follows the items of a batch through the graph.
#include <algorithm>

#include "analysis/axis_flow.h"
#include "analysis/closed_forms.h"
#include "analysis/independence.h"
#include "ir/ops.h"
#include "ir/ops/run_count.h"

namespace temper {
namespace {

// With a bound, a slice "to the end" that is written with the largest i32 is seen to be whole.
constexpr int64_t kLargestBatch = 1 << 30;
constexpr std::string_view kItem = "@item";
constexpr int kShared = -1;

/// Where a value holds the items. Its `axis` is laid out as [outer, batch, inner], and the part of it that belongs to
/// an item is what a run of that item alone would give. A shared value is the same whatever the batch.
struct Items {
  int axis = kShared;
  /// Nothing if the value is constant along the axis, so that any layout describes it.
  std::optional<Dim> outer;
};

/// Nothing for a value that depends on the size of the batch, or on an item's place in it. Only an index may, as in
/// `x[arange(batch), i]`, and then its closed form says what is read.
using ItemFact = std::optional<Items>;
/// For each axis of a source, the place that is read, in terms of the reader's positions. Nothing if data decides it.
using Access = std::vector<std::optional<Dim>>;

[[noreturn]] void throw_mixing() { throw Obstacle{"it may mix the items of a batch"}; }

class ItemProof {
 public:
  ItemProof(const Graph& graph, Dim batch)
      : graph_(graph),
        batch_(std::move(batch)),
        name_(batch_.as_symbol()->name),
        forms_(find_closed_forms(graph)),
        facts_(graph.values.size()) {}

  /// From the graph's inputs to its outputs.
  std::vector<Items> run(const std::vector<Items>& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) define(graph_.inputs[i].value, inputs[i]);
    for (const Node& node : graph_.nodes) prove_node(node, [&] { visit(node); });
    std::vector<Items> outputs;
    for (const Port& port : graph_.outputs) outputs.push_back(settled(items_of(port.value)));
    return outputs;
  }

 private:
  const Shape& shape_of(ValueId value) const { return graph_.type(value).shape; }

  const Items& items_of(ValueId value) const {
    if (!facts_[value]) throw Obstacle{"a value depends on the size of the batch, or on an item's position in it"};
    return *facts_[value];
  }

  static Items settled(const Items& items) {
    return items.axis == kShared ? Items() : Items{items.axis, items.outer.value_or(1)};
  }

  std::optional<Dim> inner_size(const Dim& size, const Dim& outer) const {
    const std::optional<Dim> inner = exact_quotient(size, outer * batch_);
    return inner && !inner->depends_on(name_) && !outer.depends_on(name_) ? inner : std::nullopt;
  }

  /// The axis whose size is a multiple of the batch, or `kShared`. Nothing if the shape depends on it in another way.
  std::optional<int> find_batch_axis(const Shape& shape) const {
    const Axes axes = axes_with(shape, name_);
    if (axes.empty()) return kShared;
    return axes.size() == 1 && inner_size(shape[axes[0]], 1) ? std::optional(axes[0]) : std::nullopt;
  }

  int batch_axis(const Shape& shape) const {
    const std::optional<int> axis = find_batch_axis(shape);
    if (!axis) throw Obstacle{text("the shape {} does not have one part for each item", bracketed(shape))};
    return *axis;
  }

  void define(ValueId value, const Items& items) {
    const Shape& shape = shape_of(value);
    if (batch_axis(shape) != items.axis || (items.outer && !inner_size(shape[items.axis], *items.outer)))
      throw_mixing();
    facts_[value] = items;
  }

  /// Adds an operand whose axes flow into `shape` to what is known of the items there.
  void carry(ValueId operand, const Axes& flow, const Shape& shape, Items& result) const {
    const Items& items = items_of(operand);
    for (int axis = 0; axis < count_of(flow); ++axis) {
      const Dim& size = shape_of(operand)[axis];
      const bool reaches_batch = flow[axis] != kMixed && flow[axis] == result.axis;
      if (axis == items.axis ? !reaches_batch || size != shape[result.axis] : reaches_batch && size != 1)
        throw_mixing();
    }
    if (!items.outer) return;
    if (result.outer && *result.outer != *items.outer) throw_mixing();
    result.outer = items.outer;
  }

  bool is_same_for_all_items(const Dim& dim) const { return !dim.depends_on(kItem) && !dim.depends_on(name_); }

  /// Whether each item of a reader, laid out as `items`, reads only its own part of the source, and in the same way.
  bool reads_own_item(const Shape& shape, const Items& items, const Shape& source_shape, const Items& source,
                      const Access& access) const {
    const Dim item = Dim::index(std::string(kItem), batch_);
    const auto counter = [](const char* name, const Dim& extent) { return extent == 1 ? 0 : Dim::index(name, extent); };
    std::vector<Dim> positions = positions_in(shape);
    if (items.axis != kShared) {
      const std::optional<Dim> inner = inner_size(shape[items.axis], *items.outer);
      if (!inner) return false;
      positions[items.axis] = (counter("@outer", *items.outer) * batch_ + item) * *inner + counter("@inner", *inner);
    }
    for (int axis = 0; axis < count_of(access); ++axis) {
      if (!access[axis]) {
        if (axis == source.axis) return false;
        continue;
      }
      const Dim place = form_at(*access[axis], positions);
      if (axis != source.axis) {
        if (!is_same_for_all_items(place)) return false;
        continue;
      }
      // The place must be `(o * batch + item) * inner + i`, with the same `o` and `i` for all items.
      const Dim inner = inner_size(source_shape[axis], *source.outer).value();
      const std::optional<Linear> block = linear_in(floor_div(place, inner) - item, batch_);
      if (!block || block->rest != 0 || !is_same_for_all_items(block->coefficient) ||
          !is_same_for_all_items(floor_mod(place, inner)) || !provably(less_equal(0, block->coefficient)) ||
          !provably(less(block->coefficient, *source.outer)))
        return false;
    }
    return true;
  }

  /// The items of a reader of that shape, of which `known` says what its other operands demand.
  ItemFact read(const Shape& shape, const Items& known, const Shape& source_shape, const Items& given,
                const Access& access) const {
    const Items source = settled(given);
    const auto holds = [&](const Items& items) { return reads_own_item(shape, items, source_shape, source, access); };
    if (known.axis == kShared || known.outer) return holds(known) ? ItemFact(known) : std::nullopt;
    const std::string position = Reindex::position(known.axis).as_symbol()->name;
    const bool is_constant =
        std::ranges::none_of(access, [&](const auto& place) { return place && place->depends_on(position); });
    for (const Dim& outer : {Dim(1), source.outer.value_or(1), inner_size(shape[known.axis], 1).value()})
      if (holds({known.axis, outer})) return is_constant ? known : Items{known.axis, outer};
    return std::nullopt;
  }

  Items read_operand(const Shape& shape, const Items& known, ValueId source, const Access& access) const {
    const ItemFact items = read(shape, known, shape_of(source), items_of(source), access);
    if (!items) throw_mixing();
    return *items;
  }

  /// For a gather or a scatter, whose index operands start at `next_index` and run over `shape`.
  Items address(const Node& node, const Axes& from, size_t next_index, const Shape& shape, Items known) const {
    Access access;
    for (const int axis : from) {
      if (axis != kIndexed) {
        access.emplace_back(Reindex::position(axis));
        continue;
      }
      const ValueId index = node.inputs[next_index++];
      if (!access.emplace_back(forms_[index])) carry(index, axis_range(0, graph_.type(index).rank()), shape, known);
    }
    return read_operand(shape, known, node.inputs[0], access);
  }

  Items scattered(const Node& node, const Scatter& scatter) const {
    const Shape& shape = shape_of(node.inputs[1]);
    const Items& data = items_of(node.inputs[0]);
    const Items& updates = items_of(node.inputs[1]);
    if (data.axis == kShared && updates.axis != kShared) throw_mixing();
    address(node, scatter.from, 2, shape, updates);
    return settled(data);
  }

  /// A reshape keeps the elements' order. Viewed as [blocks, batch, run], the result must have the same number of
  /// blocks and the same run length. Either implies the other, but only one may be provable when sizes are equal only
  /// by a run-time check.
  Items reshaped(ValueId input, const Shape& shape) const {
    const Items items = settled(items_of(input));
    const Shape& from = shape_of(input);
    const int axis = batch_axis(shape);
    if (items.axis == kShared || axis == kShared) return items;
    std::optional<Dim> outer = exact_quotient(count_before(from, items.axis) * *items.outer, count_before(shape, axis));
    if (!outer || !inner_size(shape[axis], *outer)) {
      const Dim run = inner_size(from[items.axis], *items.outer).value() * dense_strides(from)[items.axis];
      const std::optional<Dim> inner = exact_quotient(run, dense_strides(shape)[axis]);
      outer = inner ? exact_quotient(shape[axis], batch_ * *inner) : std::nullopt;
    }
    if (!outer) throw_mixing();
    return {axis, outer};
  }

  void require_shared(ValueId value) const {
    if (items_of(value).axis != kShared) throw Obstacle{"the items would decide it for the whole batch"};
  }

  static bool is_same_layout(const Items& a, const Items& b) { return a.axis == b.axis && a.outer == b.outer; }

  std::vector<Items> operands_from(const Node& node, size_t first) const {
    std::vector<Items> operands;
    for (size_t i = first; i < node.inputs.size(); ++i) operands.push_back(settled(items_of(node.inputs[i])));
    return operands;
  }

  void visit_if(const Node& node, const If& op) {
    require_shared(node.inputs[0]);
    const std::vector<Items> results = ItemProof(*op.then_branch, batch_).run(operands_from(node, 1));
    const std::vector<Items> others = ItemProof(*op.else_branch, batch_).run(operands_from(node, 1));
    if (!std::ranges::equal(results, others, is_same_layout)) throw_mixing();
    for (size_t i = 0; i < results.size(); ++i) define(node.outputs[i], results[i]);
  }

  void visit_loop(const Node& node, const Loop& op) {
    require_shared(node.inputs[0]);
    require_shared(node.inputs[1]);
    const std::vector<Items> takes = operands_from(node, 1);  // The trip number is shared, like the condition.
    const std::vector<Items> gives = ItemProof(*op.body, batch_).run(takes);
    for (int i = 0; i < count_of(node.outputs); ++i) {
      Items result = gives[i + 1];
      if (i < op.state_count && !is_same_layout(result, takes[i + 1])) throw_mixing();
      if (i >= op.state_count && result.axis != kShared) ++result.axis;
      define(node.outputs[i], result);
    }
  }

  Items result_of(const Node& node) const {
    const Op& op = node.op;
    const Shape& shape = shape_of(node.outputs[0]);
    Items result{batch_axis(shape)};
    if (const auto* gather = op.as<Gather>()) return address(node, gather->from, 1, shape, result);
    if (const auto* scatter = op.as<Scatter>()) return scattered(node, *scatter);
    if (op.is<Reshape>()) return reshaped(node.inputs[0], shape);
    if (const std::optional<AxisFlow> flow = axis_flow(graph_, node)) {
      if (has_field_with(op, name_)) throw Obstacle{"it depends on the size of the batch"};
      for (size_t i = 0; i < node.inputs.size(); ++i) carry(node.inputs[i], (*flow)[i], shape, result);
      return result;
    }
    if (op.is<RunCount>()) throw Obstacle{"random numbers depend on an item's position in the batch"};
    const std::optional<Reindex> view = node.inputs.empty() ? std::nullopt : as_reindex(op, shape_of(node.inputs[0]));
    if (!view) throw Obstacle{"nothing is known of how it treats the items of a batch"};
    if (node.inputs.size() > 1) require_shared(node.inputs[1]);
    return read_operand(shape, result, node.inputs[0], Access(view->index.begin(), view->index.end()));
  }

  void visit(const Node& node) {
    if (const auto* op = node.op.as<If>()) return visit_if(node, *op);
    if (const auto* op = node.op.as<Loop>()) return visit_loop(node, *op);
    const ValueId result = node.outputs.at(0);
    if (forms_[result]) {
      // Judge a closed form as if it indexed a table that all items share.
      if (const std::optional<int> axis = find_batch_axis(shape_of(result)))
        facts_[result] = read(shape_of(result), {*axis}, {}, {}, {forms_[result]});
    } else if (node.op.is<Constant>() || node.op.is<Dims>()) {
      if (!has_field_with(node.op, name_)) facts_[result] = Items();
    } else if (node.op.is<ReadDim>()) {
      require_shared(node.inputs[0]);
      facts_[result] = Items();
    } else {
      define(result, result_of(node));
    }
  }

  const Graph& graph_;
  Dim batch_;
  std::string name_;
  ClosedForms forms_;
  std::vector<ItemFact> facts_;
};

/// Importers emit code for every layout that an operand might have, and select one by its size. Once inputs are assumed
/// not to be empty, some of those choices are dead.
Graph without_dead_choices(Graph graph) {
  const ClosedForms forms = find_closed_forms(graph);
  for (Node& node : graph.nodes) {
    const auto* map = node.op.as<Map>();
    if (map == nullptr || map->op != ScalarOp::kSelect) continue;
    if (const std::optional<Dim>& condition = forms[node.inputs[0]]; condition && condition->is_constant())
      node.inputs[1] = node.inputs[2] = node.inputs[*condition != 0 ? 1 : 2];
  }
  return remove_dead_nodes(std::move(graph));
}

void prove_items_independent(const Graph& graph) {
  if (graph.inputs.empty()) throw Obstacle{"there is no input"};
  // The first axes may have several names, but a batch gives them all one size.
  std::map<std::string, Dim> first_sizes;
  Dim batch;
  for (const Port& input : graph.inputs) {
    const Shape& shape = graph.type(input.value).shape;
    const Atom* symbol = shape.empty() ? nullptr : shape[0].as_symbol();
    if (symbol == nullptr) throw Obstacle{text("input {} has no open first axis", quote(input.name))};
    if (first_sizes.empty()) batch = Dim::symbol(symbol->name, {1, std::min(symbol->bounds.max, kLargestBatch)});
    first_sizes[symbol->name] = batch;
  }
  const Graph batched = without_dead_choices(assume_not_empty(graph, first_sizes));
  const std::vector<Items> outputs = ItemProof(batched, batch).run(std::vector(graph.inputs.size(), Items{0, Dim(1)}));
  for (size_t i = 0; i < outputs.size(); ++i)
    if (outputs[i].axis != 0 || *outputs[i].outer != 1)
      throw Obstacle{
          text("output {} does not have the items in order on its first axis", quote(graph.outputs[i].name))};
}

}  // namespace

std::optional<std::string> obstacle_to_batching(const Graph& graph) {
  return obstacle_to([&] { prove_items_independent(graph); });
}

}  // namespace temper
