#include "import/onnx/operators/strings.h"

#include <algorithm>

#include "import/onnx/loops.h"
#include "import/onnx/text/regex.h"
#include "import/onnx/text/unicode.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

Dim width_of(Value strings) { return strings.shape().back(); }

Value with_width(Builder& b, Value strings, const Dim& width) {
  const int rank = strings.rank();
  return b.pad(strings, Shape(rank, 0), joined(Shape(rank - 1, 0), {width - width_of(strings)}), 0);
}

/// [strings, width]
Value as_rows(Builder& b, Value strings) {
  return b.reshape(strings, {element_count(own_shape(strings)), width_of(strings)});
}

/// `x[..., i + offset]`, or zero outside.
Value shifted(Builder& b, Value x, int64_t offset) {
  const Shape none(x.rank() - 1, 0);
  return b.pad(x, joined(none, {-offset}), joined(none, {offset}), 0);
}

Value running_count(Builder& b, Value flags) {
  return b.add(Scan{Combine::kSum, flags.rank() - 1}, {b.cast(flags, DType::kI32)});
}

Dim largest(Builder& b, Value counts) { return b.to_dim(b.max(b.reduce(Combine::kMax, flatten(counts), {0}), 0)); }

Value table_of(Builder& b, const Ints& values) {
  return b.constant(tensor_of_ints(DType::kI32, {count_of(values)}, values));
}

// ---- Characters

/// The character that starts at each byte, as an i32, or else zero.
Value decode_utf8(Builder& b, Value strings) {
  const Value first = b.cast(strings, DType::kI32);
  const auto low_bits = [&](Value x, int mask) { return b.map(ScalarOp::kAnd, x, mask); };
  const auto extended = [&](Value code, int offset) { return code * 64 + low_bits(shifted(b, first, offset), 0x3f); };
  const Value of_two = extended(low_bits(first, 0x1f), 1);
  const Value of_three = extended(extended(low_bits(first, 0x0f), 1), 2);
  const Value of_four = extended(extended(extended(low_bits(first, 0x07), 1), 2), 3);
  const Value longer = b.select(b.less(first, 0xe0), of_two, b.select(b.less(first, 0xf0), of_three, of_four));
  return b.select(b.less(first, 0x80), first, b.select(b.less(first, 0xc0), 0, longer));
}

Value encode_utf8(Builder& b, Value characters) {
  const int rank = characters.rank();
  const Value code = b.unsqueeze(characters, {rank});
  const auto from = [&](int limit) { return b.cast(b.less_equal(limit, code), DType::kI32); };
  const Value extra_bytes = from(0x80) + from(0x800) + from(0x10000);
  const Value later_bytes = table_of(b, {3, 2, 1, 0});
  const Value bits = b.map(ScalarOp::kShiftRight, code, later_bytes * 6);
  const Value first = bits | b.take(table_of(b, {0, 0xc0, 0xe0, 0xf0}), extra_bytes, 0);
  const Value other = b.select(b.less(later_bytes, extra_bytes), b.map(ScalarOp::kAnd, bits, 0x3f) + 0x80, 0);
  const Value bytes = b.cast(b.select(b.equal(later_bytes, extra_bytes), first, other), DType::kU8);
  return compact(b, b.reshape(bytes, joined(own_shape(characters), {width_of(characters) * 4})));
}

Value in_case(Builder& b, Value strings, Case wanted) {
  const Ints& table = case_table(wanted);
  const Value code = decode_utf8(b, strings);
  return encode_utf8(b, b.select(b.less(code, count_of(table)), b.take(table_of(b, table), code, 0), code));
}

// ---- Operators

Items concatenate_strings(Builder& b, const Call& node) {
  const Shape shape = b.broadcast_shapes(own_shape(node.strings(0)), own_shape(node.strings(1)));
  const auto part = [&](Value x) { return b.broadcast(x, joined(shape, {width_of(x)})); };
  return {Item::of_strings(compact(b, b.concat({part(node.strings(0)), part(node.strings(1))}, count_of(shape))))};
}

/// How rows of bytes fall into parts.
struct Parts {
  Value numbers;  ///< For each byte, its part, or -1 if it is in none.
  Value counts;   ///< For each row.
};

Parts parts_between_spaces(Builder& b, Value rows, Value most_cuts) {
  const Value is_space = b.equal(rows, ' ') | (b.less_equal('\t', rows) & b.less_equal(rows, '\r'));
  const Value is_solid = ~(is_space | b.equal(rows, 0));
  const Value starts_word = is_solid & ~shifted(b, is_solid, -1);
  const Value word = running_count(b, starts_word) - 1;
  const Value words = b.sum(b.cast(starts_word, DType::kI32), {1});
  const Value is_within_rest = b.less_equal(most_cuts, word) & b.less(word, words - 1);
  return {b.select(is_solid | is_within_rest, b.min(word, most_cuts), -1), b.min(words - 1, most_cuts) + 1};
}

// Delimiters that overlap count from the left, so the bytes are taken in order.
Parts parts_between_delimiters(Builder& outer, Value rows, Value most_cuts, const std::string& delimiter) {
  const auto at = Reindex::position;
  const int length = count_of(delimiter);
  const Value windows =
      outer.add(Reindex{joined(rows.shape(), {length}), {at(0), at(1) + at(2)}}, {rows, outer.scalar(0, DType::kU8)});
  const Value matches = equal_strings(outer, windows, constant_strings(outer, {delimiter}));
  const Value zeros = outer.full({rows.dim(0)}, 0, DType::kI32);
  const Trip last =
      build_loop(outer, {outer.dim(rows.dim(1))}, {zeros, zeros}, [&](Builder& b, Value position, const Items& states) {
        const Value is_cut =
            b.take(matches, position, 1) & b.less(states[1].tensor, 2) & b.less(states[0].tensor, most_cuts);
        const Value cuts = states[0].tensor + b.cast(is_cut, DType::kI32);
        const Value bytes_to_drop = b.select(is_cut, length, states[1].tensor - 1);
        return Trip{{cuts, bytes_to_drop}, {b.select(b.less(0, bytes_to_drop), -1, cuts)}};
      });
  return {outer.transpose(last.collected[0].tensor, {1, 0}), last.states[0].tensor + 1};
}

Items split_strings(Builder& b, const Call& node) {
  const Value rows = as_rows(b, node.strings(0));
  const int64_t limit = node.integer("maxsplit", -1);
  const Value most_cuts = b.scalar(limit < 0 || limit > INT32_MAX ? INT32_MAX : static_cast<int>(limit), DType::kI32);
  const std::string delimiter = node.word("delimiter", "");
  const Parts parts = delimiter.empty() ? parts_between_spaces(b, rows, most_cuts)
                                        : parts_between_delimiters(b, rows, most_cuts, delimiter);
  const Dim most = largest(b, parts.counts);
  const Value is_in_part = b.equal(b.unsqueeze(as_i64(parts.numbers), {1}), b.arange(most, 1, 3));
  const Value strings = compact(b, b.select(is_in_part, b.unsqueeze(rows, {1}), 0));
  const Shape shape = own_shape(node.strings(0));
  return {Item::of_strings(b.reshape(strings, joined(shape, {most, width_of(strings)}))),
          b.reshape(as_i64(parts.counts), shape)};
}

Items normalize(Builder& b, const Call& node) {
  const Shape shape = own_shape(node.strings(0));
  if (shape.empty() || shape.size() > 2)
    fail(Code::kInvalidModel, "the input has shape {}, but must be [C] or [1,C]", bracketed(shape));
  if (shape.size() == 2) b.require_equal(shape[0], 1, "the input has {} rows, but must have {}");
  const std::string locale = node.word("locale", "");
  if (const std::string language = locale.substr(0, locale.find_first_of("_-.")); language == "tr" || language == "az")
    fail(Code::kUnsupported, "the locale {} has its own cases of the letter i, which are not supported", quote(locale));
  Value rows = as_rows(b, node.strings(0));
  if (!node.words("stopwords").empty()) {
    const auto key = [&](Value x) { return node.flag("is_case_sensitive") ? x : in_case(b, x, Case::kLower); };
    const Value matches =
        equal_strings(b, b.unsqueeze(key(rows), {1}), key(constant_strings(b, node.words("stopwords"))));
    rows = b.take(rows, true_positions(b, ~b.reduce(Combine::kMax, matches, {1}, KeepDims::kNo)), 0);
  }
  const std::string_view action = node.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action != "NONE") rows = in_case(b, rows, action == "LOWER" ? Case::kLower : Case::kUpper);
  // If nothing is left, the result is one empty string.
  return {Item::of_strings(
      b.with_rank(b.pad(rows, {0, 0}, {max(rows.dim(0), 1) - rows.dim(0), 0}, 0), count_of(shape) + 1))};
}

Value full_match(Builder& outer, const Call& node) {
  const Automaton automaton = compile_regex(node.word("pattern", ""));
  const Value characters = decode_utf8(outer, as_rows(outer, node.strings(0)));
  const Value classes = count_at_most(outer, table_of(outer, automaton.class_starts), characters) - 1;
  const Value transitions = outer.ints(automaton.transitions);
  const Items start = {outer.full({characters.dim(0)}, 0, DType::kI64)};
  const Trip last =
      build_loop(outer, {outer.dim(characters.dim(1))}, start, [&](Builder& b, Value position, const Items& states) {
        const Value state = states[0].tensor;
        const Value next =
            b.take(transitions, state * count_of(automaton.class_starts) + b.take(classes, position, 1), 0);
        return Trip{{b.select(b.equal(b.take(characters, position, 1), 0), state, next)}};
      });
  const Value accepts = outer.take(table_of(outer, automaton.accepts), last.states[0].tensor, 0);
  return outer.reshape(outer.cast(accepts, DType::kBool), own_shape(node.strings(0)));
}

}  // namespace

Item constant_item(Builder& b, const StoredTensor& stored) {
  return stored.element_code == kStringCode ? Item::of_strings(b.constant(stored.tensor)) : b.constant(stored.get());
}

Value constant_strings(Builder& b, const Names& strings) {
  return b.constant(tensor_from_strings({count_of(strings)}, strings));
}

Shape own_shape(Value strings) { return sizes_between(strings.shape(), 0, strings.rank() - 1); }

Value compact(Builder& b, Value bytes) {
  const Value is_kept = b.cast(bytes, DType::kBool);
  const Value lengths = running_count(b, is_kept);
  Axes from = axis_range(0, bytes.rank());
  from.back() = kIndexed;
  const Value zeros = b.full(joined(own_shape(bytes), {max(largest(b, lengths), 1)}), 0, DType::kU8);
  return b.add(Scatter{from}, {zeros, bytes, b.select(is_kept, lengths - 1, -1)});
}

Value equal_strings(Builder& b, Value x, Value y) {
  const Dim width = max(width_of(x), width_of(y));
  const Value matches = b.equal(with_width(b, x, width), with_width(b, y, width));
  return b.reduce(Combine::kMin, matches, {matches.rank() - 1}, KeepDims::kNo);
}

bool only_moves_strings(const Call& node) {
  static const std::set<std::string_view> movers = {"CenterCropPad",
                                                    "Compress",
                                                    "Concat",
                                                    "DepthToSpace",
                                                    "Expand",
                                                    "Flatten",
                                                    "Gather",
                                                    "GatherElements",
                                                    "GatherND",
                                                    "OneHot",
                                                    "Pad",
                                                    "Reshape",
                                                    "ReverseSequence",
                                                    "Scatter",
                                                    "ScatterElements",
                                                    "ScatterND",
                                                    "Shape",
                                                    "Size",
                                                    "Slice",
                                                    "SpaceToDepth",
                                                    "Split",
                                                    "Squeeze",
                                                    "Tile",
                                                    "Transpose",
                                                    "Trilu",
                                                    "Unsqueeze",
                                                    "Where"};
  return std::ranges::any_of(node.items(), &Item::has_strings) && movers.contains(node.op());
}

Items move_strings(Builder& b, const Call& node, const Operator& op) {
  Items inputs = node.items();
  Dim width = 1;
  for (const Item& input : inputs) width = input.has_strings ? max(width, width_of(input.tensor)) : width;
  Values pool = {b.full({1, width}, 0, DType::kU8)};  // Operators fill with 0, which is then the empty string.
  Dim count = 1;
  for (Item& input : inputs) {
    if (!input.has_strings) continue;
    pool.push_back(with_width(b, as_rows(b, input.tensor), width));
    input = b.reshape(b.arange(pool.back().dim(0)) + b.dim(count), own_shape(input.tensor));
    count += pool.back().dim(0);
  }
  Items results = op.import(b, node.with_inputs(inputs));
  if (node.op() == "Shape" || node.op() == "Size") return results;
  const Value strings = b.concat(pool, 0);
  for (Item& result : results) {
    if (result.rank) result = result.narrowed(b, node.settle(result.rank->value, result.rank->choices));
    result = Item::of_strings(b.take(strings, result.tensor, 0));
  }
  return results;
}

Operators string_operators() {
  return {{"RegexFullMatch", full_match, "Not Unicode properties, such as `\\p{Greek}`."},
          {"StringConcat", concatenate_strings},
          {"StringNormalizer", normalize,
           "Case follows Unicode's simple mappings, so a Turkish or Azeri `locale` is refused."},
          {"StringSplit", split_strings}};
}

}  // namespace temper::onnx
