#include "cli/inputs.h"
#include "cli/open_engine.h"
#include "cli/steps.h"
#include "cli/terminal.h"
#include "cli/timing.h"
#include "cli/trace.h"
#include "support/boundary.h"
#include "support/dtype.h"
#include "support/option_names.h"

namespace temper::cli {
namespace {

struct Results {
  Engine engine;
  TensorMap inputs;
  Times times;
  PlanInfo plan;
  std::optional<Peaks> peaks;  ///< If the steps were timed.
};

Results benchmark(const BenchArguments& arguments) {
  Profile sizes;
  const Engine engine = open_engine(arguments.engine, &sizes);
  TensorMap inputs = read_inputs(engine, arguments.inputs);
  add_missing_inputs(engine, sizes, inputs);
  Profiler profiler(engine, inputs);
  const Times times(measure_runs(profiler, arguments.timing));
  if (!arguments.profile && arguments.trace_file.empty())
    return {engine, inputs, times, describe_plan(engine, profiler.profile())};
  return {engine, inputs, times, profiler.time_steps(), measure_peaks(engine, arguments.engine.build)};
}

Json results_json(const Results& results) {
  const Times& times = results.times;
  Json::Object shapes;
  for (const auto& [name, tensor] : results.inputs) shapes.emplace_back(name, json_array(tensor.shape()));
  Json::Object json = {{"device", results.engine.device()},
                       {"device_name", device_name(results.engine)},
                       {"precision", precision_name(results.engine.precision())},
                       {"inputs", shapes},
                       {"iterations", times.count()},
                       {"min_ms", times.percentile(0)},
                       {"median_ms", times.median()},
                       {"mean_ms", times.mean()},
                       {"p90_ms", times.percentile(90)},
                       {"p99_ms", times.percentile(99)},
                       {"max_ms", times.percentile(100)},
                       {"kernels", kernel_count(results.plan)},
                       {"activation_bytes", results.plan.activation_bytes}};
  if (!results.peaks) return json;
  json.emplace_back("peak_flops_per_second", results.peaks->flops_per_us * 1e6);
  json.emplace_back("peak_bytes_per_second", results.peaks->bytes_per_us * 1e6);
  json.emplace_back("steps", json_array(results.plan.steps, [&](const StepInfo& step) {
                      return timed_step_json(step, results.engine, *results.peaks);
                    }));
  return json;
}

void print_profile(const PlanInfo& plan, const Peaks& peaks) {
  struct Sum {
    int steps = 0;
    double time_us = 0;
    double floor_us = 0;
  };
  std::map<std::string, Sum> by_tactic;
  Sum all;
  std::vector<Row> rows = {
      {"step", "us", "roofline", "x roofline", "MFLOP", "bytes", "kind", "tactic", "outputs", "layers"}};
  for (const StepInfo& step : plan.steps) {
    const double floor_us = peaks.floor_us(step);
    rows.push_back({text("{}", all.steps), text("{:.1f}", step.time_us), text("{:.1f}", floor_us),
                    text("{:.2f}", step.time_us / floor_us), text("{:.1f}", static_cast<double>(step.flops) / 1e6),
                    byte_count_text(step.traffic_bytes), step.kind, printable(step.tactic), outputs_text(step),
                    layers_text(step)});
    for (Sum* sum : {&all, &by_tactic[text("{} ({})", step.kind, printable(step.tactic))]})
      *sum = {sum->steps + 1, sum->time_us + step.time_us, sum->floor_us + floor_us};
  }
  print_table("rrrrrrllll", rows);

  rows = {{}, {"", "steps", "us", "share", "x roofline"}};
  const auto add_row = [&](const std::string& name, const Sum& sum) {
    rows.push_back({name, text("{}", sum.steps), text("{:.1f}", sum.time_us),
                    text("{:.1f}%", 100 * sum.time_us / all.time_us), text("{:.2f}", sum.time_us / sum.floor_us)});
  };
  for (const auto& [name, sum] : by_tactic) add_row(name, sum);
  if (all.steps > 0) add_row("all", all);
  print_table("lrrrr", rows);
  print_line("\nThe roofline is {:.0f} GFLOP/s, {:.0f} GB/s and {:.2f} us a step, as measured on this device.\n",
             peaks.flops_per_us / 1e3, peaks.bytes_per_us / 1e3, peaks.empty_step_us);
}

void print_results(const Results& results) {
  if (results.peaks) print_profile(results.plan, *results.peaks);
  const Times& times = results.times;
  print_line("device      {} ({}), {}", results.engine.device(), device_name(results.engine),
             precision_name(results.engine.precision()));
  for (const auto& [name, tensor] : results.inputs)
    print_line("input       {}: {}{}", printable(name), tensor.dtype(), bracketed(tensor.shape()));
  print_line("latency     median {:.4g} ms, p99 {:.4g} ms, min {:.4g} ms, over {} runs", times.median(),
             times.percentile(99), times.percentile(0), times.count());
  print_line("throughput  {:.1f} runs/s", 1000 / times.mean());
  print_line("kernels     {}", kernel_count(results.plan));
}

}  // namespace

void bench_command(const BenchArguments& arguments) {
  check_output(arguments.engine, arguments.trace_file);
  const Results results = benchmark(arguments);
  if (!arguments.trace_file.empty()) write_trace(arguments.trace_file, results.engine, results.plan, *results.peaks);
  if (arguments.json) {
    print_line("{}", results_json(results));
  } else {
    print_results(results);
  }
}

}  // namespace temper::cli
