#include "serve/documents.h"

#include <nlohmann/json.hpp>

namespace temper::serve {
namespace {

using Json = nlohmann::json;

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json metadata_ports(const std::vector<WirePort>& ports) {
  Json list = Json::array();
  for (const WirePort& port : ports)
    list.push_back({{"name", port.name}, {"datatype", port.datatype}, {"shape", port.shape}});
  return list;
}

/// A configuration leaves the batch out of its shapes.
Json config_ports(const std::vector<WirePort>& ports, bool has_batch) {
  Json list = Json::array();
  for (const WirePort& port : ports)
    list.push_back({{"name", port.name},
                    {"data_type", "TYPE_" + std::string(port.has_strings ? "STRING" : port.datatype)},
                    {"dims", Tensor::Sizes(port.shape.begin() + (has_batch ? 1 : 0), port.shape.end())},
                    {"is_shape_tensor", false}});
  return list;
}

Json tally_json(std::int64_t count, Clock::duration time) {
  return {{"count", count}, {"ns", std::chrono::nanoseconds(time).count()}};
}

Json compute_json(std::int64_t count, const Times& times) {
  return {{"compute_input", tally_json(count, times.input)},
          {"compute_infer", tally_json(count, times.run)},
          {"compute_output", tally_json(count, times.output)}};
}

}  // namespace

std::string server_metadata() {
  return dump({{"name", "temper"},
               {"version", version()},
               {"extensions",
                {"binary_tensor_data", "classification", "model_configuration", "model_repository", "sequence",
                 "statistics"}}});
}

std::string model_metadata(const Signature& signature) {
  return dump({{"name", signature.model},
               {"versions", {"1"}},
               {"platform", "temper"},
               {"inputs", metadata_ports(signature.inputs)},
               {"outputs", metadata_ports(signature.outputs)}});
}

std::string model_config(const Instance& instance, const ModelOptions& options) {
  const Signature& signature = *instance.signature();
  const bool has_batch = instance.batch_limit() > 0;
  const Json group = {{"name", signature.model},
                      {"kind", instance.engine().device() == "cpu" ? "KIND_CPU" : "KIND_GPU"},
                      {"count", options.contexts}};
  Json config = {{"name", signature.model},
                 {"platform", "temper"},
                 {"backend", "temper"},
                 {"max_batch_size", instance.batch_limit()},
                 {"input", config_ports(signature.inputs, has_batch)},
                 {"output", config_ports(signature.outputs, has_batch)},
                 {"instance_group", Json::array({group})}};
  if (instance.batch_limit() > 1)
    config["dynamic_batching"]["max_queue_delay_microseconds"] =
        std::chrono::round<std::chrono::microseconds>(duration_of(options.max_delay_seconds)).count();
  if (!instance.engine().states().empty())
    config["sequence_batching"]["max_sequence_idle_microseconds"] =
        std::chrono::round<std::chrono::microseconds>(duration_of(options.sequence_timeout_seconds)).count();
  return dump(config);
}

std::string repository_index(const std::map<std::string, ModelState>& states) {
  Json list = Json::array();
  for (const auto& [name, state] : states) {
    Json& entry = list.emplace_back(Json{{"name", name}, {"version", "1"}});
    entry["state"] = state == ModelState::kReady ? "READY" : state == ModelState::kLoading ? "LOADING" : "UNAVAILABLE";
    if (state == ModelState::kUnloaded) entry["reason"] = "unloaded";
  }
  return dump(list);
}

std::string model_statistics(const std::map<std::string, Counters>& models) {
  Json list = Json::array();
  for (const auto& [name, counters] : models) {
    const std::int64_t successes = counters.successes.count;
    Json requests = compute_json(successes, counters.success_times);
    requests["success"] = tally_json(successes, counters.successes.time);
    requests["fail"] = tally_json(counters.failures.count, counters.failures.time);
    requests["queue"] = tally_json(successes, counters.success_times.queue);
    requests["cache_hit"] = requests["cache_miss"] = tally_json(0, {});
    Json batches = Json::array();
    for (const auto& [size, runs] : counters.runs_by_size)
      batches.emplace_back(compute_json(runs.count, runs.times))["batch_size"] = size;
    list.push_back({{"name", name},
                    {"version", "1"},
                    {"last_inference", counters.last_request_epoch_ms},
                    {"inference_count", counters.items},
                    {"execution_count", counters.runs},
                    {"inference_stats", requests},
                    {"batch_stats", batches}});
  }
  return dump({{"model_stats", list}});
}

std::string json_string(std::string_view string) { return dump(string); }

}  // namespace temper::serve
