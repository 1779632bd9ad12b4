// Printing where a thread is: the values of the parallel axes, and the loops over the reduced ones.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "backends/cuda/codegen/index_printer.h"
#include "backends/cuda/codegen/writer.h"
#include "backends/cuda/loop/schedule.h"

namespace temper::cuda {

class Coordinates {
 public:
  /// Tells `index` the names of the axes: `i0, i1, ...` and `k0, k1, ...`. All four outlive this.
  Coordinates(const Lanes& lanes, const Schedule& schedule, IndexPrinter& index, Writer& out);

  /// Declares `member`, `point`, `is_live` and the parallel axes. A thread past the last point stands at that point,
  /// so that it can load and take part in its block's exchanges, but it is not live.
  void print_point();
  /// A loop over this thread's share of the reduced axes. If the schedule unrolls it, `trip` counts the iterations.
  void print_steps(const std::function<void()>& print_body);
  int kept_trips() const { return bounded_trips(schedule_, lanes_).value(); }

 private:
  /// A flat position is a number in mixed radix, whose digits each move one axis.
  struct Digit {
    int axis = 0;
    Dim radix;
    int step = 1;
  };
  std::vector<Digit> digits_of(const std::vector<loop::Axis>& axes) const;
  void print_axes(std::string_view flat, const std::vector<loop::Axis>& axes, const std::vector<Digit>& digits,
                  char letter);
  bool is_worth_unrolling() const;

  const Lanes& lanes_;
  const Schedule& schedule_;
  const IndexPrinter& index_;
  Writer& out_;
};

}  // namespace temper::cuda
