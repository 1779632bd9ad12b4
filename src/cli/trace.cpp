#include "cli/trace.h"

#include <array>

#include "cli/steps.h"
#include "temper/files.h"

namespace temper::cli {

void write_trace(const std::filesystem::path& path, const Engine& engine, const PlanInfo& plan, const Peaks& peaks) {
  Json::Array events;
  const auto add = [&](std::string_view phase, std::string name, int64_t at_ns, Json::Object arguments,
                       const Json::Object& more = {}) {
    Json::Object event = {{"ph", phase},
                          {"name", name},
                          {"pid", 1},
                          {"tid", 1},
                          {"ts", static_cast<double>(at_ns) / 1000},
                          {"args", std::move(arguments)}};
    event.insert(event.end(), more.begin(), more.end());
    events.emplace_back(std::move(event));
  };
  add("M", "process_name", 0, {{"name", "temper"}});
  add("M", "thread_name", 0, {{"name", engine.device()}});

  // Viewers round to nanoseconds, and drop a slice that then overlaps its neighbour. So one is left between them.
  int64_t now_ns = 0;
  for (const StepInfo& step : plan.steps) {
    const auto duration_ns = static_cast<int64_t>(step.time_us * 1000);
    Json::Object details = timed_step_json(step, engine, peaks);
    std::erase_if(details, [](const auto& entry) { return entry.first == "trials"; });
    add("X", text("{} {}", step.kind, layers_text(step)), now_ns, std::move(details),
        {{"cat", step.tactic}, {"dur", static_cast<double>(duration_ns) / 1000}});
    add("C", "live activations", now_ns, {{"bytes", step.live_bytes}});
    now_ns += duration_ns + 1;
  }
  const std::string content = Json(Json::Object{{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}}).str();
  write_output_file(path, std::array<std::string_view, 1>{content});
}

}  // namespace temper::cli
