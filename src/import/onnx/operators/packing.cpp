// Codes of a few bits, packed into words. A group of codes is the digits of one number, and those numbers are a stream
// of bits, lowest first.
#include <bit>
#include <numeric>

#include "import/layers/formulas.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/gguf.h"

namespace temper::onnx {
namespace {

struct Packing {
  int64_t radix = 0;
  Ints place_values;  ///< Of each digit of a group.
  int group_bits = 0;

  explicit Packing(const Call& node) {
    const bool has_bits = node.has("bits");
    radix = has_bits ? int64_t{1} << std::min<int64_t>(node.positive("bits"), 9) : node.integer("radix");
    if (radix < 2 || radix > 256) fail(Code::kInvalidModel, "a code must have from 2 to 256 values");
    int64_t limit = 1;
    for (int64_t digits = has_bits ? 1 : node.positive("group_size"); digits > 0; --digits) {
      if (limit > INT64_MAX / radix) fail(Code::kInvalidModel, "a group of codes must fit in 63 bits");
      place_values.push_back(std::exchange(limit, limit * radix));
    }
    group_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(limit - 1)));
  }

  int64_t group_size() const { return std::ssize(place_values); }
  Dim group_count(const Dim& codes) const { return ceil_div(codes, group_size()); }
  Dim word_count(const Dim& codes, DType word) const {
    return ceil_div(group_count(codes) * group_bits, bit_width(word));
  }
};

int word_bits(DType dtype) {
  if (dtype != DType::kU8 && dtype != DType::kU32) fail(Code::kInvalidModel, "words are u8 or u32, and not {}", dtype);
  return bit_width(dtype);
}

/// Cuts the bits of the i64 numbers on the last axis, which have `from` bits each, into `count` numbers of `to` bits.
Value recut_bits(Builder& b, Value x, int from, int to, const Dim& count) {
  const int last = x.rank() - 1;
  const Value first_bit = b.arange(count) * to;
  Value result;
  for (int part = 0; part < ceil_div(int64_t{to + from - std::gcd(from, to)}, int64_t{from}); ++part) {
    const Value source = first_bit / from + part;
    const Value offset = source * from - first_bit;  // It is negative only for the first part.
    const Value number = b.select(b.less(source, b.dim(x.dim(last))), b.take(x, source, last), 0);
    result = part == 0 ? b.map(ScalarOp::kShiftRight, number, -offset)
                       : result | b.map(ScalarOp::kShiftLeft, number, offset);
  }
  return result & b.ints({static_cast<int64_t>((std::uint64_t{1} << to) - 1)});
}

Value pack_codes(Builder& b, const Call& node) {
  const Packing packing(node);
  const int last = node.input(0).rank() - 1;
  const int axis = node.axis(last + 1, -1);
  const DType word = node.dtype("output_type", DType::kU8);
  const Value codes = as_i64(b.move_axis(node.input(0), axis, last));
  const Dim groups = packing.group_count(codes.dim(last));
  const Shape after = joined(Shape(last, 0), {groups * packing.group_size() - codes.dim(last)});
  const Value digits = b.reshape(b.pad(codes, Shape(last + 1, 0), after, 0),
                                 joined(sizes_between(codes.shape(), 0, last), {groups, packing.group_size()}));
  const Value numbers = b.sum(digits * b.ints(packing.place_values), {last + 1}, KeepDims::kNo);
  const Value words =
      recut_bits(b, numbers, packing.group_bits, word_bits(word), packing.word_count(codes.dim(last), word));
  return b.move_axis(b.cast(words, word), last, axis);
}

Value unpack_codes(Builder& b, const Call& node) {
  const Packing packing(node);
  const int last = node.input(0).rank() - 1;
  const int axis = node.axis(last + 1, -1);
  const Value words = b.move_axis(node.input(0), axis, last);
  const int bits = word_bits(words.dtype());
  const Dim count = read_dim(b, node.input(1));
  b.require_equal(words.dim(last), packing.word_count(count, words.dtype()),
                  "there are {} words, but that many codes take {}");
  const Value numbers = recut_bits(b, as_i64(words), bits, packing.group_bits, packing.group_count(count));
  const Value digits =
      b.map(ScalarOp::kRem, b.unsqueeze(numbers, {last + 1}) / b.ints(packing.place_values), b.dim(packing.radix));
  return b.move_axis(b.cast(b.slice(merge_axes(digits, last, last + 2), last, 0, count), DType::kU8), last, axis);
}

}  // namespace

Operators packing_operators() {
  return {{"DequantizePacked", dequantize_packed, "Not the formats with a codebook: `iq1_*`, `iq2_*` and `iq3_*`."},
          {"Pack", pack_codes},
          {"Unpack", unpack_codes}};
}

}  // namespace temper::onnx
