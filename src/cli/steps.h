// How `bench` and `inspect` show a step.
#pragma once

#include <string>

#include "cli/json.h"
#include "cli/timing.h"
#include "runtime/session.h"
#include "temper/engine.h"

namespace temper::cli {

/// "fp16", "tf32", "i64": the type that the step mainly works in.
std::string step_precision(const StepReport& step, const Engine& engine);
/// The first of its layers, and how many more there are.
std::string layers_text(const StepReport& step);
std::string outputs_text(const StepReport& step);
Json::Object step_json(const StepReport& step, const Engine& engine);
Json::Object timed_step_json(const StepReport& step, const Engine& engine, const Peaks& peaks);

int kernel_count(const PlanReport& plan);

}  // namespace temper::cli
