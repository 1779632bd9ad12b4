// Control operators, which run on the host between kernels: control flow, and sizes that depend on data.
//
// A subgraph gets every tensor as an input, but sees the symbols of the graphs around it. A dimension that is a bare
// symbol, in a subgraph's input or in a result here, takes its value from the actual tensor. That is how a new symbol
// comes to be defined.
#pragma once

#include "ir/op.h"

namespace temper {

/// Defines `symbol` as the value of its input, a scalar i64, which is also its result. A value outside the symbol's
/// bounds is an error.
struct ReadDim {
  static constexpr std::string_view kName = "read_dim";
  Dim symbol;

  static void fields(auto& self, auto&& visit) { visit("symbol", self.symbol); }
  Types infer(Inference& in) const;
};

/// Inputs: a scalar bool, then the inputs of whichever branch runs; both take the same.
struct If {
  static constexpr std::string_view kName = "if";
  GraphRef then_branch;
  GraphRef else_branch;
  Types results;

  static void fields(auto& self, auto&& visit) {
    visit("then", self.then_branch);
    visit("else", self.else_branch);
    visit("results", self.results);
  }
  Types infer(Inference& in) const;
};

/// Inputs: the most trips (scalar i64), whether to start (scalar bool), the states, the captures.
/// The body takes the trip number, the states and the captures, and gives whether to go on, the next states, and
/// values to collect. The results are the last states, then each collected value stacked along a new first axis.
/// If there is no trip, symbols in those stacks that nothing has bound are 0.
struct Loop {
  static constexpr std::string_view kName = "loop";
  GraphRef body;
  int state_count = 0;
  Types results;

  static void fields(auto& self, auto&& visit) {
    visit("body", self.body);
    visit("state_count", self.state_count);
    visit("results", self.results);
  }
  Types infer(Inference& in) const;
};

}  // namespace temper
