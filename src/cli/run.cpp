#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <numeric>

#include "cli/files/npy.h"
#include "cli/inputs.h"
#include "cli/open_engine.h"
#include "cli/terminal.h"
#include "support/boundary.h"
#include "support/log.h"
#include "support/os/paths.h"
#include "support/os/system.h"
#include "support/tensors.h"

namespace temper::cli {
namespace {

constexpr int64_t kShownValues = 5;

std::string element_text(const Tensor& tensor, int64_t index) {
  if (is_float(tensor.dtype())) return text("{:.4g}", load_as_double(tensor.dtype(), tensor.data(), index));
  const int64_t value = load_as_int(tensor.dtype(), tensor.data(), index);
  return tensor.dtype() == DType::kU64 ? text("{}", static_cast<std::uint64_t>(value)) : text("{}", value);
}

std::string statistics_text(const Tensor& tensor) {
  double least = INFINITY;
  double most = -INFINITY;
  double sum = 0;
  int64_t nans = 0;
  for (int64_t index = 0; index < tensor.element_count(); ++index) {
    const double value = load_as_double(tensor.dtype(), tensor.data(), index);
    least = std::fmin(least, value);
    most = std::fmax(most, value);
    sum += value;
    nans += std::isnan(value) ? 1 : 0;
  }
  return text("min {:.4g}, mean {:.4g}, max {:.4g}{}", least, sum / static_cast<double>(tensor.element_count()), most,
              nans > 0 ? text(", {} NaN", nans) : "");
}

/// Lists the top classes of a single row of scores.
std::string largest_text(const Tensor& scores) {
  std::vector<double> values = to_doubles(scores);
  std::replace_if(values.begin(), values.end(), [](double value) { return std::isnan(value); }, -INFINITY);
  Ints order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + kShownValues, order.end(),
                    [&](int64_t a, int64_t b) { return std::pair(-values[a], a) < std::pair(-values[b], b); });
  std::vector<std::string> entries;
  for (int rank = 0; rank < kShownValues; ++rank)
    entries.push_back(text("[{}] {}", order[rank], element_text(scores, order[rank])));
  return join(entries, "  ");
}

void print_summary(const std::string& name, const Tensor& tensor) {
  print_line("{}: {}{}", printable(name), tensor.dtype(), bracketed(tensor.shape()));
  const int64_t count = tensor.element_count();
  if (count == 0) return;
  std::vector<std::string> first;
  for (int64_t index = 0; index < std::min(count, kShownValues); ++index) first.push_back(element_text(tensor, index));
  print_line("  values   {}{}", join(first, "  "), count > kShownValues ? "  ..." : "");
  if (count <= kShownValues) return;
  print_line("  range    {}", statistics_text(tensor));
  if (is_float(tensor.dtype()) && std::count(tensor.shape().begin(), tensor.shape().end(), count) == 1)
    print_line("  largest  {}", largest_text(tensor));
}

/// What a file system takes the name for.
std::string identity_of_file(std::string name) {
  if (os::kIsWindows)
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return name;
}

/// With any extension, these name devices on Windows.
bool is_name_of_device(const std::string& name) {
  const std::string word = identity_of_file(name.substr(0, name.find('.')));
  const bool is_port =
      word.size() == 4 && (word.starts_with("com") || word.starts_with("lpt")) && std::isdigit(word[3]);
  return os::kIsWindows && (is_port || word == "con" || word == "prn" || word == "aux" || word == "nul");
}

/// A name from a model must not lead out of the folder, nor onto the file of another output. `owners` has the output
/// that each file belongs to.
std::string file_name_for(const std::string& output, std::map<std::string, std::string>& owners) {
  constexpr size_t kLongestStem = 200;
  constexpr std::string_view kReserved = os::kIsWindows ? R"(/\:*?"<>|)" : "/";
  std::string stem = output.substr(0, kLongestStem);
  const auto is_unfit = [&](char c) { return kReserved.find(c) != kReserved.npos || (c >= 0 && c < ' ') || c == 0x7f; };
  std::replace_if(stem.begin(), stem.end(), is_unfit, '_');
  // Beyond ASCII there are more control characters, and a cut may leave half a character.
  if (quote(stem).find("\\x") != std::string::npos)
    std::replace_if(stem.begin(), stem.end(), [](unsigned char c) { return c > 0x7f; }, '_');
  if (is_name_of_device(stem)) stem = '_' + stem;
  std::string name = stem;
  for (int copy = 2; owners.try_emplace(identity_of_file(name), output).first->second != output; ++copy)
    name = text("{}-{}", stem, copy);
  return name + ".npy";
}

void write_outputs(const TensorMap& outputs, const std::filesystem::path& folder) {
  if (const std::error_code error = os::create_folders(folder))
    fail(Code::kFile, "{}: cannot create the folder: {}", printable(folder.string()), error.message());
  std::map<std::string, std::string> owners;
  for (const auto& [name, tensor] : outputs) owners.try_emplace(identity_of_file(name), name);
  for (const auto& [name, tensor] : outputs) {
    const std::string file_name = file_name_for(name, owners);
    write_npy(folder / file_name, tensor);
    if (file_name != name + ".npy") log(LogLevel::kInfo, "output {} is in {}", quote(name), printable(file_name));
  }
}

}  // namespace

void run_command(const RunArguments& arguments) {
  const Engine engine = open_engine(arguments.engine);
  const TensorMap outputs = engine.run(read_inputs(engine, arguments.inputs));
  if (!arguments.output_folder.empty()) write_outputs(outputs, arguments.output_folder);
  for (const TensorInfo& output : engine.outputs()) print_summary(output.name, outputs.at(output.name).dense());
}

}  // namespace temper::cli
