#include "passes/paged_caches.h"

#include <algorithm>

#include "ir/rebuild.h"
#include "passes/rotary_embedding.h"

namespace temper {
namespace {

template <class T>
bool has_operator(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return node.op.is<T>(); });
}

class PagedCacheWriter {
 public:
  PagedCacheWriter(const Graph& graph, States& states, RewriteGate& gate)
      : graph_(graph), states_(states), gate_(gate) {
    for (const Port& input : graph.inputs) names_.insert(input.name);
    for (const Port& output : graph.outputs) names_.insert(output.name);
  }

  Graph run() {
    Graph result = rebuild(graph_, [&](Builder& b, const Node& node, const Values& inputs) -> std::optional<Values> {
      const auto* attention = node.op.as<SequenceAttention>();
      return attention != nullptr ? std::optional(Values{attend(b, *attention, inputs)}) : std::nullopt;
    });
    // Each slot's output was added when it was met, and so is ahead of the graph's own.
    std::ranges::rotate(result.outputs, result.outputs.end() - std::ssize(graph_.outputs));
    return result;
  }

 private:
  Value add_slot(Builder& b, StateSlot::Kind kind, std::string name, const TensorType& type) {
    while (!names_.insert(name).second) name += '_';
    states_.slots.push_back({kind, type.dtype, axis_range(0, type.rank())});
    return b.input(name, type);
  }

  static void pass_on(Builder& b, Value input, Value next) {
    const auto& inputs = b.graph().inputs;
    b.output(std::ranges::find(inputs, input.id(), &Port::value)->name + " (next)", next);
  }

  void add_table(Builder& b, const Dim& tokens) {
    SymbolNames unknown;
    add_symbols(tokens, unknown);
    for (const Port& input : std::span(graph_.inputs).first(graph_.inputs.size() - states_.count()))
      for (const Dim& size : graph_.type(input.value).shape)
        if (const Atom* symbol = size.as_symbol()) unknown.erase(symbol->name);
    if (!unknown.empty())
      fail(Code::kUnsupported, "the number of tokens is {}, but must follow from the shapes of the inputs", tokens);
    tokens_ = tokens;
    const Shape shape = {Dim::symbol("$sequences", {1, Interval::kHighest}),
                         Dim::symbol("$table_width", {PagedAttention::kFirstBlock + 1, Interval::kHighest})};
    table_ = add_slot(b, StateSlot::Kind::kBlockTable, "kv_cache.table", {DType::kI32, shape});
    pass_on(b, table_, b.full({tokens, 0}, 0, DType::kI32));
  }

  Value add_pool(Builder& b, StateSlot::Kind kind, std::string_view what, Value rows) {
    const Shape shape = {Dim::symbol("$blocks", {1, Interval::kHighest}), PagedAttention::kBlockTokens, rows.dim(1),
                         rows.dim(2)};
    return add_slot(b, kind, text("kv_cache.{}.{}", layer_count_, what), {rows.dtype(), shape});
  }

  Value attend(Builder& b, const SequenceAttention& attention, const Values& inputs) {
    if (!table_) add_table(b, inputs[0].dim(0));
    b.require_equal(inputs[0].dim(0), tokens_, "this attention has {} tokens, but an earlier one has {}");
    const Value keys = add_pool(b, StateSlot::Kind::kKeyPool, "keys", inputs[1]);
    const Value values = add_pool(b, StateSlot::Kind::kValuePool, "values", inputs[2]);
    ++layer_count_;

    PagedAttention op{attention.scores};
    Values operands = {inputs[0], inputs[1], inputs[2], keys, values, table_};
    constexpr std::string_view kRule = "fuse_rotary_embedding";
    if (const auto found = gate_.allows(kRule) ? find_rotary_embedding(b, inputs[0], inputs[1]) : std::nullopt) {
      gate_.record(kRule, b.layers());
      op.rotary = found->rotary;
      operands = {found->q, found->k, inputs[2], keys, values, table_, found->cos, found->sin};
    }
    if (inputs.size() > 3) operands.push_back(inputs[3]);
    const Values results = b.add_node(op, operands);
    pass_on(b, keys, results[1]);
    pass_on(b, values, results[2]);
    return results[0];
  }

  const Graph& graph_;
  States& states_;
  RewriteGate& gate_;
  std::set<std::string> names_;
  Value table_;
  Dim tokens_;
  int layer_count_ = 0;
};

/// The layers all compute the same things from the table and from the rotation's angles.
Graph with_common_values_merged(Graph graph) {
  RewriteGate gate;
  return rewrite(std::move(graph), {}, gate);
}

}  // namespace

Graph with_paged_caches(Graph graph, States& states, RewriteGate gate) {
  if (!has_operator<SequenceAttention>(graph)) return graph;
  Graph result = with_common_values_merged(PagedCacheWriter(graph, states, gate).run());
  verify(result);
  return result;
}

PoolLayout pool_layout_on(Location device) { return device.is_host() ? PoolLayout::kPanels : PoolLayout::kRows; }

Graph lower_paged_attention(Graph portable, Location device) {
  if (!has_operator<PagedAttention>(portable)) return portable;
  const auto lower = [&](Builder& b, const Node& node, Values inputs) -> std::optional<Values> {
    if (!node.op.is<PagedAttention>()) return std::nullopt;
    PagedAttention op = *node.op.as<PagedAttention>();
    if (op.layout != PoolLayout::kRows) fail(Code::kDamagedEngine, "the pools of a portable graph must be of rows");
    if (!device.is_host()) {
      constexpr int64_t kWidestGpuHead = 1024;
      const int64_t size =
          std::max(inputs[PagedAttention::kK].dim(2).value(), inputs[PagedAttention::kV].dim(2).value());
      return size > kWidestGpuHead ? std::optional(op.decompose(b, inputs)) : std::nullopt;
    }
    op.layout = pool_layout_on(device);
    for (const auto pool : {PagedAttention::kKeyPool, PagedAttention::kValuePool})
      inputs[pool] = b.add(Reshape{permute(inputs[pool].shape(), op.pool_order(pool))}, {inputs[pool]});
    Values results = b.add_node(op, inputs);
    for (const int pool : {1, 2}) results[pool] = b.reshape(results[pool], portable.type(node.outputs[pool]).shape);
    return results;
  };
  return with_common_values_merged(rebuild(portable, lower));
}

}  // namespace temper
