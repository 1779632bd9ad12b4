// Code for single elements of the values in a step's body, written on demand from the consumer towards the loads.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/ops.h"
#include "loop/position.h"
#include "loop/program_writer.h"

namespace temper::loop {

/// Expressions that are all at least 0 wherever a result is used. Elsewhere the position may be outside its tensor: the
/// result is then anything, but no load leaves its buffer.
using Guards = std::vector<Dim>;

/// Adds the guards that keep `coordinates` inside `shape`, where that is not certain.
void add_range_guards(const std::vector<Dim>& coordinates, const Shape& shape, Guards& guards);

class Elements {
 public:
  /// Both outlive this object. The writer's inputs are those of `body`.
  Elements(const Graph& body, ProgramWriter& writer);

  /// `value` is made of inputs, sources, maps and movements. Recursion is as deep as the body, which fusion bounds.
  Register at(ValueId value, const Position& position, const Guards& guards);
  /// The element where `inside` holds, and `fill` elsewhere.
  Register padded(ValueId value, const Position& position, const Guards& inside, Register fill, Guards guards);
  /// What the `Map` in `node` gives for these operands.
  Register apply(const Node& node, std::vector<Register> operands, const Guards& guards);
  /// Wraps the result of arithmetic on integers that are narrower than their registers.
  Register wrapped(Register value, DType dtype);

 private:
  struct Request {
    ValueId value;
    std::vector<Dim> offset_and_guards;

    bool operator<(const Request& other) const;
  };

  Register compute(ValueId value, const Position& position, const Guards& guards);
  Register check(const Node& node, std::vector<Register> operands, const Guards& guards);
  Register load(ValueId value, const Dim& offset, const Guards& guards);
  Register of_dims(const Dims& dims, const Dim& offset);
  Register of_reindex(const Node& node, const Reindex& reindex, const Position& position, const Guards& guards);
  Register of_concat(const Node& node, const Position& position, const Guards& guards);
  Register of_gather(const Node& node, const Position& position, const Guards& guards);
  Register operand_at(const Node& node, int operand, const Position& position, const Guards& guards);

  // A gathered coordinate stands in expressions as a symbol whose value is in a register.
  Dim gathered_coordinate(Register index, const Dim& size);
  bool is_gathered(const Dim& dim) const;
  Dim without_gathered_terms(const Dim& dim) const;
  Register evaluate(const Dim& dim);
  Register evaluate(const Atom& atom);
  Register all_hold(const Guards& guards);

  const Graph& body_;
  ProgramWriter& writer_;
  std::map<ValueId, int> buffers_;
  std::map<Request, Register> known_;
  std::map<std::string, Register> gathered_;
};

}  // namespace temper::loop
