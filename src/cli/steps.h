// How `bench` and `inspect` show a step.
#pragma once

#include <string>

#include "cli/json.h"
#include "cli/timing.h"
#include "temper/engine.h"
#include "temper/inspect.h"

namespace temper::cli {

/// The first of its layers, and how many more there are.
std::string layers_text(const StepInfo& step);
std::string outputs_text(const StepInfo& step);
Json::Object step_json(const StepInfo& step, const Engine& engine);
Json::Object timed_step_json(const StepInfo& step, const Engine& engine, const Peaks& peaks);

int kernel_count(const PlanInfo& plan);

}  // namespace temper::cli
