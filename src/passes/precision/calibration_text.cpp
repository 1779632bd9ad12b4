// Calibration caches as text: ours, which has the tokens of graph text, and TensorRT's.
#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include "ir/text/tokens.h"
#include "passes/precision/calibration.h"

namespace temper {
namespace {

using graph_text::Tokens;

constexpr std::string_view kHeading = "temper calibration ";
constexpr int kVersion = 1;
/// A comment, so that the first release can still read version 1. Without it a cache is of no known samples.
constexpr std::string_view kSamplesRemark = "// samples ";
/// Likewise, for `InputRanges::are_of_restructured_layers`.
constexpr std::string_view kRestructuredRemark = "// restructured";
constexpr std::array<std::string_view, 3> kMethodNames = {"minmax", "percentile", "entropy"};

template <class T, class... Base>
std::optional<T> parse_whole(std::string_view digits, Base... base) {
  T value{};
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, base...);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

/// Whether it and its reciprocal are ordinary f32 values above zero.
bool is_usable_scale(double scale) { return scale > 0 && std::isnormal(static_cast<float>(scale)); }

std::string print_gemm(const std::string& layer, const std::optional<InputQuantization>& input) {
  std::string line = "product " + quote(layer);
  if (!input) return line + " none\n";
  line += text(" scale={} zero_point={} means={}", input->scale, input->zero_point, bracketed(input->means));
  if (!input->factors.empty())
    line += text(" centres={} factors={}", bracketed(input->centres), bracketed(input->factors));
  return line + '\n';
}

/// Remarks come before the first name, which could hold any text.
std::size_t find_remark(std::string_view source, std::string_view remark) {
  return source.substr(0, source.find('"')).find(remark);
}

std::optional<std::uint64_t> remarked_samples(std::string_view source) {
  const std::size_t remark = find_remark(source, kSamplesRemark);
  if (remark == std::string_view::npos) return std::nullopt;
  const std::string_view rest = source.substr(remark + kSamplesRemark.size());
  return parse_whole<std::uint64_t>(rest.substr(0, rest.find_first_not_of("0123456789")));
}

class Reader {
 public:
  explicit Reader(Tokens& tokens) : tokens_(tokens) {}

  /// From after the heading.
  Calibration read() {
    if (const int version = number<int>(); version != kVersion)
      fail(Code::kUnsupported, "the calibration cache has version {}, but this release reads {}", version, kVersion);
    Calibration calibration{.origin = Calibration::Origin::kCache};
    tokens_.expect("weights");
    calibration.weights_hash = number<std::uint64_t>();
    if (tokens_.accept("overflowing")) {
      LayerSet& layers = calibration.overflowing.emplace();
      tokens_.expect("[");
      tokens_.list_until("]", [&] { layers.insert(tokens_.take_name()); });
    }
    if (tokens_.accept("int8")) calibration.ranges = ranges();
    tokens_.expect("end");
    return calibration;
  }

 private:
  template <class T>
  T number() {
    const std::string sign = tokens_.accept("-") ? "-" : "";
    const std::optional<T> value = parse_whole<T>(sign + std::string(tokens_.peek().spelling));
    if (!value || !std::isfinite(static_cast<double>(*value))) tokens_.fail_expecting("a number");
    tokens_.take();
    return *value;
  }

  void field(std::string_view name) {
    tokens_.expect(name);
    tokens_.expect("=");
  }

  std::vector<float> list(std::string_view name) {
    std::vector<float> values;
    field(name);
    tokens_.expect("[");
    tokens_.list_until("]", [&] { values.push_back(number<float>()); });
    return values;
  }

  InputRanges ranges() {
    const auto* const method = std::find(kMethodNames.begin(), kMethodNames.end(), tokens_.peek().spelling);
    if (method == kMethodNames.end()) tokens_.fail_expecting("a method of calibration");
    tokens_.take();
    InputRanges result{.method = static_cast<CalibrationMethod>(method - kMethodNames.begin())};
    while (tokens_.accept("product")) {
      QuantizationPlan& gemms = result.by_layer[tokens_.take_name()];
      gemms.push_back(tokens_.accept("none") ? std::nullopt : std::optional(gemm()));
    }
    return result;
  }

  InputQuantization gemm() {
    InputQuantization input;
    field("scale");
    input.scale = number<double>();
    field("zero_point");
    input.zero_point = number<std::uint8_t>();
    input.means = list("means");
    if (tokens_.peek().is("centres")) {
      input.centres = list("centres");
      input.factors = list("factors");
      if (input.centres.size() != input.means.size() || input.factors.size() != input.means.size())
        fail(Code::kInvalidArgument, "a GEMM needs as many centres and factors as means");
    }
    if (!is_usable_scale(input.scale) || !std::all_of(input.factors.begin(), input.factors.end(), is_usable_scale))
      fail(Code::kInvalidArgument, "scales and factors must be above zero");
    return input;
  }

  Tokens& tokens_;
};

}  // namespace

std::string print_calibration(const Calibration& calibration) {
  std::string result = text("{}{}\nweights {}", kHeading, kVersion, calibration.weights_hash);
  if (calibration.ranges && calibration.ranges->are_of_restructured_layers) result += text(" {}", kRestructuredRemark);
  result += calibration.samples_hash ? text(" {}{}\n", kSamplesRemark, *calibration.samples_hash) : "\n";
  if (calibration.overflowing) {
    std::vector<std::string> names;
    for (const std::string& layer : *calibration.overflowing) names.push_back(quote(layer));
    result += text("overflowing {}\n", bracketed(names));
  }
  if (calibration.ranges) {
    result += text("int8 {}\n", kMethodNames.at(static_cast<std::size_t>(calibration.ranges->method)));
    for (const auto& [layer, gemms] : calibration.ranges->by_layer)
      for (const std::optional<InputQuantization>& input : gemms) result += print_gemm(layer, input);
  }
  return result + "end\n";
}

Calibration parse_calibration(std::string_view source) {
  Tokens tokens(source);
  if (!tokens.accept("temper") || !tokens.accept("calibration"))
    fail(Code::kInvalidArgument, "this is not a calibration cache, Temper's or TensorRT's: it starts with {}",
         quote(source.substr(0, kHeading.size())));
  try {
    Calibration calibration = Reader(tokens).read();
    calibration.samples_hash = remarked_samples(source);
    if (calibration.ranges)
      calibration.ranges->are_of_restructured_layers =
          find_remark(source, kRestructuredRemark) != std::string_view::npos;
    return calibration;
  } catch (const Error& error) {
    if (error.code() == Code::kUnsupported || error.code() == Code::kOutOfMemory) throw;
    fail(Code::kInvalidArgument, "the calibration cache is damaged: {}: {}", tokens.place(), error.what());
  }
}

// After a line such as `TRT-8601-EntropyCalibration2`, each is `TENSOR: BITS`: the f32 bits, in hexadecimal, of the
// tensor's peak over 127.
std::optional<std::map<std::string, double>> parse_tensorrt_cache(std::string_view source) {
  constexpr std::string_view kBlank(" \t\r\0", 4);
  std::map<std::string, double> peaks;
  bool is_past_heading = false;
  for (int number = 1; !source.empty(); ++number) {
    std::string_view line = source.substr(0, source.find('\n'));
    source.remove_prefix(std::min(line.size() + 1, source.size()));
    line = line.substr(0, line.find_last_not_of(kBlank) + 1);
    if (line.empty()) continue;
    if (!std::exchange(is_past_heading, true)) {
      if (!line.starts_with("TRT-")) return std::nullopt;
      continue;
    }
    const std::size_t colon = line.rfind(": ");
    const std::optional<std::uint32_t> bits =
        colon == std::string_view::npos ? std::nullopt : parse_whole<std::uint32_t>(line.substr(colon + 2), 16);
    if (!bits)
      fail(Code::kInvalidArgument, "line {} of TensorRT's calibration cache is not of the form TENSOR: HEX", number);
    // It writes zero or infinity for a tensor that it could not measure.
    if (const double scale = std::bit_cast<float>(*bits); is_usable_scale(scale / 2) && is_usable_scale(scale * 128))
      peaks[std::string(line.substr(0, colon))] = scale * 127;
  }
  return is_past_heading ? std::optional(peaks) : std::nullopt;
}

}  // namespace temper
