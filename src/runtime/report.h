// Describing what a plan does, for `inspect` and for profiles.
#pragma once

#include "runtime/bound_segment.h"
#include "runtime/session.h"

namespace temper {

/// Collects a report from segments as they are bound or run. A step that runs many times adds up.
class ReportBuilder {
 public:
  explicit ReportBuilder(const Executable& executable);

  /// With a stream, each call of the segment is timed on it.
  void add(const BoundSegment& segment, const Bindings& bindings, Stream* stream);
  PlanReport finish() { return std::move(report_); }

 private:
  using Sources = std::vector<std::vector<int>>;

  /// Returns the rows that write the routine's outputs.
  std::vector<int> add_rows(const Routine& routine, const Plan& plan, const Sources& of_inputs);

  PlanReport report_;
  std::map<const CompiledStep*, size_t> rows_;
};

}  // namespace temper
