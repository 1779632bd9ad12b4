#include "support/fail.h"

#include "support/integers.h"

namespace temper {

std::string_view error_code_name(ErrorCode code) {
  switch (code) {
    case Code::kInvalidModel:
      return "invalid_model";
    case Code::kUnsupported:
      return "unsupported";
    case Code::kInvalidArgument:
      return "invalid_argument";
    case Code::kDamagedEngine:
      return "damaged_engine";
    case Code::kMissingPlugin:
      return "missing_plugin";
    case Code::kOutOfMemory:
      return "out_of_memory";
    case Code::kDevice:
      return "device";
    case Code::kFile:
      return "file";
    case Code::kCancelled:
      return "cancelled";
    case Code::kInternal:
      break;
  }
  return "internal";
}

Error::Error(ErrorCode code, std::string message)
    : code_(code), text_(std::make_shared<const std::string>(std::move(message))) {}

Error& Error::add_place(std::string_view place) {
  if (!place.empty()) text_ = std::make_shared<const std::string>(text("{}: {}", place, *text_));
  return *this;
}

Error& Error::add_note(std::string_view note) {
  text_ = std::make_shared<const std::string>(text("{}\nnote: {}", *text_, note));
  return *this;
}

void throw_error(Code code, fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(code, vtext(pattern, arguments));
}

void throw_broken_invariant(const char* condition, const char* file, int line) {
  fail(Code::kInternal, "internal error at {}:{}: expected {}\nnote: this is a fault in Temper; please report it", file,
       line, condition);
}

void throw_size_overflow() { fail(Code::kInvalidArgument, "a size does not fit in 64 bits"); }

int64_t checked_product(const Ints& sizes) {
  for (const int64_t size : sizes)
    if (size == 0) return 0;
  int64_t product = 1;
  for (const int64_t size : sizes) product = checked_mul(product, size);
  return product;
}

}  // namespace temper
