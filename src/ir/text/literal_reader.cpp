#include "ir/text/literal_reader.h"

#include <charconv>
#include <cstring>

namespace temper::graph_text {
namespace {

/// Multiplying out sums doubles their terms at each step, so a short text could otherwise fill the memory.
constexpr size_t kMostTerms = 4096;

template <class T, class... Base>
T parse_number(std::string_view spelling, std::string_view kind, Base... base) {
  T value{};
  const char* end = spelling.data() + spelling.size();
  const auto [stop, error] = std::from_chars(spelling.data(), end, value, base...);
  if (error != std::errc() || stop != end) {
    fail(Code::kInvalidModel, "{} is not a valid {}", quote(spelling.substr(0, 40)), kind);
  }
  return value;
}

void store_number(std::string_view spelling, DType dtype, void* element) {
  const std::string_view kind = dtype_name(dtype);
  const auto require_fit = [&](bool fits) {
    if (!fits) fail(Code::kInvalidModel, "{} does not fit in {}", spelling, kind);
  };
  if (spelling.starts_with("0x") && is_float(dtype)) {
    const auto bits = parse_number<std::uint64_t>(spelling.substr(2), "bit pattern", 16);
    require_fit(bit_width(dtype) == 64 || bits >> bit_width(dtype) == 0);
    std::memcpy(element, &bits, dtype_size_bytes(dtype));
  } else if (dtype == DType::kF32) {
    store_double(dtype, element, 0, parse_number<float>(spelling, kind));  // Through double it would round twice.
  } else if (is_float(dtype)) {
    store_double(dtype, element, 0, parse_number<double>(spelling, kind));
  } else if (dtype == DType::kU64) {
    store_int(dtype, element, 0, static_cast<int64_t>(parse_number<std::uint64_t>(spelling, kind)));
  } else {
    const int64_t value = spelling == "true" ? 1 : spelling == "false" ? 0 : parse_number<int64_t>(spelling, kind);
    store_int(dtype, element, 0, value);
    require_fit(load_as_int(dtype, element, 0) == value);
  }
}

}  // namespace

bool LiteralReader::boolean() {
  if (tokens_.accept("true")) return true;
  if (!tokens_.accept("false")) tokens_.fail_expecting("true or false");
  return false;
}

std::string LiteralReader::number() {
  const std::string sign = tokens_.accept("-") ? "-" : "";
  const Token::Kind kind = tokens_.peek().kind;
  if (kind != Token::Kind::kNumber && kind != Token::Kind::kWord) tokens_.fail_expecting("a number");
  return sign + std::string(tokens_.take().spelling);
}

int64_t LiteralReader::integer() { return parse_number<int64_t>(number(), "integer"); }
int LiteralReader::small_integer() { return parse_number<int>(number(), "32-bit integer"); }
double LiteralReader::real() { return parse_number<double>(number(), "number"); }

DType LiteralReader::dtype() {
  const std::optional<DType> result = parse_dtype(tokens_.peek().spelling);
  if (!result) tokens_.fail_expecting("an element type");
  tokens_.take();
  return *result;
}

TensorType LiteralReader::type() {
  const DType element_type = dtype();
  return {element_type, list(&LiteralReader::dim)};
}

Tensor LiteralReader::scalar(std::string_view number, DType dtype) {
  Tensor result = Tensor::empty(dtype, {});
  store_number(number, dtype, result.data());
  return result;
}

Tensor LiteralReader::tensor() {
  const DType element_type = dtype();
  const Ints shape = list(&LiteralReader::integer);
  if (tokens_.accept("#")) {
    const int64_t weight = integer();
    if (!load_weight_) fail(Code::kInvalidModel, "the text refers to weight {}, but comes without weights", weight);
    return load_weight_(weight, element_type, shape);
  }
  // Memory grows with the text, not with the shape that the text claims.
  const int64_t size_bytes = dtype_size_bytes(element_type);
  std::vector<char> bytes;
  tokens_.expect("{");
  tokens_.list_until("}", [&] {
    bytes.resize(bytes.size() + size_bytes);
    store_number(number(), element_type, &bytes[bytes.size() - size_bytes]);
  });
  if (const int64_t count = std::ssize(bytes) / size_bytes; count != checked_product(shape)) {
    fail(Code::kInvalidModel, "a tensor of shape {} has {} elements written out", bracketed(shape), count);
  }
  return Tensor::copy_of(element_type, shape, bytes.data());
}

int64_t LiteralReader::bound() {
  const std::string spelling = number();
  if (spelling == "inf") return Interval::kHighest;
  return spelling == "-inf" ? Interval::kLowest : parse_number<int64_t>(spelling, "bound");
}

// A position such as `@0` is never bound at run time, and code that collects a graph's symbols skips it. So only the
// index of a `Reindex` may name one.
std::string LiteralReader::symbol_name() {
  std::string name = tokens_.take_name();
  if (name.starts_with('@') && !is_in_index_)
    fail(Code::kInvalidModel, "{} is a position, which only the index of a reindex may name", quote(name));
  return name;
}

void LiteralReader::declare_symbol() {
  const std::string name = symbol_name();
  tokens_.expect("in");
  const Ints ends = list(&LiteralReader::bound);
  if (ends.size() != 2 || ends[0] > ends[1]) fail(Code::kInvalidModel, "bounds must be [least, most]");
  if (!symbols_.emplace(name, Dim::symbol(name, {ends[0], ends[1]})).second) {
    fail(Code::kInvalidModel, "symbol {} gets bounds after it was first named", quote(name));
  }
}

Dim LiteralReader::dim() {
  Dim sum = product();
  // A minus sign stays for the factor to read, since the lowest integer has no positive form.
  while (tokens_.accept("+") || tokens_.peek().is("-")) sum += product();
  return sum;
}

Dim LiteralReader::index() {
  is_in_index_ = true;
  Dim result = dim();
  is_in_index_ = false;
  return result;
}

Dim LiteralReader::product() {
  Dim result = factor();
  while (tokens_.accept("*")) {
    const Dim next = factor();
    if ((result.terms().size() + 1) * (next.terms().size() + 1) > kMostTerms) {
      fail(Code::kInvalidModel, "a size has more than {} terms", kMostTerms);
    }
    result *= next;
  }
  return result;
}

Dim LiteralReader::factor() {
  const Tokens::Nesting nesting(tokens_);
  const Token next = tokens_.peek();
  if ((next.is("-") ? tokens_.peek_second() : next).kind == Token::Kind::kNumber) return integer();
  if (tokens_.accept("-")) return -factor();
  if (tokens_.accept("(")) {
    Dim inner = dim();
    tokens_.expect(")");
    return inner;
  }
  if (next.kind != Token::Kind::kWord && next.kind != Token::Kind::kString) tokens_.fail_expecting("a size");
  if (tokens_.peek_second().is("(")) return function();
  const std::string name = symbol_name();
  return symbols_.try_emplace(name, Dim::symbol(name)).first->second;
}

Dim LiteralReader::function() {
  using Function = Dim (*)(const Dim&, const Dim&);
  static const std::map<std::string_view, Function> kFunctions = {
      {"floordiv", floor_div}, {"mod", floor_mod}, {"min", min}, {"max", max}, {"broadcast", broadcast_dim}};
  const auto found = kFunctions.find(tokens_.peek().spelling);
  if (found == kFunctions.end()) tokens_.fail_expecting("floordiv, mod, min, max or broadcast");
  tokens_.take();
  tokens_.expect("(");
  Dim result = dim();
  tokens_.expect(",");
  do {
    result = found->second(result, dim());
  } while (found->first == "broadcast" && tokens_.accept(","));
  tokens_.expect(")");
  return result;
}

}  // namespace temper::graph_text
