#include "runtime/faults.h"

#include <algorithm>
#include <atomic>

#include "backends/status_word.h"
#include "ir/checks.h"
#include "loop/region.h"
#include "support/tensors.h"

namespace temper {
namespace {

/// One of the bounds of an index, which is written into the step's body.
std::optional<Dim> bound_of(const Graph& body, ValueId value) {
  if (const Tensor* constant = body.constant(value)) return to_ints(*constant).at(0);
  const Node* node = body.producer(value);
  const auto* dims = node != nullptr ? node->op.as<Dims>() : nullptr;
  return dims != nullptr && dims->values.size() == 1 ? std::optional(dims->values[0]) : std::nullopt;
}

Error index_error(const Graph& body, const Node& check, int64_t index, const Bindings& bindings) {
  std::string message = std::abs(index) < StatusWord::kLargestOperand ? text("index {}", index) : "an index";
  message += " is out of range";
  const std::optional<Dim> first = bound_of(body, check.inputs[1]);
  const std::optional<Dim> last = bound_of(body, check.inputs[2]);
  if (first && last)
    message += text(": it must be from {} to {}", first->substitute(bindings), last->substitute(bindings));
  return {Code::kInvalidArgument, message};
}

/// The layers of the step, and of those that read its results.
std::vector<std::string> layers_around(const Routine& routine, const Node& step) {
  const auto is_result = [&](ValueId input) {
    return std::ranges::any_of(step.outputs,
                               [&](ValueId output) { return routine.storage_of(output) == routine.storage_of(input); });
  };
  std::vector<std::string> layers = step.layers;
  for (const Node& reader : routine.graph->nodes) {
    if (!reader.op.is<Step>() || std::ranges::none_of(reader.inputs, is_result)) continue;
    for (const std::string& layer : reader.layers)
      if (std::ranges::count(layers, layer) == 0) layers.push_back(layer);
  }
  return layers;
}

/// In a pattern `?` stands for any byte, so it takes the place of those that a shell or a terminal would act on.
std::string flag_for(std::string layer) {
  std::ranges::replace_if(layer, [](char c) { return c == '\'' || c < ' ' || c > '~'; }, '?');
  return text("--layer-precision '{}=fp32'", layer);
}

Error overflow_error(const Routine& routine, const Node& step) {
  constexpr size_t kMostFlags = 12;
  Error error(Code::kInvalidArgument, "a value overflows fp16, whose largest is 65504");
  std::vector<std::string> flags = layers_around(routine, step);
  std::ranges::transform(flags, flags.begin(), flag_for);
  if (!flags.empty() && flags.size() <= kMostFlags) error.add_note(text("build with {}", join(flags, " ")));
  error.add_note(
      "--calibration with inputs like these keeps all such layers in fp32; --precision bf16 has fp32's range");
  if (std::ranges::any_of(routine.graph->outputs,
                          [&](const Port& output) { return std::ranges::count(step.outputs, output.value) > 0; }))
    error.add_note("an output that is too large for --io-type fp16 needs another --io-type");
  return error;
}

/// A check on f32 was deferred from the step that stored its operand, and has the layers of that operand.
const Node& step_at_fault(const Routine& routine, const Node& reporter, const Graph& body, const Node& check) {
  if (body.type(check.outputs[0]).dtype != DType::kF32 || check.layers.empty()) return reporter;
  const auto found = std::ranges::find_if(routine.graph->nodes, [&](const Node& node) {
    return node.op.is<Step>() && std::ranges::count(node.layers, check.layers.back()) > 0;
  });
  return found != routine.graph->nodes.end() ? *found : reporter;
}

Error describe_fault(const Routine& routine, const Node& reporter, StatusWord word, const Bindings& bindings) {
  const CheckPlace place = find_check(reporter, word.check);
  const Graph& body = *place.step->op.as<Step>()->body;
  const Node& check = *place.check;
  const Node& step = step_at_fault(routine, reporter, body, check);
  const ScalarOp op = check.op.as<Map>()->op;
  Error error = is_overflow_check(op)         ? overflow_error(routine, step)
                : op == ScalarOp::kCheckIndex ? index_error(body, check, word.operand, bindings)
                                              : Error(Code::kInvalidArgument, "an integer is divided by zero");
  // An overflow is found where a step ends, but is that of the step as a whole.
  const Node& part = &step == &reporter ? *place.step : step;
  const std::vector<std::string>& layers = is_overflow_check(op) || check.layers.empty() ? part.layers : check.layers;
  if (!layers.empty()) error.add_place(text("node {}", quote(layers[0])));
  return error;
}

}  // namespace

Faults::Faults(const Routine& main, Stream& stream) {
  add_steps(main);
  if (steps_.empty()) return;
  memory_ = stream.allocate_mapped(std::ssize(steps_) * int64_t{sizeof(std::uint64_t)});
  std::fill_n(words(), steps_.size(), 0);
}

void Faults::add_steps(const Routine& routine) {
  for (const Segment& segment : routine.segments) {
    for (const CompiledStep& step : segment.steps) {
      if (!has_checks(*step.node->op.as<Step>())) continue;
      positions_.emplace(step.node, count_of(steps_));
      steps_.push_back({&routine, step.node});
    }
    if (!segment.then) continue;
    for (const std::unique_ptr<Routine>& callee : segment.then->callees) add_steps(*callee);
  }
}

std::uint64_t* Faults::status_of(const CompiledStep& step) const {
  const auto found = positions_.find(step.node);
  return found != positions_.end() ? words() + found->second : nullptr;
}

bool Faults::any() const {
  return std::any_of(words(), words() + steps_.size(),
                     [](std::uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_relaxed) != 0; });
}

std::optional<Error> Faults::take(const Bindings& bindings) {
  std::uint64_t* const end = words() + steps_.size();
  std::uint64_t* const first = std::find_if(words(), end, [](std::uint64_t word) { return word != 0; });
  if (first == end) return std::nullopt;
  const StatusWord word = StatusWord::unpack(*first);
  std::fill(first, end, 0);
  const auto [routine, node] = steps_[first - words()];
  return describe_fault(*routine, *node, word, bindings);
}

}  // namespace temper
