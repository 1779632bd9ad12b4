#include "serve/json_reader.h"

#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/src.hpp>
#include <nlohmann/json.hpp>

#include "support/fail.h"

namespace temper::serve {
namespace {

using boost::json::number_precision;
using boost::system::error_code;
using Json = nlohmann::json;
using Piece = boost::json::string_view;
using TakeElement = std::function<void(size_t, const Element&)>;

/// The handler of Boost.JSON's event parser. It builds the outline, and hands on the elements if they are wanted.
class Reader {
 public:
  static constexpr size_t max_array_size = -1;
  static constexpr size_t max_object_size = -1;
  static constexpr size_t max_string_size = -1;
  static constexpr size_t max_key_size = -1;

  explicit Reader(const TakeElement& take) : take_(take) {}

  Json outline;

  bool on_object_begin(error_code& /*error*/) {
    if (data_depth_ > 0) fail(Code::kInvalidArgument, "\"data\" holds an object");
    open_.push_back(&add(Json::object()));
    return true;
  }
  bool on_object_end(size_t /*size*/, error_code& /*error*/) {
    open_.pop_back();
    return true;
  }
  bool on_array_begin(error_code& /*error*/) {
    if (data_depth_ > 0 || (!open_.empty() && open_.back()->is_object() && key_ == "data")) {
      data_.depth = std::max(data_.depth, ++data_depth_);
    } else {
      open_.push_back(&add(Json::array()));
    }
    return true;
  }
  bool on_array_end(size_t /*size*/, error_code& /*error*/) {
    if (data_depth_ == 0) {
      open_.pop_back();
    } else if (--data_depth_ == 0) {
      add(Json::array({data_.number, data_.element_count, data_.depth}));
      data_ = {.number = data_.number + 1};
    }
    return true;
  }

  bool on_key_part(Piece piece, size_t size, error_code& error) { return on_string_part(piece, size, error); }
  bool on_key(Piece piece, size_t /*size*/, error_code& /*error*/) {
    key_ = std::exchange(pieces_, {}).append(piece);
    return true;
  }
  bool on_string_part(Piece piece, size_t /*size*/, error_code& /*error*/) {
    pieces_.append(piece);
    return true;
  }
  bool on_string(Piece piece, size_t /*size*/, error_code& /*error*/) {
    scalar(pieces_.empty() ? std::string_view(piece) : std::string_view(pieces_.append(piece)));
    pieces_.clear();
    return true;
  }
  bool on_int64(std::int64_t value, Piece /*text*/, error_code& /*error*/) { return scalar(value); }
  bool on_uint64(std::uint64_t value, Piece /*text*/, error_code& /*error*/) { return scalar(value); }
  bool on_double(double value, Piece /*text*/, error_code& /*error*/) { return scalar(value); }
  bool on_bool(bool value, error_code& /*error*/) { return scalar(value); }
  bool on_null(error_code& /*error*/) { return scalar(nullptr); }

  static bool on_document_begin(error_code& /*error*/) { return true; }
  static bool on_document_end(error_code& /*error*/) { return true; }
  static bool on_number_part(Piece /*piece*/, error_code& /*error*/) { return true; }
  static bool on_comment_part(Piece /*piece*/, error_code& /*error*/) { return true; }
  static bool on_comment(Piece /*piece*/, error_code& /*error*/) { return true; }

 private:
  template <class T>
  bool scalar(T value) {
    if (data_depth_ > 0) {
      ++data_.element_count;
      if (take_) take_(data_.number, value);
    } else if constexpr (std::is_same_v<T, std::int64_t>) {
      add(value < 0 ? Json(value) : Json(static_cast<std::uint64_t>(value)));
    } else {
      add(value);
    }
    return true;
  }

  Json& add(Json value) {
    if (++value_count_ > kMaxJsonValues)
      fail(Code::kInvalidArgument, "the JSON has more than {} values outside \"data\"", kMaxJsonValues);
    if (open_.empty()) return outline = std::move(value);
    if (open_.back()->is_array()) return open_.back()->emplace_back(std::move(value));
    const auto [member, is_new] = open_.back()->emplace(key_, std::move(value));
    if (!is_new) fail(Code::kInvalidArgument, "an object has the member {} twice", quote(key_.substr(0, 100)));
    return *member;
  }

  const TakeElement& take_;
  std::vector<Json*> open_;
  int value_count_ = 0;
  std::string key_;
  std::string pieces_;
  DataArray data_;
  size_t data_depth_ = 0;
};

Json read(std::string_view json, const TakeElement& take) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (json.starts_with(kByteOrderMark)) json.remove_prefix(kByteOrderMark.size());
  boost::json::parse_options options;
  options.max_depth = kMaxJsonDepth;
  options.numbers = take ? number_precision::precise : number_precision::imprecise;  // An outline needs only integers.
  options.allow_infinity_and_nan = true;
  boost::json::basic_parser<Reader> parser(options, take);
  error_code error;
  const size_t read_bytes = parser.write_some(false, json.data(), json.size(), error);
  if (error == boost::json::error::too_deep)
    fail(Code::kInvalidArgument, "the JSON is nested more than {} deep", kMaxJsonDepth);
  if (error || read_bytes < json.size())
    fail(Code::kInvalidArgument, "the body is not JSON: {} at byte {}", error ? error.message() : "there is more",
         read_bytes);
  return std::move(parser.handler().outline);
}

}  // namespace

Json read_outline(std::string_view json) { return read(json, {}); }

DataArray data_array(const Json& placeholder) { return {placeholder[0], placeholder[1], placeholder[2]}; }

void read_elements(std::string_view json, const TakeElement& take) { read(json, take); }

}  // namespace temper::serve
