#include "loop/concat_buffers.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/ops/partial_concat.h"
#include "ir/rebuild.h"
#include "loop/domain.h"
#include "loop/position.h"

namespace temper::loop {
namespace {

using Parts = std::vector<ValueId>;

constexpr int kMostBufferParts = 256;
constexpr int64_t kSliceAlignmentBytes = 16;

bool joins_channels(const Graph& graph, const Node& node) {
  const auto* concat = node.op.as<Concat>();
  if (concat == nullptr) return false;
  const TensorType& type = graph.type(node.outputs[0]);
  const auto is_aligned = [&](ValueId part) {
    const int64_t channels = graph.type(part).shape.back().constant().value_or(0);
    return channels > 0 && channels * dtype_size_bytes(type.dtype) % kSliceAlignmentBytes == 0;
  };
  return type.rank() > 1 && concat->axis == type.rank() - 1 && !is_known_empty(type.shape) &&
         std::ranges::all_of(node.inputs, is_aligned);
}

/// A run of the parts of a buffer.
struct PartRange {
  int buffer = 0;
  int first = 0;
  int count = 1;
};

class ConcatBuffers {
 public:
  explicit ConcatBuffers(const Graph& graph) : graph_(graph), use_counts_(use_counts(graph)) {
    for (const Port& output : graph.outputs) wanted_whole_.insert(output.value);
    std::vector<ValueId> concats;
    for (const Node& node : graph.nodes) {
      if (is_gemm(node.op)) multiplied_.insert(node.inputs[0]);
      if (joins_channels(graph, node) && try_flatten(node)) {
        concats.push_back(node.outputs[0]);
      } else {
        wanted_whole_.insert(node.inputs.begin(), node.inputs.end());
      }
    }
    std::ranges::stable_sort(concats, std::greater(), [&](ValueId concat) { return channels_of(concat); });
    for (const ValueId concat : concats)
      if (!try_find_in_buffer(concat) && wanted_whole_.contains(concat)) try_add_buffer(concat);
  }

  bool is_empty() const { return buffers_.empty(); }

  Graph rewritten() && {
    renamed_.resize(graph_.values.size());
    return rebuild(
        graph_, [&](Builder& b, const Node& node, const Values& inputs) { return rewrite(b, node, inputs); },
        Folding::kOff);
  }

 private:
  struct Buffer {
    ValueId concat = 0;
    Values stored;  // For each part, what is written into its place, once the new graph has that.
  };

  int64_t channels_of(ValueId value) const { return graph_.type(value).shape.back().value(); }

  /// The tensor that the parts from `first` on were split from, if they are all of it, and how many they are.
  std::pair<ValueId, int> rejoined(const Parts& parts, int first) const {
    const Node* split = graph_.producer(parts[first]);
    if (split == nullptr || !split->op.is<Slice>()) return {parts[first], 1};
    const Shape& whole = graph_.type(split->inputs[0]).shape;
    Slice next{whole, Shape(whole.size(), 0), Shape(whole.size(), 1)};
    for (int at = first; at < count_of(parts); ++at) {
      const Node* node = graph_.producer(parts[at]);
      next.shape.back() = channels_of(parts[at]);
      if (node == nullptr || node->inputs != split->inputs || node->op != Op(next)) break;
      next.starts.back() += next.shape.back();
      if (next.starts.back() == whole.back()) return {split->inputs[0], at + 1 - first};
    }
    return {parts[first], 1};
  }

  bool try_flatten(const Node& concat) {
    Parts parts;
    for (int at = 0; at < count_of(concat.inputs);) {
      const auto inner = parts_.find(concat.inputs[at]);
      const auto [part, count] = rejoined(concat.inputs, at);
      if (inner != parts_.end()) {
        parts.insert(parts.end(), inner->second.begin(), inner->second.end());
      } else {
        parts.push_back(part);
      }
      at += count;
      if (count_of(parts) > kMostBufferParts) return false;
    }
    parts_.emplace(concat.outputs[0], std::move(parts));
    return true;
  }

  bool try_find_in_buffer(ValueId concat) {
    const Parts& parts = parts_.at(concat);
    const auto found = first_places_.find(parts[0]);
    if (found == first_places_.end()) return false;
    const PartRange range{found->second.buffer, found->second.first, count_of(parts)};
    const Parts& all = parts_.at(buffers_[range.buffer].concat);
    if (range.first + range.count > count_of(all) || !std::equal(parts.begin(), parts.end(), all.begin() + range.first))
      return false;
    homes_.emplace(concat, range);
    return true;
  }

  /// Whether a step would store it in any case.
  bool is_computed(ValueId value) const {
    const Node* node = graph_.producer(value);
    return node != nullptr && (node->op.is<Map>() || node->op.is<Reduce>() || is_gemm(node->op));
  }

  bool has_other_readers(ValueId value) const {
    if (!parts_.contains(value)) return is_computed(value) && use_counts_[value] > 1;
    const auto is_shared = [&](ValueId input) {
      const Node* node = graph_.producer(input);
      if (node != nullptr && node->op.is<Slice>()) return is_computed(node->inputs[0]);
      return (parts_.contains(input) && use_counts_[input] > 1) || has_other_readers(input);
    };
    return std::ranges::any_of(graph_.producer(value)->inputs, is_shared);
  }

  // A loop can gather the parts as it reads them, so only a GEMM makes steps that copy some of them worthwhile.
  void try_add_buffer(ValueId concat) {
    const Parts& parts = parts_.at(concat);
    const auto copies =
        std::ranges::count_if(parts, [&](ValueId part) { return !is_computed(part) || first_places_.contains(part); });
    if (!has_other_readers(concat) || 2 * copies > (multiplied_.contains(concat) ? count_of(parts) : 0)) return;

    const int buffer = count_of(buffers_);
    buffers_.push_back({concat, Values(parts.size())});
    homes_.emplace(concat, PartRange{buffer, 0, count_of(parts)});
    for (int at = 0; at < count_of(parts); ++at) {
      const bool is_first = first_places_.emplace(parts[at], PartRange{buffer, at}).second;
      if (is_first && is_computed(parts[at])) homes_.emplace(parts[at], PartRange{buffer, at});
    }
  }

  std::optional<Values> rewrite(Builder& b, const Node& node, const Values& inputs) {
    for (int at = 0; at < count_of(inputs); ++at) renamed_[node.inputs[at]] = inputs[at];
    const auto home = node.outputs.empty() ? homes_.end() : homes_.find(node.outputs[0]);
    if (home == homes_.end()) return std::nullopt;
    const PartRange range = home->second;
    Buffer& buffer = buffers_[range.buffer];
    if (!node.op.is<Concat>()) buffer.stored[range.first] = b.add(node.op, inputs);

    const Parts& parts = parts_.at(buffer.concat);
    Values stored;
    int64_t start = 0;
    for (int at = 0; at < range.first; ++at) start += channels_of(parts[at]);
    for (int at = range.first; at < range.first + range.count; ++at) {
      if (!buffer.stored[at]) buffer.stored[at] = channels_from(b, renamed_[parts[at]], 0, channels_of(parts[at]));
      stored.push_back(buffer.stored[at]);
    }
    if (node.outputs[0] == buffer.concat) return Values{b.add(node.op, stored)};
    b.set_layers({});
    const Value whole = b.add(PartialConcat{start, channels_of(buffer.concat)}, stored);
    if (node.op.is<Concat>()) b.set_layers(node.layers);
    return Values{channels_from(b, whole, start, channels_of(node.outputs[0]))};
  }

  /// Always a node of its own, so that a slice of everything can stand for a copy.
  static Value channels_from(Builder& b, Value x, int64_t start, int64_t count) {
    Slice slice{x.shape(), Shape(x.rank(), 0), Shape(x.rank(), 1)};
    slice.shape.back() = count;
    slice.starts.back() = start;
    return b.add(slice, {x});
  }

  const Graph& graph_;
  std::vector<int> use_counts_;
  std::set<ValueId> wanted_whole_;  // By something other than a wider concatenation.
  std::set<ValueId> multiplied_;
  std::map<ValueId, Parts> parts_;  // Of concatenations, through those within them.
  std::vector<Buffer> buffers_;
  std::map<ValueId, PartRange> first_places_;  // Of parts, whether they are copied there or not.
  std::map<ValueId, PartRange> homes_;         // Of the values that are stored nowhere else.
  Values renamed_;
};

}  // namespace

Graph with_concat_buffers(Graph graph) {
  ConcatBuffers buffers(graph);
  return buffers.is_empty() ? std::move(graph) : std::move(buffers).rewritten();
}

std::vector<int> partial_concat_uses(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  for (const Node& node : graph.nodes)
    if (node.op.is<PartialConcat>())
      for (const ValueId part : node.inputs) ++uses[part];
  return uses;
}

}  // namespace temper::loop
