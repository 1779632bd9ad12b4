#include "onnxruntime/engine_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <tuple>

namespace temper::ort {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEngineExtension = ".temper";
constexpr std::uintmax_t kDefaultCapacityBytes = std::uintmax_t{8} << 30;

/// Every list goes in with its length, so that no two different sequences of calls give the same bytes.
class CacheKey {
 public:
  CacheKey() { XXH3_128bits_reset(&state_); }

  template <class... Values>
  void add(const Values&... values) {
    (add_one(values), ...);
  }

  std::string str() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(&state_);
    char digits[33];
    std::snprintf(digits, sizeof(digits), "%016llx%016llx", static_cast<unsigned long long>(hash.high64),
                  static_cast<unsigned long long>(hash.low64));
    return digits;
  }

 private:
  template <class T>
  void add_one(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      XXH3_128bits_update(&state_, &value, sizeof(value));
    } else {
      add(value.size());
      for (const auto& item : value) add(item);
    }
  }
  template <class Key, class Value>
  void add_one(const std::pair<Key, Value>& entry) {
    add(entry.first, entry.second);
  }
  template <class... Kinds>
  void add_one(const std::variant<Kinds...>& value) {
    std::visit([&](const auto& held) { add(value.index(), held); }, value);
  }
  void add_one(const Tensor& tensor) {
    add(tensor.dtype(), tensor.shape());
    XXH3_128bits_update(&state_, tensor.data(), tensor.size_bytes());
  }
  void add_one(const std::reference_wrapper<const Network>& /*body*/) {}  // A node has its bodies apart.
  void add_one(const Node& node) { add(node.name, node.op, node.inputs, node.outputs, node.attributes, node.bodies); }
  void add_one(const Graph& graph) {
    add(graph.opset, graph.attribute, graph.inputs, graph.outputs, graph.nodes, graph.weights);
    for (const std::string& input : graph.inputs) {
      const ValueType& type = graph.types.at(input);
      add(type.dtype.value_or(DType::kF32), type.shape.value_or(Shape()).size());
    }
  }

  XXH3_state_t state_;
};

std::string file_name(const Graph& graph, const std::vector<Shape>& shapes, const Settings& settings) {
  CacheKey key;
  key.add(version(), settings.build.device == "cpu", settings.build_text, shapes, graph);
  if (settings.build.calibration_cache) {
    std::ifstream file(*settings.build.calibration_cache, std::ios::binary);
    key.add(std::string(std::istreambuf_iterator<char>(file), {}));
  }
  return key.str() + std::string(kEngineExtension);
}

std::optional<fs::path> default_folder() {
  const auto variable = [](const char* name) {
    const char* const value = std::getenv(name);
    return fs::path(value == nullptr ? "" : value);
  };
  const fs::path root =
      variable("XDG_CACHE_HOME").is_absolute() ? variable("XDG_CACHE_HOME") : variable("HOME") / ".cache";
  return root.is_absolute() ? std::optional(root / "temper" / "onnxruntime-1") : std::nullopt;
}

/// Removes the engines that were used longest ago, but never the last.
void trim(const fs::path& folder) {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> newest_first;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    if (entry.path().extension() == kEngineExtension)
      newest_first.emplace_back(entry.last_write_time(), entry.file_size(), entry.path());
  std::ranges::sort(newest_first, std::greater());
  std::uintmax_t kept_bytes = 0;
  for (const auto& [time, size_bytes, path] : newest_first) {
    if (kept_bytes > 0 && kept_bytes + size_bytes > kDefaultCapacityBytes) fs::remove(path);
    kept_bytes += size_bytes;
  }
}

std::optional<Engine> try_load(const fs::path& path, const BuildOptions& options, const OrtLogger& logger) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return std::nullopt;
  try {
    // Strictly, since an engine without a plan for this processor would run untuned.
    const Engine engine = Engine::load(path, {.device = options.device, .threads = options.threads, .strict = true});
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    log(logger, ORT_LOGGING_LEVEL_INFO, "loaded " + path.string());
    return engine;
  } catch (const Error& error) {
    log(logger, ORT_LOGGING_LEVEL_INFO, std::string("building again: ") + error.what());
    return std::nullopt;
  }
}

}  // namespace

Engine load_or_build(const Network& network, const Graph& graph, const std::vector<Shape>& shapes,
                     const Settings& settings, const OrtLogger& logger) {
  const BuildOptions options = settings.for_part(graph, shapes);
  const std::optional<fs::path> folder = settings.engine_cache ? settings.engine_cache : default_folder();
  if (!settings.use_engine_cache || !folder) return build(network, options);

  const fs::path path = *folder / file_name(graph, shapes, settings);
  if (const std::optional<Engine> cached = try_load(path, options, logger)) return *cached;
  const Engine engine = build(network, options);
  try {
    fs::create_directories(*folder);
    fs::remove(path);  // Saving would not replace a file that no longer looks like an engine.
    engine.save(path);
    if (!settings.engine_cache) trim(*folder);
  } catch (const std::exception& error) {
    log(logger, ORT_LOGGING_LEVEL_WARNING, std::string("the engine cache: ") + error.what());
  }
  return engine;
}

}  // namespace temper::ort
