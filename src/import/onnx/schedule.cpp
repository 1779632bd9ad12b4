#include "import/onnx/schedule.h"

#include <set>

namespace temper::onnx {
namespace {

// Ordered, like the importer's other tables of names: neighbours in a graph have like names, so in a large one this
// misses the cache far less than hashing does.
using Producers = std::map<std::string_view, int>;

Producers find_producers(const GraphDef& graph) {
  Producers producers;
  for (int index = 0; index < count_of(graph.nodes); ++index) {
    for (const std::string& name : graph.nodes[index].outputs) {
      if (name.empty() || producers.emplace(name, index).second) continue;
      fail(Code::kInvalidModel, "{} is written by both {} and {}", quote(name), describe(graph.nodes[producers[name]]),
           describe(graph.nodes[index]));
    }
  }
  return producers;
}

struct Dependencies {
  bool is_needed = false;
  Names reads;
  int waiting_for = 0;
  std::vector<int> readers;
};

std::vector<Dependencies> trace_back(const GraphDef& graph, const std::vector<PortDef>& outputs) {
  const Producers producers = find_producers(graph);
  std::vector<Dependencies> nodes(graph.nodes.size());
  std::vector<int> pending;
  for (const PortDef& output : outputs) {
    if (producers.contains(output.name)) pending.push_back(producers.at(output.name));
  }
  while (!pending.empty()) {
    const int index = pending.back();
    pending.pop_back();
    if (std::exchange(nodes[index].is_needed, true)) continue;
    nodes[index].reads = names_read(graph.nodes[index]);
    for (const std::string& name : nodes[index].reads) {
      if (!producers.contains(name)) continue;
      pending.push_back(producers.at(name));
      nodes[pending.back()].readers.push_back(index);
      ++nodes[index].waiting_for;
    }
  }
  return nodes;
}

}  // namespace

bool Schedule::is_read_from(int position, const std::string& name) const {
  return last_reader.contains(name) && last_reader.at(name) >= position;
}

bool Schedule::is_needed_from(int position, const std::string& name) const {
  return outputs.contains(name) || is_read_from(position, name);
}

Schedule make_schedule(const GraphDef& graph, const std::vector<PortDef>& outputs) {
  std::vector<Dependencies> nodes = trace_back(graph, outputs);
  std::set<int> ready;
  for (int index = 0; index < count_of(nodes); ++index) {
    if (nodes[index].is_needed && nodes[index].waiting_for == 0) ready.insert(index);
  }
  Schedule schedule;
  while (!ready.empty()) {
    const int index = ready.extract(ready.begin()).value();
    for (const std::string& name : nodes[index].reads) schedule.last_reader[name] = count_of(schedule.nodes);
    schedule.nodes.push_back(&graph.nodes[index]);
    for (const int reader : nodes[index].readers) {
      if (--nodes[reader].waiting_for == 0) ready.insert(reader);
    }
  }
  for (int index = 0; index < count_of(nodes); ++index) {
    if (nodes[index].waiting_for > 0)
      fail(Code::kInvalidModel, "the graph has a cycle, on which {} depends", describe(graph.nodes[index]));
  }
  for (const PortDef& output : outputs) schedule.outputs.insert(output.name);
  return schedule;
}

Names names_read(const NodeDef& node) {
  Names names = node.inputs;
  for (const GraphDef* graph : subgraphs_of(node)) {
    std::set<std::string_view> defined;
    for (const PortDef& input : graph->inputs) defined.insert(input.name);
    for (const auto& [name, weight] : graph->weights) defined.insert(name);
    for (const NodeDef& inner : graph->nodes) defined.insert(inner.outputs.begin(), inner.outputs.end());
    const auto capture = [&](const std::string& name) {
      if (!defined.contains(name)) names.push_back(name);
    };
    for (const NodeDef& inner : graph->nodes) {
      for (const std::string& name : names_read(inner)) capture(name);
    }
    for (const PortDef& output : graph->outputs) capture(output.name);
  }
  std::erase(names, "");
  return names;
}

std::vector<const GraphDef*> subgraphs_of(const NodeDef& node) {
  std::vector<const GraphDef*> graphs;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute)) graphs.push_back(graph->get());
  }
  return graphs;
}

std::string describe(const NodeDef& node) {
  const std::string op = quote(node.op);
  return text("node {} ({})", quote(node.name), op.substr(1, op.size() - 2));
}

}  // namespace temper::onnx
