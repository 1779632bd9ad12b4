#include "import/onnx/operators/gguf.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "import/layers/formulas.h"

namespace temper::onnx {
namespace {

Value shifted_down(Value x, const Operand& bits) { return x.builder().map(ScalarOp::kShiftRight, x, bits); }
Value lowest_bits(Value x, int count) { return x.builder().map(ScalarOp::kAnd, x, (1 << count) - 1); }
Value as_f32(Value x) { return x.builder().cast(x, DType::kF32); }

/// Reads one part of every block. Results are [blocks, values], and i32 unless they are floats.
class GgufBlocks {
 public:
  explicit GgufBlocks(Value bytes) : b_(&bytes.builder()), bytes_(bytes) {}

  Value bytes(int offset, int count) const { return b_->cast(b_->slice(bytes_, 1, offset, count), DType::kI32); }
  Value signed_bytes(int offset, int count) const {
    return b_->cast(b_->bitcast(b_->slice(bytes_, 1, offset, count), DType::kI8), DType::kI32);
  }
  Value half(int offset) const { return as_f32(b_->bitcast(b_->cast(word(offset), DType::kU16), DType::kF16)); }
  Value single(int offset) const {
    return b_->bitcast(word(offset) | b_->map(ScalarOp::kShiftLeft, word(offset + 2), 16), DType::kF32);
  }

  /// Codes of `bits` from `count` bytes. Each run of `run` bytes gives the lowest code of each byte, then the next.
  Value codes(int offset, int count, int bits, int run) const {
    const Value runs = b_->reshape(bytes(offset, count), {bytes_.dim(0), count / run, 1, run});
    const Value shifts = b_->cast(b_->arange(8 / bits, 2, 4), DType::kI32) * bits;
    return merge_axes(lowest_bits(shifted_down(runs, shifts), bits), 1, 4);
  }

  Value joined(const Values& parts) const { return b_->concat(parts, 1); }
  Value looked_up(const Reals& table, Value codes) const { return b_->take(floats(*b_, table), codes, 0); }

 private:
  Value word(int offset) const { return bytes(offset, 1) + bytes(offset + 1, 1) * 256; }

  Builder* b_;
  Value bytes_;
};

using Blocks = const GgufBlocks&;

/// `codes * scales - minima`, where equal shares of a block's codes each have a scale and a minimum of their own.
Value by_share(Value codes, Value scales, Value minima = {}) {
  Builder& b = codes.builder();
  const Value shares = b.reshape(as_f32(codes), {codes.dim(0), scales.dim(1), floor_div(codes.dim(1), scales.dim(1))});
  const Value values = shares * b.unsqueeze(scales, {2});
  return merge_axes(minima ? values - b.unsqueeze(minima, {2}) : values, 1, 3);
}

Value five_bit_codes(Blocks x, int offset) { return x.codes(offset + 4, 16, 4, 16) + x.codes(offset, 4, 1, 1) * 16; }

Value decode_q2_k(Blocks x) {
  const Value pairs = x.bytes(0, 16);
  return by_share(x.codes(16, 64, 2, 32), x.half(80) * as_f32(lowest_bits(pairs, 4)),
                  x.half(82) * as_f32(shifted_down(pairs, 4)));
}

Value decode_q3_k(Blocks x) {
  const Value scales = x.codes(96, 8, 4, 8) + x.codes(104, 4, 2, 4) * 16 - 32;
  return by_share(x.codes(32, 64, 2, 32) + x.codes(0, 32, 1, 32) * 4 - 4, x.half(108) * as_f32(scales));
}

/// Q4_K and Q5_K have eight scales and eight minima of 6 bits. The last four of each keep their top bits in the bytes
/// of the first four.
Value with_six_bit_scales(Blocks x, Value codes) {
  const auto eight = [&](int offset, Value low_bits) {
    const Value first = x.bytes(offset, 4);
    return as_f32(x.joined({lowest_bits(first, 6), low_bits + shifted_down(first, 6) * 16}));
  };
  return by_share(codes, x.half(0) * eight(4, lowest_bits(x.bytes(12, 4), 4)),
                  x.half(2) * eight(8, shifted_down(x.bytes(12, 4), 4)));
}

Value decode_q6_k(Blocks x) {
  return by_share(x.codes(0, 128, 4, 64) + x.codes(128, 64, 2, 32) * 16 - 32,
                  x.half(208) * as_f32(x.signed_bytes(192, 16)));
}

Value non_linear_levels(Blocks x, Value codes) {
  return x.looked_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, codes);
}

Value decode_iq4_xs(Blocks x) {
  const Value scales = x.codes(4, 4, 4, 1) + x.codes(2, 2, 2, 1) * 16 - 32;
  return by_share(non_linear_levels(x, x.codes(8, 128, 4, 16)), x.half(0) * as_f32(scales));
}

/// A byte is a fraction of 256, whose digits in base 3 are the codes.
Value decode_tq1_0(Blocks x) {
  Values digits;
  for (const auto [offset, count, places] : {std::array{0, 32, 5}, {32, 16, 5}, {48, 4, 4}}) {
    for (int place = 0, power = 1; place < places; ++place, power *= 3)
      digits.push_back(shifted_down(lowest_bits(x.bytes(offset, count) * power, 8) * 3, 8));
  }
  return by_share(x.joined(digits) - 1, x.half(52));
}

/// Twice the values of E2M1, with scales that are halved to match: so no scale overflows.
Value with_fp4_scales(Blocks x, Value codes, Value scale_bytes, double (*scale_of)(int byte)) {
  Reals scales;
  for (int byte = 0; byte < 256; ++byte) scales.push_back(scale_of(byte) / 2);
  const Reals doubled = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  return by_share(x.looked_up(doubled, codes), x.looked_up(scales, scale_bytes));
}

Value decode_mxfp4(Blocks x) {
  return with_fp4_scales(x, x.codes(1, 16, 4, 16), x.bytes(0, 1), [](int byte) { return std::ldexp(1.0, byte - 127); });
}

/// The scales are E4M3 without a sign. The code of NaN means 0, but not with the top bit set.
Value decode_nvfp4(Blocks x) {
  return with_fp4_scales(x, x.codes(4, 32, 4, 8), x.bytes(0, 4), [](int byte) {
    const int exponent = byte >> 3 & 15;
    return byte == 127 ? 0.0 : std::ldexp((byte & 7) + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 10);
  });
}

struct GgufFormat {
  std::string_view name;
  int block_elements;
  int block_size_bytes;
  Value (*decode)(Blocks x);
};

constexpr GgufFormat kGgufFormats[] = {
    {"gguf:q1_0", 128, 18, [](Blocks x) { return by_share(x.codes(2, 16, 1, 1) * 2 - 1, x.half(0)); }},
    {"gguf:q2_0", 64, 18, [](Blocks x) { return by_share(x.codes(2, 16, 2, 1) - 1, x.half(0)); }},
    {"gguf:q4_0", 32, 18, [](Blocks x) { return by_share(x.codes(2, 16, 4, 16) - 8, x.half(0)); }},
    {"gguf:q4_1", 32, 20, [](Blocks x) { return by_share(x.codes(4, 16, 4, 16), x.half(0), -x.half(2)); }},
    {"gguf:q5_0", 32, 22, [](Blocks x) { return by_share(five_bit_codes(x, 2) - 16, x.half(0)); }},
    {"gguf:q5_1", 32, 24, [](Blocks x) { return by_share(five_bit_codes(x, 4), x.half(0), -x.half(2)); }},
    {"gguf:q8_0", 32, 34, [](Blocks x) { return by_share(x.signed_bytes(2, 32), x.half(0)); }},
    {"gguf:q8_1", 32, 36, [](Blocks x) { return by_share(x.signed_bytes(4, 32), x.half(0)); }},
    {"gguf:q2_k", 256, 84, decode_q2_k},
    {"gguf:q3_k", 256, 110, decode_q3_k},
    {"gguf:q4_k", 256, 144, [](Blocks x) { return with_six_bit_scales(x, x.codes(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](Blocks x) { return with_six_bit_scales(x, x.codes(48, 128, 4, 32) + x.codes(16, 32, 1, 32) * 16); }},
    {"gguf:q6_k", 256, 210, decode_q6_k},
    {"gguf:q8_k", 256, 292, [](Blocks x) { return by_share(x.signed_bytes(4, 256), x.single(0)); }},
    {"gguf:iq4_nl", 32, 18, [](Blocks x) { return by_share(non_linear_levels(x, x.codes(2, 16, 4, 16)), x.half(0)); }},
    {"gguf:iq4_xs", 256, 136, decode_iq4_xs},
    {"gguf:tq1_0", 256, 54, decode_tq1_0},
    {"gguf:tq2_0", 256, 66, [](Blocks x) { return by_share(x.codes(0, 64, 2, 32) - 1, x.half(64)); }},
    {"gguf:mxfp4", 32, 17, decode_mxfp4},
    {"gguf:nvfp4", 64, 36, decode_nvfp4},
};

}  // namespace

Value dequantize_packed(Builder& b, const Call& node) {
  const std::string name = node.word("format");
  const auto* format = std::ranges::find(kGgufFormats, name, &GgufFormat::name);
  if (format == std::end(kGgufFormats)) fail(Code::kUnsupported, "the format {} is not supported", quote(name));
  const Value x = node.input(0);
  const Ints shape = node.ints("shape");
  if (x.dtype() != DType::kU8) fail(Code::kInvalidModel, "the input must be bytes, but is {}", x.type());
  if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % format->block_elements != 0) {
    fail(Code::kInvalidModel, "the rows of shape {} are not whole blocks of {}", bracketed(shape),
         format->block_elements);
  }
  const Dim count = checked_product(shape) / format->block_elements;
  b.require_equal(element_count(x.shape()), count * format->block_size_bytes,
                  "the input has {} bytes, but the shape needs {}");
  const Value values = format->decode(GgufBlocks(b.reshape(x, {count, format->block_size_bytes})));
  return b.cast(b.reshape(values, to_shape(shape)), node.dtype("output_dtype", DType::kF32));
}

}  // namespace temper::onnx
