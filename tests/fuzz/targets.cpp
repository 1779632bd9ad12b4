#include "fuzz/targets.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "api/build.h"
#include "api/state.h"
#include "cli/files/image.h"
#include "cli/files/npy.h"
#include "cli/files/zip.h"
#include "engine/container.h"
#include "import/tensor_proto.h"
#include "ir/text.h"
#include "robustness/text_engine.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr int64_t kMostElements = 20'000;

int64_t small_size(const Atom& symbol) { return std::clamp<int64_t>(2, symbol.bounds.min, symbol.bounds.max); }

Ints small_sizes(const Shape& shape) {
  Ints sizes;
  for (const Dim& size : shape) {
    sizes.push_back(size.substitute([](const Atom& symbol) { return std::optional<Dim>(small_size(symbol)); }).value());
  }
  return sizes;
}

// A valid model may ask for any amount of work, which is no fault.
bool is_quick(const Graph& graph) {
  const auto is_small = [](const ValueInfo& value) {
    return checked_product(small_sizes(value.type.shape)) <= kMostElements;
  };
  const auto is_bounded = [](const Node& node) {
    const auto* pool = node.op.as<Pool>();
    if (pool != nullptr) return checked_product(pool->kernel) <= kMostElements;
    const auto* branch = node.op.as<If>();
    if (branch != nullptr) return is_quick(*branch->then_branch) && is_quick(*branch->else_branch);
    return !node.op.is<Loop>();
  };
  return std::all_of(graph.values.begin(), graph.values.end(), is_small) &&
         std::all_of(graph.nodes.begin(), graph.nodes.end(), is_bounded);
}

void run_if_quick(const Engine& engine) {
  const Graph& graph = engine.state().loaded->outline();
  if (!is_quick(graph)) return;
  TensorMap inputs;
  for (const Port& port : graph.inputs) {
    const TensorType& type = graph.type(port.value);
    inputs.emplace(port.name, random_tensor(type.dtype, small_sizes(type.shape), inputs.size(), 0, 3));
  }
  engine.run(inputs);
}

// What was built must load again.
void save_load_and_run(const Engine& engine) {
  std::optional<Engine> loaded;
  try {
    loaded = Engine::load(engine.serialize(), {.device = "cpu", .threads = 1, .strict = true});
  } catch (const Error& error) {
    fail(error.code() == Code::kOutOfMemory ? error.code() : Code::kInternal, "a new engine is refused: {}",
         error.what());
  }
  run_if_quick(*loaded);
}

/// Takes the first of the parts that an input is made of.
std::string_view take_part(std::string_view& bytes) {
  constexpr std::string_view kMarker = "\n--section--\n";
  const std::string_view part = bytes.substr(0, bytes.find(kMarker));
  bytes.remove_prefix(std::min(bytes.size(), part.size() + kMarker.size()));
  return part;
}

std::filesystem::path file_holding(std::string_view bytes) {
  static const int file = memfd_create("weights", 0);
  TEMPER_CHECK(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return text("/proc/self/fd/{}", file);
}

// The format is told from the content, so the importers differ mostly in their seeds. A second part is the weights.
template <bool kMakesUpWeights>
void model(std::string_view bytes) {
  BuildOptions options = untuned_on_cpu();
  options.threads = 1;
  if (bytes.size() % 8 == 0) options.precision = Precision::kFP16;
  const std::string_view network = take_part(bytes);
  if (!bytes.empty()) options.weights = file_holding(bytes);
  options.random_weights = kMakesUpWeights && bytes.empty();
  save_load_and_run(
      build_imported([&](const ImportOptions& how) { return import_model_bytes(network, how); }, options));
}

void graph_text(std::string_view bytes) {
  const std::string printed = print_graph(parse_graph(bytes));
  TEMPER_CHECK(print_graph(parse_graph(printed)) == printed);
}

void tensor_file(std::string_view bytes) {
  if (cli::is_zip(bytes)) {
    for (const cli::ZipMember& member : cli::unzip(bytes)) cli::parse_npy(member.content);
  } else if (cli::is_image(bytes)) {
    cli::decode_image(bytes);
  } else if (cli::is_npy(bytes)) {
    cli::parse_npy(bytes);
  } else {
    parse_tensor_proto(bytes);
  }
}

// The parts of the input are the sections of an engine, and get a container with valid checksums. Plans
// are read but not run: they hold machine code, so they are trusted or else ignored.
void engine_sections(std::string_view bytes) {
  constexpr std::array<SectionKind, 4> kKinds = {
      {{"interface"}, {"graph"}, {"plan", kPlanVersion, false}, {"weights"}}};
  ContainerWriter writer;
  for (const SectionKind& kind : kKinds) writer.add(kind, std::string(take_part(bytes)));
  const std::string file = joined(writer.finish());
  const std::span<const std::byte> content = std::as_bytes(std::span(file));
  run_if_quick(Engine::load(content, {.device = "cpu", .threads = 1, .ignore_plans = true}));
  read_engine(ByteSource(content), Plans::kRead);
}

constexpr std::array<FuzzTarget, 7> kTargets = {{{"onnx", model<false>},
                                                 {"caffe", model<true>},
                                                 {"tensorflow", model<false>},
                                                 {"uff", model<true>},
                                                 {"graph", graph_text},
                                                 {"tensor", tensor_file},
                                                 {"engine", engine_sections}}};

}  // namespace

std::span<const FuzzTarget> fuzz_targets() { return kTargets; }

}  // namespace temper::testing
